/* Completion queues: each request gives one entry, however its operation ends. */
#include "rma.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define INVALID(call, explanation) REFUSED(call, TAGWIRE_ERROR_INVALID_ARGUMENT, explanation)

static tagwire_queue queue;
static tagwire_queue_entry entry;
static uint64_t count;

static tagwire_endpoint alone_with_queue(uint64_t flags) {
    worker = new_worker_with("parent", flags);
    OK(tagwire_queue_create(worker, &queue));
    return endpoint_to(worker, worker);
}

static tagwire_request *with(uint64_t argument) {
    tagwire_request *made;
    OK(tagwire_queue_request(worker, queue, argument, &made));
    return made;
}

static void expect_entry(uint64_t argument, tagwire_status status, const char *message) {
    OK(tagwire_queue_take(worker, queue, &entry, 1, PATIENCE, &count));
    CHECK_TEXT(entry.message, message);
    CHECK_EQ(entry.argument, argument);
    CHECK_EQ(entry.result.status, status);
    CHECK(count == 1 && (status == TAGWIRE_OK) == (entry.message[0] == 0));
}

static void expect_no_entry(void) {
    EXPECT(tagwire_queue_take(worker, queue, &entry, 1, 0, &count), TAGWIRE_ERROR_TIMED_OUT);
    CHECK_EQ(count, 0);
}

static void messages_end_at_once_or_later(void) {
    struct peer peer = spawn("peer", respond);
    OK(tagwire_queue_create(worker, &queue));
    for (size_t i = 0; i < COUNT(LENGTHS); i++) {
        unsigned char *sent = pattern(2000, LENGTHS[i]), *got = blank(LENGTHS[i]);
        PENDING(tagwire_send(worker, peer.endpoint, KEY(2000), sent, LENGTHS[i], with(0)));
        expect_entry(0, TAGWIRE_OK, "");
        if (i == 0) await_message(peer, 2001);
        PENDING(tagwire_receive(worker, FROM(0, 2001), got, LENGTHS[i], with(UINT64_MAX)));
        expect_entry(UINT64_MAX, TAGWIRE_OK, "");
        CHECK(entry.result.length == LENGTHS[i] && entry.result.key.low == 2001);
        CHECK(entry.result.endpoint == peer.endpoint);
        check_pattern(got, 2001, LENGTHS[i]);
        free(sent);
        free(got);
    }
    join(peer);
    expect_no_entry();
}

static void accesses_and_collectives_end(enum memory kind) {
    use(SHM, kind);
    tagwire_endpoint self = alone_with_queue(0);
    struct exposed region = expose(8);
    char key[TAGWIRE_LONGEST_REGION_KEY];
    uint64_t length, value = 41, one = 1, old = 0;
    tagwire_remote remote;
    tagwire_group group;
    OK(tagwire_region_key(worker, region.region, TAGWIRE_RIGHT_ALL, key, sizeof key, &length));
    OK(tagwire_remote_open(worker, self, key, length, &remote));
    OK(tagwire_group_create(worker, &self, 1, KEY(1), &group));
    PENDING(tagwire_put(worker, remote, 0, &value, 8, with(1)));
    expect_entry(1, TAGWIRE_OK, "");
    PENDING(tagwire_endpoint_flush(worker, self, 0, with(2)));
    expect_entry(2, TAGWIRE_OK, "");
    PENDING(tagwire_atomic(worker, remote, 0, TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64, &one, NULL, &old,
                           with(3)));
    expect_entry(3, TAGWIRE_OK, "");
    PENDING(tagwire_get(worker, remote, 0, &value, 8, with(4)));
    expect_entry(4, TAGWIRE_OK, "");
    PENDING(tagwire_allgather(worker, group, &value, &one, 8, with(5)));
    expect_entry(5, TAGWIRE_OK, "");
    CHECK(old == 41 && one == 42);
    PENDING(tagwire_get(worker, remote, 8, &value, 8, with(6)));
    expect_entry(6, TAGWIRE_ERROR_OUT_OF_BOUNDS, "a region that has 8");
}

