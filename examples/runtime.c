/* The core of an MPI runtime on Tagwire: envelopes, wildcards, requests and waiting.
 * Its three ranks are threads, each with a worker of its own.
 *
 *     cc runtime.c $(pkg-config --cflags --libs tagwire) -pthread -o runtime && ./runtime
 */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <tagwire.h>

enum { RANKS = 3, ANY = -1, WORLD = 1 };

static struct rank {
    tagwire_worker *worker;
    tagwire_endpoint peers[RANKS];
} ranks[RANKS];

static void check(tagwire_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", tagwire_status_text(status), tagwire_last_error());
        exit(1);
    }
}

/* A real runtime would fetch the address from its launcher here. */
static tagwire_endpoint endpoint_of(struct rank *self, int rank) {
    const void *address;
    uint64_t length;
    if (!self->peers[rank]) {
        check(tagwire_worker_address(ranks[rank].worker, &address, &length));
        check(tagwire_endpoint_open(self->worker, address, length, &self->peers[rank]));
    }
    return self->peers[rank];
}

static tagwire_key key_of(uint32_t context, int source, int tag) {
    return (tagwire_key){(uint64_t)context << 32 | (uint32_t)source, (uint32_t)tag};
}

static tagwire_selector selector_of(struct rank *self, uint32_t context, int source, int tag) {
    /* Any tag leaves out the negative ones, which collectives use. */
    tagwire_key mask = key_of(UINT32_MAX, source == ANY ? 0 : -1, tag == ANY ? INT32_MIN : -1);
    return (tagwire_selector){key_of(context, source, tag == ANY ? 0 : tag), mask,
                              source == ANY ? 0 : endpoint_of(self, source)};
}

struct request {
    tagwire_request record;
    atomic_bool is_done;
};

static void complete(tagwire_request *record) { ((struct request *)record)->is_done = true; }

static void start_receive(struct rank *self, int source, int tag, int *value, struct request *it) {
    tagwire_selector wanted = selector_of(self, WORLD, source, tag);
    *it = (struct request){.record.callback = complete};
    tagwire_status status =
        tagwire_receive(self->worker, &wanted, value, sizeof *value, &it->record);
    check(status);
    if (status != TAGWIRE_PENDING) it->is_done = true;
}

static void send_now(struct rank *self, int to, int tag, int value) {
    tagwire_request record = {0};
    tagwire_status status =
        tagwire_send(self->worker, endpoint_of(self, to), key_of(WORLD, self - ranks, tag), &value,
                     sizeof value, &record);
    if (status == TAGWIRE_PENDING)
        status = tagwire_request_wait(self->worker, &record, TAGWIRE_FOREVER);
    check(status);
}

static int32_t is_done(void *it) { return ((struct request *)it)->is_done; }

static void wait_for(tagwire_worker *worker, struct request *it) {
    check(tagwire_worker_wait(worker, is_done, it, TAGWIRE_FOREVER));
    check(tagwire_result_explain(worker, &it->record.result));
}

static void wait_in_an_event_loop(tagwire_worker *worker, struct request *it) {
    struct pollfd descriptor = {.events = POLLIN};
    check(tagwire_worker_descriptor(worker, &descriptor.fd));
    while (!it->is_done) {
        tagwire_status armed = tagwire_worker_arm(worker);
        check(armed);
        if (armed == TAGWIRE_OK) poll(&descriptor, 1, -1);
        check(tagwire_worker_progress(worker));
    }
    check(tagwire_result_explain(worker, &it->record.result));
}

static void *run_rank(void *argument) {
    struct rank *self = argument;
    struct request request;
    int value;
    if (self != ranks) {
        send_now(self, 0, -5, 0);
        send_now(self, 0, 7, 100 * (self - ranks));
        start_receive(self, 0, 8, &value, &request);
        wait_in_an_event_loop(self->worker, &request);
        printf("rank %d has the sum: %d\n", (int)(self - ranks), value);
        return NULL;
    }
    int sum = 0;
    for (int others = 1; others < RANKS; others++, sum += value) {
        start_receive(self, ANY, ANY, &value, &request);
        wait_for(self->worker, &request);
        tagwire_key key = request.record.result.key;
        printf("rank 0 got %d from rank %d with tag %d\n", value, (int)key.high, (int)key.low);
    }
    for (int to = 1; to < RANKS; to++) send_now(self, to, 8, sum);
    return NULL;
}

int main(void) {
    tagwire_context *context;
    pthread_t threads[RANKS];
    check(tagwire_context_create(NULL, &context));
    for (int rank = 0; rank < RANKS; rank++)
        check(tagwire_worker_create(context, NULL, &ranks[rank].worker));
    for (int rank = 0; rank < RANKS; rank++)
        if (pthread_create(&threads[rank], NULL, run_rank, &ranks[rank])) return 1;
    for (int rank = 0; rank < RANKS; rank++) pthread_join(threads[rank], NULL);
    for (int rank = 0; rank < RANKS; rank++) tagwire_worker_destroy(ranks[rank].worker);
    tagwire_context_destroy(context);
    return 0;
}
