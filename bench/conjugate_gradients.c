/* Solves a 32 x 32 Laplacian with PETSc's conjugate gradients, again and again, and checks the
 * solution. It prints the nanoseconds of one iteration, and the iterations of one solve. */
#include <petscksp.h>

enum { SIDE = 32, UNKNOWNS = SIDE * SIDE };
static const double SECONDS = 0.25;

static PetscErrorCode assemble(Mat *matrix) {
    PetscInt first, end;
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, UNKNOWNS, UNKNOWNS, 5,
                           NULL, 5, NULL, matrix));
    PetscCall(MatGetOwnershipRange(*matrix, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        /* PETSc ignores a negative column. */
        PetscInt columns[] = {row, row - SIDE, row + SIDE < UNKNOWNS ? row + SIDE : -1,
                              row % SIDE > 0 ? row - 1 : -1, row % SIDE < SIDE - 1 ? row + 1 : -1};
        PetscScalar values[] = {4, -1, -1, -1, -1};
        PetscCall(MatSetValues(*matrix, 1, &row, 5, columns, values, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(*matrix, MAT_FINAL_ASSEMBLY));
    return MatAssemblyEnd(*matrix, MAT_FINAL_ASSEMBLY);
}

int main(int argc, char **argv) {
    Mat matrix;
    Vec solution, right_side;
    KSP solver;
    PetscInt iterations;
    PetscReal error;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(assemble(&matrix));
    PetscCall(MatCreateVecs(matrix, &solution, &right_side));
    PetscCall(VecSet(solution, 1));
    PetscCall(MatMult(matrix, solution, right_side));
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetType(solver, KSPCG));
    PetscCall(KSPSetTolerances(solver, 1e-10, PETSC_DEFAULT, PETSC_DEFAULT, PETSC_DEFAULT));
    PetscCall(KSPSolve(solver, right_side, solution));

    double seconds = 0;
    long solves = 0;
    for (double start = MPI_Wtime(); seconds < SECONDS; solves++) {
        PetscCall(KSPSolve(solver, right_side, solution));
        seconds = MPI_Wtime() - start;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, PETSC_COMM_WORLD);
    }

    PetscCall(KSPGetIterationNumber(solver, &iterations));
    PetscCall(VecShift(solution, -1));
    PetscCall(VecNorm(solution, NORM_INFINITY, &error));
    PetscCheck(error < 1e-7, PETSC_COMM_WORLD, PETSC_ERR_PLIB, "the solution is wrong");
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%.1f %d\n", seconds * 1e9 / solves / iterations,
                          (int)iterations));
    PetscCall(KSPDestroy(&solver));
    PetscCall(VecDestroy(&solution));
    PetscCall(VecDestroy(&right_side));
    PetscCall(MatDestroy(&matrix));
    return PetscFinalize();
}
