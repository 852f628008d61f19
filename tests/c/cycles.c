/* Connecting and closing, again and again, leaves no descriptor, mapping, thread or heap behind. */
#include "rma.h"
#include "usage.h"
#include <malloc.h>

static tagwire_worker *visitor;

static void drive(tagwire_status started, tagwire_request *pending) {
    CHECK(started >= 0);
    for (uint64_t end = now() + PATIENCE; started == TAGWIRE_PENDING; CHECK(now() < end)) {
        CHECK(tagwire_worker_progress(worker) >= 0 && tagwire_worker_progress(visitor) >= 0);
        started = tagwire_request_status(pending);
    }
    OK(started);
}

/* Gives the endpoint that the message came from. */
static tagwire_endpoint visit(tagwire_endpoint to) {
    tagwire_request sent = {0}, received = {0};
    tagwire_status status = tagwire_send(visitor, to, KEY(1), "", 1, &sent);
    drive(tagwire_receive(worker, FROM(0, 1), &(char){0}, 1, &received), &received);
    drive(status, &sent);
    return received.result.endpoint;
}

static void await_loss(tagwire_worker *of, tagwire_endpoint endpoint) {
    for (uint64_t end = now() + PATIENCE; !tagwire_endpoint_path(of, endpoint, NULL, 0);) {
        CHECK(now() < end && tagwire_worker_arm(of) >= 0 && tagwire_worker_progress(of) >= 0);
    }
}

/* A new worker each time, for which the host opens no endpoint. */
static void by_message(void) {
    visitor = new_worker("visitor");
    tagwire_endpoint from = visit(endpoint_to(visitor, worker));
    tagwire_worker_destroy(visitor);
    await_loss(worker, from);
}

/* A new worker each time, whose region is accessed. */
static void by_address(void) {
    tagwire_region region;
    void *start;
    visitor = new_worker("visitor");
    tagwire_endpoint from = visit(endpoint_to(visitor, worker));
    OK(tagwire_region_allocate(visitor, KIB, TAGWIRE_RIGHT_ALL, &start, &region));
    tagwire_remote remote = open_region(visitor, region);
    CHECK(fetch_and_add(remote, 0, 1) == 0);
    OK(tagwire_remote_close(worker, remote));
    tagwire_worker_destroy(visitor);
    await_loss(worker, from);
    OK(tagwire_endpoint_close(worker, from));
}

static tagwire_listener listener;

/* One worker, and a new connection each time. */
static void by_listener(void) {
    char address[64];
    tagwire_client *client;
    tagwire_endpoint to, from;
    if (!listener) {
        visitor = new_worker("visitor");
        OK(tagwire_listener_open(worker, "127.0.0.1:0", NULL, &listener));
    }
    OK(tagwire_listener_address(worker, listener, address, sizeof address));
    OK(tagwire_endpoint_connect(visitor, address, NULL, &to));
    for (uint64_t end = now() + PATIENCE;
         tagwire_listener_next(worker, listener, 0, &client, NULL);)
        CHECK(now() < end && tagwire_worker_progress(visitor) >= 0);
    OK(tagwire_client_accept(client, worker, &from));
    CHECK(visit(to) == from);
    OK(tagwire_endpoint_disconnect(visitor, to, 0));
    await_loss(visitor, to);
    await_loss(worker, from);
    OK(tagwire_endpoint_close(visitor, to));
    OK(tagwire_endpoint_close(worker, from));
}

static size_t heap(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

static void leaves_nothing(void (*cycle)(void)) {
    enum { WARMING = 20 };
    struct usage at_first = usage();
    worker = new_worker("host");
    for (int round = 0; round < WARMING; round++) cycle();
    idle_for(DOZE);
    struct usage warm = usage();
    size_t before = heap();
    for (int round = WARMING; round < repeats(100, 10000); round++) cycle();
    await_usage(warm);
    CHECK(heap() < before + 128 * KIB);
    if (listener) tagwire_worker_destroy(visitor);
    tagwire_worker_destroy(worker);
    worker = NULL;
    await_usage(at_first);
}

int main(void) {
    RUN_ON(CMA, ALLOCATED, leaves_nothing(by_message));
    RUN_ON(CMA, ALLOCATED, leaves_nothing(by_address));
    RUN_ON(TCP, ALLOCATED, leaves_nothing(by_address));
    RUN_ON(CMA, ALLOCATED, (set("TAGWIRE_TRANSPORTS", ""), leaves_nothing(by_listener)));
    RUN_ON(TCP, ALLOCATED, leaves_nothing(by_listener));
    return failures;
}
