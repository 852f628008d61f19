/* A thread frees the datatype of a send in which another one waits. */
#include "../../mpi-tests/check.h"

#include <pthread.h>

static MPI_Datatype type;

static void *free_type(void *unused) {
    sleep(1);
    MPI_Type_free(&(MPI_Datatype){type});
    MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    return unused;
}

int main(void) {
    int level, pair[2] = {6, 7};
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    if (world_rank == 0) {
        MPI_Type_contiguous(2, MPI_INT, &type);
        MPI_Type_commit(&type);
        pthread_create(&thread, NULL, free_type, NULL);
        MPI_Ssend(pair, 1, type, 1, 1, MPI_COMM_WORLD);
        pthread_join(thread, NULL);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(pair, 2, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
