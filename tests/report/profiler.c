/* A profiler of the user's own, which must still see its calls under the recorder. */
#include <mpi.h>
#include <stdio.h>

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    puts("the profiler saw a broadcast");
    return PMPI_Bcast(buffer, count, type, root, comm);
}
