/* Checks, guarded buffers and data patterns shared by the test programs. */
#ifndef MPI_TESTS_CHECK_H
#define MPI_TESTS_CHECK_H

#define _GNU_SOURCE
#include <mpi.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { KIB = 1024, MIB = 1024 * KIB, GUARD_SIZE = 64, GUARD_BYTE = 0xA5 };

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* One size for each protocol: empty, inline, eager, pipelined and rendezvous. */
static const int SIZE_CLASSES[] = {0, 8, 100, 1500, 12 * KIB, 70 * KIB + 1, MIB + 3};
enum { CLASSES = LENGTH(SIZE_CLASSES) };

static int world_rank, world_size;
static _Thread_local char current_case[200];

/* Names the case that a failure on this thread is reported under. */
__attribute__((format(printf, 1, 2))) static inline void describe(const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(current_case, sizeof current_case, format, args);
    va_end(args);
}

static inline const char *rank_and_case(void) {
    static _Thread_local char text[sizeof current_case + 32];
    snprintf(text, sizeof text, "rank %d [%s]: ", world_rank, current_case);
    return text;
}

/* A failure ends this rank without calling MPI, and mpirun then ends the others. */
#define FAILURE_PREFIX rank_and_case()
#include "../tests/support/check.h"

#define CHECK_STATUS(status, source, tag, bytes) \
    do {                                         \
        CHECK_EQ((status).MPI_SOURCE, source);   \
        CHECK_EQ((status).MPI_TAG, tag);         \
        CHECK_EQ(byte_count(&(status)), bytes);  \
    } while (0)

/* Repeats `step` until `done` holds, and fails if that takes 30 seconds. */
#define POLL_UNTIL(done, step)                                          \
    do {                                                                \
        double deadline_ = now() + 30;                                  \
        do {                                                            \
            if (now() > deadline_) FAIL("%s never became true", #done); \
            step;                                                       \
        } while (!(done));                                              \
    } while (0)

/* True under `pytest --pml=ob1`, where the few cases that ob1 gets wrong are left out. */
static inline bool on_ob1(void) { return getenv("MPI_TESTS_ON_OB1") != NULL; }

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static inline void sleep_ms(int ms) {
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000L}, NULL);
}

static inline long peak_resident_mib(void) {
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_maxrss / KIB;
}

static inline void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    CHECK(memory != NULL);
    return memory;
}

/* A seeded generator: the next number in [0, bound). */
static inline int random_below(uint64_t *state, int bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % (uint64_t)bound);
}

static inline void shuffle(int *values, int count, uint64_t *state) {
    for (int i = count - 1; i > 0; i--) {
        int j = random_below(state, i + 1), held = values[i];
        values[i] = values[j];
        values[j] = held;
    }
}

/* The pattern has no period, so that a misplaced chunk cannot pass for the right one. */
static inline uint64_t pattern_word(uint64_t seed, size_t index) {
    uint64_t word = (index + ((seed + 1) << 32) + seed) * 0x9E3779B97F4A7C15u;
    return word ^ (word >> 29);
}

static inline void fill(void *data, size_t size, uint64_t seed) {
    for (size_t i = 0; i < size / 8; i++) {
        uint64_t word = pattern_word(seed, i);
        memcpy((char *)data + 8 * i, &word, 8);
    }
    uint64_t last = pattern_word(seed, size / 8);
    memcpy((char *)data + size - size % 8, &last, size % 8);
}

/* The offset of the first word that differs from the pattern, or -1. */
static inline long long first_mismatch(const void *data, size_t size, uint64_t seed) {
    for (size_t i = 0; i < size / 8; i++) {
        uint64_t word = pattern_word(seed, i);
        if (memcmp((const char *)data + 8 * i, &word, 8) != 0) return 8 * i;
    }
    uint64_t last = pattern_word(seed, size / 8);
    size_t tail = size - size % 8;
    return memcmp((const char *)data + tail, &last, size % 8) == 0 ? -1 : (long long)tail;
}

/* `size` bytes at `data`, with at least GUARD_SIZE guard bytes on both sides. */
typedef struct {
    unsigned char *block, *data;
    size_t size;
} Buffer;

static inline Buffer blank_at(size_t size, int misalignment) {
    size_t total = size + 2 * GUARD_SIZE + misalignment;
    void *block;
    CHECK_EQ(posix_memalign(&block, GUARD_SIZE, total), 0);
    memset(block, GUARD_BYTE, total);
    return (Buffer){block, (unsigned char *)block + GUARD_SIZE + misalignment, size};
}

