/* What the C tests share. Each case runs in a process of its own, which has one worker and forks
 * its peers. A peer dies with the case, and a socket pair keeps the two in step. */
#ifndef HARNESS_H
#define HARNESS_H

#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <tagwire.h>
#include <time.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#elif defined UNDER_VALGRIND
#include <valgrind/memcheck.h>
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define MILLISECOND UINT64_C(1000000)
/* The limit on anything that should happen. */
#define PATIENCE (20000 * MILLISECOND)
/* Long enough for a waiting worker to fall asleep. */
#define DOZE (80 * MILLISECOND)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define EXPECT(call, wanted)                                                                 \
    do {                                                                                     \
        int got_ = (call);                                                                   \
        if (got_ != (wanted))                                                                \
            FAIL("%s gave \"%s\", not %s; last error: %s", #call, tagwire_status_text(got_), \
                 #wanted, tagwire_last_error());                                             \
    } while (0)
#define OK(call) EXPECT(call, TAGWIRE_OK)
#define PENDING(call) EXPECT(call, TAGWIRE_PENDING)
#define REFUSED(call, wanted, explanation)             \
    do {                                               \
        EXPECT(call, wanted);                          \
        CHECK_TEXT(tagwire_last_error(), explanation); \
    } while (0)

static tagwire_worker *worker;
static int failures;

/* Cases */

static inline pid_t fork_bound(void) {
    fflush(stdout);
    pid_t parent = getpid(), child = fork();
    CHECK(child >= 0);
    if (child == 0) CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent);
    return child;
}

static inline int wait_status(pid_t child, int options) {
    int status;
    CHECK(TEMP_FAILURE_RETRY(waitpid(child, &status, options)) == child);
    return status;
}

/* How often to repeat a case: `make soak` sets SOAK. */
static inline int repeats(int quick, int in_a_soak) { return getenv("SOAK") ? in_a_soak : quick; }

static inline void skip(const char *reason) {
    fprintf(stderr, "skipped a case: %s\n", reason);
    _exit(0);
}

/* The tool is valgrind or qemu. */
static inline void skip_under(const char *tool, const char *reason) {
    if (getenv("UNDER") && !strcmp(getenv("UNDER"), tool)) skip(reason);
}

#define NEED_DESCRIPTOR_LIMITS() \
    skip_under("valgrind", "valgrind only pretends to limit descriptors")
#define NEED_DIRECT_PUTS() skip_under("valgrind", "under valgrind a region's owner copies each put")
#define NEED_THREADS_AFTER_FORK() \
    skip_under("qemu", "qemu starts no thread in a threaded process's child")

/* For a case's own process: a forked child cannot free what it has inherited. */
static inline void check_for_leaks(void) {
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#elif defined UNDER_VALGRIND
    unsigned long lost, other;
    VALGRIND_DO_LEAK_CHECK;
    VALGRIND_COUNT_LEAKS(lost, other, other, other);
    (void)other;
    CHECK(lost == 0);
#endif
}

