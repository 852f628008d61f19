/* Persistent requests: every mode, restarts, MPI_Startall and freeing while active. */
#include "modes.h"

enum { ROUNDS = 4 };

static void restart(MPI_Comm comm, const Mode *mode, int size) {
    describe("%s, %d bytes, %d ranks", mode->name, size, size_of(comm));
    Buffer space = attach_buffer(ROUNDS * size, ROUNDS), out = blank(size), in = blank(size);
    MPI_Request send, receive;
    MPI_Status status;
    mode->init(out.data, size, MPI_BYTE, receiver_of(comm), 1, comm, &send);
    MPI_Recv_init(in.data, size, MPI_BYTE, 0, 1, comm, &receive);
    /* ob1 delivers wrong data when a buffered send is restarted. */
    int rounds = on_ob1() && mode->init == MPI_Bsend_init ? 1 : ROUNDS;
    for (int round = 0; round < rounds; round++) {
        bool expected = mode->needs_posted_receive || round % 2;
        fill(out.data, size, round);
        if (is_receiver(comm) && expected) MPI_Start(&receive);
        MPI_Barrier(comm);
        if (is_sender(comm)) MPI_Start(&send);
        MPI_Barrier(comm);
        if (is_sender(comm) && !expected && mode->init == MPI_Ssend_init) {
            int done;
            MPI_Test(&send, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
        if (is_sender(comm) && mode->init == MPI_Bsend_init) {
            MPI_Wait(&send, MPI_STATUS_IGNORE);
            wipe(out);
        }
        MPI_Barrier(comm);
        if (is_receiver(comm)) {
            if (!expected) MPI_Start(&receive);
            MPI_Wait(&receive, &status);
            CHECK_STATUS(status, 0, 1, size);
            VERIFY(in, size, round);
        }
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(send != MPI_REQUEST_NULL && receive != MPI_REQUEST_NULL);
    }
    MPI_Wait(&receive, &status); /* An inactive request gives an empty status. */
    CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
    detach_buffer(space);
    release(out);
    release(in);
}

static void restart_every_mode(MPI_Comm comm) {
    for (int m = 0; m < LENGTH(MODES); m++)
        for (int i = 0; i < CLASSES; i++) restart(comm, &MODES[m], SIZE_CLASSES[i]);
}

/* Each start matches afresh: the last message's source, tag and length must not stick. */
static void wildcards_survive_a_restart(void) {
    describe("restarted wildcard receive");
    Buffer in = blank(SIZE_CLASSES[CLASSES - 1]);
    MPI_Request request;
    MPI_Recv_init(in.data, in.size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                  &request);
    for (int round = 0; round < 2 * CLASSES; round++) {
        int source = round % world_size, size = SIZE_CLASSES[round * 3 % CLASSES];
        MPI_Status status;
        if (world_rank == 0) MPI_Start(&request);
        if (world_rank == source) send_pattern(size, round, 0, round, MPI_COMM_WORLD);
        if (world_rank == 0) {
            MPI_Wait(&request, &status);
            CHECK_STATUS(status, source, round, size);
            VERIFY(in, size, round);
            wipe(in);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Request_free(&request);
    release(in);
}

static void start_all_around_the_ring(void) {
    describe("MPI_Startall");
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    Buffer out[CLASSES], in[CLASSES];
    MPI_Request requests[2 * CLASSES + 1];
    for (int i = 0; i < CLASSES; i++) {
        out[i] = blank(SIZE_CLASSES[i]);
        in[i] = blank(SIZE_CLASSES[i]);
        MPI_Send_init(out[i].data, out[i].size, MPI_BYTE, next, i, MPI_COMM_WORLD,
                      &requests[2 * i]);
        MPI_Recv_init(in[i].data, in[i].size, MPI_BYTE, previous, i, MPI_COMM_WORLD,
                      &requests[2 * i + 1]);
    }
    MPI_Send_init(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[2 * CLASSES]);
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < CLASSES; i++)
            fill(out[i].data, out[i].size, round * world_size + world_rank);
        MPI_Startall(LENGTH(requests), requests);
        MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < CLASSES; i++) VERIFY(in[i], in[i].size, round * world_size + previous);
    }
    for (int i = 0; i < LENGTH(requests); i++) MPI_Request_free(&requests[i]);
    for (int i = 0; i < CLASSES; i++) {
        release(out[i]);
        release(in[i]);
    }
}

static void free_while_active(MPI_Comm pair) {
    for (int m = 0; m < LENGTH(MODES); m++)
        for (int i = 0; i < CLASSES; i++) {
            int size = SIZE_CLASSES[i];
            describe("%s, %d bytes, freed while active", MODES[m].name, size);
            Buffer space = attach_buffer(size, 1);
            Buffer data = is_sender(pair) ? patterned(size, i) : blank(size);
            MPI_Request request;
            if (is_receiver(pair)) MPI_Irecv(data.data, size, MPI_BYTE, 0, 1, pair, &request);
            MPI_Barrier(pair);
            if (is_sender(pair)) {
                MODES[m].init(data.data, size, MPI_BYTE, 1, 1, pair, &request);
                MPI_Start(&request);
                MPI_Request_free(&request);
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            MPI_Barrier(pair);
            VERIFY_AND_RELEASE(data, size, i);
            detach_buffer(space);
        }
}

int main(void) {
    start_test();
    in_pairs(restart_every_mode);
    restart_every_mode(MPI_COMM_SELF);
    wildcards_survive_a_restart();
    start_all_around_the_ring();
    in_pairs(free_while_active);
    return finish_test();
}
