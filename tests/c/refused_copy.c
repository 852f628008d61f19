/* A transfer whose direct copies are forbidden halfway still arrives, and the path says why. */
#include "rma.h"
#include "seccomp.h"

enum { SENDER = 1, RECEIVER = 2 };
/* A turn copies 2 MiB at most, so the turns below leave much of it. */
static const size_t LARGE = 24 * MIB + 1;
static int filtered;

/* Copies a part, and then meets the filter while the other side stands still. */
static void copy_some(int side, struct peer peer, tagwire_request *request) {
    take_turns(2);
    CHECK_TEXT(path_to(peer), "shm+cma");
    if (filtered & side) {
        forbid_cma(THIS_THREAD);
        take_turns(1);
    }
    PENDING(tagwire_request_status(request));
}

static void copy_the_rest(int side, struct peer peer, tagwire_request *request) {
    OK(tagwire_request_wait(worker, request, PATIENCE));
    CHECK_TEXT(path_to(peer), filtered & side ? "seccomp" : "shm+cma");
}

static void send_large(struct peer receiver) {
    tagwire_request request = {0};
    greet(receiver);
    PENDING(tagwire_send(worker, receiver.endpoint, KEY(1), pattern(1, LARGE), LARGE, &request));
    await_nudge(receiver);
    copy_some(SENDER, receiver, &request);
    nudge(receiver);
    await_nudge(receiver);
    copy_the_rest(SENDER, receiver, &request);
    respond(receiver);
}

static void refused_to(int sides) {
    need_direct_copies();
    setenv("TAGWIRE_SINGLE_COPY", "always", 1);
    filtered = sides;
    struct peer sender = spawn("sender", send_large);
    tagwire_request request = {0};
    unsigned char *bytes = blank(LARGE);
    greet(sender);
    await_message(sender, 1);
    PENDING(tagwire_receive(worker, FROM(0, 1), bytes, LARGE, &request));
    nudge(sender);
    await_nudge(sender);
    CHECK(bytes[0] && !bytes[LARGE - 1]);
    copy_some(RECEIVER, sender, &request);
    CHECK(bytes[LARGE - 1] && !bytes[LARGE / 2]);
    nudge(sender);
    copy_the_rest(RECEIVER, sender, &request);
    check_pattern(bytes, 1, LARGE);
    converse(sender);
    join(sender);
}

static void respond_and_stay(struct peer parent) {
    respond(parent);
    await_nudge(parent);
}

static void refused_from_the_start(void) {
    need_direct_copies();
    forbid_cma(THIS_THREAD);
    struct peer peer = spawn("peer", respond_and_stay);
    converse(peer);
    CHECK_TEXT(path_to(peer), "seccomp");
    nudge(peer);
    join(peer);
}

static void expose_and_poll(struct peer origin) {
    if (filtered & RECEIVER) forbid_cma(THIS_THREAD);
    offer(origin, expose(LARGE + 3).region);
    respond(origin);
}

/* A target that polls is asked to copy half of each part. */
static void accesses_refused_to(int sides) {
    filtered = sides;
    struct peer target = spawn("target", expose_and_poll);
    tagwire_remote remote = take_offer(target);
    for (int round = 0; round < 4; round++) {
        put_and_get(remote, round, round, LARGE);
        if (round == 1 && filtered & SENDER) forbid_cma(THIS_THREAD);
    }
    converse(target);
    join(target);
}

/* The target is away, so the origin would copy directly if it might. */
static void copies_that_are_off_are_not_refused(void) {
    set("TAGWIRE_SINGLE_COPY", "off");
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    for (int round = 0; round < 4; round++) put_and_get(remote, 0, round, KIB);
    tagwire_counters counters = {.size = sizeof counters};
    OK(tagwire_worker_counters(worker, &counters));
    CHECK(counters.refused_copies == 0);
    dismiss(target);
}

int main(void) {
    RUN(refused_to(SENDER));
    RUN(refused_to(RECEIVER));
    RUN(refused_to(SENDER | RECEIVER));
    RUN(refused_from_the_start());
    RUN_ON(CMA, REGISTERED, copies_that_are_off_are_not_refused());
    for (int sides = 0; sides <= (SENDER | RECEIVER); sides++) {
        RUN_ON(ALWAYS_CMA, REGISTERED, accesses_refused_to(sides));
        RUN_ON(ALWAYS_CMA, ALLOCATED, accesses_refused_to(sides));
    }
    return failures;
}
