/* A target or an origin that dies or is disconnected, and a region that ends while it is in use. */
#include "rma.h"
#include <sys/mman.h>

enum { ACCESSES = 4 };
static const size_t LARGE = 4 * MIB;

/* The first is misaligned, so it needs the target on every path, and the fences hold up the rest.
 */
static void start_accesses(tagwire_remote remote, struct counted *all) {
    static uint64_t old;
    for (int i = 0; i < ACCESSES; i++) all[i] = COUNTED;
    PENDING(tagwire_atomic(worker, remote, 1, TAGWIRE_OP_READ, TAGWIRE_TYPE_UINT64, NULL, NULL,
                           &old, &all[0].request));
    OK(tagwire_worker_fence(worker));
    PENDING(tagwire_get(worker, remote, 0, blank(LARGE), LARGE, &all[1].request));
    OK(tagwire_worker_fence(worker));
    PENDING(tagwire_put(worker, remote, 0, blank(LARGE), LARGE, &all[2].request));
    PENDING(tagwire_worker_flush(worker, 0, &all[3].request));
}

static void the_target_is_killed(bool after_first_use) {
    struct peer target = spawn("target", offer_and_stand_by);
    struct peer other = spawn("other", offer_and_stand_by);
    tagwire_remote remote = take_offer(target), unaffected = take_offer(other);
    struct counted all[ACCESSES];
    if (after_first_use) put_and_get(remote, 0, 1, 8);
    stop(target);
    start_accesses(remote, all);
    take_turns(10);
    CHECK(kill(target.pid, SIGKILL) == 0);
    for (int i = 0; i < ACCESSES - 1; i++) {
        tagwire_status status = await_counted(&all[i]);
        CHECK(status == TAGWIRE_ERROR_PEER_LOST ||
              (!after_first_use && status == TAGWIRE_ERROR_UNREACHABLE));
        CHECK_TEXT(tagwire_last_error(), "target");
    }
    await_counted(&all[ACCESSES - 1]);
    CHECK(tagwire_put(worker, remote, 0, "", 1, NULL) < 0);
    OK(tagwire_remote_close(worker, remote));
    put_and_get(unaffected, 0, 2, MIB);
    dismiss(other);
}

static void a_flush_reports_a_put_that_died_with_its_target(void) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    put_and_get(remote, 0, 1, 8);
    stop(target);
    OK(tagwire_put(worker, remote, 0, "", 1, NULL));
    CHECK(kill(target.pid, SIGKILL) == 0);
    REFUSED(flush(), TAGWIRE_ERROR_PEER_LOST, "target");
    CHECK(request.result.endpoint == target.endpoint);
    OK(flush());
}

static void a_forced_disconnect_ends_what_is_pending(void) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    struct counted all[ACCESSES];
    put_and_get(remote, 0, 1, 8);
    stop(target);
    start_accesses(remote, all);
    OK(tagwire_endpoint_disconnect(worker, target.endpoint, 0));
    OK(tagwire_worker_wait(worker, is_positive, &all[0].completions, 2 * SECOND));
    for (int i = 0; i < ACCESSES - 1; i++) EXPECT(await_counted(&all[i]), TAGWIRE_ERROR_CLOSED);
    await_counted(&all[ACCESSES - 1]);
    resume(target);
    dismiss(target);
}

static void destroying_the_origin_cancels_what_is_pending(void) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    struct counted all[ACCESSES];
    put_and_get(remote, 0, 1, 8);
    stop(target);
    start_accesses(remote, all);
    tagwire_worker_destroy(worker);
    worker = NULL;
    for (int i = 0; i < ACCESSES; i++)
        CHECK(all[i].completions == 1 && all[i].request.result.status == TAGWIRE_ERROR_CANCELLED);
    resume(target);
    dismiss(target);
}

/* Puts and gets until that fails, and gives the error. No byte that it puts is zero. */
static tagwire_status hammer(tagwire_remote remote, size_t length) {
    unsigned char *bytes = memset(blank(length), 1, length), *fetched = blank(length);
    tagwire_status status = TAGWIRE_OK;
    for (uint64_t end = now() + PATIENCE, round = 0; status == TAGWIRE_OK; round++) {
        CHECK(now() < end);
        status = flushed(tagwire_put(worker, remote, 0, bytes, length, NULL));
        if (status != TAGWIRE_OK || round % 4 != 3) continue;
        /* A get that succeeds has read the region, and not what came after it. */
        status = flushed(tagwire_get(worker, remote, 0, fetched, length, NULL));
        CHECK(status != TAGWIRE_OK || !memcmp(fetched, bytes, length));
    }
    free(bytes);
    free(fetched);
    return status;
}