/* The prctl lets a case's peers reach its memory under Yama. */
#define RUN(call)                                            \
    do {                                                     \
        pid_t case_ = fork_bound();                          \
        if (case_ == 0) {                                    \
            prctl(PR_SET_PTRACER, getpid());                 \
            call;                                            \
            tagwire_worker_destroy(worker);                  \
            check_for_leaks();                               \
            _exit(0);                                        \
        }                                                    \
        int status_ = wait_status(case_, 0);                 \
        printf("%s %s\n", status_ ? "FAILED" : "ok", #call); \
        failures += status_ != 0;                            \
    } while (0)

/* Asks the kernel, so that a fault in Tagwire cannot turn a case into a skip. */
static inline void need_direct_copies(void) {
    pid_t child = fork_bound();
    if (child == 0) {
        struct iovec span = {&failures, sizeof failures};
        _exit(process_vm_readv(getppid(), &span, 1, &span, 1, 0) < 0);
    }
    if (wait_status(child, 0) != 0) skip("this system forbids process_vm_readv");
}

static inline uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static inline void doze(void) { usleep(DOZE / 1000); }

/* Workers and peers */

static inline tagwire_worker *new_worker_with(const char *name, uint64_t flags) {
    tagwire_context *context;
    tagwire_worker *made;
    tagwire_worker_options options = {.size = sizeof options, .flags = flags, .name = name};
    OK(tagwire_context_create(NULL, &context));
    OK(tagwire_worker_create(context, &options, &made));
    tagwire_context_destroy(context);
    return made;
}

static inline tagwire_worker *new_worker(const char *name) { return new_worker_with(name, 0); }

static inline tagwire_endpoint endpoint_to(tagwire_worker *from, tagwire_worker *to) {
    const void *address;
    uint64_t length;
    tagwire_endpoint endpoint;
    OK(tagwire_worker_address(to, &address, &length));
    OK(tagwire_endpoint_open(from, address, length, &endpoint));
    return endpoint;
}

/* Makes this process's worker, and gives its endpoint for itself. */
static inline tagwire_endpoint alone(void) {
    worker = new_worker("parent");
    return endpoint_to(worker, worker);
}

struct peer {
    pid_t pid;
    int channel;
    tagwire_endpoint endpoint;
};

static inline void stop(struct peer peer) {
    CHECK(kill(peer.pid, SIGSTOP) == 0 && WIFSTOPPED(wait_status(peer.pid, WUNTRACED)));
}

static inline void resume(struct peer peer) { CHECK(kill(peer.pid, SIGCONT) == 0); }

static inline struct peer meet(pid_t pid, int channel) {
    struct peer peer = {pid, channel, 0};
    const void *mine;
    uint64_t length;
    char theirs[1024];
    OK(tagwire_worker_address(worker, &mine, &length));
    CHECK(TEMP_FAILURE_RETRY(write(channel, mine, length)) > 0);
    ssize_t got = TEMP_FAILURE_RETRY(read(channel, theirs, sizeof theirs));
    CHECK(got > 0);
    OK(tagwire_endpoint_open(worker, theirs, got, &peer.endpoint));
    return peer;
}

/* Like `spawn`. The new process calls `prepare` before it makes its worker. */
static inline struct peer spawn_after(void (*prepare)(int), int argument, const char *name,
                                      void (*body)(struct peer parent)) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    pid_t child = fork_bound();
    close(ends[child != 0]);
    if (child == 0) {
        if (prepare) prepare(argument);
        worker = new_worker(name);
        body(meet(getppid(), ends[1]));
        tagwire_worker_destroy(worker);
        _exit(0);
    }
    if (!worker) worker = new_worker("parent");
    return meet(child, ends[0]);
}

/* Runs `body` in a new process. The two have endpoints for each other, and no connection yet. */
static inline struct peer spawn(const char *name, void (*body)(struct peer parent)) {
    return spawn_after(NULL, 0, name, body);
}

static inline void join(struct peer peer) {
    CHECK(wait_status(peer.pid, 0) == 0);
    close(peer.channel);
}

/* These two make no progress on the worker. */
static inline void nudge(struct peer peer) {
    CHECK(TEMP_FAILURE_RETRY(write(peer.channel, "", 1)) == 1);
}

static inline void await_nudge(struct peer peer) {
    char byte;
    CHECK(TEMP_FAILURE_RETRY(read(peer.channel, &byte, 1)) == 1);
}

static inline const char *path_to(struct peer peer) {
    static char text[512];
    OK(tagwire_endpoint_path(worker, peer.endpoint, text, sizeof text));
    return text;
}

/* Listeners */

enum { PLACE_SIZE = 64 };

/* Opens a listener on a free port of loopback, and writes its address into `place`. */
static inline tagwire_listener listen_on_loopback(char place[PLACE_SIZE]) {
    tagwire_listener listener;
    memset(place, 0, PLACE_SIZE);
    OK(tagwire_listener_open(worker, "127.0.0.1:0", NULL, &listener));
    OK(tagwire_listener_address(worker, listener, place, PLACE_SIZE));
    return listener;
}

/* Messages. The bytes of one follow from its tag, and none is zero. */

static inline unsigned char byte_at(uint64_t tag, size_t offset) {
    return (uint32_t)((offset + tag * 7919) * 2654435761u) >> 24 | 1;
}