static inline Buffer blank(size_t size) { return blank_at(size, 0); }

static inline Buffer patterned(size_t size, uint64_t seed) {
    Buffer buffer = blank(size);
    fill(buffer.data, size, seed);
    return buffer;
}

static inline void wipe(Buffer buffer) { memset(buffer.data, GUARD_BYTE, buffer.size); }

static inline void release(Buffer buffer) { free(buffer.block); }

static inline bool untouched(const unsigned char *from, const unsigned char *to) {
    return from == to || (*from == GUARD_BYTE && memcmp(from, from + 1, to - from - 1) == 0);
}

static inline bool guards_intact(Buffer buffer) {
    const unsigned char *end = buffer.data + buffer.size;
    return untouched(buffer.block, buffer.data) && untouched(end, end + GUARD_SIZE);
}

static inline void verify_at(const char *file, int line, Buffer buffer, size_t length,
                             uint64_t seed) {
    long long offset = first_mismatch(buffer.data, length, seed);
    if (offset >= 0) fail_at(file, line, "wrong data near byte %lld of %zu", offset, length);
    if (!guards_intact(buffer) || !untouched(buffer.data + length, buffer.data + buffer.size))
        fail_at(file, line, "a byte outside the message of %zu bytes changed", length);
}

/* The buffer starts with `length` bytes of the pattern, and no other byte was written. */
#define VERIFY(buffer, length, seed) verify_at(__FILE__, __LINE__, buffer, length, seed)
#define VERIFY_AND_RELEASE(buffer, length, seed) (VERIFY(buffer, length, seed), release(buffer))

static inline long long byte_count(const MPI_Status *status) {
    MPI_Count bytes;
    MPI_Get_elements_x(status, MPI_BYTE, &bytes);
    return bytes;
}

static inline int error_class(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static inline int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

static inline void send_pattern(int size, uint64_t seed, int to, int tag, MPI_Comm comm) {
    Buffer out = patterned(size, seed);
    MPI_Send(out.data, size, MPI_BYTE, to, tag, comm);
    VERIFY_AND_RELEASE(out, size, seed);
}

static inline void receive_pattern(int size, uint64_t seed, int from, int tag, MPI_Comm comm) {
    Buffer in = blank(size);
    MPI_Status status;
    MPI_Recv(in.data, size, MPI_BYTE, from, tag, comm, &status);
    CHECK_STATUS(status, from, tag, size);
    VERIFY_AND_RELEASE(in, size, seed);
}

/* Each size goes round the ring, with the send and the receive in one wait. */
static inline void pass_round(MPI_Comm comm, int tag) {
    int rank = rank_in(comm), ranks = size_of(comm), previous = (rank + ranks - 1) % ranks;
    for (int i = 0; i < CLASSES; i++) {
        int size = SIZE_CLASSES[i];
        Buffer out = patterned(size, rank + tag), in = blank(size);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(in.data, size, MPI_BYTE, previous, tag, comm, &requests[0]);
        MPI_Isend(out.data, size, MPI_BYTE, (rank + 1) % ranks, tag, comm, &requests[1]);
        CHECK_EQ(MPI_Waitall(2, requests, statuses), MPI_SUCCESS);
        CHECK_STATUS(statuses[0], previous, tag, size);
        VERIFY_AND_RELEASE(in, size, previous + tag);
        release(out);
    }
}

/* MPI_TESTS_THREADS raises the level. Open MPI's own variable for that ends the job in 5.0.7. */
static inline void start_test_at(int thread_level) {
    int provided;
    if (getenv("MPI_TESTS_THREADS")) thread_level = MPI_THREAD_MULTIPLE;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    CHECK(provided >= thread_level);
}

static inline void start_test(void) { start_test_at(MPI_THREAD_SINGLE); }

static inline int finish_test(void) {
    MPI_Finalize();
    return 0;
}

/* In a pair, the first rank sends and the last receives. On MPI_COMM_SELF they are the same. */
static inline int receiver_of(MPI_Comm comm) { return size_of(comm) - 1; }
static inline bool is_sender(MPI_Comm comm) { return rank_in(comm) == 0; }
static inline bool is_receiver(MPI_Comm comm) { return rank_in(comm) == receiver_of(comm); }

/* Runs `test` on two-rank communicators, numbered against the world's order so that a mix-up of
 * the two numberings shows. With an odd world, the last rank sits out. */
static inline void in_pairs(void (*test)(MPI_Comm)) {
    MPI_Comm pair;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank / 2, -world_rank, &pair);
    if (size_of(pair) == 2) test(pair);
    MPI_Comm_free(&pair);
}

#endif
