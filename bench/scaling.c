/* The MPI side of bench/scaling. Ranks 0 and 1 exchange the messages and check them.
 *
 *   scaling cliff BYTES...    a line for each turn: one-way nanoseconds at each size
 *   scaling requests COUNT    lines of "QUEUE ORDER NANOSECONDS", the time for one request
 *   scaling peers FILE TRIPS  makes TRIPS round trips through the counted_* functions while the
 *                             other ranks sleep; the ranks share semaphores in the new FILE
 *   scaling polls FILE CALLS  the same for so many idle calls of MPI_Iprobe and of MPI_Test
 *   scaling threads N TRIPS   N threads of one rank send to themselves, on a communicator each:
 *                             "NANOSECONDS SLEEPS", a trip's time and how often threads slept
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { TURNS = 101, REPEATS = 5, WARM_UP_TRIPS = 5000, PAGE = 4096 };
enum { DATA_TAG, SIGNAL_TAG, FIRST_REQUEST_TAG };
static const double BATCH_SECONDS = 0.002;

static int rank, ranks, peer;

static void check(int ok, const char *what) {
    if (ok) return;
    fprintf(stderr, "rank %d: failed: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 3);
}

static void *zeroed(size_t bytes) {
    size_t rounded = (bytes / PAGE + 1) * PAGE;
    void *memory = aligned_alloc(PAGE, rounded);
    check(memory != NULL, "allocation");
    return memset(memory, 0, rounded);
}

static void send(const void *buffer, int bytes, int tag) {
    MPI_Send(buffer, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
}

static void receive(void *buffer, int bytes, int tag) {
    MPI_Recv(buffer, bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Rank 0's seconds for `trips` round trips, told to both ranks. */
static double ping_pong(unsigned char *buffer, int bytes, int trips) {
    static unsigned char stamp;
    double start = MPI_Wtime();
    for (int i = 0; i < 2 * trips; i++) {
        stamp++;
        if (rank == i % 2) {
            buffer[0] = buffer[bytes - 1] = stamp;
            send(buffer, bytes, DATA_TAG);
        } else {
            receive(buffer, bytes, DATA_TAG);
            check(buffer[0] == stamp && buffer[bytes - 1] == stamp, "the data of a ping-pong");
        }
    }
    double seconds = MPI_Wtime() - start;
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

/* The sizes, given in ascending order, take short turns and go first in rotation, so that each
 * meets the same conditions. */
static void cliff(int count, char **sizes) {
    int largest = atoi(sizes[count - 1]), trips = 1;
    unsigned char *buffer = zeroed(largest);
    for (int i = 0; i < count; i++) ping_pong(buffer, atoi(sizes[i]), 100);
    while (ping_pong(buffer, largest, trips) < BATCH_SECONDS) trips *= 2;
    double seconds[TURNS][count];
    for (int turn = 0; turn < TURNS; turn++) {
        for (int place = 0; place < count; place++) {
            int i = (turn + place) % count;
            seconds[turn][i] = ping_pong(buffer, atoi(sizes[i]), trips);
        }
    }
    for (int turn = 0; rank == 0 && turn < TURNS; turn++) {
        for (int i = 0; i < count; i++) printf("%.1f ", seconds[turn][i] * 1e9 / (2 * trips));
        putchar('\n');
    }
    free(buffer);
}

/* Request i has its own tag and carries i + 1. `order` is the order in which they are matched. */
struct backlog {
    int count, *order;
    uint64_t *values;
    MPI_Request *requests;
};

/* Every receive is outstanding before the first send. */
static void posted(const struct backlog *backlog) {
    if (rank == 0) {
        for (int i = 0; i < backlog->count; i++)
            MPI_Irecv(&backlog->values[i], 8, MPI_BYTE, peer, FIRST_REQUEST_TAG + i, MPI_COMM_WORLD,
                      &backlog->requests[i]);
        send(NULL, 0, SIGNAL_TAG);
        MPI_Waitall(backlog->count, backlog->requests, MPI_STATUSES_IGNORE);
    } else {
        receive(NULL, 0, SIGNAL_TAG);
        for (int i = 0; i < backlog->count; i++)
            send(&backlog->values[backlog->order[i]], 8, FIRST_REQUEST_TAG + backlog->order[i]);
    }
}

/* Every send has arrived before the first receive. */
static void unexpected(const struct backlog *backlog) {
    if (rank == 0) {
        send(NULL, 0, SIGNAL_TAG);
        receive(NULL, 0, SIGNAL_TAG);
        for (int i = 0; i < backlog->count; i++)
            receive(&backlog->values[backlog->order[i]], 8, FIRST_REQUEST_TAG + backlog->order[i]);
    } else {
        receive(NULL, 0, SIGNAL_TAG);
        for (int i = 0; i < backlog->count; i++)
            MPI_Isend(&backlog->values[i], 8, MPI_BYTE, peer, FIRST_REQUEST_TAG + i, MPI_COMM_WORLD,
                      &backlog->requests[i]);
        send(NULL, 0, SIGNAL_TAG);
        MPI_Waitall(backlog->count, backlog->requests, MPI_STATUSES_IGNORE);
    }
}

static void time_backlog(const struct backlog *backlog, void (*round)(const struct backlog *),
                         const char *queue, const char *order) {
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int i = 0; i < backlog->count; i++) backlog->values[i] = rank == 0 ? 0 : i + 1;
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        round(backlog);
        double seconds = MPI_Wtime() - start;
        for (int i = 0; i < backlog->count; i++)
            check(backlog->values[i] == (uint64_t)i + 1, "the data of a request");
        if (rank == 0) printf("%s %s %.1f\n", queue, order, seconds * 1e9 / backlog->count);
    }
}

