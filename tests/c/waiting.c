/* Time limits, wake-ups, and the send that may not wait. */
#include "harness.h"
#include <pthread.h>
#include <stdatomic.h>

#define TIMES_OUT(call, limit)                 \
    do {                                       \
        uint64_t began = now();                \
        EXPECT(call, TAGWIRE_ERROR_TIMED_OUT); \
        CHECK(now() - began >= (limit));       \
    } while (0)

static void limits_pass(uint64_t limit) {
    struct peer self = {.endpoint = alone()};
    tagwire_result result;
    tagwire_request request = {0};
    unsigned char bytes[8];
    TIMES_OUT(tagwire_worker_wait(worker, is_positive, &(int){0}, limit), limit);
    TIMES_OUT(tagwire_probe(worker, FROM(0, 1), limit, &result, NULL), limit);
    TIMES_OUT(tagwire_receive_blocking(worker, FROM(0, 1), bytes, 8, limit, &result), limit);
    PENDING(tagwire_receive(worker, FROM(0, 1), bytes, 8, &request));
    TIMES_OUT(tagwire_request_wait(worker, &request, limit), limit);
    PENDING(tagwire_request_status(&request));
    CHECK(*tagwire_last_error() == 0);
    /* The blocking receive is gone, so the message goes to the request. */
    send_pattern(self, 1, 8);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    check_pattern(bytes, 1, 8);
}

/* With no room in the buffer, or the data in this process, the receive ends within its start. */
static void a_receive_of_a_waiting_offer_ends(size_t room) {
    struct peer self = {.endpoint = alone()};
    tagwire_request send = {0}, receive = {0};
    unsigned char *bytes = blank(room);
    PENDING(tagwire_send(worker, self.endpoint, KEY(1), pattern(1, MIB), MIB, &send));
    await_message(self, 1);
    EXPECT(finish(tagwire_receive(worker, FROM(0, 1), bytes, room, &receive), &receive),
           room < MIB ? TAGWIRE_ERROR_TRUNCATED : TAGWIRE_OK);
    check_pattern(bytes, 1, room);
    OK(tagwire_request_wait(worker, &send, PATIENCE));
}

static atomic_int raised;

static int32_t is_raised(void *flag) { return atomic_load((atomic_int *)flag); }

static void *raise_and_wake(void *delay) {
    usleep(*(int *)delay);
    raised = 1;
    OK(tagwire_worker_wake(worker));
    return NULL;
}

/* The delays straddle the moment of falling asleep. A lost wake-up uses up the limit. */
static void another_thread_wakes_the_worker(void) {
    alone();
    for (int delay = 8000; delay < 40000; delay += delay < 12000 ? 400 : 14000) {
        pthread_t thread;
        uint64_t began = now();
        raised = 0;
        CHECK(pthread_create(&thread, NULL, raise_and_wake, &delay) == 0);
        OK(tagwire_worker_wait(worker, is_raised, &raised, PATIENCE));
        CHECK(now() - began < PATIENCE && pthread_join(thread, NULL) == 0);
    }
}

static void converse_slowly(struct peer parent) {
    for (int round = 0; round < 2; round++) {
        doze();
        converse(parent);
    }
}

static void a_message_wakes_the_worker(void) {
    struct peer peer = spawn("sluggard", converse_slowly);
    uint64_t began = now();
    respond(peer);
    respond(peer);
    CHECK(now() - began < PATIENCE);
    join(peer);
}

static void count_messages(struct peer parent) {
    tagwire_result result;
    int number;
    await_nudge(parent);
    for (int next = 0;; next++) {
        tagwire_selector any = {.endpoint = parent.endpoint};
        OK(tagwire_receive_blocking(worker, &any, &number, sizeof number, PATIENCE, &result));
        CHECK(number == next);
        if (result.key.low == 2) return;
    }
}

static void a_send_without_a_request_sends_all_or_nothing(void) {
    struct peer peer = spawn("counter", count_messages);
    tagwire_request request = {0};
    EXPECT(tagwire_send(worker, peer.endpoint, KEY(3), blank(MIB), MIB, NULL),
           TAGWIRE_ERROR_WOULD_BLOCK);
    int sent = 0;
    tagwire_status status = TAGWIRE_OK;
    while (sent < 1000000 &&
           !(status = tagwire_send(worker, peer.endpoint, KEY(1), &sent, sizeof sent, NULL)))
        sent++;
    EXPECT(status, TAGWIRE_ERROR_WOULD_BLOCK);
    CHECK(sent > 0 && *tagwire_last_error() == 0);
    PENDING(tagwire_send(worker, peer.endpoint, KEY(2), &sent, sizeof sent, &request));
    nudge(peer);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    join(peer);
}

int main(void) {
    RUN(limits_pass(0));
    RUN(limits_pass(25 * MILLISECOND));
    RUN(a_receive_of_a_waiting_offer_ends(0));
    RUN(a_receive_of_a_waiting_offer_ends(MIB));
    RUN(another_thread_wakes_the_worker());
    RUN(a_message_wakes_the_worker());
    RUN(a_send_without_a_request_sends_all_or_nothing());
    return failures;
}
