/* A rank that is blocked for two seconds uses under 5% of a core. */
#include "check.h"

#include <sys/resource.h>

enum { BLOCKED_MS = 2000 };
static const double MAX_SHARE = 0.05;

static double cpu_seconds(void) {
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6;
}

static void block(MPI_Comm pair, bool in_wait) {
    describe("blocked in %s", in_wait ? "MPI_Wait" : "MPI_Recv");
    MPI_Barrier(pair);
    if (is_sender(pair)) {
        sleep_ms(BLOCKED_MS);
        send_pattern(8, 1, 1, 1, pair);
        return;
    }
    Buffer in = blank(8);
    double start = now(), cpu_at_start = cpu_seconds();
    if (in_wait) {
        MPI_Request request;
        MPI_Irecv(in.data, 8, MPI_BYTE, 0, 1, pair, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(in.data, 8, MPI_BYTE, 0, 1, pair, MPI_STATUS_IGNORE);
    }
    double share = (cpu_seconds() - cpu_at_start) / (now() - start);
    VERIFY_AND_RELEASE(in, 8, 1);
    if (share >= MAX_SHARE)
        FAIL("used %.1f%% of a core", 100 * share);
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
