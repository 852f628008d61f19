/* The four send modes, blocking and not, and what sets each apart. */
#include "modes.h"

enum { DATA = 1, MARKER = 2 };
static const double WATCH_SECONDS = 0.005;

static void transfer(MPI_Comm comm, const Mode *mode, int size, bool blocking, bool expected) {
    describe("%s, %d bytes, blocking %d, expected %d", mode->name, size, blocking, expected);
    Buffer space = attach_buffer(size, 1), out = patterned(size, size), in = blank(size);
    MPI_Request send = MPI_REQUEST_NULL, receive;
    MPI_Status status;
    if (expected) {
        if (is_receiver(comm)) MPI_Irecv(in.data, size, MPI_BYTE, 0, DATA, comm, &receive);
        MPI_Barrier(comm);
    }
    if (is_sender(comm) && blocking)
        mode->send(out.data, size, MPI_BYTE, receiver_of(comm), DATA, comm);
    if (is_sender(comm) && !blocking)
        mode->isend(out.data, size, MPI_BYTE, receiver_of(comm), DATA, comm, &send);
    if (is_receiver(comm)) {
        if (!expected) {
            MPI_Probe(0, DATA, comm, MPI_STATUS_IGNORE);
            MPI_Irecv(in.data, size, MPI_BYTE, 0, DATA, comm, &receive);
        }
        MPI_Wait(&receive, &status);
        CHECK_STATUS(status, 0, DATA, size);
        VERIFY(in, size, size);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    VERIFY_AND_RELEASE(out, size, size);
    release(in);
    detach_buffer(space);
}

static void every_mode(MPI_Comm comm) {
    for (const Mode *mode = MODES; mode < MODES + LENGTH(MODES); mode++)
        for (int i = 0; i < CLASSES; i++) {
            transfer(comm, mode, SIZE_CLASSES[i], true, true);
            transfer(comm, mode, SIZE_CLASSES[i], false, true);
            if (mode->needs_posted_receive) continue;
            transfer(comm, mode, SIZE_CLASSES[i], false, false);
            if (size_of(comm) > 1) transfer(comm, mode, SIZE_CLASSES[i], true, false);
        }
}

static void issend_waits_for_the_match(MPI_Comm comm, int size) {
    describe("Issend of %d bytes before its match", size);
    Buffer out = patterned(size, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    if (is_sender(comm))
        MPI_Issend(out.data, size, MPI_BYTE, receiver_of(comm), DATA, comm, &request);
    if (is_receiver(comm)) MPI_Probe(0, DATA, comm, MPI_STATUS_IGNORE);
    MPI_Barrier(comm);
    for (double end = now() + WATCH_SECONDS; is_sender(comm) && now() < end;) {
        int done;
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
    }
    MPI_Barrier(comm);
    if (is_receiver(comm)) receive_pattern(size, 1, 0, DATA, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    release(out);
}

static void ssend_waits_for_the_match(MPI_Comm pair, int size) {
    describe("Ssend of %d bytes before its match", size);
    if (is_sender(pair)) {
        Buffer out = patterned(size, 2);
        MPI_Ssend(out.data, size, MPI_BYTE, 1, DATA, pair);
        send_pattern(0, 0, 1, MARKER, pair);
        release(out);
        return;
    }
    MPI_Probe(0, DATA, pair, MPI_STATUS_IGNORE);
    for (double end = now() + WATCH_SECONDS; now() < end;) {
        int sender_went_on;
        MPI_Iprobe(0, MARKER, pair, &sender_went_on, MPI_STATUS_IGNORE);
        CHECK(!sender_went_on);
    }
    receive_pattern(size, 2, 0, DATA, pair);
    receive_pattern(0, 0, 0, MARKER, pair);
}

static void bsend_is_local_and_detach_drains(MPI_Comm pair) {
    describe("buffered sends with no receive posted");
    if (is_receiver(pair)) {
        MPI_Barrier(pair);
        sleep_ms(10);
        for (int i = 2 * CLASSES - 1; i >= 0; i--)
            receive_pattern(SIZE_CLASSES[i / 2], i, 0, i, pair);
        return;
    }
    Buffer space = attach_buffer(3 * MIB, 2 * CLASSES);
    for (int i = 0; i < 2 * CLASSES; i++) {
        Buffer out = patterned(SIZE_CLASSES[i / 2], i);
        MPI_Request request = MPI_REQUEST_NULL;
        if (i % 2)
            MPI_Bsend(out.data, out.size, MPI_BYTE, 1, i, pair);
        else
            MPI_Ibsend(out.data, out.size, MPI_BYTE, 1, i, pair, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        explicit_bzero(out.data, out.size);
        release(out);
    }
    MPI_Barrier(pair);
    detach_buffer(space);
}

/* MPI may free buffer space before the match, so only the oversized send is certain to fail. */
static void bsend_runs_out_of_space(MPI_Comm pair) {
    describe("buffer exhaustion");
    enum { ATTEMPTS = 4 };
    int accepted = 0;
    MPI_Comm_set_errhandler(pair, MPI_ERRORS_RETURN);
    Buffer space = attach_buffer(MIB, 1), out = patterned(2 * MIB, 3);
    if (is_sender(pair)) {
        CHECK_EQ(error_class(MPI_Bsend(out.data, 2 * MIB, MPI_BYTE, 1, DATA, pair)),
                 MPI_ERR_BUFFER);
        for (int i = 0; i < ATTEMPTS; i++) {
            int class = error_class(MPI_Bsend(out.data, MIB, MPI_BYTE, 1, DATA, pair));
            CHECK(class == MPI_SUCCESS || class == MPI_ERR_BUFFER);
            accepted += class == MPI_SUCCESS;
        }
        CHECK(accepted >= 1);
    }
    MPI_Comm_set_errhandler(pair, MPI_ERRORS_ARE_FATAL);
    MPI_Bcast(&accepted, 1, MPI_INT, 0, pair);
    for (int i = 0; is_receiver(pair) && i < accepted; i++) receive_pattern(MIB, 3, 0, DATA, pair);
    detach_buffer(space);
    release(out);
    transfer(pair, &MODES[0], 8, true, true); /* No refused message is left to match. */
}

static void null_process(void) {
    describe("MPI_PROC_NULL");
    Buffer space = attach_buffer(8, 1), data = blank(8);
    MPI_Status status;
    for (int i = 0; i < LENGTH(MODES); i++)
        MODES[i].send(data.data, 8, MPI_BYTE, MPI_PROC_NULL, DATA, MPI_COMM_WORLD);
    MPI_Recv(data.data, 8, MPI_BYTE, MPI_PROC_NULL, DATA, MPI_COMM_WORLD, &status);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    VERIFY_AND_RELEASE(data, 0, 0);
    detach_buffer(space);
}

static void shift_around_the_ring(int size) {
    describe("Sendrecv of %d bytes", size);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    Buffer out = patterned(size, world_rank), in = blank(size);
    MPI_Status status;
    MPI_Sendrecv(out.data, size, MPI_BYTE, next, DATA, in.data, size, MPI_BYTE, previous, DATA,
                 MPI_COMM_WORLD, &status);
    CHECK_STATUS(status, previous, DATA, size);
    VERIFY_AND_RELEASE(in, size, previous);
    MPI_Sendrecv_replace(out.data, size, MPI_BYTE, previous, DATA, next, DATA, MPI_COMM_WORLD,
                         &status);
    CHECK_STATUS(status, next, DATA, size);
    VERIFY_AND_RELEASE(out, size, next);
}

static void between_two(MPI_Comm pair) {
    every_mode(pair);
    for (int i = 0; i < CLASSES; i++) {
        issend_waits_for_the_match(pair, SIZE_CLASSES[i]);
        ssend_waits_for_the_match(pair, SIZE_CLASSES[i]);
    }
    bsend_is_local_and_detach_drains(pair);
    if (!on_ob1()) /* ob1 hangs once it has refused a buffered send. */
        bsend_runs_out_of_space(pair);
}

int main(void) {
    start_test();
    in_pairs(between_two);
    every_mode(MPI_COMM_SELF);
    null_process();
    for (int i = 0; i < CLASSES; i++) {
        issend_waits_for_the_match(MPI_COMM_SELF, SIZE_CLASSES[i]);
        shift_around_the_ring(SIZE_CLASSES[i]);
    }
    return finish_test();
}
