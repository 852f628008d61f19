/* A receiver that polls for something else stays small while blocking sends come at it.
 * So does one that is busy for longer than Tagwire's patience, taking a message now and then.
 * Usage: flood COUNT BYTES [busy] */
#include "check.h"

enum { DATA = 1, FINISHED = 2, POLL_SECONDS = 2, BUSY_SECONDS = 6, MAX_GROWTH_MIB = 128 };

static int count, size;
static bool is_busy;

static void send_all(MPI_Comm pair, Buffer out) {
    for (int i = 0; i < count; i++) {
        fill(out.data, size, i);
        MPI_Send(out.data, size, MPI_BYTE, 1, DATA, pair);
    }
    send_pattern(0, 0, 1, FINISHED, pair);
}

static void poll_then_receive(MPI_Comm pair, Buffer in) {
    int finished = 0;
    for (double end = now() + POLL_SECONDS; !is_busy && !finished && now() < end;)
        MPI_Iprobe(0, FINISHED, pair, &finished, MPI_STATUS_IGNORE);
    double end = now() + BUSY_SECONDS;
    for (int i = 0; i < count; i++) {
        for (int step = 0; is_busy && step < 100 && now() < end; step++) {
            MPI_Iprobe(0, FINISHED, pair, &finished, MPI_STATUS_IGNORE);
            sleep_ms(1);
        }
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
    CHECK(argc == 3 || argc == 4);
    is_busy = argc == 4;
    count = atoi(argv[1]);
    size = atoi(argv[2]);
    start_test();
    in_pairs(flood);
    return finish_test();
}
