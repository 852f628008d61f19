/* Accesses finish while their target is outside the library, and a signal wakes one that waits. */
#include "rma.h"
#include <poll.h>

enum { SIGNAL = 0, COUNTER = 8, SUMS = 16, ELEMENTS = 3000, BYTES = SUMS + 8 * ELEMENTS };
static const size_t LARGE = 5 * MIB + 1;

static void compute(struct peer origin) {
    struct exposed it = expose(BYTES + LARGE);
    offer(origin, it.region);
    for (uint64_t end = now() + PATIENCE; !load(it.bytes + SIGNAL);) CHECK(now() < end);
    check_pattern(it.bytes + BYTES, 9, LARGE);
    CHECK(load(it.bytes + COUNTER) == 100);
    for (int i = 0; i < ELEMENTS; i++) CHECK(((double *)(it.bytes + SUMS))[i] == i);
    await_nudge(origin);
}

static void the_target_computes(void) {
    struct peer target = spawn("target", compute);
    tagwire_remote remote = take_offer(target);
    for (size_t i = 0; i < COUNT(LENGTHS); i++) put_and_get(remote, BYTES, i, LENGTHS[i]);
    /* By now the target's thread sleeps again. */
    doze();
    for (uint64_t count = 0; count < 100; count++)
        CHECK(fetch_and_add(remote, COUNTER, 1) == count);

    static double halves[ELEMENTS], old[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) halves[i] = i / 2.0;
    for (int round = 0; round < 2; round++)
        CHECK(
            tagwire_accumulate(worker, AT(.remote = remote, .offset = SUMS), TAGWIRE_OP_ADD,
                               TAGWIRE_TYPE_FLOAT64, DATA(.start = halves, .length = sizeof halves),
                               round ? DATA(.start = old, .length = sizeof old) : NULL, NULL) >= 0);
    OK(finish(tagwire_endpoint_flush(worker, target.endpoint, TAGWIRE_FLUSH_LOCAL, &request),
              &request));
    CHECK(!memcmp(old, halves, sizeof old));

    OK(tagwire_endpoint_fence(worker, target.endpoint));
    OK(flushed(tagwire_put_data(worker, AT(.remote = remote, .offset = BYTES),
                                DATA(.start = pattern(9, LARGE), .length = LARGE),
                                COUNT_UP(remote, SIGNAL), NULL)));
    dismiss(target);
}

/* Loads, stores and direct copies that are too short to share need not even the target's thread. */
static void the_target_is_stopped(void) {
    if (memory == REGISTERED) NEED_DIRECT_PUTS();
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    put_and_get(remote, 0, 1, 8);
    stop(target);
    put_and_get(remote, 8, 2, 100 * KIB);
    if (memory == ALLOCATED) {
        unsigned char *start;
        OK(tagwire_remote_pointer(worker, remote, 0, (void **)&start));
        check_pattern(start + 8, 2, 100 * KIB);
        CHECK(fetch_and_add(remote, 0, 1) + 1 == load(start));
    }
    resume(target);
    dismiss(target);
}

static void only_a_full_flush_waits_for_a_put(void) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    CHECK(fetch_and_add(remote, 0, 0) == 0);
    stop(target);
    CHECK(tagwire_put(worker, remote, 0, &(uint64_t){7}, 8, NULL) >= 0);
    OK(finish(tagwire_worker_flush(worker, TAGWIRE_FLUSH_LOCAL, &request), &request));
    PENDING(tagwire_worker_flush(worker, 0, &request));
    EXPECT(tagwire_request_wait(worker, &request, 20 * MILLISECOND), TAGWIRE_ERROR_TIMED_OUT);
    OK(tagwire_request_cancel(worker, &request));
    EXPECT(tagwire_request_status(&request), TAGWIRE_ERROR_CANCELLED);
    resume(target);
    OK(flush());
    CHECK(fetch_and_add(remote, 0, 0) == 7);
    dismiss(target);
}

enum { SIGNALS = 5000 };

static void sleep_between_signals(struct peer origin) {
    struct exposed it = expose(16);
    struct pollfd watch = {.events = POLLIN};
    OK(tagwire_worker_descriptor(worker, &watch.fd));
    offer(origin, it.region);
    for (uint64_t seen = 0; seen < SIGNALS;) {
        if (tagwire_worker_arm(worker) == TAGWIRE_OK && load(it.bytes) == seen &&
            poll(&watch, 1, 5000) != 1)
            FAIL("after signal %d the next did not wake the target", (int)seen);
        take_turns(1);
        if (load(it.bytes) > seen) {
            seen++;
            nudge(origin);
        }
    }
    await_nudge(origin);
}

/* Each comes while the target is on its way back to sleep. */
static void no_signal_is_slept_through(void) {
    struct peer target = spawn("target", sleep_between_signals);
    tagwire_remote remote = take_offer(target);
    for (int count = 0; count < SIGNALS; count++) {
        OK(finish(tagwire_put_data(worker, AT(.remote = remote, .offset = 8),
                                   DATA(.start = &count, .length = sizeof count),
                                   COUNT_UP(remote, 0), &request),
                  &request));
        take_turns(1);
        await_nudge(target);
    }
    dismiss(target);
}

int main(void) {
    RUN_EVERYWHERE(the_target_computes());
    RUN_ON(SHM, ALLOCATED, the_target_is_stopped());
    RUN_ON(ALWAYS_CMA, REGISTERED, the_target_is_stopped());
    RUN_ON(SHM, REGISTERED, only_a_full_flush_waits_for_a_put());
    RUN_ON(TCP, REGISTERED, only_a_full_flush_waits_for_a_put());
    RUN_ON(SHM, ALLOCATED, no_signal_is_slept_through());
    RUN_ON(SHM, REGISTERED, no_signal_is_slept_through());
    return failures;
}
