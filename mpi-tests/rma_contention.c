/* All ranks update the same elements of rank 0's window, and no update is lost.
 * With the argument "threads", each rank does so from several threads. */
#include "rma.h"

#include <pthread.h>

enum { WINDOW = 8 * KIB, ELEMENTS = 200, THREADS = 3, MIN_STEPS = 5, MAX_STEPS = 20000 };

/* A case runs for a time, not a count, so that fast and slow origins overlap. */
static const double CASE_SECONDS = 0.012;

typedef struct {
    pthread_t id;
    int steps, ticket_count;
    long guess, tickets[MAX_STEPS];
} Worker;

static Window w;
static Worker workers[THREADS];
static int worker_count;

static struct {
    const char *name;
    void (*step)(Worker *);
    MPI_Datatype type;
    int offset;
    _Alignas(long double) unsigned char ones[ELEMENTS * sizeof(long double)];
} current;

static void *work(void *argument) {
    Worker *worker = argument;
    describe("%s, %s at %d", w.name, current.name, current.offset);
    worker->steps = worker->ticket_count = worker->guess = 0;
    double end = now() + CASE_SECONDS;
    for (; worker->steps < MAX_STEPS && (worker->steps < MIN_STEPS || now() < end); worker->steps++)
        current.step(worker);
    return NULL;
}

/* Returns the number of steps that all ranks took together. */
static int hammer(const char *name, void (*step)(Worker *), int offset) {
    current.name = name, current.step = step, current.offset = offset;
    memset(w.base, 0, w.size);
    meet(w);
    for (int i = 1; i < worker_count; i++)
        CHECK_EQ(pthread_create(&workers[i].id, NULL, work, &workers[i]), 0);
    work(&workers[0]);
    int steps = workers[0].steps;
    for (int i = 1; i < worker_count; i++) {
        CHECK_EQ(pthread_join(workers[i].id, NULL), 0);
        steps += workers[i].steps;
    }
    MPI_Allreduce(MPI_IN_PLACE, &steps, 1, MPI_INT, MPI_SUM, w.comm);
    MPI_Win_sync(w.win);
    return steps;
}

static void keep(Worker *worker, long ticket) {
    CHECK(worker->ticket_count == 0 || ticket > worker->tickets[worker->ticket_count - 1]);
    worker->tickets[worker->ticket_count++] = ticket;
}

static void draw_by_adding(Worker *worker) { keep(worker, fetch_and_add(w, 1, 0, current.offset)); }

static void draw_by_swapping(Worker *worker) {
    long next = worker->guess + 1, found;
    MPI_Compare_and_swap(&next, &worker->guess, &found, MPI_LONG, 0, at(w, 0, current.offset),
                         w.win);
    MPI_Win_flush(0, w.win);
    CHECK(found >= worker->guess);
    if (found == worker->guess) keep(worker, found++);
    worker->guess = found;
}

/* Each number below the counter's final value went to exactly one worker. */
static void tickets(const char *name, void (*step)(Worker *), int offset) {
    int steps = hammer(name, step, offset);
    int *holders = allocate(steps, sizeof(int));
    for (int i = 0; i < worker_count; i++)
        for (int j = 0; j < workers[i].ticket_count; j++) {
            CHECK(workers[i].tickets[j] >= 0 && workers[i].tickets[j] < steps);
            holders[workers[i].tickets[j]]++;
        }
    MPI_Reduce(w.rank == 0 ? MPI_IN_PLACE : holders, holders, steps, MPI_INT, MPI_SUM, 0, w.comm);
    if (w.rank == 0) {
        long drawn = long_at(w, offset);
        CHECK(step == draw_by_adding ? drawn == steps : drawn > 0 && drawn <= steps);
        for (int ticket = 0; ticket < steps; ticket++) CHECK_EQ(holders[ticket], ticket < drawn);
    }
    free(holders);
}

static int element_size(void) {
    int size;
    MPI_Type_size(current.type, &size);
    return size;
}

static void encode(unsigned char *to, int value) {
    if (current.type == MPI_INT)
        memcpy(to, &value, sizeof value);
    else if (current.type == MPI_DOUBLE)
        memcpy(to, &(double){value}, sizeof(double));
    else
        memcpy(to, &(long double){value}, sizeof(long double));
}

static long double decode(const unsigned char *from) {
    union {
        int as_int;
        double as_double;
        long double as_long_double;
    } value;
    memcpy(&value, from, element_size());
    if (current.type == MPI_INT) return value.as_int;
    return current.type == MPI_DOUBLE ? value.as_double : value.as_long_double;
}

/* The whole array and single elements, which a library may update by different means. */
static void add_to_array(Worker *worker) {
    MPI_Datatype type = current.type;
    MPI_Aint first = at(w, 0, current.offset), last = first + (ELEMENTS - 1) * element_size();
    _Alignas(long double) unsigned char before[sizeof current.ones], single[sizeof(long double)];
    if (worker->steps % 2)
        MPI_Accumulate(current.ones, ELEMENTS, type, 0, first, ELEMENTS, type, MPI_SUM, w.win);
    else
        MPI_Get_accumulate(current.ones, ELEMENTS, type, before, ELEMENTS, type, 0, first, ELEMENTS,
                           type, MPI_SUM, w.win);
    MPI_Accumulate(current.ones, 1, type, 0, last, 1, type, MPI_SUM, w.win);
    MPI_Fetch_and_op(current.ones, single, type, 0, first, MPI_SUM, w.win);
    MPI_Win_flush(0, w.win);
    CHECK(decode(single) > 2 * worker->steps);
}

static void arrays(const char *name, MPI_Datatype type, int offset) {
    current.type = type;
    int size = element_size();
    for (int i = 0; i < ELEMENTS; i++) encode(current.ones + i * size, 1);
    int steps = hammer(name, add_to_array, offset);
    for (int i = 0; i < ELEMENTS && w.rank == 0; i++)
        CHECK_EQ(decode(w.base + offset + i * size), i % (ELEMENTS - 1) ? steps : 2 * steps);
}

/* Each worker has one byte to itself, next to those of the others. */
static void add_to_own_byte(Worker *worker) {
    unsigned char one = 1, before;
    MPI_Aint own = at(w, 0, (worker - workers) * w.ranks + w.rank);
    MPI_Fetch_and_op(&one, &before, MPI_UNSIGNED_CHAR, 0, own, MPI_SUM, w.win);
    MPI_Win_flush(0, w.win);
    CHECK_EQ(before, worker->steps % 256);
}

int main(int argc, char **argv) {
    worker_count = argc > 1 && strcmp(argv[1], "threads") == 0 ? THREADS : 1;
    start_rma_test_at(worker_count > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    for (Kind kind = 0; kind < SHARED; kind++) {
        if (on_ob1() && worker_count > 1 && kind != ALLOCATED)
            continue; /* osc/pt2pt refuses threads, and osc/rdma crashes in a swap. */
        w = open_window(kind, MPI_COMM_WORLD, WINDOW);
        MPI_Win_lock_all(0, w.win);
        for (int odd = 0; odd < 2; odd++) {
            int offset = odd ? 61 : 64; /* At 61 an element straddles a cache line. */
            tickets("fetch and add", draw_by_adding, offset);
            tickets("compare and swap", draw_by_swapping, offset);
            arrays("ints", MPI_INT, offset);
            arrays("doubles", MPI_DOUBLE, offset);
            arrays("long doubles", MPI_LONG_DOUBLE, offset);
        }
        hammer("neighbouring bytes", add_to_own_byte, 0);
        MPI_Win_unlock_all(w.win);
        close_window(w);
    }
    return finish_test();
}
