/* Ranks close their standard streams after MPI_Init, and print all the same. The text must reach no
 * descriptor of Tagwire's. */
#include "rma.h"

#include <errno.h>
#include <fcntl.h>

static void print_and_check(void) {
    for (int stream = 0; world_rank != 0 && stream < 3; stream++) {
        CHECK(write(stream, "some text\n", 10) == -1 && errno == EBADF);
        CHECK_EQ(fcntl(stream, F_GETFD), -1);
    }
}

int main(void) {
    start_rma_test();
    for (int stream = 0; world_rank != 0 && stream < 3; stream++) CHECK_EQ(close(stream), 0);
    pass_round(MPI_COMM_WORLD, 0);
    print_and_check();
    for (Kind kind = 0; kind < KINDS; kind++) {
        Window kept = open_window(kind, MPI_COMM_WORLD, 8);
        put_round(kind, MPI_COMM_WORLD);
        print_and_check();
        close_window(kept);
    }
    pass_round(MPI_COMM_WORLD, 1);
    return finish_test();
}
