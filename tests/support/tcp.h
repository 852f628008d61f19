/* What the TCP tests share. */
#ifndef TCP_H
#define TCP_H

#include "harness.h"

#include <netinet/in.h>

#define SECOND (1000 * MILLISECOND)

static inline void set(const char *variable, const char *value) {
    CHECK(setenv(variable, value, 1) == 0);
}

static inline void use_tcp_on_loopback(void) {
    set("TAGWIRE_TRANSPORTS", "tcp,self");
    set("TAGWIRE_DEVICES", "lo");
}

/* Like RUN, for cases that mostly sleep. They run side by side until finish_started. */
static int started_cases;
#define START(call)              \
    do {                         \
        started_cases++;         \
        if (fork_bound() == 0) { \
            RUN(call);           \
            fflush(stdout);      \
            _exit(failures);     \
        }                        \
    } while (0)

static inline void finish_started(void) {
    for (int status; started_cases > 0; started_cases--) {
        CHECK(TEMP_FAILURE_RETRY(wait(&status)) > 0);
        failures += status != 0;
    }
}

static inline int32_t is_readable(void *descriptor) {
    char byte;
    return recv(*(int *)descriptor, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0 || errno != EAGAIN;
}

/* Makes progress until the descriptor has bytes or has ended. */
static inline void work_until_readable(int descriptor) {
    for (uint64_t end = now() + PATIENCE; !is_readable(&descriptor); idle_for(5 * MILLISECOND))
        CHECK(now() < end);
}

static inline void work_until_nudged(struct peer peer) {
    work_until_readable(peer.channel);
    await_nudge(peer);
}

/* The port of a TCP listener of this process's in the family, or zero. */
static inline int listening_port(int family) {
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        int listens;
        struct sockaddr_in6 at; /* Both families keep the port in the same place. */
        socklen_t size = sizeof listens;
        if (!getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) && listens &&
            !getsockname(descriptor, (struct sockaddr *)&at, &(socklen_t){sizeof at}) &&
            at.sin6_family == family)
            return ntohs(at.sin6_port);
    }
    return 0;
}

#define LOOPBACK(port)                             \
    (struct sockaddr *)&(struct sockaddr_in){      \
        .sin_family = AF_INET,                     \
        .sin_port = htons(port),                   \
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK), \
    },                                             \
        sizeof(struct sockaddr_in)

/* Sets TAGWIRE_TCP_PORTS to `count` free ports, and gives the first. They stay bound without a
 * listener, which lets a worker take them and keeps another run of the tests off them. */
static inline int reserve_ports(int count) {
    int first = 20000 + getpid() % 10000;
    for (int port = first; port < first + count; port++) {
        int holder = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(holder >= 0 && port < 32000);
        if (bind(holder, LOOPBACK(port)) == 0) {
            CHECK(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
        } else {
            close(holder);
            first = port + 1;
        }
    }
    char range[32];
    snprintf(range, sizeof range, "%d-%d", first, first + count - 1);
    set("TAGWIRE_TCP_PORTS", range);
    return first;
}

/* A send or a receive of a pattern, begun and not waited for. */
struct transfer {
    tagwire_request request;
    tagwire_status started;
    unsigned char *bytes;
};

static inline void start_send(struct transfer *it, struct peer to, uint64_t tag, size_t length) {
    *it = (struct transfer){.bytes = pattern(tag, length)};
    it->started = tagwire_send(worker, to.endpoint, KEY(tag), it->bytes, length, &it->request);
}

static inline void start_receive(struct transfer *it, struct peer from, uint64_t tag, size_t size) {
    *it = (struct transfer){.bytes = blank(size)};
    it->started = tagwire_receive(worker, FROM(from.endpoint, tag), it->bytes, size, &it->request);
}

static inline tagwire_status outcome(struct transfer *it) {
    return finish(it->started, &it->request);
}

static inline void end_send(struct transfer *it) {
    OK(outcome(it));
    free(it->bytes);
}

/* The next message from the peer, whatever its tag, must be this one. */
static inline void receive_next(struct peer from, uint64_t tag, size_t length) {
    tagwire_result result;
    tagwire_selector any = {.endpoint = from.endpoint};
    unsigned char *bytes = blank(length);
    OK(tagwire_receive_blocking(worker, &any, bytes, length, PATIENCE, &result));
    CHECK(result.key.low == tag && result.length == length);
    check_pattern(bytes, tag, length);
    free(bytes);
}

/* More than the buffers of a socket's two ends hold. */
#define OVERFLOWING (48 * MIB)

#endif
