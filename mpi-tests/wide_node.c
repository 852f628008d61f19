/* What a rank holds does not grow with its local peers or its windows.
 * Usage: wide_node peers|windows|busy [hidden] */
#include "rma.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

/* The RMA service has a fixed number of descriptors, and all windows share one more. */
enum { LIMIT = 128, MOST_FOR_WINDOWS = 16, WINDOWS = 1200 };

static int descriptors(void) {
    int count = 0;
    for (int number = 0; number < LIMIT; number++) count += fcntl(number, F_GETFD) >= 0;
    return count;
}

/* MPI_Alltoall may relay small blocks, and would then not connect every pair. */
static void all_to_all(void) {
    int *in = allocate(world_size, sizeof *in);
    MPI_Request *requests = allocate(2 * world_size, sizeof(MPI_Request));
    for (int i = 0; i < world_size; i++) {
        MPI_Irecv(&in[i], 1, MPI_INT, i, 0, MPI_COMM_WORLD, &requests[2 * i]);
        MPI_Isend(&world_rank, 1, MPI_INT, i, 0, MPI_COMM_WORLD, &requests[2 * i + 1]);
    }
    MPI_Waitall(2 * world_size, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < world_size; i++) CHECK_EQ(in[i], i);
    free(requests);
    free(in);
}

static void put_to_all(Window w) {
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < w.ranks; i++) put_bytes(w, &w.rank, sizeof(int), i, w.rank * sizeof(int));
    MPI_Win_fence(0, w.win);
    for (int i = 0; i < w.ranks; i++) CHECK_EQ(((int *)w.base)[i], i);
}

static void many_peers(void) {
    int before = descriptors();
    all_to_all();
    /* A socket's connection is held from its arrival until its packet's. */
    POLL_UNTIL(descriptors() <= before,
               MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE));
    for (Kind kind = CREATED; kind <= ALLOCATED; kind++) {
        describe("%s window", KIND_NAMES[kind]);
        Window w = open_window(kind, MPI_COMM_WORLD, world_size * sizeof(int));
        put_to_all(w);
        int held = descriptors();
        CHECK(held <= before + MOST_FOR_WINDOWS);
        if (world_rank == 0) printf("%d descriptors, %d with a window\n", before, held);
        close_window(w);
    }
}

static void many_windows(void) {
    static Window windows[WINDOWS];
    int before = descriptors();
    for (int i = 0; i < WINDOWS; i++) {
        describe("window %d", i);
        windows[i] = open_window(i % KINDS, MPI_COMM_WORLD, world_size * sizeof(int));
        put_to_all(windows[i]);
    }
    CHECK(descriptors() <= before + MOST_FOR_WINDOWS);
    CHECK(close(open("/dev/null", O_RDONLY)) == 0);
    for (int i = 0; i < WINDOWS; i++) close_window(windows[i]);
}

/* The upper half stays outside MPI until the lower half has sent to all of it, more often than the
 * limit allows descriptors in flight, and has then talked among itself. */
static void busy_receivers(void) {
    int half = world_size / 2, found;
    CHECK(half * half > LIMIT);
    if (world_rank >= half) {
        POLL_UNTIL(access("talked", F_OK) == 0, sleep_ms(10));
        for (int i = 0; i < half; i++) receive_pattern(8, i, i, 0, MPI_COMM_WORLD);
        return;
    }
    for (int i = half; i < world_size; i++) send_pattern(8, world_rank, i, 0, MPI_COMM_WORLD);
    if (world_rank > 0)
        MPI_Recv(&found, 1, MPI_INT, world_rank - 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (world_rank < half - 1)
        MPI_Send(&world_rank, 1, MPI_INT, world_rank + 1, 1, MPI_COMM_WORLD);
    else
        CHECK_EQ(mkdir("talked", 0700), 0);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    /* mpirun needs more than this for its ranks, so each limits itself. */
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}), 0);
    /* Its peers then cannot open a rank's memory through /proc, and are sent descriptors. */
    if (argc > 2) CHECK_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
    start_test();
    if (!strcmp(argv[1], "peers"))
        many_peers();
    else if (!strcmp(argv[1], "windows"))
        many_windows();
    else
        busy_receivers();
    return finish_test();
}
