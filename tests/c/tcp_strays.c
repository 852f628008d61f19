/* Connections that are not a peer's are dropped, and the job goes on. */
#include "tcp.h"

#include <dirent.h>

#define STRANGER_TIME (5 * SECOND)
#define MOST_STRANGERS 64
/* In an address, after the magic, version, length and id. */
#define SECRET_OFFSET 24

/* A connection to this process's own worker. */
static int stray(void) {
    int descriptor = socket(AF_INET, SOCK_STREAM, 0), port = listening_port(AF_INET);
    CHECK(descriptor >= 0 && port && connect(descriptor, LOOPBACK(port)) == 0);
    return descriptor;
}

static void await_drop(int descriptor) {
    char byte;
    work_until_readable(descriptor);
    CHECK(read(descriptor, &byte, 1) <= 0);
    close(descriptor);
}

static int open_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    CHECK(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void silent(void) {
    uint64_t began = now();
    int descriptor = stray();
    await_drop(descriptor);
    CHECK(now() - began >= STRANGER_TIME && now() - began < 2 * STRANGER_TIME);
}

static void too_many_silent(void) {
    int strays[MOST_STRANGERS + 6];
    uint64_t began = now();
    for (size_t i = 0; i < COUNT(strays); i++) strays[i] = stray();
    for (size_t i = 0; i < 6; i++) await_drop(strays[i]);
    for (size_t i = 6; i < COUNT(strays); i++)
        CHECK(!is_readable(&strays[i]) || now() - began >= STRANGER_TIME);
    CHECK(!is_readable(&strays[COUNT(strays) - 1]));
}

static void closed_at_once(void) {
    int before = open_descriptors();
    for (int i = 0; i < 100; i++) close(stray());
    /* Connections are accepted in order, so this one's end shows that all were seen. */
    int last = stray();
    CHECK(shutdown(last, SHUT_WR) == 0);
    await_drop(last);
    CHECK(open_descriptors() <= before);
}

static void http(void) {
    const char text[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    uint64_t began = now();
    int descriptor = stray();
    CHECK(write(descriptor, text, strlen(text)) > 0);
    await_drop(descriptor);
    CHECK(now() - began < STRANGER_TIME);
}

static void wrong_secret(void) {
    const void *address;
    uint64_t length;
    unsigned char altered[1024];
    tagwire_endpoint endpoint;
    tagwire_request request = {0};
    tagwire_result result;
    tagwire_worker *outsider = new_worker("outsider");
    OK(tagwire_worker_address(worker, &address, &length));
    CHECK(length <= sizeof altered);
    memcpy(altered, address, length);
    altered[SECRET_OFFSET] ^= 1;
    OK(tagwire_endpoint_open(outsider, altered, length, &endpoint));
    PENDING(tagwire_send(outsider, endpoint, KEY(7), "hello", 5, &request));
    for (uint64_t end = now() + PATIENCE; tagwire_request_status(&request) == TAGWIRE_PENDING;) {
        CHECK(now() < end && tagwire_worker_progress(outsider) >= 0);
        idle_for(MILLISECOND);
    }
    EXPECT(tagwire_request_status(&request), TAGWIRE_ERROR_UNREACHABLE);
    EXPECT(tagwire_probe(worker, FROM(0, 7), DOZE, &result, NULL), TAGWIRE_ERROR_TIMED_OUT);
    tagwire_worker_destroy(outsider);
}

static void early_peer(struct peer parent) {
    greet(parent);
    respond(parent);
}

static void late_peer(struct peer parent) {
    await_nudge(parent);
    converse(parent);
}

/* One peer is connected throughout, and another dials afterwards. */
static void job_outlasts(void (*strays)(void)) {
    struct peer early = spawn("early", early_peer), late = spawn("late", late_peer);
    greet(early);
    strays();
    nudge(late);
    respond(late);
    converse(early);
    join(early);
    join(late);
}

/* A bare socket on a peer's port acts as a worker that takes every call for a stray. */
static void a_peer_that_hangs_up_is_called_again(void) {
    reserve_ports(2);
    tagwire_worker *gone = new_worker("gone");
    int port = listening_port(AF_INET), calls = 0;
    worker = new_worker("parent");
    tagwire_endpoint endpoint = endpoint_to(worker, gone);
    tagwire_worker_destroy(gone);
    int bare = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(!setsockopt(bare, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    CHECK(!bind(bare, LOOPBACK(port)) && !listen(bare, 8));
    tagwire_request request = {0};
    PENDING(tagwire_send(worker, endpoint, KEY(7), "hello", 5, &request));
    for (uint64_t end = now() + PATIENCE; tagwire_request_status(&request) == TAGWIRE_PENDING;) {
        CHECK(now() < end);
        idle_for(MILLISECOND);
        int call = accept(bare, NULL, NULL);
        calls += call >= 0 && !close(call);
    }
    EXPECT(tagwire_request_status(&request), TAGWIRE_ERROR_PEER_LOST);
    CHECK(calls > 40);
}

int main(void) {
    use_tcp_on_loopback();
    START(job_outlasts(silent));
    START(job_outlasts(too_many_silent));
    START(job_outlasts(closed_at_once));
    START(job_outlasts(http));
    START(job_outlasts(wrong_secret));
    START(a_peer_that_hangs_up_is_called_again());
    finish_started();
    return failures != 0;
}
