/* A large allocated or shared window commits only the pages that are touched. */
#include "rma.h"

#include <sys/mman.h>
#include <sys/stat.h>

enum { SIZE = 512 * MIB, TOUCHES = 4, MAX_MIB = 16 };

/* Pages in memory, and pages that an open file has set aside, which mincore does not show. */
static long committed_mib(unsigned char *base) {
    static unsigned char is_resident[SIZE / 4096];
    long page = sysconf(_SC_PAGESIZE), bytes = 0;
    CHECK_EQ(mincore(base - (uintptr_t)base % page, SIZE, is_resident), 0);
    for (long i = 0; i < SIZE / page; i++) bytes += (is_resident[i] & 1) * page;
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        struct stat file;
        if (fstat(descriptor, &file) == 0 && file.st_size >= SIZE) bytes += file.st_blocks * 512;
    }
    return bytes / MIB;
}

static void touch_sparsely(Kind kind) {
    describe("a sparse %s window", KIND_NAMES[kind]);
    unsigned char *base;
    MPI_Win win;
    (kind == SHARED ? MPI_Win_allocate_shared : MPI_Win_allocate)(SIZE, 1, MPI_INFO_NULL,
                                                                  MPI_COMM_WORLD, &base, &win);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    MPI_Aint stride = (SIZE - sizeof next) / (TOUCHES - 1) / sizeof next * sizeof next;
    MPI_Win_fence(0, win);
    for (int i = 0; i < TOUCHES; i++)
        MPI_Put(&world_rank, 1, MPI_INT, next, i * stride, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < TOUCHES; i++) CHECK_EQ(*(int *)(base + i * stride), previous);
    /* Each touch may have brought a huge page. */
    long committed = committed_mib(base);
    if (committed > MAX_MIB + 2 * TOUCHES * world_size) FAIL("%ld MiB are committed", committed);
    MPI_Win_free(&win);
}

static void too_large(Kind kind) {
    describe("a %s window of a petabyte", KIND_NAMES[kind]);
    void *base;
    MPI_Win win;
    MPI_Aint size = world_rank == 1 ? (MPI_Aint)1 << 50 : 8;
    CHECK((kind == SHARED ? MPI_Win_allocate_shared : MPI_Win_allocate)(
              size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win) != MPI_SUCCESS);
}

int main(void) {
    start_rma_test();
    touch_sparsely(ALLOCATED);
    touch_sparsely(SHARED);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    too_large(ALLOCATED);
    too_large(SHARED);
    return finish_test();
}
