/* So many long messages of one length that their sender tries one copy as well as two. */
#include "check.h"

enum { MESSAGES = 48 };

static void repeat(const char *pattern, int size) {
    int peer = 1 - world_rank;
    Buffer out = blank(size), in = blank(size);
    for (int i = 0; i < MESSAGES; i++) {
        describe("%s message %d of %d bytes", pattern, i, size);
        fill(out.data, size, 2 * i + world_rank);
        if (!strcmp(pattern, "crossing")) {
            MPI_Sendrecv(out.data, size, MPI_BYTE, peer, 0, in.data, size, MPI_BYTE, peer, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            /* Where both send first, they count on the sends being buffered. */
            bool sends_first = world_rank == 0 || !strcmp(pattern, "unmatched");
            if (sends_first) MPI_Send(out.data, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
            MPI_Recv(in.data, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (!sends_first) MPI_Send(out.data, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        }
        VERIFY(in, size, 2 * i + peer);
    }
    release(out);
    release(in);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 3);
    start_test();
    repeat(argv[1], atoi(argv[2]));
    return finish_test();
}
