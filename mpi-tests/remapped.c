/* Memory that is replaced at one address sends its new data, and receives into its new pages. */
#include "check.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { SIZE = 256 * KIB, ROUNDS = 3 };

static void *map_at(void *start, int flags) {
    void *got =
        mmap(start, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    CHECK(got != MAP_FAILED && (!start || got == start));
    return got;
}

static void *unmap_and_map(void *start) {
    CHECK(munmap(start, SIZE) == 0);
    return map_at(start, MAP_FIXED_NOREPLACE);
}

static void *map_over(void *start) { return map_at(start, MAP_FIXED); }

static void *discard_one_page(void *start) {
    CHECK(madvise((char *)start + SIZE / 2, 4096, MADV_DONTNEED) == 0);
    return start;
}

static void *move_over(void *start) {
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    CHECK(syscall(SYS_mremap, map_at(NULL, 0), SIZE, SIZE, flags, start) == (long)start);
    return start;
}

static void *free_and_allocate(void *start) {
    free(start);
    return allocate(1, SIZE);
}

static void exchange(MPI_Comm comm, const char *how, void *data, void *(*replace)(void *)) {
    for (int round = 0; round < 2 * ROUNDS; round++) {
        describe("%s, round %d", how, round);
        if (rank_in(comm) == round / ROUNDS) {
            fill(data, SIZE, round);
            MPI_Ssend(data, SIZE, MPI_BYTE, 1 - rank_in(comm), 0, comm);
        } else {
            MPI_Recv(data, SIZE, MPI_BYTE, 1 - rank_in(comm), 0, comm, MPI_STATUS_IGNORE);
            CHECK_EQ(first_mismatch(data, SIZE, round), -1);
        }
        data = replace(data);
    }
}

static void every_way(MPI_Comm comm) {
    exchange(comm, "munmap", map_at(NULL, 0), unmap_and_map);
    exchange(comm, "MAP_FIXED", map_at(NULL, 0), map_over);
    exchange(comm, "madvise", map_at(NULL, 0), discard_one_page);
    exchange(comm, "mremap", map_at(NULL, 0), move_over);
    mallopt(M_MMAP_THRESHOLD, SIZE / 2);
    exchange(comm, "free of a mapping", allocate(1, SIZE), free_and_allocate);
    mallopt(M_MMAP_THRESHOLD, 4 * SIZE);
    mallopt(M_TRIM_THRESHOLD, 0);
    exchange(comm, "free of the heap's top", allocate(1, SIZE), free_and_allocate);
}

int main(void) {
    start_test();
    /* Loading UCX replaces whatever hooks the C library's calls have. */
    CHECK(dlopen("libucs.so.0", RTLD_NOW));
    in_pairs(every_way);
    return finish_test();
}
