/* Communicators that belong to different workers. The ranks have one, two or three workers each. */
#include "check.h"

#include <pthread.h>

enum { COMMS = 6, LONG = 2 * MIB + 8 };

static MPI_Comm comms[COMMS];
static int next, previous;
static char *out, *in[COMMS];

/* Each rank's long message moves only if the worker of its communicator does, while the ranks wait
 * on another communicator. */
static void a_wait_moves_every_communicator(int posted, int waited) {
    describe("a wait on communicator %d for a send on %d", waited, posted);
    MPI_Request request;
    fill(out, LONG, world_rank + posted);
    MPI_Irecv(in[0], LONG, MPI_BYTE, previous, 0, comms[posted], &request);
    if (world_rank) MPI_Recv(NULL, 0, MPI_BYTE, previous, 1, comms[waited], MPI_STATUS_IGNORE);
    MPI_Ssend(out, LONG, MPI_BYTE, next, 0, comms[posted]);
    MPI_Send(NULL, 0, MPI_BYTE, next, 1, comms[waited]);
    if (!world_rank) MPI_Recv(NULL, 0, MPI_BYTE, previous, 1, comms[waited], MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(first_mismatch(in[0], LONG, previous + posted), -1);
}

static MPI_Request left_behind;

static void *post_and_leave(void *comm) {
    MPI_Irecv(in[0], LONG, MPI_BYTE, previous, 2, *(MPI_Comm *)comm, &left_behind);
    return NULL;
}

static void a_worker_moves_after_its_thread_has_left(int index) {
    describe("a receive on communicator %d whose thread has ended", index);
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, post_and_leave, &comms[index]), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
    fill(out, LONG, world_rank);
    for (int sender = 0; sender < world_size; sender++) {
        if (sender == world_rank) MPI_Ssend(out, LONG, MPI_BYTE, next, 2, comms[index]);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Wait(&left_behind, MPI_STATUS_IGNORE);
    CHECK_EQ(first_mismatch(in[0], LONG, previous), -1);
}

static bool has_arrived;

/* Each message follows the last so soon that the worker never seems unused. */
static void *send_heartbeats(void *comm) {
    for (int beat = 0; !__atomic_load_n(&has_arrived, __ATOMIC_RELAXED); beat++) {
        CHECK(beat < 10000);
        MPI_Send(NULL, 0, MPI_BYTE, next, 5, *(MPI_Comm *)comm);
        usleep(1000);
    }
    MPI_Send(NULL, 0, MPI_BYTE, next, 6, *(MPI_Comm *)comm);
    return NULL;
}

static void a_worker_moves_while_its_thread_only_sends(int index) {
    describe("a receive on communicator %d beside a thread that sends", index);
    MPI_Status status = {.MPI_TAG = 5};
    if (world_rank == 0) {
        pthread_t thread;
        MPI_Request request;
        has_arrived = false;
        MPI_Irecv(in[0], LONG, MPI_BYTE, 1, 7, comms[index], &request);
        CHECK_EQ(pthread_create(&thread, NULL, send_heartbeats, &comms[index]), 0);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        __atomic_store_n(&has_arrived, true, __ATOMIC_RELAXED);
        CHECK_EQ(pthread_join(thread, NULL), 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (world_rank == 1) {
        /* Rank 0's wait is asleep by then. */
        usleep(200000);
        MPI_Ssend(out, LONG, MPI_BYTE, 0, 7, comms[index]);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 7, MPI_COMM_WORLD);
        while (status.MPI_TAG == 5)
            MPI_Recv(NULL, 0, MPI_BYTE, 0, MPI_ANY_TAG, comms[index], &status);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

enum { WAIT_ALL, WAIT_ANY, WAIT_SOME, TEST_ALL, TEST_ANY, TEST_SOME, CALLS };

/* Returns how many requests the call has ended. */
static int complete(int call, int count, MPI_Request *requests) {
    int done = 0, indices[2 * COMMS];
    switch (call) {
    case WAIT_ALL: MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); return count;
    case WAIT_ANY: MPI_Waitany(count, requests, indices, MPI_STATUS_IGNORE); return 1;
    case WAIT_SOME: MPI_Waitsome(count, requests, &done, indices, MPI_STATUSES_IGNORE); return done;
    case TEST_ALL: MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE); return done * count;
    case TEST_ANY: MPI_Testany(count, requests, indices, &done, MPI_STATUS_IGNORE); return done;
    default: MPI_Testsome(count, requests, &done, indices, MPI_STATUSES_IGNORE); return done;
    }
}

static void one_call_takes_requests_of_every_worker(int call) {
    describe("completion call %d", call);
    MPI_Request requests[2 * COMMS];
    fill(out, LONG, world_rank + call);
    for (int i = 0; i < COMMS; i++) {
        MPI_Irecv(in[i], LONG, MPI_BYTE, previous, 3, comms[i], &requests[i]);
        MPI_Isend(out, LONG, MPI_BYTE, next, 3, comms[COMMS - 1 - i], &requests[COMMS + i]);
    }
    int ended = 0;
    POLL_UNTIL(ended == 2 * COMMS, ended += complete(call, 2 * COMMS, requests));
    for (int i = 0; i < COMMS; i++) CHECK_EQ(first_mismatch(in[i], LONG, previous + call), -1);
}

static void a_cancel_reaches_its_own_worker(int index) {
    describe("a cancel on communicator %d", index);
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    MPI_Irecv(in[0], 8, MPI_BYTE, previous, 4, comms[index], &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
}

static void *sum_on(void *comm) {
    for (int round = 0; round < 100; round++) {
        int sum = round;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm);
        CHECK_EQ(sum, round * world_size);
    }
    return NULL;
}

static void threads_have_collectives_of_their_own(void) {
    pthread_t threads[COMMS];
    for (int i = 0; i < COMMS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, sum_on, &comms[i]), 0);
    for (int i = 0; i < COMMS; i++) CHECK_EQ(pthread_join(threads[i], NULL), 0);
}

int main(void) {
    int provided;
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    CHECK(rank != NULL);
    setenv("TAGWIRE_WORKERS", (const char *[]){"3", "1", "2"}[atoi(rank) % 3], true);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    next = (world_rank + 1) % world_size;
    previous = (world_rank + world_size - 1) % world_size;
    out = allocate(LONG, 1);
    for (int i = 0; i < COMMS; i++) {
        in[i] = allocate(LONG, 1);
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    for (int i = 0; i < COMMS; i++) {
        a_wait_moves_every_communicator(i, (i + 1) % COMMS);
        a_worker_moves_after_its_thread_has_left(i);
        a_cancel_reaches_its_own_worker(i);
    }
    for (int i = 0; i < 2; i++) a_worker_moves_while_its_thread_only_sends(i);
    for (int call = 0; call < CALLS; call++) one_call_takes_requests_of_every_worker(call);
    threads_have_collectives_of_their_own();
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
    return MPI_Finalize();
}