static void hammer_until_killed(struct peer target) { hammer(take_offer(target), LARGE); }

static void visit_twice(struct peer target) {
    tagwire_remote remote = take_offer(target);
    for (int visit = 0; visit < 2; visit++) {
        put_and_get(remote, 0, visit, MIB);
        nudge(target);
        await_nudge(target);
    }
}

/* It is stopped first, most likely in mid-copy, and dies while the target waits for that. */
static void the_origin_is_killed(void) {
    struct peer victim = spawn("victim", hammer_until_killed), other = spawn("other", visit_twice);
    struct exposed doomed = expose(LARGE), kept = expose(MIB);
    offer(victim, doomed.region);
    offer(other, kept.region);
    await_word(doomed.bytes, 1);
    stop(victim);
    await_nudge(other);
    if (fork_bound() == 0) {
        usleep(20000);
        _exit(kill(victim.pid, SIGKILL));
    }
    OK(tagwire_region_destroy(worker, doomed.region));
    CHECK(WIFSIGNALED(wait_status(victim.pid, 0)));
    nudge(other);
    await_nudge(other);
    check_pattern(kept.bytes, 1, MIB);
    dismiss(other);
}

enum { LIVES = 24 };

static void hammer_each(struct peer target) {
    for (int life = 0; life < LIVES; life++) {
        tagwire_remote remote = take_offer(target);
        REFUSED(hammer(remote, life % 3 ? MIB : 64), TAGWIRE_ERROR_STALE_KEY, "stale");
        OK(tagwire_remote_close(worker, remote));
        nudge(target);
    }
    tagwire_status status = hammer(take_offer(target), MIB);
    CHECK(status == TAGWIRE_ERROR_STALE_KEY || status == TAGWIRE_ERROR_PEER_LOST);
    nudge(target);
}

static void nothing_is_written_after_the_end(void) {
    struct peer origin = spawn("origin", hammer_each);
    for (int life = 0; life <= LIVES; life++) {
        tagwire_region region, successor;
        unsigned char *bytes =
            mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(bytes != MAP_FAILED);
        OK(tagwire_region_register(worker, bytes, MIB, TAGWIRE_RIGHT_ALL, &region));
        offer(origin, region);
        await_word(bytes, 1);
        usleep(life * 50);
        if (life == LIVES) {
            tagwire_worker_destroy(worker);
            worker = NULL;
        } else {
            OK(tagwire_region_destroy(worker, region));
        }
        if (life % 2) {
            /* The target's own thread would fault here. */
            CHECK(mmap(bytes, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
                  bytes);
            await_nudge(origin);
        } else {
            /* From the end, to meet a copy that is still under way. */
            for (size_t at = MIB; at; at -= 4 * KIB) memset(bytes + at - 4 * KIB, 0, 4 * KIB);
            if (worker)
                OK(tagwire_region_register(worker, bytes, MIB, TAGWIRE_RIGHT_ALL, &successor));
            await_nudge(origin);
            CHECK(is_blank(bytes, MIB));
            if (worker) OK(tagwire_region_destroy(worker, successor));
        }
        CHECK(munmap(bytes, MIB) == 0);
    }
    join(origin);
}

int main(void) {
    RUN_EVERYWHERE(the_target_is_killed(true));
    RUN_ON(SHM, ALLOCATED, the_target_is_killed(false));
    RUN_ON(TCP, REGISTERED, the_target_is_killed(false));
    RUN_ON(SHM, REGISTERED, a_flush_reports_a_put_that_died_with_its_target());
    RUN_ON(TCP, REGISTERED, a_flush_reports_a_put_that_died_with_its_target());
    RUN_ON(SHM, REGISTERED, a_forced_disconnect_ends_what_is_pending());
    RUN_ON(TCP, REGISTERED, a_forced_disconnect_ends_what_is_pending());
    RUN_ON(SHM, REGISTERED, destroying_the_origin_cancels_what_is_pending());
    RUN_ON(TCP, REGISTERED, destroying_the_origin_cancels_what_is_pending());
    RUN_EVERYWHERE(the_origin_is_killed());
    RUN_ON(ALWAYS_CMA, REGISTERED, nothing_is_written_after_the_end());
    RUN_ON(CMA, REGISTERED, nothing_is_written_after_the_end());
    RUN_ON(SHM, REGISTERED, nothing_is_written_after_the_end());
    RUN_ON(TCP, REGISTERED, nothing_is_written_after_the_end());
    return failures;
}
