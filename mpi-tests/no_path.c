/* Its first communication makes a communicator. The test leaves the ranks no path to each other. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    MPI_Comm made;
    MPI_Group all;
    MPI_Request request;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    if (!strcmp(argv[1], "dup")) {
        MPI_Comm_dup(MPI_COMM_WORLD, &made);
    } else if (!strcmp(argv[1], "idup")) {
        MPI_Comm_idup(MPI_COMM_WORLD, &made, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (!strcmp(argv[1], "group")) {
        MPI_Comm_create_group(MPI_COMM_WORLD, all, 0, &made);
    } else {
        MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &made);
    }
    puts("it was made");
    fflush(stdout);
    MPI_Barrier(made);
    return MPI_Finalize();
}
