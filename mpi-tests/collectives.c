/* The collectives that move data: in each form, in place or not, with blocks of one length or of
 * several, and with datatypes that differ between the ranks. */
#include "coll.h"

enum { GAP = -1 };

static int count, root, stride;
static bool is_in_place, is_vector;
/* An item is one int, with `stride - 1` more behind it that no call may touch. */
static MPI_Datatype item;

/* One block for each rank. Vector blocks lie in reverse order, with an unused item after each. */
typedef struct {
    int *ints, *counts, *places;
} Blocks;

/* The items that go from one rank to another. Some vector blocks are empty. */
static int count_of(int owner) { return is_vector ? count * ((owner + root) % 3) / 2 : count; }

static int value(int from, int to, int index) { return (from * 64 + to) * 100003 + index; }

static size_t ints_in(int blocks) { return (size_t)blocks * (count + 1) * stride; }

static int *gaps(int blocks) {
    int *ints = allocate(ints_in(blocks), sizeof *ints);
    for (size_t i = 0; i < ints_in(blocks); i++) ints[i] = GAP;
    return ints;
}

static int *write_block(int *block, int items, int from, int to) {
    for (int i = 0; i < items; i++) block[i * stride] = value(from, to, i);
    return block;
}

/* Checks a block, and turns it into gaps. */
static void take_block(int *block, int items, int from, int to) {
    for (int i = 0; i < items; i++) {
        CHECK_EQ(block[i * stride], value(from, to, i));
        block[i * stride] = GAP;
    }
}

static void free_gaps(int *ints, int blocks) {
    for (size_t i = 0; i < ints_in(blocks); i++) CHECK_EQ(ints[i], GAP);
    free(ints);
}

/* Block `i` has the count of the owner `i + shift`. */
static Blocks new_blocks(int shift) {
    Blocks all = {gaps(ranks), allocate(ranks, sizeof(int)), allocate(ranks, sizeof(int))};
    for (int i = 0; i < ranks; i++) {
        all.counts[i] = count_of(i + shift);
        all.places[i] = is_vector ? (ranks - 1 - i) * (count + 1) : i * count;
    }
    return all;
}

static int *block_of(Blocks all, int owner) { return all.ints + all.places[owner] * stride; }

static void free_blocks(Blocks all) {
    free_gaps(all.ints, ranks);
    free(all.counts);
    free(all.places);
}

static void broadcast(void) {
    int *block = gaps(1);
    if (rank == root) write_block(block, count, root, 0);
    COLLECTIVE(Bcast, Ibcast, block, count, item, root);
    take_block(block, count, root, 0);
    free_gaps(block, 1);
}

static void gather(bool is_for_all) {
    Blocks all = new_blocks(0);
    bool is_receiver = is_for_all || rank == root, uses_place = is_receiver && is_in_place;
    int *own = gaps(1), items = count_of(rank), *into = is_receiver ? all.ints : NULL;
    write_block(uses_place ? block_of(all, rank) : own, items, rank, 0);
    void *from = uses_place ? MPI_IN_PLACE : own;
    if (is_for_all && is_vector)
        COLLECTIVE(Allgatherv, Iallgatherv, from, items, item, into, all.counts, all.places, item);
    else if (is_for_all)
        COLLECTIVE(Allgather, Iallgather, from, items, item, into, count, item);
    else if (is_vector)
        COLLECTIVE(Gatherv, Igatherv, from, items, item, into, all.counts, all.places, item, root);
    else
        COLLECTIVE(Gather, Igather, from, items, item, into, count, item, root);
    for (int i = 0; is_receiver && i < ranks; i++)
        take_block(block_of(all, i), all.counts[i], i, 0);
    if (!uses_place) take_block(own, items, rank, 0);
    free_gaps(own, 1);
    free_blocks(all);
}

