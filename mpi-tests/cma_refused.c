/* Large transfers finish when a seccomp filter refuses cross-memory attach, as containers do.
 * Usage: cma_refused before|during 0|1|both */
#include "check.h"
#include "seccomp.h"

#include <pthread.h>

enum { MESSAGES = 3, SIZE = 16 * MIB + 5 };

/* Strikes once the first bytes have landed, while the main thread is inside MPI. */
static void *refuse_on_arrival(void *first_buffer) {
    const volatile unsigned char *data = first_buffer;
    POLL_UNTIL(data[0] != GUARD_BYTE || data[1] != GUARD_BYTE || data[SIZE - 1] != GUARD_BYTE,
               usleep(50));
    forbid_cma(EVERY_THREAD);
    return NULL;
}

/* Both directions at once, so that a filtered rank is both a sender and a receiver. */
static void exchange(int round, bool refuse_midway) {
    describe("exchange %d", round);
    int peer = 1 - world_rank;
    Buffer out[MESSAGES], in[MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    pthread_t saboteur;
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = patterned(SIZE, 100 * round + 10 * world_rank + i);
        in[i] = blank(SIZE);
    }
    if (refuse_midway) CHECK_EQ(pthread_create(&saboteur, NULL, refuse_on_arrival, in[0].data), 0);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Irecv(in[i].data, SIZE, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Isend(out[i].data, SIZE, MPI_BYTE, peer, i, MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
    if (refuse_midway) CHECK_EQ(pthread_join(saboteur, NULL), 0);
    for (int i = 0; i < MESSAGES; i++) {
        VERIFY_AND_RELEASE(in[i], SIZE, 100 * round + 10 * peer + i);
        VERIFY_AND_RELEASE(out[i], SIZE, 100 * round + 10 * world_rank + i);
    }
}

int main(int argc, char **argv) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    CHECK(argc == 3 && rank != NULL);
    bool before = strcmp(argv[1], "before") == 0;
    bool filtered = strcmp(argv[2], "both") == 0 || strcmp(argv[2], rank) == 0;
    if (filtered && before) forbid_cma(EVERY_THREAD);
    start_test_at(MPI_THREAD_FUNNELED);
    CHECK_EQ(world_size, 2);
    exchange(0, filtered && !before);
    exchange(1, false);
    return finish_test();
}