static void requests(int count) {
    enum { FORWARD, REVERSE, SHUFFLED, ORDERS };
    static const char *const names[ORDERS] = {"forward", "reverse", "shuffled"};
    int *order = zeroed(count * sizeof *order);
    struct backlog backlog = {count, order, zeroed(count * sizeof(uint64_t)),
                              zeroed(count * sizeof(MPI_Request))};
    srand48(1);
    for (int kind = 0; kind < ORDERS; kind++) {
        for (int i = 0; i < count; i++) order[i] = kind == REVERSE ? count - 1 - i : i;
        for (int i = count - 1; kind == SHUFFLED && i > 0; i--) {
            int other = (int)(lrand48() % (i + 1)), moved = order[other];
            order[other] = order[i];
            order[i] = moved;
        }
        time_backlog(&backlog, posted, "posted", names[kind]);
        time_backlog(&backlog, unexpected, "unexpected", names[kind]);
    }
    free(backlog.requests);
    free(backlog.values);
    free(order);
}

/* Waiting on these keeps a rank out of MPI, where its polling would be counted. */
struct semaphores {
    sem_t sent_to[2], asleep, finished;
};

static struct semaphores *share_semaphores(const char *path) {
    int file = open(path, O_CREAT | O_RDWR, 0600);
    check(file >= 0 && ftruncate(file, sizeof(struct semaphores)) == 0, path);
    struct semaphores *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    check(shared != MAP_FAILED, path);
    close(file);
    if (rank == 0) {
        for (int i = 0; i < 2; i++) sem_init(&shared->sent_to[i], 1, 0);
        sem_init(&shared->asleep, 1, 0);
        sem_init(&shared->finished, 1, 0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return shared;
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) check(errno == EINTR, "sem_wait");
}

/* callgrind counts inside the counted_* functions alone. They must keep their names and their
 * frames. */
__attribute__((noipa)) static void counted_send(uint64_t value) { send(&value, 8, DATA_TAG); }

__attribute__((noipa)) static uint64_t counted_receive(void) {
    uint64_t value;
    receive(&value, 8, DATA_TAG);
    return value;
}

/* A receive starts only after its send has returned, so it never waits. */
static void lockstep(struct semaphores *shared, int trips, int counted) {
    for (int i = 0; i < 2 * trips; i++) {
        uint64_t value = i;
        if (rank == i % 2) {
            if (counted)
                counted_send(value);
            else
                send(&value, 8, DATA_TAG);
            sem_post(&shared->sent_to[peer]);
        } else {
            await(&shared->sent_to[rank]);
            value = UINT64_MAX;
            if (counted)
                value = counted_receive();
            else
                receive(&value, 8, DATA_TAG);
            check(value == (uint64_t)i, "the data of a counted message");
        }
    }
}

__attribute__((noipa)) static void counted_polls(MPI_Request *request, int calls) {
    for (int i = 0, found, done; i < calls; i++) {
        MPI_Iprobe(MPI_ANY_SOURCE, DATA_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        MPI_Test(request, &done, MPI_STATUS_IGNORE);
        check(!found && !done, "an idle poll");
    }
}

static void poll_idle(int calls) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, peer, SIGNAL_TAG, MPI_COMM_WORLD, &request);
    counted_polls(&request, calls);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void peers(const char *path, int trips, int polls) {
    struct semaphores *shared = share_semaphores(path);
    for (int other = 0; other < (rank < 2 ? ranks : 2); other++)
        if (other != rank)
            MPI_Sendrecv(NULL, 0, MPI_BYTE, other, SIGNAL_TAG, NULL, 0, MPI_BYTE, other, SIGNAL_TAG,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank >= 2) {
        sem_post(&shared->asleep);
        await(&shared->finished);
        return;
    }
    for (int idle = 2; rank == 0 && idle < ranks; idle++) await(&shared->asleep);
    lockstep(shared, WARM_UP_TRIPS, 0);
    if (polls)
        poll_idle(trips);
    else
        lockstep(shared, trips, 1);
    for (int idle = 2; rank == 0 && idle < ranks; idle++) sem_post(&shared->finished);
}

enum { MOST_THREADS = 64 };

struct thread {
    pthread_t id;
    MPI_Comm comm;
    int trips;
    long sleeps;
};

__attribute__((noipa)) static void counted_trips(MPI_Comm comm, int trips) {
    for (uint64_t value = 0, back; value < (uint64_t)trips; value++) {
        MPI_Request request;
        MPI_Irecv(&back, 8, MPI_BYTE, 0, DATA_TAG, comm, &request);
        MPI_Send(&value, 8, MPI_BYTE, 0, DATA_TAG, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check(back == value, "the data of a thread's message");
    }
}

static void *run_thread(void *argument) {
    struct thread *thread = argument;
    struct rusage usage;
    counted_trips(thread->comm, thread->trips);
    getrusage(RUSAGE_THREAD, &usage);
    thread->sleeps = usage.ru_nvcsw;
    return NULL;
}

static void threads(int count, int trips) {
    struct thread all[MOST_THREADS];
    long sleeps = 0;
    check(count > 0 && count <= MOST_THREADS, "the number of threads");
    for (int i = 0; i < count; i++) MPI_Comm_dup(MPI_COMM_WORLD, &all[i].comm);
    double start = MPI_Wtime();
    for (int i = 0; i < count; i++) {
        all[i].trips = trips;
        check(pthread_create(&all[i].id, NULL, run_thread, &all[i]) == 0, "pthread_create");
    }
    for (int i = 0; i < count; i++) {
        pthread_join(all[i].id, NULL);
        sleeps += all[i].sleeps;
    }
    printf("%.1f %ld\n", (MPI_Wtime() - start) * 1e9 / trips, sleeps);
}

int main(int argc, char **argv) {
    int has_threads = argc == 4 && strcmp(argv[1], "threads") == 0, provided;
    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    peer = rank ^ 1;
    /* Output waits for the end: each line would wake mpirun, which takes a rank's core. */
    static char output[1 << 16];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    if (ranks == 2 && argc > 2 && strcmp(argv[1], "cliff") == 0)
        cliff(argc - 2, argv + 2);
    else if (ranks == 2 && argc == 3 && strcmp(argv[1], "requests") == 0)
        requests(atoi(argv[2]));
    else if (ranks >= 2 && argc == 4 && strcmp(argv[1], "peers") == 0)
        peers(argv[2], atoi(argv[3]), 0);
    else if (ranks >= 2 && argc == 4 && strcmp(argv[1], "polls") == 0)
        peers(argv[2], atoi(argv[3]), 1);
    else if (ranks == 1 && has_threads)
        threads(atoi(argv[2]), atoi(argv[3]));
    else
        check(0,
              "usage: cliff BYTES... | requests COUNT | peers|polls FILE TRIPS | threads N TRIPS");
    fflush(stdout);
    MPI_Finalize();
    /* Open MPI 4.1's mpirun can miss the ends of hundreds of ranks that exit at once. */
    return usleep(rank * 20000);
}
