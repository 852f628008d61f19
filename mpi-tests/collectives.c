/* Blocking and non-blocking collectives, whose messages all pass through the PML. */
#include "check.h"

static MPI_Comm comm;
static int rank, ranks;
static bool blocking;

/* Calls the blocking or the non-blocking form on `comm`. */
#define COLLECTIVE(blocking_form, nonblocking_form, ...)    \
    do {                                                    \
        MPI_Request request_;                               \
        if (blocking) {                                     \
            blocking_form(__VA_ARGS__, comm);               \
        } else {                                            \
            nonblocking_form(__VA_ARGS__, comm, &request_); \
            MPI_Wait(&request_, MPI_STATUS_IGNORE);         \
        }                                                   \
    } while (0)

/* One block a rank, where block i holds the pattern `first + i * step`. */
static Buffer blocks(int size, int first, int step) {
    Buffer all = blank((size_t)size * ranks);
    for (int i = 0; i < ranks; i++) fill(all.data + i * size, size, first + i * step);
    return all;
}

static void consume_blocks(Buffer all, int size, int first, int step) {
    for (int i = 0; i < ranks; i++)
        CHECK_EQ(first_mismatch(all.data + i * size, size, first + i * step), -1);
    CHECK(guards_intact(all));
    release(all);
}

static void rooted(int size, int root) {
    Buffer one = rank == root ? patterned(size, root) : blank(size);
    COLLECTIVE(MPI_Bcast, MPI_Ibcast, one.data, size, MPI_BYTE, root);
    VERIFY(one, size, root);

    Buffer all = blocks(size, 10, 1), gathered = blank(all.size);
    COLLECTIVE(MPI_Scatter, MPI_Iscatter, all.data, size, MPI_BYTE, one.data, size, MPI_BYTE, root);
    VERIFY(one, size, 10 + rank);
    COLLECTIVE(MPI_Gather, MPI_Igather, one.data, size, MPI_BYTE, gathered.data, size, MPI_BYTE,
               root);
    if (rank == root)
        consume_blocks(gathered, size, 10, 1);
    else
        VERIFY_AND_RELEASE(gathered, 0, 0);
    release(all);
    release(one);
}

static void all_to_all(int size) {
    Buffer one = patterned(size, rank), in = blank((size_t)size * ranks);
    COLLECTIVE(MPI_Allgather, MPI_Iallgather, one.data, size, MPI_BYTE, in.data, size, MPI_BYTE);
    consume_blocks(in, size, 0, 1);
    release(one);

    Buffer out = blocks(size, rank * ranks, 1);
    in = blank(out.size);
    COLLECTIVE(MPI_Alltoall, MPI_Ialltoall, out.data, size, MPI_BYTE, in.data, size, MPI_BYTE);
    consume_blocks(in, size, rank, ranks);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, out.data, size, MPI_BYTE, comm);
    consume_blocks(out, size, rank, ranks);
}

/* Ranks i and j trade a different amount for each sum i + j, and leave gaps between blocks. */
static void uneven(int size) {
    int counts[ranks], places[ranks];
    for (int i = 0; i < ranks; i++) {
        counts[i] = size / (1 + (rank + i) % 3);
        places[i] = i * size;
    }
    Buffer out = blocks(size, rank * ranks, 1), in = blank(out.size);
    COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv, out.data, counts, places, MPI_BYTE, in.data, counts,
               places, MPI_BYTE);
    for (int i = 0; i < ranks; i++) {
        unsigned char *block = in.data + places[i];
        CHECK_EQ(first_mismatch(block, counts[i], i * ranks + rank), -1);
        CHECK(untouched(block + counts[i], block + size));
    }
    CHECK(guards_intact(in));
    release(in);
    release(out);
}

/* `sums` holds the total of rank r's value `r + i` over the first `contributors` ranks. */
static void check_sums(Buffer sums, int first_index, int contributors) {
    for (size_t i = 0; i < sums.size / sizeof(int); i++)
        CHECK_EQ(((int *)sums.data)[i],
                 contributors * (first_index + i) + contributors * (contributors - 1) / 2);
    CHECK(guards_intact(sums));
    wipe(sums);
}

static void reductions(int count, int root) {
    int *values = allocate((size_t)count * ranks, sizeof *values);
    Buffer sums = blank(count * sizeof(int));
    for (int i = 0; i < count * ranks; i++) values[i] = rank + i;
    COLLECTIVE(MPI_Reduce, MPI_Ireduce, values, sums.data, count, MPI_INT, MPI_SUM, root);
    if (rank == root) check_sums(sums, 0, ranks);
    COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, values, sums.data, count, MPI_INT, MPI_SUM);
    check_sums(sums, 0, ranks);
    COLLECTIVE(MPI_Scan, MPI_Iscan, values, sums.data, count, MPI_INT, MPI_SUM);
    check_sums(sums, 0, rank + 1);
    COLLECTIVE(MPI_Exscan, MPI_Iexscan, values, sums.data, count, MPI_INT, MPI_SUM);
    if (rank > 0) check_sums(sums, 0, rank);
    COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, values, sums.data, count,
               MPI_INT, MPI_SUM);
    check_sums(sums, rank * count, ranks);
    release(sums);
    free(values);
}

static void barrier_holds_everyone_back(void) {
    describe("barrier");
    if (rank == 0) sleep_ms(10);
    double last_entry = now();
    MPI_Barrier(comm);
    double left = now();
    MPI_Allreduce(MPI_IN_PLACE, &last_entry, 1, MPI_DOUBLE, MPI_MAX, comm);
    CHECK(left >= last_entry);
}

static void every_collective(MPI_Comm on) {
    static const int SIZES[] = {0, 8, 1500, 20 * KIB + 1, 300 * KIB};
    comm = on;
    rank = rank_in(comm);
    ranks = size_of(comm);
    barrier_holds_everyone_back();
    for (int i = 0; i < 2 * LENGTH(SIZES); i++) {
        int size = SIZES[i / 2];
        blocking = i % 2;
        describe("%d bytes on %d ranks, blocking %d", size, ranks, blocking);
        rooted(size, i % ranks);
        all_to_all(size);
        uneven(size);
        reductions(size / sizeof(int), i % ranks);
    }
}

int main(void) {
    start_test();
    every_collective(MPI_COMM_WORLD);
    in_pairs(every_collective);
    return finish_test();
}