static void leave_when_nudged(struct peer parent) {
    greet(parent);
    await_nudge(parent);
}

static void failures_carry_their_reasons(void) {
    struct peer peer = spawn("the leaver", leave_when_nudged);
    struct peer self = {.endpoint = endpoint_to(worker, worker)};
    char byte;
    OK(tagwire_queue_create(worker, &queue));
    greet(peer);
    PENDING(tagwire_receive(worker, FROM(0, 1), &byte, 1, with(1)));
    send_pattern(self, 1, 8);
    expect_entry(1, TAGWIRE_ERROR_TRUNCATED, "has 8 bytes");
    send_pattern(self, 2, 9);
    await_message(self, 2);
    PENDING(tagwire_receive(worker, FROM(0, 2), &byte, 1, with(2)));
    expect_entry(2, TAGWIRE_ERROR_TRUNCATED, "has 9 bytes");
    CHECK_EQ(entry.result.length, 9);
    PENDING(tagwire_receive(worker, FROM(peer.endpoint, 3), &byte, 1, with(3)));
    nudge(peer);
    expect_entry(3, TAGWIRE_ERROR_PEER_LOST, "the leaver");
    join(peer);
}

/* The call fails to start with either kind of request. */
#define FAILS(function, ...)                                                              \
    do {                                                                                  \
        PENDING(function(worker, __VA_ARGS__, with(__LINE__)));                           \
        expect_entry(__LINE__, TAGWIRE_ERROR_INVALID_ARGUMENT, #function ": ");           \
        memset(&request, 0xff, sizeof request);                                           \
        request.callback = NULL;                                                          \
        INVALID(function(worker, __VA_ARGS__, &request), #function ": ");                 \
        EXPECT(tagwire_request_status(&request), TAGWIRE_ERROR_INVALID_ARGUMENT);         \
        INVALID(tagwire_request_wait(worker, &request, TAGWIRE_FOREVER), #function ": "); \
        OK(tagwire_request_cancel(worker, &request));                                     \
    } while (0)

/* test_c.py checks that no function of the header is missing here. */
static void every_operation_reports_a_failure_to_start(void) {
    alone_with_queue(0);
    FAILS(tagwire_send, 0, KEY(1), NULL, 0);
    FAILS(tagwire_send, 0, KEY(1), "", 1);
    FAILS(tagwire_send_data, 0, KEY(1), NULL, 0);
    FAILS(tagwire_receive, NULL, NULL, 0);
    FAILS(tagwire_receive_data, NULL, NULL);
    FAILS(tagwire_receive_message, 0, NULL);
    FAILS(tagwire_receive_combining, NULL, NULL, NULL, 0, NULL);
    FAILS(tagwire_active_send, 0, 0, NULL, 0, NULL);
    FAILS(tagwire_stream_send, 0, NULL, 0);
    FAILS(tagwire_stream_receive, 0, NULL, 0, 0);
    FAILS(tagwire_put, 0, 0, NULL, 0);
    FAILS(tagwire_put_data, NULL, NULL, NULL);
    FAILS(tagwire_get, 0, 0, NULL, 0);
    FAILS(tagwire_get_data, NULL, NULL);
    FAILS(tagwire_atomic, 0, 0, 0, 0, NULL, NULL, NULL);
    FAILS(tagwire_accumulate, NULL, 0, 0, NULL, NULL);
    FAILS(tagwire_endpoint_flush, 0, 0);
    FAILS(tagwire_worker_flush, 8);
    FAILS(tagwire_barrier, 0);
    FAILS(tagwire_broadcast, 0, NULL, 0, 0);
    FAILS(tagwire_gather, 0, NULL, NULL, 0, 0);
    FAILS(tagwire_gatherv, 0, NULL, 0, NULL, 0);
    FAILS(tagwire_scatter, 0, NULL, NULL, 0, 0);
    FAILS(tagwire_scatterv, 0, NULL, NULL, 0, 0);
    FAILS(tagwire_allgather, 0, NULL, NULL, 0);
    FAILS(tagwire_allgatherv, 0, NULL, 0, NULL);
    FAILS(tagwire_alltoall, 0, NULL, NULL, 0);
    FAILS(tagwire_alltoallv, 0, NULL, NULL);
    FAILS(tagwire_reduce, 0, NULL, NULL, 0, NULL, 0);
    FAILS(tagwire_allreduce, 0, NULL, NULL, 0, NULL);
    FAILS(tagwire_reduce_scatter, 0, NULL, NULL, 0, NULL);
    FAILS(tagwire_reduce_scatterv, 0, NULL, NULL, NULL, NULL);
    FAILS(tagwire_scan, 0, NULL, NULL, 0, NULL);
    FAILS(tagwire_exscan, 0, NULL, NULL, 0, NULL);
    expect_no_entry();
}

static void a_wait_returns_the_result_of_the_last_start(void) {
    struct peer self = {.endpoint = alone()};
    char byte;
    greet(self);
    INVALID(tagwire_send(worker, 0, KEY(1), "ab", 2, &request), "`endpoint` is zero");
    OK(tagwire_send(worker, self.endpoint, KEY(1), "ab", 2, &request));
    OK(tagwire_request_wait(worker, &request, TAGWIRE_FOREVER));
    await_message(self, 1);
    INVALID(tagwire_receive(worker, NULL, &byte, 1, &request), "`selector` is null");
    EXPECT(tagwire_receive(worker, FROM(0, 1), &byte, 1, &request), TAGWIRE_ERROR_TRUNCATED);
    REFUSED(tagwire_request_wait(worker, &request, TAGWIRE_FOREVER), TAGWIRE_ERROR_TRUNCATED,
            "has 2 bytes");
}

static void entries_come_in_batches_and_requests_are_reused(void) {
    tagwire_endpoint self = alone_with_queue(0);
    tagwire_queue other;
    tagwire_queue_entry entries[3];
    OK(tagwire_queue_create(worker, &other));
    tagwire_request *first = with(0);
    for (uint64_t i = 0; i < 5; i++)
        PENDING(tagwire_send(worker, self, KEY(i), "", 1, i ? with(i) : first));
    uint64_t began = now();
    EXPECT(tagwire_queue_take(worker, other, entries, 3, 5 * MILLISECOND, &count),
           TAGWIRE_ERROR_TIMED_OUT);
    CHECK(now() - began >= 5 * MILLISECOND);
    OK(tagwire_queue_take(worker, queue, entries, 3, 0, &count));
    CHECK(count == 3 && entries[0].argument == 0 && entries[2].argument == 2);
    OK(tagwire_queue_take(worker, queue, entries, 3, 0, &count));
    CHECK(count == 2 && entries[0].argument == 3 && entries[1].argument == 4);
    CHECK(with(9) == first);
    expect_no_entry();
}

static void requests_are_tested_awaited_and_cancelled(void) {
    struct peer self = {.endpoint = alone_with_queue(0)};
    tagwire_request *it = with(1);
    INVALID(tagwire_request_wait(worker, it, TAGWIRE_FOREVER), "no operation");
    PENDING(tagwire_receive(worker, FROM(0, 1), NULL, 0, it));
    PENDING(tagwire_request_status(it));
    EXPECT(tagwire_request_wait(worker, it, 0), TAGWIRE_ERROR_TIMED_OUT);
    send_pattern(self, 1, 0);
    OK(tagwire_request_wait(worker, it, PATIENCE));
    OK(tagwire_request_cancel(worker, it));
    OK(tagwire_request_status(it));
    CHECK_EQ(it->result.key.low, 1);
    expect_entry(1, TAGWIRE_OK, "");

    PENDING(tagwire_receive(worker, FROM(0, 2), NULL, 0, it = with(2)));
    OK(tagwire_request_cancel(worker, it));
    OK(tagwire_request_cancel(worker, it));
    REFUSED(tagwire_request_wait(worker, it, PATIENCE), TAGWIRE_ERROR_CANCELLED, "cancelled");
    expect_entry(2, TAGWIRE_ERROR_CANCELLED, "cancelled");
    OK(tagwire_request_cancel(worker, with(3)));
    expect_entry(3, TAGWIRE_ERROR_CANCELLED, "cancelled");

    const uint64_t arguments[] = {4, 5, 5, 6};
    for (size_t i = 0; i < COUNT(arguments); i++)
        PENDING(tagwire_receive(worker, FROM(0, 9), NULL, 0, with(arguments[i])));
    OK(tagwire_queue_cancel(worker, queue, 5));
    expect_entry(5, TAGWIRE_ERROR_CANCELLED, "cancelled");
    expect_entry(5, TAGWIRE_ERROR_CANCELLED, "cancelled");
    OK(tagwire_queue_cancel(worker, queue, 5));
    expect_no_entry();
}

static void misuse_is_refused(void) {
    tagwire_endpoint self = alone_with_queue(0);
    tagwire_worker *other = new_worker("other");
    tagwire_queue theirs;
    tagwire_request *it;
    OK(tagwire_queue_create(other, &theirs));
    INVALID(tagwire_queue_create(NULL, &queue), "`worker` is null");
    INVALID(tagwire_queue_create(worker, NULL), "`queue` is null");
    INVALID(tagwire_queue_request(worker, queue, 1, NULL), "`request` is null");
    INVALID(tagwire_queue_request(worker, 0, 1, &it), "not this worker's");
    INVALID(tagwire_queue_cancel(worker, theirs, 1), "not this worker's");
    INVALID(tagwire_queue_destroy(worker, theirs, 0), "not this worker's");
    INVALID(tagwire_queue_take(worker, theirs, &entry, 1, PATIENCE, &count), "not this worker's");
    INVALID(tagwire_queue_take(worker, queue, NULL, 1, 0, &count), "`entries` is null");
    INVALID(tagwire_queue_take(worker, queue, &entry, 0, 0, &count), "`capacity` is zero");
    INVALID(tagwire_queue_take(worker, queue, &entry, 1, 0, NULL), "`count` is null");

    it = with(1);
    INVALID(tagwire_receive(NULL, FROM(0, 1), NULL, 0, it), "`worker` is null");
    INVALID(tagwire_receive(other, FROM(0, 1), NULL, 0, it), "another worker's");
    PENDING(tagwire_receive(worker, FROM(0, 1), NULL, 0, it));
    INVALID(tagwire_request_cancel(other, it), "another worker's");
    INVALID(tagwire_request_wait(other, it, 0), "another worker's");
    INVALID(tagwire_send(worker, self, KEY(1), NULL, 0, it), "has had its operation");
    expect_no_entry();
    OK(tagwire_request_cancel(worker, it));
    INVALID(tagwire_send(worker, self, KEY(1), NULL, 0, it), "has had its operation");
    expect_entry(1, TAGWIRE_ERROR_CANCELLED, "cancelled");
    INVALID(tagwire_send(worker, self, KEY(1), NULL, 0, it), "has been taken");
    INVALID(tagwire_request_cancel(worker, it), "has been taken");
    expect_no_entry();
    tagwire_worker_destroy(other);
}

/* Leaves a request in each state, and returns the unused one. */
static tagwire_request *leave_work(tagwire_endpoint self, unsigned char *bytes) {
    PENDING(tagwire_receive(worker, FROM(0, 1), bytes, 8, with(1)));
    PENDING(tagwire_send(worker, self, KEY(2), bytes + 8, MIB, with(2)));
    PENDING(tagwire_send(worker, 0, KEY(3), NULL, 0, with(3)));
    PENDING(tagwire_receive(worker, FROM(0, 4), NULL, 0, with(4)));
    OK(tagwire_send(worker, self, KEY(4), NULL, 0, NULL));
    return with(5);
}

static void destroying_ends_what_is_pending(void) {
    struct peer self = {.endpoint = alone_with_queue(0)};
    unsigned char *bytes = blank(MIB + 8);
    tagwire_request *unused = leave_work(self.endpoint, bytes);
    OK(tagwire_queue_destroy(worker, queue, PATIENCE));
    free(bytes);
    INVALID(tagwire_send(worker, self.endpoint, KEY(1), NULL, 0, unused), "its queue destroyed");
    INVALID(tagwire_queue_destroy(worker, queue, 0), "has been destroyed");
    send_pattern(self, 1, 8);
    receive_pattern(self, 1, 8);

    OK(tagwire_queue_create(worker, &queue));
    leave_work(self.endpoint, bytes = blank(MIB + 8));
    tagwire_worker_destroy(worker);
    worker = NULL;
    free(bytes);
}

static void join_barrier_when_nudged(struct peer parent) {
    tagwire_endpoint members[] = {parent.endpoint, endpoint_to(worker, worker)};
    tagwire_group group;
    OK(tagwire_group_create(worker, members, 2, KEY(1), &group));
    await_nudge(parent);
    OK(tagwire_barrier(worker, group, NULL));
}

static void a_queue_lasts_while_an_operation_is_pending(void) {
    struct peer peer = spawn("late", join_barrier_when_nudged);
    tagwire_endpoint members[] = {endpoint_to(worker, worker), peer.endpoint};
    tagwire_group group;
    OK(tagwire_queue_create(worker, &queue));
    OK(tagwire_group_create(worker, members, 2, KEY(1), &group));
    PENDING(tagwire_barrier(worker, group, with(1)));
    EXPECT(tagwire_queue_destroy(worker, queue, MILLISECOND), TAGWIRE_ERROR_TIMED_OUT);
    nudge(peer);
    expect_entry(1, TAGWIRE_OK, "");
    OK(tagwire_queue_destroy(worker, queue, 0));
    join(peer);
}

static void send_after_a_doze(struct peer parent) {
    greet(parent);
    await_nudge(parent);
    doze();
    send_pattern(parent, 1, 0);
    await_nudge(parent);
}

static void arm(void) {
    for (int tries = 0; tagwire_worker_arm(worker) != TAGWIRE_OK; tries++) {
        CHECK(tries < 100000);
        expect_no_entry();
    }
}

static void entries_keep_an_event_loop_awake(void) {
    struct peer peer = spawn("sender", send_after_a_doze);
    struct pollfd descriptor = {.events = POLLIN};
    OK(tagwire_queue_create(worker, &queue));
    OK(tagwire_worker_descriptor(worker, &descriptor.fd));
    greet(peer);
    tagwire_request *failing = with(2);
    arm();
    PENDING(tagwire_send(worker, 0, KEY(2), NULL, 0, failing));
    CHECK_EQ(poll(&descriptor, 1, 0), 1);
    for (int i = 0; i < 10; i++) PENDING(tagwire_worker_arm(worker));
    expect_entry(2, TAGWIRE_ERROR_INVALID_ARGUMENT, "`endpoint` is zero");

    PENDING(tagwire_receive(worker, FROM(0, 1), NULL, 0, with(1)));
    arm();
    nudge(peer);
    for (uint64_t began = now(); tagwire_queue_take(worker, queue, &entry, 1, 0, &count) < 0;) {
        CHECK(now() - began < PATIENCE);
        if (tagwire_worker_arm(worker) == TAGWIRE_OK)
            CHECK_EQ(poll(&descriptor, 1, PATIENCE / MILLISECOND), 1);
    }
    CHECK(entry.argument == 1 && entry.result.status == TAGWIRE_OK);
    nudge(peer);
    join(peer);
}

enum { STARTERS = 2, TAKERS = 2, ROUNDS = 500, ENTRIES = STARTERS * ROUNDS * 3 };
static atomic_int seen[ENTRIES], taken, next_tag;

static void *start_operations(void *self) {
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t tag = atomic_fetch_add(&next_tag, 3);
        PENDING(tagwire_receive(worker, FROM(0, tag), NULL, 0, with(tag)));
        PENDING(tagwire_send(worker, *(tagwire_endpoint *)self, KEY(tag), NULL, 0, with(tag + 1)));
        PENDING(tagwire_receive(worker, FROM(0, tag + 2), NULL, 0, with(tag + 2)));
        OK(tagwire_queue_cancel(worker, queue, tag + 2));
        /* Another thread may be taking this one's entry. */
        OK(tagwire_queue_cancel(worker, queue, tag + 1));
    }
    return NULL;
}

static void *take_until_destroyed(void *unused) {
    tagwire_queue_entry entries[4];
    uint64_t got;
    while (tagwire_queue_take(worker, queue, entries, 4, PATIENCE, &got) == TAGWIRE_OK) {
        for (tagwire_queue_entry *it = entries; it < entries + got; it++, taken++) {
            CHECK_EQ(seen[it->argument]++, 0);
            CHECK_EQ(it->result.status, it->argument % 3 == 2 ? TAGWIRE_ERROR_CANCELLED : 0);
        }
    }
    CHECK_TEXT(tagwire_last_error(), "has been destroyed");
    return unused;
}

static void await_taken(int wanted) {
    for (uint64_t began = now(); taken < wanted; usleep(1000)) CHECK(now() - began < PATIENCE / 2);
}

static void threads_share_a_queue(void) {
    tagwire_endpoint self = alone_with_queue(TAGWIRE_WORKER_THREAD_SAFE);
    pthread_t takers[TAKERS], starters[STARTERS];
    for (int i = 0; i < TAKERS; i++)
        CHECK(!pthread_create(&takers[i], NULL, take_until_destroyed, NULL));
    /* A send that is done at once must wake a sleeping thread. */
    tagwire_request *first = with(1);
    doze();
    PENDING(tagwire_send(worker, self, KEY(ENTRIES), NULL, 0, first));
    await_taken(1);
    seen[1] = taken = 0;

    for (int i = 0; i < STARTERS; i++)
        CHECK(!pthread_create(&starters[i], NULL, start_operations, &self));
    for (int i = 0; i < STARTERS; i++) CHECK(!pthread_join(starters[i], NULL));
    await_taken(ENTRIES);
    doze();
    uint64_t began = now();
    OK(tagwire_queue_destroy(worker, queue, 0));
    for (int i = 0; i < TAKERS; i++) CHECK(!pthread_join(takers[i], NULL));
    CHECK(now() - began < PATIENCE / 2);
}

int main(void) {
    RUN(messages_end_at_once_or_later());
    RUN(accesses_and_collectives_end(ALLOCATED));
    RUN(accesses_and_collectives_end(REGISTERED));
    RUN(failures_carry_their_reasons());
    RUN(every_operation_reports_a_failure_to_start());
    RUN(a_wait_returns_the_result_of_the_last_start());
    RUN(entries_come_in_batches_and_requests_are_reused());
    RUN(requests_are_tested_awaited_and_cancelled());
    RUN(misuse_is_refused());
    RUN(destroying_ends_what_is_pending());
    RUN(a_queue_lasts_while_an_operation_is_pending());
    RUN(entries_keep_an_event_loop_awake());
    RUN(threads_share_a_queue());
    return failures;
}
