/* Inter-communicators within one job. */
#include "intercomm.h"

int main(void) {
    start_test();
    bool odd = world_rank % 2;
    MPI_Comm half, inter, copy, reversed;
    MPI_Comm_split(MPI_COMM_WORLD, odd, world_rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !odd, 1, &inter);
    describe("created");
    exercise_intercomm(inter, odd);
    describe("duplicated");
    MPI_Comm_dup(inter, &copy);
    exercise_intercomm(copy, !odd);
    describe("split into reverse order");
    MPI_Comm_split(inter, 0, -world_rank, &reversed);
    exercise_intercomm(reversed, odd);
    MPI_Comm_free(&reversed);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
    return finish_test();
}
