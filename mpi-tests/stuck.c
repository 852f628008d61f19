/* Jobs that hang or wait, each in the way that its argument names. See test_status.py. */
#include "check.h"

#include "../tests/support/until_told.h"

#include <signal.h>

static int word, next, previous;
#define WORLD MPI_COMM_WORLD

static void receive(int rank, int tag, MPI_Comm comm) {
    MPI_Recv(&word, 1, MPI_INT, rank, tag, comm, MPI_STATUS_IGNORE);
}

static void compute(void) {
    while (now() > 0) {
    }
}

static void ring(void) { receive(next, 5, WORLD); }

/* Waits never sleep while one of Open MPI's own windows is open. */
static void ring_with_window(void) {
    MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, WORLD, &(void *){0}, &(MPI_Win){0});
    ring();
}

static void synchronous_sends(void) { MPI_Ssend(&word, 1, MPI_INT, next, 3, WORLD); }

static void any_source(void) { receive(world_rank ? 0 : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD); }

static void wrong_tag(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_name(comm, "halo\033[2J<\xff");
    if (world_rank == 0) MPI_Send("a secret payload", 16, MPI_CHAR, 1, 8, comm);
    if (world_rank == 1) receive(0, 7, comm);
}

static void wrong_communicator(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_name(comm, "rows");
    if (world_rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 7, WORLD);
    if (world_rank == 1) MPI_Probe(0, 7, comm, MPI_STATUS_IGNORE);
}

/* Rank 0 waits for all of its requests, and rank 1 for any. Each has one more that it ignores. */
static void requests(void) {
    MPI_Request requests[3];
    for (int tag = 0; tag < 3; tag++) MPI_Irecv(NULL, 0, MPI_INT, next, tag, WORLD, &requests[tag]);
    if (world_rank == 0) MPI_Waitall(2, requests, (MPI_Status[2]){0});
    MPI_Waitany(2, requests, &word, MPI_STATUS_IGNORE);
}

/* Rank 0 also waits for rank 2, which computes and could end that wait. */
static void way_out(void) {
    MPI_Request requests[2];
    if (world_rank == 1) receive(0, 0, WORLD);
    if (world_rank == 2) compute();
    for (int i = 0; i < 2; i++) MPI_Irecv(NULL, 0, MPI_INT, i + 1, 0, WORLD, &requests[i]);
    MPI_Waitany(2, requests, &word, MPI_STATUS_IGNORE);
}

static void polling(void) {
    MPI_Request request;
    MPI_Send(&word, 1, MPI_INT, previous, 2, WORLD);
    MPI_Irecv(&word, 1, MPI_INT, next, 1, WORLD, &request);
    for (int is_done = 0; !is_done;) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
}

/* So many collectives move a communicator into shared memory. */
static void warm_up(void) {
    for (int i = 0; i < 100; i++) MPI_Barrier(WORLD);
}

static void late_ranks(void) {
    warm_up();
    if (world_rank == 1) compute();
    if (world_rank == 2) raise(SIGSTOP);
    if (world_rank == 3) receive(1, 0, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, WORLD);
}

static void skipped_barrier(void) {
    warm_up();
    if (world_rank != world_size - 1) MPI_Barrier(WORLD);
}

static void different_collectives(void) {
    if (world_rank == 0) MPI_Bcast(&word, 1, MPI_INT, 1, WORLD);
    if (world_rank == 1) MPI_Reduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, 1, WORLD);
}

static void skipped_dup(void) {
    if (world_rank > 0) MPI_Comm_dup(WORLD, &(MPI_Comm){0});
}

static void absent_root(void) {
    if (world_rank == 0) MPI_Bcast(&word, 1, MPI_INT, 2, WORLD);
    if (world_rank == 1) MPI_Bcast(&word, 1, MPI_INT, 2, WORLD);
}

static void buffered_sends(void) {
    static char space[8 * MIB], data[4 * MIB];
    MPI_Buffer_attach(space, sizeof space);
    MPI_Bsend(data, sizeof data, MPI_CHAR, next, 0, WORLD);
    if (world_rank == 0) MPI_Buffer_detach(&(void *){0}, &word);
}

/* Only two ranks can send on their communicator, so the third cannot help them. */
static void any_of_two(void) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, world_rank == 0, 0, &comm);
    if (world_rank == 0) compute();
    receive(MPI_ANY_SOURCE, 0, comm);
}

static void in_turn(void) {
    if (world_rank == 0) receive(1, 0, WORLD);
    if (world_rank == 1) compute();
    MPI_Send(&word, 1, MPI_INT, 0, 0, WORLD);
}

