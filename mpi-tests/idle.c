/* A rank that is blocked for two seconds uses under 5% of a core. */
#include "idle.h"

static void block(MPI_Comm pair, bool in_wait) {
    describe("blocked in %s", in_wait ? "MPI_Wait" : "MPI_Recv");
    MPI_Barrier(pair);
    if (is_sender(pair)) {
        sleep_ms(BLOCKED_MS);
        send_pattern(8, 1, 1, 1, pair);
        return;
    }
    Buffer in = blank(8);
    Usage start = usage_now();
    if (in_wait) {
        MPI_Request request;
        MPI_Irecv(in.data, 8, MPI_BYTE, 0, 1, pair, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(in.data, 8, MPI_BYTE, 0, 1, pair, MPI_STATUS_IGNORE);
    }
    check_idle_since(start);
    VERIFY_AND_RELEASE(in, 8, 1);
}

static void both_calls(MPI_Comm pair) {
    block(pair, false);
    block(pair, true);
}

int main(void) {
    start_test();
    in_pairs(both_calls);
    return finish_test();
}
