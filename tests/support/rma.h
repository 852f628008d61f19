/* What the tests of one-sided access share. Keys travel on the socket pair, so that a target need
 * not call the library again once it has offered them. */
#ifndef RMA_H
#define RMA_H

#include "tcp.h"

enum path { SHM, CMA, ALWAYS_CMA, TCP };
enum memory { REGISTERED, ALLOCATED };

/* Peers inherit these two. */
static enum path path;
static enum memory memory;

static tagwire_request request;

static inline void use(enum path wanted, enum memory kind) {
    if (wanted == ALWAYS_CMA) need_direct_copies();
    path = wanted;
    memory = kind;
    set("TAGWIRE_DEVICES", "lo");
    set("TAGWIRE_TRANSPORTS", path == TCP ? "tcp,self" : path == SHM ? "shm,self" : "shm,cma,self");
    set("TAGWIRE_SINGLE_COPY", path == ALWAYS_CMA ? "always" : "auto");
}

#define RUN_ON(path, memory, call) RUN((use(path, memory), call))
/* Each way that an access can go. */
#define RUN_EVERYWHERE(call)                  \
    do {                                      \
        RUN_ON(SHM, REGISTERED, call);        \
        RUN_ON(SHM, ALLOCATED, call);         \
        RUN_ON(CMA, REGISTERED, call);        \
        RUN_ON(ALWAYS_CMA, REGISTERED, call); \
        RUN_ON(TCP, REGISTERED, call);        \
        RUN_ON(TCP, ALLOCATED, call);         \
    } while (0)

#define AT(...) (&(tagwire_location){.size = sizeof(tagwire_location), __VA_ARGS__})
#define COUNT_UP(remote, offset) \
    (&(tagwire_signal){sizeof(tagwire_signal), (remote), (offset), TAGWIRE_OP_ADD, 1})

struct exposed {
    tagwire_region region;
    unsigned char *bytes;
};

static inline struct exposed expose(size_t length) {
    struct exposed it;
    void *start;
    if (memory == ALLOCATED)
        OK(tagwire_region_allocate(worker, length, TAGWIRE_RIGHT_ALL, &start, &it.region));
    else
        OK(tagwire_region_register(worker, start = blank(length), length, TAGWIRE_RIGHT_ALL,
                                   &it.region));
    it.bytes = start;
    return it;
}

static inline void offer(struct peer to, tagwire_region region) {
    char key[TAGWIRE_LONGEST_REGION_KEY];
    uint64_t length;
    OK(tagwire_region_key(worker, region, TAGWIRE_RIGHT_ALL, key, sizeof key, &length));
    CHECK(TEMP_FAILURE_RETRY(write(to.channel, key, length)) > 0);
}

static inline tagwire_remote take_offer(struct peer from) {
    char key[TAGWIRE_LONGEST_REGION_KEY];
    tagwire_remote remote;
    ssize_t got = TEMP_FAILURE_RETRY(read(from.channel, key, sizeof key));
    CHECK(got > 0);
    OK(tagwire_remote_open(worker, from.endpoint, key, got, &remote));
    return remote;
}

/* A region of `owner`, which is in this process. */
static inline tagwire_remote open_region(tagwire_worker *owner, tagwire_region region) {
    char key[TAGWIRE_LONGEST_REGION_KEY];
    uint64_t length;
    tagwire_remote remote;
    OK(tagwire_region_key(owner, region, TAGWIRE_RIGHT_ALL, key, sizeof key, &length));
    OK(tagwire_remote_open(worker, endpoint_to(worker, owner), key, length, &remote));
    return remote;
}

static inline tagwire_status flush(void) {
    return finish(tagwire_worker_flush(worker, 0, &request), &request);
}

/* How an access that has just been started without a request ends. */
static inline tagwire_status flushed(tagwire_status started) {
    return started < 0 ? started : flush();
}

static inline uint64_t fetch_and_add(tagwire_remote remote, uint64_t offset, uint64_t operand) {
    uint64_t old;
    OK(flushed(tagwire_atomic(worker, remote, offset, TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64, &operand,
                              NULL, &old, NULL)));
    return old;
}

/* Puts a pattern, and gets it back. */
static inline void put_and_get(tagwire_remote remote, uint64_t offset, uint64_t tag, size_t size) {
    unsigned char *bytes = pattern(tag, size);
    OK(flushed(tagwire_put(worker, remote, offset, bytes, size, NULL)));
    OK(flushed(tagwire_get(worker, remote, offset, memset(bytes, 0, size), size, NULL)));
    check_pattern(bytes, tag, size);
    free(bytes);
}

static inline uint64_t load(const void *word) {
    return __atomic_load_n((const uint64_t *)word, __ATOMIC_ACQUIRE);
}

/* Makes no progress on the worker. */
static inline void await_word(const void *word, uint64_t least) {
    for (uint64_t end = now() + PATIENCE; load(word) < least; usleep(100)) CHECK(now() < end);
}

static inline bool is_blank(const unsigned char *bytes, size_t length) {
    return !length || (!bytes[0] && !memcmp(bytes, bytes + 1, length - 1));
}

static inline void dismiss(struct peer peer) {
    nudge(peer);
    join(peer);
}

/* A target that does nothing until it is dismissed. */
static inline void offer_and_stand_by(struct peer origin) {
    offer(origin, expose(4 * MIB).region);
    await_nudge(origin);
}

#endif
