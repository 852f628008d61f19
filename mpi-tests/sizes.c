/* Contiguous messages from 0 to 32 MiB at odd alignments, expected and unexpected. */
#include "check.h"

static void transfer(MPI_Comm comm, int size, bool expected) {
    static const int OFFSETS[] = {0, 1, 3, 8, 7, 33, 63};
    describe("%d bytes, expected %d, %d ranks", size, expected, size_of(comm));
    int room = size + (size % 3 ? 0 : 19), seed = 2 * size + expected;
    Buffer out = blank_at(is_sender(comm) ? size : 0, OFFSETS[size % 7]);
    Buffer in = blank_at(is_receiver(comm) ? room : 0, OFFSETS[(size / 7 + expected) % 7]);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    fill(out.data, out.size, seed);
    if (expected) {
        if (is_receiver(comm)) MPI_Irecv(in.data, room, MPI_BYTE, 0, 1, comm, &request);
        MPI_Barrier(comm);
        if (is_sender(comm)) MPI_Send(out.data, size, MPI_BYTE, receiver_of(comm), 1, comm);
        MPI_Wait(&request, &status);
    } else {
        if (is_sender(comm))
            MPI_Isend(out.data, size, MPI_BYTE, receiver_of(comm), 1, comm, &request);
        MPI_Barrier(comm);
        if (is_receiver(comm)) MPI_Recv(in.data, room, MPI_BYTE, 0, 1, comm, &status);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    VERIFY(out, out.size, seed);
    explicit_bzero(out.data, out.size); /* A completed send no longer reads its buffer. */
    if (is_receiver(comm)) {
        CHECK_STATUS(status, 0, 1, size);
        VERIFY(in, size, seed);
    }
    release(out);
    release(in);
}

static void both_arrivals(MPI_Comm comm, int size) {
    transfer(comm, size, true);
    transfer(comm, size, false);
}

static void sweep(MPI_Comm comm) {
    for (int size = 0; size <= 160; size++) both_arrivals(comm, size);
    for (int power = 256; power <= 256 * KIB; power *= 2) {
        /* A limit on a whole frame falls one header short of the power of two. */
        for (int header = 8; header <= 64; header += 8) {
            both_arrivals(comm, power - header);
            both_arrivals(comm, power - header + 1);
        }
        for (int size = power - 1; size <= power + 1; size++) both_arrivals(comm, size);
        both_arrivals(comm, power + power / 2 + 5);
    }
    /* Only one pair moves the largest sizes, and to self only one rank, to keep the run short. */
    if (world_rank >= size_of(comm)) return;
    bool expected = true;
    for (int power = 512 * KIB; power <= 32 * MIB; power *= 2)
        for (int size = power - 1; size <= power + 1; size++) {
            if (size_of(comm) > 1 || size == power) transfer(comm, size, expected = !expected);
        }
}

/* Blocking calls alone, so that each receive is already waiting when its message comes. */
static void ping_pong(MPI_Comm pair) {
    int peer = 1 - rank_in(pair);
    for (int size = 0; size < 600 * KIB; size += 1 + size / 8) {
        describe("ping-pong of %d bytes", size);
        if (is_sender(pair)) send_pattern(size, size, peer, 2, pair);
        receive_pattern(size, size, peer, 2, pair);
        if (is_receiver(pair)) send_pattern(size, size, peer, 2, pair);
    }
}

int main(void) {
    start_test();
    in_pairs(sweep);
    in_pairs(ping_pong);
    sweep(MPI_COMM_SELF);
    return finish_test();
}
