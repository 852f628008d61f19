/* One message of more than 4 GiB. Needs two ranks and that much memory for each. */
#include "check.h"

#include <sys/mman.h>

enum { ITEM = MIB + 1, ITEMS = 4100 };

/* Guarded like any buffer, but left unwritten: the pattern never looks like zeroed pages. */
static Buffer map_buffer(size_t size) {
    size_t total = size + 2 * GUARD_SIZE;
    unsigned char *block =
        mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(block != MAP_FAILED);
    madvise(block, total, MADV_HUGEPAGE); /* Only saves time, so failure does not matter. */
    memset(block, GUARD_BYTE, GUARD_SIZE);
    memset(block + GUARD_SIZE + size, GUARD_BYTE, GUARD_SIZE);
    return (Buffer){block, block + GUARD_SIZE, size};
}

static void transfer(MPI_Comm pair) {
    Buffer data = map_buffer((size_t)ITEM * ITEMS);
    describe("%zu bytes", data.size);
    MPI_Datatype item;
    MPI_Type_contiguous(ITEM, MPI_BYTE, &item);
    MPI_Type_commit(&item);
    if (is_sender(pair)) {
        fill(data.data, data.size, 1);
        MPI_Send(data.data, ITEMS, item, 1, 1, pair);
    } else {
        MPI_Status status;
        MPI_Probe(0, 1, pair, &status);
        CHECK_STATUS(status, 0, 1, data.size);
        MPI_Recv(data.data, ITEMS, item, 0, 1, pair, &status);
        CHECK_STATUS(status, 0, 1, data.size);
    }
    VERIFY(data, data.size, 1);
    MPI_Type_free(&item);
    munmap(data.block, data.size + 2 * GUARD_SIZE);
}

int main(void) {
    start_test();
    in_pairs(transfer);
    return finish_test();
}
