/* MPI_THREAD_MULTIPLE. */
#include "check.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 4, MESSAGES = 60, WAKE_TAG = 1000 };

typedef struct {
    pthread_t id;
    int index;
    void (*work)(int index);
} Thread;

static MPI_Comm comm;
static int peer;

static void *enter(void *argument) {
    Thread *thread = argument;
    thread->work(thread->index);
    return NULL;
}

static void launch(Thread *thread, void (*work)(int), int index) {
    *thread = (Thread){.index = index, .work = work};
    CHECK_EQ(pthread_create(&thread->id, NULL, enter, thread), 0);
}

static void join(Thread *thread) { CHECK_EQ(pthread_join(thread->id, NULL), 0); }

static void run_threads(void (*work)(int)) {
    Thread threads[THREADS];
    for (int i = 0; i < THREADS; i++) launch(&threads[i], work, i);
    for (int i = 0; i < THREADS; i++) join(&threads[i]);
    MPI_Barrier(comm);
}

static int size_of_message(int i) { return SIZE_CLASSES[i % 30 ? i % (CLASSES - 1) : CLASSES - 1]; }

/* Half the threads stream each way, each on its own tag. */
static void ordered_stream(int index) {
    describe("stream of thread %d", index);
    for (int i = 0; i < MESSAGES; i++)
        (index % 2 == rank_in(comm) ? send_pattern : receive_pattern)(
            size_of_message(i), index * MESSAGES + i, peer, index, comm);
}

static atomic_int deliveries[THREADS * MESSAGES];

/* Any thread may claim any message. The tag says what it must hold. */
static void compete_for_messages(int index) {
    describe("matched probes of thread %d", index);
    int latest[THREADS] = {0};
    for (int i = 0; i < MESSAGES; i++) {
        int tag = index * MESSAGES + i;
        if (is_sender(comm)) {
            send_pattern(size_of_message(tag), tag, peer, tag, comm);
            continue;
        }
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &message, &status);
        tag = status.MPI_TAG;
        CHECK(tag >= 0 && tag < THREADS * MESSAGES && tag >= latest[tag / MESSAGES]);
        latest[tag / MESSAGES] = tag;
        CHECK_EQ(atomic_fetch_add(&deliveries[tag], 1), 0);
        Buffer in = blank(byte_count(&status));
        MPI_Mrecv(in.data, in.size, MPI_BYTE, &message, &status);
        CHECK_STATUS(status, peer, tag, size_of_message(tag));
        VERIFY_AND_RELEASE(in, in.size, tag);
    }
}

static MPI_Comm private_comms[THREADS];

static void private_collectives(int index) {
    describe("collectives of thread %d", index);
    for (int i = 0; i < 10; i++) {
        int sum = index + i;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, private_comms[index]);
        CHECK_EQ(sum, 2 * (index + i));
    }
}

static void block_on(int source) {
    describe("blocked on rank %d", source);
    receive_pattern(100, 5, source, WAKE_TAG, comm);
}

/* One thread waits on the peer and one on this rank, long enough to sleep, while others talk. */
static void talk_past_blocked_threads(void) {
    Thread sleepers[2];
    for (int source = 0; source < 2; source++) launch(&sleepers[source], block_on, source);
    sleep_ms(50);
    run_threads(ordered_stream);
    sleep_ms(20);
    for (int target = 0; target < 2; target++) send_pattern(100, 5, target, WAKE_TAG, comm);
    for (int source = 0; source < 2; source++) join(&sleepers[source]);
}

static MPI_Request handed[2];
static Buffer handed_in, handed_out;

static void start_exchange(int round) {
    handed_in = blank(SIZE_CLASSES[round % CLASSES]);
    handed_out = patterned(handed_in.size, round);
    MPI_Irecv(handed_in.data, handed_in.size, MPI_BYTE, peer, 0, comm, &handed[0]);
    MPI_Isend(handed_out.data, handed_out.size, MPI_BYTE, peer, 0, comm, &handed[1]);
}

static void finish_exchange(int round) {
    describe("handed-over exchange %d", round);
    MPI_Waitall(2, handed, MPI_STATUSES_IGNORE);
    VERIFY_AND_RELEASE(handed_in, handed_in.size, round);
    release(handed_out);
}

/* A request is finished by another thread than the one that made it, which may have exited. */
static void hand_over_requests(void) {
    for (int round = 0; round < 2 * CLASSES; round++) {
        Thread thread;
        if (round % 2) start_exchange(round);
        launch(&thread, round % 2 ? finish_exchange : start_exchange, round);
        join(&thread);
        if (round % 2 == 0) finish_exchange(round);
    }
}

static int empty_status(void *state, MPI_Status *status) {
    (void)state;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_BYTE, 0);
}

static int free_nothing(void *state) {
    (void)state;
    return MPI_SUCCESS;
}

static int cancel_nothing(void *state, int complete) {
    (void)state, (void)complete;
    return MPI_SUCCESS;
}

static atomic_bool has_woken;
static int rounds_asleep;

static bool main_thread_is_asleep(void) {
    char state;
    FILE *file = fopen("/proc/self/stat", "r");
    CHECK(file != NULL && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'S';
}

static void complete_once_asleep(int unused) {
    (void)unused;
    POLL_UNTIL(main_thread_is_asleep() || on_ob1(), sleep_ms(20));
    MPI_Grequest_complete(handed[0]);
    rounds_asleep += main_thread_is_asleep() && !has_woken;
}

/* No message comes to wake the waiter: another thread completes its request, and that must wake it.
 * A waiter that has been woken may still block for a moment, so one round proves nothing. */
static void wake_by_generalized_request(bool for_any) {
    enum { ROUNDS = 4 };
    describe("generalized request completed by another thread, for any %d", for_any);
    rounds_asleep = 0;
    for (int round = 0; round < ROUNDS; round++) {
        Thread completer;
        MPI_Grequest_start(empty_status, free_nothing, cancel_nothing, NULL, &handed[0]);
        MPI_Request request = handed[0];
        has_woken = false;
        launch(&completer, complete_once_asleep, 0);
        for_any ? MPI_Waitany(1, &request, &(int){0}, MPI_STATUS_IGNORE)
                : MPI_Wait(&request, MPI_STATUS_IGNORE);
        has_woken = true;
        join(&completer);
    }
    CHECK(rounds_asleep < ROUNDS - 1);
}

static void every_case(MPI_Comm pair) {
    comm = pair;
    peer = 1 - rank_in(pair);
    hand_over_requests();
    run_threads(compete_for_messages);
    talk_past_blocked_threads();
    wake_by_generalized_request(false);
    wake_by_generalized_request(true);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(pair, &private_comms[i]);
    run_threads(private_collectives);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&private_comms[i]);
}

int main(void) {
    start_test_at(MPI_THREAD_MULTIPLE);
    in_pairs(every_case);
    return finish_test();
}
