/* Matching: order across sizes, wildcards, communicators and the range of tags. */
#include "check.h"

enum { MESSAGES = 120, TAGS = 3 };

static int size_of_message(int index) {
    uint64_t state = pattern_word(0, index);
    return SIZE_CLASSES[random_below(&state, index % 8 ? CLASSES - 1 : CLASSES)];
}

/* Every receive accepts the next message, under a different mix of wildcards. */
static void post_receives(MPI_Comm comm, Buffer *in, MPI_Request *requests) {
    for (int i = 0; i < MESSAGES; i++) {
        in[i] = blank(size_of_message(i));
        MPI_Irecv(in[i].data, in[i].size, MPI_BYTE, i & 1 ? MPI_ANY_SOURCE : 0,
                  i & 2 ? MPI_ANY_TAG : i % TAGS, comm, &requests[i]);
    }
}

static void mixed_sizes(MPI_Comm comm, bool expected) {
    describe("mixed sizes, expected %d, %d ranks", expected, size_of(comm));
    Buffer out[MESSAGES], in[MESSAGES];
    MPI_Request sends[MESSAGES], receives[MESSAGES];
    if (is_receiver(comm) && expected) post_receives(comm, in, receives);
    MPI_Barrier(comm);
    for (int i = 0; is_sender(comm) && i < MESSAGES; i++) {
        out[i] = patterned(size_of_message(i), i);
        (i % 7 ? MPI_Isend : MPI_Issend)(out[i].data, out[i].size, MPI_BYTE, receiver_of(comm),
                                         i % TAGS, comm, &sends[i]);
    }
    MPI_Barrier(comm);
    if (is_receiver(comm) && !expected) post_receives(comm, in, receives);
    for (int i = MESSAGES - 1; is_receiver(comm) && i >= 0; i--) {
        MPI_Status status;
        MPI_Wait(&receives[i], &status);
        CHECK_STATUS(status, 0, i % TAGS, in[i].size);
        VERIFY_AND_RELEASE(in[i], in[i].size, i);
    }
    for (int i = 0; is_sender(comm) && i < MESSAGES; i++) {
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
        release(out[i]);
    }
}

static void last_message_first(MPI_Comm pair) {
    describe("last message first");
    Buffer out[MESSAGES];
    MPI_Request sends[MESSAGES];
    if (is_receiver(pair)) {
        for (int i = MESSAGES - 1; i >= 0; i--) receive_pattern(size_of_message(i), i, 0, i, pair);
        return;
    }
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = patterned(size_of_message(i), i);
        MPI_Isend(out[i].data, out[i].size, MPI_BYTE, 1, i, pair, &sends[i]);
    }
    MPI_Waitall(MESSAGES, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MESSAGES; i++) release(out[i]);
}

static void blocking_receive_queues_behind_a_posted_one(MPI_Comm pair) {
    describe("MPI_Recv behind a wildcard MPI_Irecv");
    for (int round = 0; round < 100; round++) {
        if (is_sender(pair)) {
            send_pattern(8, 2 * round, 1, 0, pair);
            send_pattern(8, 2 * round + 1, 1, 0, pair);
        } else {
            Buffer first = blank(8);
            MPI_Request request;
            MPI_Irecv(first.data, 8, MPI_BYTE, round & 1 ? MPI_ANY_SOURCE : 0,
                      round & 2 ? MPI_ANY_TAG : 0, pair, &request);
            receive_pattern(8, 2 * round + 1, 0, 0, pair);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            VERIFY_AND_RELEASE(first, 8, 2 * round);
        }
        MPI_Barrier(pair);
    }
}

