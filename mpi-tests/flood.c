/* A receiver that polls for something else stays small while blocking sends come at it.
 * Usage: flood COUNT BYTES */
#include "check.h"

#include <sys/resource.h>

enum { DATA = 1, FINISHED = 2, POLL_SECONDS = 2, MAX_GROWTH_MIB = 128 };

static int count, size;

static long peak_resident_mib(void) {
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_maxrss / KIB;
}

static void send_all(MPI_Comm pair, Buffer out) {
    for (int i = 0; i < count; i++) {
        fill(out.data, size, i);
        MPI_Send(out.data, size, MPI_BYTE, 1, DATA, pair);
    }
    send_pattern(0, 0, 1, FINISHED, pair);
}

static void poll_then_receive(MPI_Comm pair, Buffer in) {
    int finished = 0;
    for (double end = now() + POLL_SECONDS; !finished && now() < end;)
        MPI_Iprobe(0, FINISHED, pair, &finished, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) {
        MPI_Recv(in.data, size, MPI_BYTE, 0, DATA, pair, MPI_STATUS_IGNORE);
        VERIFY(in, size, i);
    }
    receive_pattern(0, 0, 0, FINISHED, pair);
}

/* The sender is held to the same bound, or it could pass by hoarding the messages itself. */
static void flood(MPI_Comm pair) {
    describe("%d sends of %d bytes", count, size);
    Buffer data = blank(size);
    long before = peak_resident_mib();
    MPI_Barrier(pair);
    (is_sender(pair) ? send_all : poll_then_receive)(pair, data);
    long growth = peak_resident_mib() - before;
    if (growth >= MAX_GROWTH_MIB)
        FAIL("the %s grew by %ld MiB", is_sender(pair) ? "sender" : "receiver", growth);
    release(data);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 3);
    count = atoi(argv[1]);
    size = atoi(argv[2]);
    start_test();
    in_pairs(flood);
    return finish_test();
}
