/* Far more than the budget is sent before the message that the receiver needs first. Stock MPI
 * libraries buffer it all and end. Usage: overflow barrier|receive|probe|test|iprobe COUNT BYTES */
#include "check.h"

enum { DATA = 1, LAST = 2 };

static void await_last(const char *how) {
    int is_there = false;
    MPI_Request request;
    if (strcmp(how, "test") == 0) {
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, LAST, MPI_COMM_WORLD, &request);
        POLL_UNTIL(is_there, MPI_Test(&request, &is_there, MPI_STATUS_IGNORE));
        return;
    }
    if (strcmp(how, "iprobe") == 0)
        POLL_UNTIL(is_there, MPI_Iprobe(0, LAST, MPI_COMM_WORLD, &is_there, MPI_STATUS_IGNORE));
    else if (strcmp(how, "probe") == 0)
        MPI_Probe(MPI_ANY_SOURCE, LAST, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    receive_pattern(0, 0, 0, LAST, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 4);
    int count = atoi(argv[2]), size = atoi(argv[3]);
    start_test();
    describe("%d sends of %d bytes before a %s", count, size, argv[1]);
    Buffer data = blank(size);
    if (world_rank == 0) {
        for (int i = 0; i < count; i++) {
            fill(data.data, size, i);
            MPI_Send(data.data, size, MPI_BYTE, 1, DATA, MPI_COMM_WORLD);
        }
        send_pattern(0, 0, 1, LAST, MPI_COMM_WORLD);
    }
    if (strcmp(argv[1], "barrier") == 0) MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 1) {
        await_last(argv[1]);
        for (int i = 0; i < count; i++) {
            MPI_Recv(data.data, size, MPI_BYTE, 0, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            VERIFY(data, size, i);
        }
    }
    release(data);
    return finish_test();
}
