/* Cancelling receives and sends. */
#include "check.h"

static bool cancel_and_wait(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

/* The next message on the tag is a new one: nothing cancelled takes it or stands in for it. */
static void tag_is_clear(MPI_Comm comm, int size) {
    Buffer out = patterned(size, 99);
    MPI_Request send = MPI_REQUEST_NULL;
    MPI_Barrier(comm);
    if (is_sender(comm)) MPI_Isend(out.data, size, MPI_BYTE, receiver_of(comm), 1, comm, &send);
    if (is_receiver(comm)) receive_pattern(size, 99, 0, 1, comm);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Barrier(comm);
    release(out);
}

static void unmatched_receives(MPI_Comm comm, int size) {
    describe("unmatched receives of %d bytes", size);
    Buffer in = blank(4 * size);
    MPI_Request requests[4];
    for (int i = 0; i < 4; i++)
        MPI_Irecv(in.data + i * size, size, MPI_BYTE, i & 1 ? MPI_ANY_SOURCE : 0,
                  i & 2 ? MPI_ANY_TAG : 1, comm, &requests[i]);
    for (int i = 0; i < 4; i++) CHECK(cancel_and_wait(&requests[(i + 2) % 4]));
    tag_is_clear(comm, size);
    VERIFY_AND_RELEASE(in, 0, 0);
}

/* The same request is cancelled in time, then restarted and cancelled too late. */
static void persistent_receive(MPI_Comm comm, int size) {
    describe("persistent receive of %d bytes", size);
    Buffer in = blank(size), out = patterned(size, 1);
    MPI_Request request;
    MPI_Recv_init(in.data, size, MPI_BYTE, 0, 1, comm, &request);
    if (is_receiver(comm)) {
        MPI_Start(&request);
        CHECK(cancel_and_wait(&request));
        MPI_Start(&request);
    }
    MPI_Barrier(comm);
    if (is_sender(comm)) MPI_Ssend(out.data, size, MPI_BYTE, receiver_of(comm), 1, comm);
    MPI_Barrier(comm);
    if (is_receiver(comm)) {
        CHECK(!cancel_and_wait(&request));
        VERIFY(in, size, 1);
    }
    MPI_Request_free(&request);
    release(in);
    release(out);
}

/* Either outcome is right, but the message arrives exactly once. */
static void receive_races_its_message(MPI_Comm pair, int size) {
    describe("receive of %d bytes cancelled in a race", size);
    for (int round = 0; round < 10; round++) {
        MPI_Barrier(pair);
        if (is_sender(pair)) {
            send_pattern(size, round, 1, 1, pair);
            continue;
        }
        Buffer in = blank(size);
        MPI_Request request;
        MPI_Irecv(in.data, size, MPI_BYTE, 0, 1, pair, &request);
        for (int polls = 0, done; polls < round; polls++)
            MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
        bool cancelled = cancel_and_wait(&request);
        if (cancelled) receive_pattern(size, round, 0, 1, pair);
        VERIFY_AND_RELEASE(in, cancelled ? 0 : size, round);
    }
}

static void unmatched_send(MPI_Comm comm, int size, bool synchronous, bool arrived) {
    describe("unmatched send of %d bytes, synchronous %d, arrived %d, %d ranks", size, synchronous,
             arrived, size_of(comm));
    Buffer out = patterned(size, 2);
    MPI_Request request;
    if (is_sender(comm))
        (synchronous ? MPI_Issend : MPI_Isend)(out.data, size, MPI_BYTE, receiver_of(comm), 1, comm,
                                               &request);
    if (arrived) MPI_Barrier(comm);
    if (is_sender(comm)) CHECK(cancel_and_wait(&request));
    release(out);
    tag_is_clear(comm, size);
}

/* Either the send is cancelled or the receive gets it, never both and never neither. */
static void send_races_its_receive(MPI_Comm pair, int size) {
    describe("send of %d bytes cancelled in a race", size);
    for (int round = 0; round < 12; round++) {
        Buffer data = is_sender(pair) ? patterned(size, round) : blank(size);
        MPI_Request request;
        int cancelled = 0;
        if (is_sender(pair))
            (round % 2 ? MPI_Issend : MPI_Isend)(data.data, size, MPI_BYTE, 1, 1, pair, &request);
        if (round % 3) MPI_Barrier(pair);
        if (is_sender(pair))
            cancelled = cancel_and_wait(&request);
        else
            MPI_Irecv(data.data, size, MPI_BYTE, 0, 1, pair, &request);
        MPI_Bcast(&cancelled, 1, MPI_INT, 0, pair);
        if (is_receiver(pair) && cancelled) CHECK(cancel_and_wait(&request));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        VERIFY_AND_RELEASE(data, is_receiver(pair) && cancelled ? 0 : size, round);
        MPI_Barrier(pair);
    }
}

static void receives(MPI_Comm comm) {
    for (int i = 0; i < CLASSES; i++) {
        unmatched_receives(comm, SIZE_CLASSES[i]);
        persistent_receive(comm, SIZE_CLASSES[i]);
        if (size_of(comm) > 1) receive_races_its_message(comm, SIZE_CLASSES[i]);
    }
}

static void sends(MPI_Comm comm) {
    for (int arrived = 0; arrived < 2; arrived++) {
        for (int i = 0; i < CLASSES; i++) unmatched_send(comm, SIZE_CLASSES[i], true, arrived);
        unmatched_send(comm, 4 * MIB, false, arrived);
    }
}

static void racing_sends(MPI_Comm pair) {
    for (int i = 0; i < CLASSES; i++) send_races_its_receive(pair, SIZE_CLASSES[i]);
}

int main(void) {
    start_test();
    in_pairs(receives);
    receives(MPI_COMM_SELF);
    in_pairs(racing_sends);
    if (!on_ob1()) { /* ob1 never cancels a send. */
        in_pairs(sends);
        sends(MPI_COMM_SELF);
    }
    return finish_test();
}