static void many_to_one(void) {
    describe("any source keeps each sender's order");
    if (world_rank != 0) {
        for (int i = 0; i < MESSAGES; i++)
            send_pattern(size_of_message(i), world_rank * MESSAGES + i, 0, i, MPI_COMM_WORLD);
        return;
    }
    int *seen = allocate(world_size, sizeof *seen);
    Buffer in = blank(SIZE_CLASSES[CLASSES - 1]);
    for (int left = (world_size - 1) * MESSAGES; left > 0; left--) {
        MPI_Status status;
        MPI_Recv(in.data, in.size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        int source = status.MPI_SOURCE;
        CHECK(source > 0 && source < world_size);
        int i = seen[source]++;
        CHECK_STATUS(status, source, i, size_of_message(i));
        VERIFY(in, size_of_message(i), source * MESSAGES + i);
        memset(in.data, GUARD_BYTE, size_of_message(i));
    }
    release(in);
    free(seen);
}

static void any_tag_ignores_collectives(void) {
    describe("MPI_ANY_TAG beside collectives");
    MPI_Comm comm, copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    Buffer in = blank(8);
    MPI_Request wildcard, barrier;
    int ranks = 1, found;
    MPI_Irecv(in.data, 8, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &wildcard);
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(ranks, world_size);
    MPI_Comm_dup(comm, &copy);
    if (world_rank == 0) { /* The others' barrier messages wait here unmatched. */
        sleep_ms(20);
        for (int i = 0; i < 100; i++) {
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
            CHECK(!found);
        }
    }
    MPI_Ibarrier(comm, &barrier);
    MPI_Wait(&barrier, MPI_STATUS_IGNORE);
    MPI_Test(&wildcard, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Barrier(comm);
    send_pattern(8, 5, (world_rank + 1) % world_size, 9, comm);
    MPI_Status status;
    MPI_Wait(&wildcard, &status);
    CHECK_STATUS(status, (world_rank + world_size - 1) % world_size, 9, 8);
    VERIFY_AND_RELEASE(in, 8, 5);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&comm);
}

/* Tags that differ only in their high bits, on two communicators, received in reverse. */
static void tags_and_communicators_stay_apart(MPI_Comm pair) {
    describe("the range of tags");
    static const int WIDE[] = {0, 1 << 16, 1 << 24, 1 << 30, 0xFFFF, 0xFFFFFF, INT32_MAX};
    enum { COUNT = 2 * LENGTH(WIDE) };
    int *upper_bound, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &upper_bound, &found);
    CHECK(found);
    CHECK_EQ(*upper_bound, INT32_MAX);
    MPI_Comm comms[2] = {pair};
    MPI_Comm_dup(pair, &comms[1]);
    Buffer out[COUNT];
    MPI_Request sends[COUNT];
    for (int i = 0; i < COUNT; i++) {
        out[i] = patterned(24, i);
        MPI_Isend(out[i].data, 24, MPI_BYTE, 1 - rank_in(pair), WIDE[i / 2], comms[i % 2],
                  &sends[i]);
    }
    for (int i = COUNT - 1; i >= 0; i--)
        receive_pattern(24, i, 1 - rank_in(pair), WIDE[i / 2], comms[i % 2]);
    MPI_Waitall(COUNT, sends, MPI_STATUSES_IGNORE);
    MPI_Status status;
    MPI_Sendrecv(NULL, 0, MPI_BYTE, 1 - rank_in(pair), INT32_MAX, NULL, 0, MPI_BYTE, MPI_ANY_SOURCE,
                 MPI_ANY_TAG, pair, &status);
    CHECK_STATUS(status, 1 - rank_in(pair), INT32_MAX, 0);
    for (int i = 0; i < COUNT; i++) release(out[i]);
    MPI_Comm_free(&comms[1]);
}

static void both_arrivals(MPI_Comm comm) {
    mixed_sizes(comm, true);
    mixed_sizes(comm, false);
}

int main(void) {
    start_test();
    in_pairs(both_arrivals);
    both_arrivals(MPI_COMM_SELF);
    in_pairs(last_message_first);
    in_pairs(blocking_receive_queues_behind_a_posted_one);
    in_pairs(tags_and_communicators_stay_apart);
    any_tag_ignores_collectives();
    many_to_one();
    return finish_test();
}
