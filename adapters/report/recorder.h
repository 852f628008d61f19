/* The recorder of `tagwire run --report`, which no other job loads.
 *
 * It stands in front of MPI's functions as a profiler does, and uses no MPI's header, so one build
 * serves Open MPI and MPICH. Each of their arguments is an integer or a pointer, and takes one word
 * in every calling convention of 64-bit Linux. docs/internals/report.md has the design. */
#ifndef TAGWIRE_RECORDER_H
#define TAGWIRE_RECORDER_H

#include "../loader/loader.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#pragma GCC visibility push(hidden)

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* An argument. Only the lower half of one that holds an int has a meaning. */
typedef uintptr_t word;
typedef uint64_t ticks_t;

typedef struct {
    uint64_t count, bytes;
} tally_t;

static inline void add_to(tally_t *tally, uint64_t bytes) {
    tally->count++;
    tally->bytes += bytes;
}

/* The totals of one MPI function. */
typedef struct call {
    const char *name;
    uint64_t count, bytes;
    ticks_t time, longest;
    /* The time of those calls that offered a wait to the log of events. */
    ticks_t offered;
    /* The functions that have been called form a list, and are numbered along it. */
    struct call *next;
    uint16_t number;
} call_t;

/* One call of a function. */
typedef struct {
    call_t *call;
    ticks_t began, ended;
    /* Its counts are of the type MPI_Count. */
    bool is_wide;
    bool has_offered;
} span_t;

/* The kinds of traffic. What a get or a fetch brings moves towards this rank. */
typedef enum { MESSAGES, ONE_SIDED, COLLECTIVES, FETCHED, LAYERS } layer_t;

/* Both ranks of a pair number their messages, so that the collector can pair each send with its
 * receive. Communicator and tag choose one of these sequences, since only they keep an order. */
enum { LANES = 16 };

typedef struct {
    uint32_t number;
    ticks_t last_posted;
} sequence_t;

typedef struct {
    tally_t traffic[LAYERS];
    sequence_t sends[LANES], receives[LANES];
} peer_t;

/* Class k holds the sizes of k bits. */
enum { SIZE_CLASSES = 65 };

typedef struct {
    /* It holds from the end of MPI_Init to the start of MPI_Finalize. */
    bool is_on;
    /* With MPI_THREAD_MULTIPLE the lock guards all of the recorder's state. */
    bool has_threads;
    bool has_cycle_counter;
    /* Some of the record was lost. */
    bool lacks_memory;
    int rank, size, threads;
    ticks_t began;
    /* This is the start of the call that is being recorded. */
    ticks_t call_began;
    /* There is one for each rank of MPI_COMM_WORLD. */
    peer_t *peers;
    call_t *calls;
    /* What has no place among the peers. */
    tally_t to_other_jobs;
    uint64_t unplaced_collectives, unknown_starts;
    pthread_mutex_t lock;
    tally_t sizes[FETCHED][SIZE_CLASSES];
} recorder_t;

extern recorder_t recorder;

static inline uint64_t nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static inline ticks_t now(void) {
#ifdef __x86_64__
    if (LIKELY(recorder.has_cycle_counter)) return __builtin_ia32_rdtsc();
#endif
    return nanoseconds();
}

static inline void lock_recorder(void) {
    if (recorder.has_threads) pthread_mutex_lock(&recorder.lock);
}

static inline void unlock_recorder(void) {
    if (recorder.has_threads) pthread_mutex_unlock(&recorder.lock);
}

/* Gives zeroed memory, or null after noting the lack. */
static inline void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) recorder.lacks_memory = true;
    return memory;
}

/* Counts the data that a call supplies or fetches. */
static inline void count_size(const span_t *span, layer_t layer, uint64_t bytes) {
    span->call->bytes += bytes;
    add_to(&recorder.sizes[layer][bytes ? 64 - __builtin_clzll(bytes) : 0], bytes);
}

/* `peer` is a rank of MPI_COMM_WORLD, or negative for a process of another job. */
static inline void count_traffic(int peer, layer_t layer, uint64_t bytes) {
    add_to(peer < 0 ? &recorder.to_other_jobs : &recorder.peers[peer].traffic[layer], bytes);
}

/* Writes any bytes as a JSON string of hexadecimal digits. */
static inline void write_text(FILE *out, const char *text) {
    fputc('"', out);
    for (; *text; text++) fprintf(out, "%02x", (unsigned char)*text);
    fputc('"', out);
}

#pragma GCC visibility pop

#endif
