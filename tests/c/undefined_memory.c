/* Requests and buffers need no initial value. Under valgrind, reading one that has none fails a
 * case. */
#include "rma.h"

static const size_t LONG = 2 * MIB;
enum { ROUNDS = 3 };

static tagwire_request *unset_request(void) {
    static tagwire_request *unset;
    free(unset);
    CHECK((unset = malloc(sizeof *unset)));
    if (!getenv("UNDER")) memset(unset, 0x55, sizeof *unset);
    unset->callback = NULL;
    return unset;
}

static void send_long_messages(struct peer to) {
    for (int round = 0; round < ROUNDS; round++) send_pattern(to, round, LONG);
}

/* Each receive is matched in the call that posts it, so it is past cancelling. */
static void received_data_is_defined(void) {
    struct peer sender = spawn("sender", send_long_messages);
    for (int round = 0; round < ROUNDS; round++) {
        unsigned char *bytes = malloc(LONG);
        tagwire_request *receive = unset_request();
        await_message(sender, round);
        PENDING(tagwire_receive(worker, FROM(sender.endpoint, round), bytes, LONG, receive));
        OK(tagwire_request_cancel(worker, receive));
        OK(tagwire_request_wait(worker, receive, PATIENCE));
        check_pattern(bytes, round, LONG);
        free(bytes);
    }
    join(sender);
}

static void put_and_get_back(struct peer target) {
    tagwire_remote remote = take_offer(target);
    unsigned char *bytes = malloc(LONG);
    OK(flushed(tagwire_put(worker, remote, 0, pattern(1, LONG), LONG, NULL)));
    OK(flushed(tagwire_get(worker, remote, 0, bytes, LONG, NULL)));
    check_pattern(bytes, 1, LONG);
    send_pattern(target, 2, 8);
}

static void data_that_was_put_is_defined(void) {
    struct peer origin = spawn("origin", put_and_get_back);
    unsigned char *bytes = malloc(LONG);
    tagwire_region region;
    OK(tagwire_region_register(worker, bytes, LONG, TAGWIRE_RIGHT_ALL, &region));
    offer(origin, region);
    receive_pattern(origin, 2, 8);
    check_pattern(bytes, 1, LONG);
    OK(tagwire_region_destroy(worker, region));
    free(bytes);
    join(origin);
}

#define DONE_AT_ONCE(function, ...)                       \
    do {                                                  \
        tagwire_request *done = unset_request();          \
        OK(function(worker, __VA_ARGS__, done));          \
        OK(tagwire_request_status(done));                 \
        OK(tagwire_request_wait(worker, done, PATIENCE)); \
    } while (0)

static void a_request_that_was_done_at_once_can_be_waited_for(void) {
    tagwire_endpoint self = alone();
    tagwire_remote remote = open_region(worker, expose(KIB).region);
    static uint64_t words[64];
    /* The first round makes the connection, and the second takes the fast paths. */
    for (int round = 0; round < 2; round++) {
        DONE_AT_ONCE(tagwire_send, self, KEY(1), words, 8);
        DONE_AT_ONCE(tagwire_send, self, KEY(1), words, sizeof words);
        DONE_AT_ONCE(tagwire_send_data, self, KEY(1), DATA(.start = words, .length = 8), 0);
        take_turns(10);
        for (int message = 0; message < 3; message++)
            DONE_AT_ONCE(tagwire_receive, FROM(self, 1), words, sizeof words);
        DONE_AT_ONCE(tagwire_put, remote, 0, words, 8);
        DONE_AT_ONCE(tagwire_get, remote, 0, words, 8);
        DONE_AT_ONCE(tagwire_atomic, remote, 0, TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64, words, NULL,
                     NULL);
        DONE_AT_ONCE(tagwire_endpoint_flush, self, 0);
        DONE_AT_ONCE(tagwire_worker_flush, 0);
    }
}

int main(void) {
    RUN_ON(ALWAYS_CMA, REGISTERED, received_data_is_defined());
    RUN_ON(ALWAYS_CMA, REGISTERED, data_that_was_put_is_defined());
    RUN(a_request_that_was_done_at_once_can_be_waited_for());
    return failures;
}