static inline unsigned char *blank(size_t length) {
    unsigned char *bytes = calloc(length + 1, 1);
    CHECK(bytes);
#ifdef __SANITIZE_ADDRESS__
    __lsan_ignore_object(bytes);
#endif
    return bytes;
}

static inline unsigned char *pattern(uint64_t tag, size_t length) {
    unsigned char *bytes = blank(length);
    for (size_t at = 0; at < length; at++) bytes[at] = byte_at(tag, at);
    return bytes;
}

static inline void check_pattern(const unsigned char *bytes, uint64_t tag, size_t length) {
    for (size_t at = 0; at < length; at++)
        if (bytes[at] != byte_at(tag, at))
            FAIL("tag %d: byte %zu of %zu is wrong", (int)tag, at, length);
}

#define KEY(tag) ((tagwire_key){0, (tag)})
#define FROM(endpoint, tag) (&(tagwire_selector){KEY(tag), {UINT64_MAX, UINT64_MAX}, (endpoint)})
#define DATA(...) (&(tagwire_data){.size = sizeof(tagwire_data), __VA_ARGS__})

/* How an operation that has just been started ends. */
static inline tagwire_status finish(tagwire_status started, tagwire_request *request) {
    return started == TAGWIRE_PENDING ? tagwire_request_wait(worker, request, PATIENCE) : started;
}

static inline void send_pattern(struct peer to, uint64_t tag, size_t length) {
    tagwire_request request = {0};
    unsigned char *bytes = pattern(tag, length);
    OK(finish(tagwire_send(worker, to.endpoint, KEY(tag), bytes, length, &request), &request));
    free(bytes);
}

static inline void receive_pattern(struct peer from, uint64_t tag, size_t length) {
    tagwire_result result;
    unsigned char *bytes = blank(length);
    tagwire_selector *selector = FROM(from.endpoint, tag);
    OK(tagwire_receive_blocking(worker, selector, bytes, length, PATIENCE, &result));
    CHECK(result.length == length && result.key.low == tag && result.endpoint == from.endpoint);
    check_pattern(bytes, tag, length);
    free(bytes);
}

static inline void await_message(struct peer from, uint64_t tag) {
    tagwire_result result;
    OK(tagwire_probe(worker, FROM(from.endpoint, tag), PATIENCE, &result, NULL));
}

/* Both sides call it, and are then connected. */
static inline void greet(struct peer peer) {
    send_pattern(peer, 1000, 8);
    receive_pattern(peer, 1000, 8);
}

/* One length for each protocol: a frame, eager pieces, rendezvous. */
static const size_t LENGTHS[] = {8, 30 * KIB, MIB + 1};

/* The two halves of an exchange by every protocol, in both directions. */
static inline void converse(struct peer peer) {
    for (size_t i = 0; i < COUNT(LENGTHS); i++) {
        send_pattern(peer, 2000, LENGTHS[i]);
        receive_pattern(peer, 2001, LENGTHS[i]);
    }
}

static inline void respond(struct peer peer) {
    for (size_t i = 0; i < COUNT(LENGTHS); i++) {
        receive_pattern(peer, 2000, LENGTHS[i]);
        send_pattern(peer, 2001, LENGTHS[i]);
    }
}

/* A request that counts its completions. */
struct counted {
    tagwire_request request;
    int completions;
};

static inline void count_completion(tagwire_request *request) {
    ((struct counted *)request)->completions++;
}

#define COUNTED ((struct counted){.request.callback = count_completion})

static inline int32_t is_positive(void *count) { return *(int *)count > 0; }

static inline tagwire_status await_counted(struct counted *counted) {
    OK(tagwire_worker_wait(worker, is_positive, &counted->completions, PATIENCE));
    CHECK(counted->completions == 1);
    return tagwire_result_explain(worker, &counted->request.result);
}

static inline void idle_for(uint64_t nanoseconds) {
    EXPECT(tagwire_worker_wait(worker, is_positive, &(int){0}, nanoseconds),
           TAGWIRE_ERROR_TIMED_OUT);
}

static inline void take_turns(int count) {
    for (int turn = 0; turn < count; turn++) CHECK(tagwire_worker_progress(worker) >= 0);
}

#endif
