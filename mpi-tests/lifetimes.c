/* Requests, communicators and datatypes that are freed while an operation still needs them. */
#include "check.h"

static void request_freed_early(MPI_Comm pair, int size, bool synchronous) {
    describe("send request of %d bytes freed, synchronous %d", size, synchronous);
    enum { MESSAGES = 8 };
    Buffer out = patterned(size, size);
    for (int i = 0; is_sender(pair) && i < MESSAGES; i++) {
        MPI_Request request;
        (synchronous ? MPI_Issend : MPI_Isend)(out.data, size, MPI_BYTE, 1, i, pair, &request);
        MPI_Request_free(&request);
    }
    MPI_Barrier(pair);
    for (int i = MESSAGES - 1; is_receiver(pair) && i >= 0; i--)
        receive_pattern(size, size, 0, i, pair);
    MPI_Barrier(pair);
    release(out);
}

/* Creates and frees objects, so that any memory given up too early is overwritten. */
static void churn(MPI_Comm pair) {
    MPI_Comm comm;
    MPI_Datatype types[8];
    MPI_Comm_dup(pair, &comm);
    for (int i = 0; i < LENGTH(types); i++) {
        MPI_Type_vector(5 + i, 3, 7, MPI_SHORT, &types[i]);
        MPI_Type_commit(&types[i]);
    }
    int peer = 1 - rank_in(comm), theirs;
    MPI_Sendrecv(&peer, 1, MPI_INT, peer, 1, &theirs, 1, MPI_INT, peer, 1, comm, MPI_STATUS_IGNORE);
    CHECK_EQ(theirs, rank_in(comm));
    for (int i = 0; i < LENGTH(types); i++) MPI_Type_free(&types[i]);
    MPI_Comm_free(&comm);
}

/* The sender frees its communicator with the send pending, or the receiver with the receive. */
static void communicator_freed(MPI_Comm pair, int size, bool sender_first) {
    describe("communicator freed, %d bytes, sender first %d", size, sender_first);
    Buffer data = is_sender(pair) ? patterned(size, 1) : blank(size);
    MPI_Comm comm;
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_dup(pair, &comm);
    if (is_sender(pair) != sender_first) sleep_ms(2);
    if (is_sender(pair))
        MPI_Issend(data.data, size, MPI_BYTE, 1, 1, comm, &request);
    else
        MPI_Irecv(data.data, size, MPI_BYTE, MPI_ANY_SOURCE, 1, comm, &request);
    MPI_Comm_free(&comm);
    churn(pair);
    MPI_Wait(&request, &status);
    if (is_receiver(pair)) CHECK_STATUS(status, 0, 1, size);
    VERIFY_AND_RELEASE(data, size, 1);
}

/* Every other int, as a vector or as an index list that no stride describes. */
static MPI_Datatype even_ints(int count, bool regular) {
    MPI_Datatype type;
    if (regular) {
        MPI_Type_vector(count, 1, 2, MPI_INT, &type);
    } else {
        int *places = allocate(count, sizeof *places);
        uint64_t state = 1;
        for (int i = 0; i < count; i++) places[i] = 2 * i;
        shuffle(places, count, &state);
        MPI_Type_create_indexed_block(count, 1, places, MPI_INT, &type);
        free(places);
    }
    MPI_Type_commit(&type);
    return type;
}

static void datatype_freed(MPI_Comm pair, int count, bool regular, bool sender_first) {
    describe("datatype freed, %d ints, regular %d, sender first %d", count, regular, sender_first);
    Buffer data = blank(2 * count * sizeof(int));
    int *values = (int *)data.data;
    MPI_Datatype type = even_ints(count, regular);
    MPI_Request request;
    for (int i = 0; is_sender(pair) && i < count; i++) values[2 * i] = i;
    if (is_sender(pair) != sender_first) churn(pair);
    if (is_sender(pair))
        MPI_Isend(values, 1, type, 1, 1, pair, &request);
    else
        MPI_Irecv(values, 1, type, 0, 1, pair, &request);
    MPI_Type_free(&type);
    if (is_sender(pair) == sender_first) churn(pair);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) {
        CHECK_EQ(values[2 * i], i);
        CHECK(untouched(data.data + 8 * i + 4, data.data + 8 * i + 8));
    }
    CHECK(guards_intact(data));
    release(data);
}

static void persistent_request_outlives_its_handles(MPI_Comm pair) {
    describe("persistent request with its datatype and communicator freed");
    enum { COUNT = 5000 };
    static int values[2 * COUNT];
    MPI_Datatype type = even_ints(COUNT, true);
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_dup(pair, &comm);
    if (is_sender(pair))
        MPI_Send_init(values, 1, type, 1, 1, comm, &request);
    else
        MPI_Recv_init(values, 1, type, 0, 1, comm, &request);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    for (int round = 0; round < 3; round++) {
        churn(pair);
        for (int i = 0; is_sender(pair) && i < COUNT; i++) values[2 * i] = i + round;
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 2 * COUNT; i++) CHECK_EQ(values[i], i % 2 ? 0 : i / 2 + round);
    }
    MPI_Request_free(&request);
}

static void free_everything_early(MPI_Comm pair) {
    for (int i = 0; i < CLASSES; i++)
        for (int variant = 0; variant < 2; variant++) {
            request_freed_early(pair, SIZE_CLASSES[i], variant);
            communicator_freed(pair, SIZE_CLASSES[i], variant);
            datatype_freed(pair, SIZE_CLASSES[i] / 8, true, variant);
            datatype_freed(pair, SIZE_CLASSES[i] / 8, false, variant);
        }
    persistent_request_outlives_its_handles(pair);
}

/* Rank 1 enters MPI_Finalize as soon as its sends return, with rank 0 yet to receive them. */
static void sends_survive_finalize(void) {
    describe("sends just before MPI_Finalize");
    if (world_rank == 0) sleep_ms(30);
    for (int i = 0; i < 200; i++) {
        if (world_rank == 1) send_pattern(10 * i, i, 0, i, MPI_COMM_WORLD);
        if (world_rank == 0) receive_pattern(10 * i, i, 1, i, MPI_COMM_WORLD);
    }
}

int main(void) {
    start_test();
    in_pairs(free_everything_early);
    sends_survive_finalize();
    return finish_test();
}
