/* Probes and matched probes. */
#include "check.h"

typedef void Receiver(MPI_Comm comm);

static void nothing_matches(MPI_Comm comm, int tag) {
    int found;
    MPI_Message message;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, comm, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Improbe(0, tag, comm, &found, &message, MPI_STATUS_IGNORE);
    CHECK(!found);
}

static void probe_leaves_the_message(MPI_Comm comm) {
    for (int i = 0; i < CLASSES; i++) {
        describe("probe, %d bytes", SIZE_CLASSES[i]);
        MPI_Status status;
        int found;
        if (i % 2)
            MPI_Probe(0, i, comm, &status);
        else
            POLL_UNTIL(found, MPI_Iprobe(0, MPI_ANY_TAG, comm, &found, &status));
        CHECK_STATUS(status, 0, i, SIZE_CLASSES[i]);
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        CHECK_STATUS(status, 0, i, SIZE_CLASSES[i]);
        nothing_matches(comm, CLASSES);
        receive_pattern(SIZE_CLASSES[i], i, 0, i, comm);
    }
}

static void probe_looks_past_earlier_messages(MPI_Comm comm) {
    describe("probe in reverse");
    for (int i = CLASSES - 1; i >= 0; i--) {
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, i, comm, &status);
        CHECK_STATUS(status, 0, i, SIZE_CLASSES[i]);
        receive_pattern(SIZE_CLASSES[i], i, 0, i, comm);
    }
}

/* Claims every message, then receives them in reverse. */
static void claim_then_receive(MPI_Comm comm, bool blocking) {
    MPI_Message messages[CLASSES];
    MPI_Status status;
    for (int i = 0; i < CLASSES; i++) {
        describe("matched probe, %d bytes, blocking %d", SIZE_CLASSES[i], blocking);
        int found;
        if (blocking)
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &messages[i], &status);
        else
            POLL_UNTIL(found, MPI_Improbe(0, i, comm, &found, &messages[i], &status));
        CHECK_STATUS(status, 0, i, SIZE_CLASSES[i]);
        nothing_matches(comm, i);
    }
    for (int i = CLASSES - 1; i >= 0; i--) {
        describe("matched receive, %d bytes, blocking %d", SIZE_CLASSES[i], blocking);
        Buffer in = blank(SIZE_CLASSES[i] + 5);
        MPI_Request request;
        if (blocking) {
            MPI_Mrecv(in.data, in.size, MPI_BYTE, &messages[i], &status);
        } else {
            MPI_Imrecv(in.data, in.size, MPI_BYTE, &messages[i], &request);
            MPI_Wait(&request, &status);
        }
        CHECK(messages[i] == MPI_MESSAGE_NULL);
        CHECK_STATUS(status, 0, i, SIZE_CLASSES[i]);
        VERIFY_AND_RELEASE(in, SIZE_CLASSES[i], i);
    }
}

static void mprobe_and_mrecv(MPI_Comm comm) { claim_then_receive(comm, true); }
static void improbe_and_imrecv(MPI_Comm comm) { claim_then_receive(comm, false); }

static void posted_receive_hides_its_message(MPI_Comm comm) {
    describe("probe behind a posted receive");
    for (int i = 0; i < CLASSES; i++) {
        Buffer in = blank(SIZE_CLASSES[i]);
        MPI_Request request;
        MPI_Irecv(in.data, in.size, MPI_BYTE, 0, i, comm, &request);
        nothing_matches(comm, i);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        VERIFY_AND_RELEASE(in, in.size, i);
    }
}

/* Sends one message of each size, tagged with its index, for `receive` to take. */
static void serve(MPI_Comm comm, Receiver *receive, bool synchronous) {
    Buffer out[CLASSES];
    MPI_Request sends[CLASSES];
    for (int i = 0; is_sender(comm) && i < CLASSES; i++) {
        out[i] = patterned(SIZE_CLASSES[i], i);
        (synchronous ? MPI_Issend : MPI_Isend)(out[i].data, out[i].size, MPI_BYTE,
                                               receiver_of(comm), i, comm, &sends[i]);
    }
    if (is_receiver(comm)) {
        receive(comm);
        nothing_matches(comm, MPI_ANY_TAG);
    }
    for (int i = 0; is_sender(comm) && i < CLASSES; i++) {
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
        release(out[i]);
    }
    MPI_Barrier(comm);
}

static void every_probe(MPI_Comm comm) {
    Receiver *receivers[] = {probe_leaves_the_message, probe_looks_past_earlier_messages,
                             mprobe_and_mrecv, improbe_and_imrecv,
                             posted_receive_hides_its_message};
    for (int i = 0; i < LENGTH(receivers); i++) {
        serve(comm, receivers[i], false);
        serve(comm, receivers[i], true);
    }
}

static void null_process(void) {
    describe("MPI_PROC_NULL");
    MPI_Message message;
    MPI_Status status;
    MPI_Mprobe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(NULL, 0, MPI_BYTE, &message, &status);
    CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
}

int main(void) {
    start_test();
    in_pairs(every_probe);
    every_probe(MPI_COMM_SELF);
    null_process();
    return finish_test();
}
