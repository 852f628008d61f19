/* Collectives on more than 2 GiB. Needs two ranks and that much memory for each. */
#include "coll.h"

#include <sys/mman.h>

enum { COUNT = 256 * MIB + 1000 };

int main(void) {
    start_test();
    test_on(MPI_COMM_WORLD);
    size_t size = COUNT * sizeof(uint64_t), half = COUNT / 2;
    uint64_t *words = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(words != MAP_FAILED && ranks == 2);
    madvise(words, size, MADV_HUGEPAGE); /* Only saves time, so failure does not matter. */

    for (size_t i = rank * half; i < (rank + 1) * half; i++) words[i] = i;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, words, half, MPI_UINT64_T, comm);
    MPI_Allreduce(MPI_IN_PLACE, words, COUNT, MPI_UINT64_T, MPI_SUM, comm);
    for (size_t i = 0; i < COUNT; i++) CHECK_EQ(words[i], 2 * i);

    if (rank == 0) memset(words, 0, size);
    MPI_Bcast(words, COUNT, MPI_UINT64_T, 1, comm);
    for (size_t i = 0; i < COUNT; i++) CHECK_EQ(words[i], 2 * i);
    return finish_test();
}
