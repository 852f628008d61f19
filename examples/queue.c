/* A worker sends to itself through a completion queue, as a binding for another language would. It
 * keeps no struct in place and has no callback.
 *
 *     cc queue.c $(pkg-config --cflags --libs tagwire) -o queue && ./queue
 */
#include <stdio.h>
#include <stdlib.h>
#include <tagwire.h>

/* A binding would use the argument as an index into its table of futures. */
enum { SEND, RECEIVE, UNANSWERED, MISTAKE, OPERATIONS };
static const char *const NAMES[] = {"send", "receive", "unanswered", "mistake"};

static tagwire_worker *worker;
static tagwire_queue queue;

static void check(tagwire_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", tagwire_status_text(status), tagwire_last_error());
        exit(1);
    }
}

static tagwire_request *request_for(uint64_t argument) {
    tagwire_request *request;
    check(tagwire_queue_request(worker, queue, argument, &request));
    return request;
}

static void take_entries(uint64_t expected) {
    tagwire_queue_entry entries[16];
    for (uint64_t count; expected > 0; expected -= count) {
        check(tagwire_queue_take(worker, queue, entries, 16, TAGWIRE_FOREVER, &count));
        for (tagwire_queue_entry *it = entries; it < entries + count; it++)
            printf("%s: %s\n", NAMES[it->argument], it->result.status < 0 ? it->message : "done");
    }
}

int main(void) {
    tagwire_context *context;
    check(tagwire_context_create(NULL, &context));
    check(tagwire_worker_create(context, NULL, &worker));
    check(tagwire_queue_create(worker, &queue));

    const void *address;
    uint64_t length;
    tagwire_endpoint self;
    check(tagwire_worker_address(worker, &address, &length));
    check(tagwire_endpoint_open(worker, address, length, &self));

    char text[8], unused[8];
    tagwire_selector one = {.key.low = 1, .mask.low = UINT64_MAX};
    tagwire_selector two = {.key.low = 2, .mask.low = UINT64_MAX};
    check(tagwire_receive(worker, &one, text, sizeof text, request_for(RECEIVE)));
    check(tagwire_send(worker, self, one.key, "hello", 6, request_for(SEND)));
    check(tagwire_receive(worker, &two, unused, sizeof unused, request_for(UNANSWERED)));
    check(tagwire_queue_cancel(worker, queue, UNANSWERED));
    /* A failure to start is an entry too, so there is one place to handle errors. */
    check(tagwire_send(worker, 0, one.key, "lost", 5, request_for(MISTAKE)));

    take_entries(OPERATIONS);
    printf("received: %s\n", text);

    check(tagwire_queue_destroy(worker, queue, TAGWIRE_FOREVER));
    tagwire_worker_destroy(worker);
    tagwire_context_destroy(context);
}
