/* The two processes of a case. Both run the case's function, and `first` tells them apart. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include "rma.h"
#include "buffers.h"
#include "runner.h"

/* Long enough for an operation that is free to move to have done so. */
#define A_WHILE (25 * MILLISECOND)
/* One length that is sent eagerly, and one that takes several pieces or IPC. */
#define SHORT (3 * KIB + 1)
#define LONG (MIB + 300 * KIB + 3)

/* A counter of the stand-in's. */
#define CHECK_COUNT(count, relation, bound)                                   \
    do {                                                                      \
        long count_ = (count), bound_ = (bound);                              \
        if (!(count_ relation bound_))                                        \
            FAIL("%s is %ld, not " #relation " %ld", #count, count_, bound_); \
    } while (0)
/* The same, once the library's threads have caught up. It makes progress if there is a worker. */
#define AWAIT_COUNT(count, relation, bound)                      \
    do {                                                         \
        uint64_t end_ = now() + PATIENCE / 4;                    \
        while (!((count)relation(bound)) && now() < end_)        \
            worker ? idle_for(MILLISECOND) : (void)usleep(1000); \
        CHECK_COUNT(count, relation, bound);                     \
    } while (0)

static bool first = true;
static struct peer peer;
static long own_references, own_misuses;

static inline CUcontext use_device(int ordinal) {
    own_references++;
    return cuda_use_device(ordinal);
}

static inline CUcontext current_context(void) {
    CUcontext context;
    CU(cu.CtxGetCurrent(&context));
    return context;
}

static inline CUstream new_stream(void) {
    CUstream stream;
    CU(cu.StreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

/* A process that has started CUDA cannot hand it on, so this comes before. */
static inline void split(void) {
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    pid_t child = fork_bound();
    first = child != 0;
    close(ends[first]);
    peer = (struct peer){first ? child : getppid(), ends[!first], 0};
}

static inline void make_workers(void) {
    worker = new_worker(first ? "first" : "second");
    peer = meet(peer.pid, peer.channel);
}

/* Two processes, each with a worker and the first device's primary context. */
static inline void pair(void) {
    split();
    use_device(0);
    make_workers();
}

/* Makes progress until the other process is here too. */
static inline void barrier(void) {
    nudge(peer);
    for (uint64_t end = now() + PATIENCE; worker && !is_readable(&peer.channel);) {
        tagwire_worker_wait(worker, is_readable, &peer.channel, MILLISECOND / 2);
        CHECK(now() < end);
    }
    await_nudge(peer);
}

static inline void kill_peer(void) {
    CHECK(first && kill(peer.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(peer.pid, 0)));
    peer.pid = 0;
}

/* For the second process, whose end is to be killed. */
static inline void await_death(void) {
    nudge(peer);
    await_nudge(peer);
    _exit(1);
}

static inline void destroy_worker(void) {
    tagwire_worker_destroy(worker);
    worker = NULL;
}

/* A case frees its own streams and pinned memory, so what is left is the library's. */
static inline void end_case(void) {
    if (peer.pid) barrier();
    destroy_worker();
    if (standin) {
        AWAIT_COUNT(standin->open_handles, ==, 0);
        AWAIT_COUNT(standin->pinned_bytes, ==, 0);
        AWAIT_COUNT(standin->streams, ==, 0);
        AWAIT_COUNT(standin->events, ==, 0);
        AWAIT_COUNT(standin->gdrcopy_pins, ==, 0);
        AWAIT_COUNT(standin->modules, ==, 0);
        AWAIT_COUNT(standin->primary_references, ==, own_references);
        CHECK_COUNT(standin->misuses, ==, own_misuses);
    }
    if (first && peer.pid) join(peer);
    _exit(0);
}

static inline bool uses_ipc(void) {
    return !*getenv("TAGWIRE_CUDA") && !strstr(getenv("TAGWIRE_TRANSPORTS"), "tcp");
}

static inline tagwire_status send_from(const void *start, uint64_t tag, size_t length) {
    tagwire_request sent = {0};
    return finish(tagwire_send(worker, peer.endpoint, KEY(tag), start, length, &sent), &sent);
}

static inline tagwire_status receive_into(void *start, uint64_t tag, size_t length) {
    tagwire_request got = {0};
    tagwire_status status =
        finish(tagwire_receive(worker, FROM(peer.endpoint, tag), start, length, &got), &got);
    CHECK(status != TAGWIRE_OK || got.result.length == length);
    return status;
}

/* These three move a message from the first process to the second. Each names its own memory. */
static inline void pass_bytes(void *start, uint64_t tag, size_t length) {
    OK(first ? send_from(start, tag, length) : receive_into(start, tag, length));
}

static inline void pass_data(const tagwire_data *data) {
    OK(finish(first ? tagwire_send_data(worker, peer.endpoint, KEY(1), data, 0, &request)
                    : tagwire_receive_data(worker, FROM(peer.endpoint, 1), data, &request),
              &request));
}

static inline void pass(enum kind kind, uint64_t tag, size_t length) {
    struct buffer it = first ? filled(kind, tag, length) : zeroed(kind, length);
    pass_bytes(it.start, tag, length);
    check_buffer(it, tag);
    discard(it);
}

/* The second process exposes its buffer, and the first opens it. */
struct window {
    struct buffer buffer;
    tagwire_region region;
    tagwire_remote remote;
};

static inline struct window open_window(enum kind kind, size_t length) {
    struct window it = {0};
    if (first) {
        it.remote = take_offer(peer);
    } else {
        it.buffer = zeroed(kind, length);
        OK(tagwire_region_register(worker, it.buffer.start, length, TAGWIRE_RIGHT_ALL, &it.region));
        offer(peer, it.region);
    }
    return it;
}

static inline void close_window(struct window it) {
    barrier();
    OK(first ? tagwire_remote_close(worker, it.remote) : tagwire_region_destroy(worker, it.region));
    if (!first) discard(it.buffer);
}

/* The first process puts a pattern and gets it back, while the second stays out of the library. */
static inline void put_then_get(struct window window, enum kind kind, uint64_t tag, size_t length) {
    if (first) {
        struct buffer out = filled(kind, tag, length), back = zeroed(kind, length);
        OK(flushed(tagwire_put(worker, window.remote, 0, out.start, length, NULL)));
        OK(finish(tagwire_get(worker, window.remote, 0, back.start, length, &request), &request));
        check_buffer(back, tag);
        discard(out);
        discard(back);
        nudge(peer);
        await_nudge(peer);
    } else {
        await_nudge(peer);
        check_start(window.buffer, tag, length);
        nudge(peer);
    }
}

/* Messages, puts and gets of both lengths. */
static inline void exercise(enum kind kind) {
    pass(kind, 1, SHORT);
    pass(kind, 2, LONG);
    struct window window = open_window(kind, LONG);
    put_then_get(window, kind, 3, SHORT);
    put_then_get(window, kind, 4, LONG);
    close_window(window);
}

#endif