static void scatter(void) {
    Blocks all = new_blocks(0);
    int *own = gaps(1), items = count_of(rank), *from = rank == root ? all.ints : NULL;
    void *into = rank == root && is_in_place ? MPI_IN_PLACE : own;
    for (int i = 0; from && i < ranks; i++) write_block(block_of(all, i), all.counts[i], root, i);
    if (is_vector)
        COLLECTIVE(Scatterv, Iscatterv, from, all.counts, all.places, item, into, items, item,
                   root);
    else
        COLLECTIVE(Scatter, Iscatter, from, count, item, into, items, item, root);
    for (int i = 0; from && i < ranks; i++) take_block(block_of(all, i), all.counts[i], root, i);
    if (into == own) take_block(own, items, root, rank);
    free_gaps(own, 1);
    free_blocks(all);
}

static void all_to_all(void) {
    Blocks out = new_blocks(rank), in = new_blocks(rank);
    void *from = is_in_place ? MPI_IN_PLACE : out.ints;
    for (int i = 0; i < ranks; i++)
        write_block(block_of(is_in_place ? in : out, i), out.counts[i], rank, i);
    if (is_vector)
        COLLECTIVE(Alltoallv, Ialltoallv, from, out.counts, out.places, item, in.ints, in.counts,
                   in.places, item);
    else
        COLLECTIVE(Alltoall, Ialltoall, from, count, item, in.ints, count, item);
    for (int i = 0; i < ranks; i++) {
        take_block(block_of(in, i), in.counts[i], i, rank);
        if (!is_in_place) take_block(block_of(out, i), out.counts[i], rank, i);
    }
    free_blocks(out);
    free_blocks(in);
}

/* The table is read-only, and its items have gaps. */
static void scatter_in_place_writes_nothing(void) {
    static const struct {
        double value;
        int index;
    } TABLE[128] = {{0.5, 1}, {1.5, 2}};
    double found[2] = {0};
    describe("a scatter from a constant");
    for (form = 0; form < FORMS; form++) {
        COLLECTIVE(Scatter, Iscatter, TABLE, 1, MPI_DOUBLE_INT, rank ? found : MPI_IN_PLACE, 1,
                   MPI_DOUBLE_INT, 0);
        CHECK(rank == 0 || found[0] == TABLE[rank].value);
    }
}

/* The standard forbids both calls. Programs make the first, and the second must harm no memory. */
static void counts_that_differ(void) {
    describe("counts that differ");
    int all[ranks + 2], own[4] = {GAP, GAP, GAP, GAP};
    for (int i = 0; i < ranks + 2; i++) all[i] = i;
    MPI_Scatter(all, 1, MPI_INT, own, 4, MPI_INT, 0, comm);
    CHECK(own[0] == rank && own[1] == GAP);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_EQ(error_class(MPI_Allgather(own, 3, MPI_INT, all, 1, MPI_INT, comm)), MPI_ERR_TRUNCATE);
    CHECK(all[ranks] == ranks);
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
    static const int COUNTS[] = {0, 2, 375, 5 * KIB + 1, 75 * KIB};
    test_on(on);
    barrier_holds_everyone_back();
    for (int i = 0; i < LENGTH(COUNTS) * FORMS * 4; i++) {
        count = COUNTS[i / 4 / FORMS], form = i / 4 % FORMS, root = i % ranks;
        if (ranks > FEW_RANKS && count > 375) break;
        is_in_place = i & 1, is_vector = i & 2;
        /* In two cases of five, the ranks' datatypes differ. */
        stride = i % 5 < 2 ? 1 + (rank + i) % 2 : 1;
        describe("%d items on %d ranks, form %d, in place %d, vector %d, stride %d", count, ranks,
                 form, is_in_place, is_vector, stride);
        MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &item);
        MPI_Type_commit(&item);
        broadcast();
        gather(false);
        gather(true);
        scatter();
        all_to_all();
        MPI_Type_free(&item);
    }
}

int main(int argc, char **argv) {
    start_test();
    every_collective(MPI_COMM_WORLD);
    scatter_in_place_writes_nothing();
    if (argc > 1 && !strcmp(argv[1], "uneven")) counts_that_differ();
    if (world_size > 2) in_pairs(every_collective);
    return finish_test();
}