/* Rank 1 holds rank 0's lock while it does something else, and the others want the lock. */
static void hold_lock(int type, void (*meanwhile)(void)) {
    MPI_Win win;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &(void *){0}, &win);
    MPI_Win_set_name(win, "counter");
    if (world_rank == 1) MPI_Win_lock(type, 0, 0, win);
    MPI_Barrier(WORLD);
    if (world_rank == 1) meanwhile();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
}

static void busy_holder(void) { hold_lock(MPI_LOCK_EXCLUSIVE, compute); }

static void waiting_reader(void) { hold_lock(MPI_LOCK_SHARED, ring); }

/* Each rank waits for twice as long as a vote needs, in turn, and the last wait is MPI_Finalize. */
static void long_waits(void) {
    if (world_rank == 0) sleep(7);
    MPI_Barrier(WORLD);
    if (world_rank == world_size - 1) sleep(7);
    MPI_Barrier(WORLD);
    if (world_rank == 1) sleep(7);
}

static void *send_late(void *unused) {
    sleep(9);
    MPI_Send(&(int){0}, 1, MPI_INT, previous, 5, WORLD);
    return unused;
}

static void rescuing_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, send_late, NULL);
    ring();
    pthread_join(thread, NULL);
}

static void *receive_on_thread(void *unused) {
    receive(next, 6, WORLD);
    return unused;
}

static void waiting_threads(void) {
    pthread_create(&(pthread_t){0}, NULL, receive_on_thread, NULL);
    ring();
}

static void *complete_late(void *request) {
    sleep(9);
    MPI_Grequest_complete(*(MPI_Request *)request);
    return NULL;
}

static int query(void *unused, MPI_Status *status) {
    (void)unused;
    MPI_Status_set_cancelled(status, false);
    return MPI_Status_set_elements(status, MPI_BYTE, 0);
}

static int free_request(void *unused) { return unused != NULL; }

static int cancel(void *unused, int is_complete) { return unused && is_complete; }

/* Something outside MPI ends each rank's wait. */
static void generalized_request(void) {
    MPI_Request request, copy;
    pthread_t thread;
    MPI_Grequest_start(query, free_request, cancel, NULL, &request);
    copy = request;
    pthread_create(&thread, NULL, complete_late, &copy);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    pthread_join(thread, NULL);
}

/* The ranks exchange checked messages until there is a file `enough`. */
static void working(void) {
    for (int round = 0, is_enough = 0; !is_enough; round++) {
        MPI_Sendrecv(&round, 1, MPI_INT, next, 0, &word, 1, MPI_INT, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK_EQ(word, round);
        is_enough = !access("enough", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &is_enough, 1, MPI_INT, MPI_MAX, WORLD);
    }
}

/* The ranks wait for a slow one in each round, and then for each other's slow arithmetic. */
static void add_slowly(void *in, void *out, int *count, MPI_Datatype *type) {
    (void)in, (void)out, (void)count, (void)type;
    usleep(20 * 1000);
}

static void uneven(void) {
    static char data[16 * MIB];
    MPI_Op slow;
    MPI_Op_create(add_slowly, true, &slow);
    for (int is_enough = 0; !is_enough;) {
        if (world_rank == 2) usleep(1900 * 1000);
        is_enough = !access("enough", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &is_enough, 1, MPI_INT, MPI_MAX, WORLD);
        MPI_Allreduce(MPI_IN_PLACE, data, sizeof data, MPI_CHAR, slow, WORLD);
    }
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {
    CASE(skipped_dup),
    CASE(ring_with_window),
    CASE(absent_root),
    CASE(buffered_sends),
    CASE(any_of_two),
    CASE(in_turn),
    CASE(uneven),
    CASE(ring),
    CASE(synchronous_sends),
    CASE(any_source),
    CASE(wrong_tag),
    CASE(wrong_communicator),
    CASE(requests),
    CASE(way_out),
    CASE(polling),
    CASE(late_ranks),
    CASE(busy_holder),
    CASE(skipped_barrier),
    CASE(different_collectives),
    CASE(long_waits),
    CASE(waiting_reader),
    CASE(rescuing_thread),
    CASE(working),
    CASE(waiting_threads),
    CASE(generalized_request),
};

int main(int count, char **words) {
    CHECK_EQ(count, 2);
    int level = strstr(words[1], "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED;
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(WORLD, &world_rank);
    MPI_Comm_size(WORLD, &world_size);
    next = (world_rank + 1) % world_size;
    previous = (world_rank + world_size - 1) % world_size;
    run_until_told();
    for (int i = 0; i < LENGTH(CASES); i++)
        if (!strcmp(words[1], CASES[i].name)) {
            CASES[i].run();
            return MPI_Finalize();
        }
    FAIL("there is no case %s", words[1]);
}
