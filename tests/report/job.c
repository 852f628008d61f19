/* The jobs whose reports the tests read. The first argument picks one. It builds on any MPI. */
#include "../../mpi-tests/check.h"

#include <pthread.h>
#include <signal.h>

enum { LATE_MS = 120 };

#define WORLD MPI_COMM_WORLD

static char outgoing[MIB], incoming[4 * MIB];

/* Rank 0 sends rank 1 a message of each power of two up to 128 bytes, each in another way. */
static void send_in_every_way(void) {
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    if (world_rank == 0) {
        MPI_Send(outgoing, 1, MPI_CHAR, 1, 0, WORLD);
        MPI_Ssend(outgoing, 1, MPI_SHORT, 1, 1, WORLD);
        MPI_Isend(outgoing, 1, MPI_INT, 1, 2, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Send_init(outgoing, 1, MPI_DOUBLE, 1, 3, WORLD, &request);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
        /* Each of these types gets the handle of the one before. */
        for (int bytes = 16; bytes <= 128; bytes *= 2) {
            MPI_Datatype type;
            MPI_Type_vector(bytes, 1, 2, MPI_CHAR, &type);
            MPI_Type_commit(&type);
            MPI_Send(outgoing, 1, type, 1, 4, WORLD);
            MPI_Type_free(&type);
        }
        MPI_Send(outgoing, 999, MPI_CHAR, MPI_PROC_NULL, 0, WORLD);
    } else if (world_rank == 1) {
        MPI_Recv(incoming, 1, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK_STATUS(status, 0, 0, 1);
        MPI_Mprobe(0, 1, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(incoming, 1, MPI_SHORT, &message, MPI_STATUS_IGNORE);
        MPI_Recv(incoming, 1, MPI_INT, 0, 2, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(incoming, 1, MPI_DOUBLE, 0, 3, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 4; i++) MPI_Recv(incoming, 128, MPI_CHAR, 0, 4, WORLD, &status);
    }
}

/* Each of these communicators gets the handle of the one before, and has another order. */
static void send_on_communicators(void) {
    for (int is_reversed = 0; is_reversed < 2; is_reversed++) {
        MPI_Comm comm;
        int rank;
        MPI_Comm_split(WORLD, 0, is_reversed ? -world_rank : world_rank, &comm);
        MPI_Comm_set_name(comm, is_reversed ? "reversed" : "in order");
        MPI_Comm_rank(comm, &rank);
        if (rank == 0) MPI_Send(outgoing, 1000, MPI_CHAR, 2, 0, comm);
        if (rank == 2) MPI_Recv(incoming, 1000, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
        MPI_Comm_free(&comm);
    }
}

/* test_contents.py has the sums. It takes three ranks. */
static void traffic(void) {
    send_in_every_way();
    send_on_communicators();

    int counts[3] = {100, 200, 300}, places[3] = {0, 1000, 2000};
    int own[3] = {counts[world_rank], counts[world_rank], counts[world_rank]};
    MPI_Request request;
    MPI_Bcast(outgoing, 10000, MPI_CHAR, 1, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, incoming, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Alltoallv(outgoing, counts, places, MPI_CHAR, incoming, own, places, MPI_CHAR, WORLD);
    MPI_Igather(world_rank ? outgoing : MPI_IN_PLACE, world_rank ? 20 : 0,
                world_rank ? MPI_CHAR : MPI_DATATYPE_NULL, incoming, 20, MPI_CHAR, 0, WORLD,
                &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Win window;
    void *base;
    MPI_Win_allocate(4096, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_fence(0, window);
    if (world_rank == 0) MPI_Put(outgoing, 512, MPI_CHAR, 1, 0, 512, MPI_CHAR, window);
    if (world_rank == 0) MPI_Get(incoming, 64, MPI_CHAR, 2, 0, 64, MPI_CHAR, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

static void be_late_if(int rank) {
    MPI_Barrier(WORLD);
    if (world_rank == rank) sleep_ms(LATE_MS);
}

/* One rank after another is late, each time for another call. It takes three ranks. */
static void late(void) {
    MPI_Request requests[2], forgotten;
    /* Neither of these may put the later messages out of step. */
    if (world_rank == 0) {
        MPI_Irecv(incoming, 1, MPI_CHAR, 1, 0, WORLD, &forgotten);
        MPI_Cancel(&forgotten);
        MPI_Wait(&forgotten, MPI_STATUS_IGNORE);
    }
    if (world_rank == 1) MPI_Isend(outgoing, 1, MPI_CHAR, 0, 9, WORLD, &forgotten);

    be_late_if(1);
    if (world_rank == 0) MPI_Recv(incoming, 1, MPI_CHAR, 1, 0, WORLD, MPI_STATUS_IGNORE);
    if (world_rank == 1) MPI_Send(outgoing, 1, MPI_CHAR, 0, 0, WORLD);

    be_late_if(2);
    if (world_rank == 0) {
        MPI_Irecv(incoming, 1, MPI_CHAR, 1, 0, WORLD, &requests[0]);
        MPI_Irecv(incoming + 1, 1, MPI_CHAR, MPI_ANY_SOURCE, 1, WORLD, &requests[1]);
        MPI_Status *volatile ignored = MPI_STATUSES_IGNORE;
        MPI_Waitall(2, requests, ignored);
    } else {
        MPI_Send(outgoing, 1, MPI_CHAR, 0, world_rank - 1, WORLD);
    }

    be_late_if(0);
    if (world_rank == 2) MPI_Ssend(outgoing, 1, MPI_CHAR, 0, 0, WORLD);
    if (world_rank == 0) MPI_Recv(incoming, 1, MPI_CHAR, 2, 0, WORLD, MPI_STATUS_IGNORE);

    be_late_if(1);
    MPI_Allreduce(MPI_IN_PLACE, incoming, 1, MPI_INT, MPI_SUM, WORLD);

    be_late_if(0);
    MPI_Bcast(incoming, 1, MPI_INT, 0, WORLD);

    if (world_rank == 0) MPI_Recv(incoming, 1, MPI_CHAR, 1, 9, WORLD, MPI_STATUS_IGNORE);
    if (world_rank == 1) MPI_Wait(&forgotten, MPI_STATUS_IGNORE);
}

/* The send has begun before the receive does, so all of the receive's time is transfer. */
static void transfer(void) {
    MPI_Request request;
    size_t length = 64 * MIB;
    char *data = allocate(length, 1);
    if (world_rank == 0) MPI_Isend(data, length, MPI_CHAR, 1, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (world_rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (world_rank == 1) MPI_Recv(data, length, MPI_CHAR, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

/* This makes far more events than a log holds. Rank 0 prints how long it truly waited. */
static void many(void) {
    enum { STEPS = 40000 };
    double *entries = allocate(2 * STEPS, sizeof *entries), lost = 0;
    for (int step = 0; step < STEPS; step++) {
        double pause = step == STEPS / 3 ? LATE_MS / 1e3 : step % 3 * 20e-6;
        for (double end = now() + pause; world_rank == 1 && now() < end;) continue;
        entries[step] = now();
        MPI_Sendrecv_replace(outgoing, 8, MPI_CHAR, !world_rank, 0, !world_rank, 0, WORLD,
                             MPI_STATUS_IGNORE);
    }
    MPI_Gather(world_rank ? entries : MPI_IN_PLACE, STEPS, MPI_DOUBLE, entries, STEPS, MPI_DOUBLE,
               0, WORLD);
    for (int step = 0; step < STEPS; step++)
        if (entries[STEPS + step] > entries[step]) lost += entries[STEPS + step] - entries[step];
    if (world_rank == 0) printf("%f\n", lost);
}

static void *exchange(void *comm) {
    for (int step = 0, sent = 0, received; step < 200; step++) {
        MPI_Request request;
        MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, 0, *(MPI_Comm *)comm, &request);
        MPI_Send(&sent, 1, MPI_INT, !world_rank, 0, *(MPI_Comm *)comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void threads(void) {
    pthread_t started[3];
    MPI_Comm comms[3];
    for (int i = 0; i < 3; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0; i < 3; i++) CHECK_EQ(pthread_create(&started[i], NULL, exchange, &comms[i]), 0);
    for (int i = 0; i < 3; i++) pthread_join(started[i], NULL);
}

/* A solver's halo exchange on a square grid, in which one rank has more work. */
static void halo(const char *name) {
    int side = 1;
    while (side * side < world_size) side++;
    MPI_Comm grid;
    MPI_Comm_dup(WORLD, &grid);
    MPI_Comm_set_name(grid, name);
    for (int step = 0; step < 3; step++) {
        int shifts[] = {1, world_size - 1, side, world_size - side};
        sleep_ms(world_rank == world_size / 3 ? 30 + world_size * 2 : 10 + world_size / 2);
        for (int i = 0; i < 4; i++)
            MPI_Sendrecv(outgoing, (i < 2 ? 24000 : 700) << step, MPI_CHAR,
                         (world_rank + shifts[i]) % world_size, i, incoming, MIB, MPI_CHAR,
                         (world_rank + world_size - shifts[i]) % world_size, i, grid,
                         MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, incoming, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    }
    MPI_Bcast(outgoing, 5000, MPI_CHAR, 0, WORLD);
}

static void spawn(char *program) {
    MPI_Comm family;
    MPI_Comm_get_parent(&family);
    bool is_child = family != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(program, (char *[]){"spawn", NULL}, 2, MPI_INFO_NULL, 0, WORLD, &family,
                       MPI_ERRCODES_IGNORE);
    if (!is_child && world_rank == 0) MPI_Send(outgoing, 50000, MPI_CHAR, 1, 0, family);
    if (is_child && world_rank == 1)
        MPI_Recv(incoming, 50000, MPI_CHAR, 0, 0, family, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&family);
}

/* Rank 1 fails while the others compute. */
static void fail(const char *how) {
    MPI_Barrier(WORLD);
    /* Or else rank 0 does, while it waits for them in MPI_Finalize. */
    if (!strcmp(how, "late") && world_rank == 0) return (void)alarm(2);
    if (!strcmp(how, "late") || world_rank != 1) sleep_ms(30000);
    if (!strcmp(how, "abort")) MPI_Abort(WORLD, 7);
    if (!strcmp(how, "exit")) exit(7);
    raise(SIGKILL);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    const char *job = argv[1];
    int level = strcmp(job, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(WORLD, &world_rank);
    MPI_Comm_size(WORLD, &world_size);
    if (!strcmp(job, "traffic")) traffic();
    if (!strcmp(job, "late")) late();
    if (!strcmp(job, "transfer")) transfer();
    if (!strcmp(job, "many")) many();
    if (!strcmp(job, "threads")) threads();
    if (!strcmp(job, "halo")) halo(argc > 2 ? argv[2] : "grid");
    if (!strcmp(job, "spawn")) spawn(argv[0]);
    if (!strcmp(job, "fail")) fail(argv[2]);
    return MPI_Finalize();
}
