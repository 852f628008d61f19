/* Interrupted system calls and forked children do no harm. */
#include "rma.h"
#include <sys/time.h>

enum { ROUNDS = 20 };
static volatile sig_atomic_t ticks;

static void tick(int number) { ticks += number == SIGALRM; }

/* At 1 kHz, and without SA_RESTART. */
static void start_timer(void) {
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
}

static void fork_a_child(bool destroys) {
    pid_t child = fork_bound();
    if (child == 0) {
        if (destroys)
            tagwire_worker_destroy(worker);
        _exit(0);
    }
    CHECK(wait_status(child, 0) == 0);
}

static void respond_and_fork(struct peer parent) {
    start_timer();
    offer(parent, expose(MIB).region);
    for (int round = 0; round < ROUNDS; round++) {
        respond(parent);
        await_message(parent, 1);
        fork_a_child(round % 2);
        receive_pattern(parent, 1, MIB);
    }
}

static void traffic_goes_on(void) {
    start_timer();
    struct peer peer = spawn("peer", respond_and_fork);
    tagwire_remote remote = take_offer(peer);
    unsigned char *bytes = pattern(1, MIB);
    for (int round = 0; round < ROUNDS; round++) {
        converse(peer);
        put_and_get(remote, 0, round, MIB);
        PENDING(tagwire_send(worker, peer.endpoint, KEY(1), bytes, MIB, &request));
        fork_a_child(round % 2);
        OK(tagwire_request_wait(worker, &request, PATIENCE));
        if (round == ROUNDS / 2) {
            uint64_t began = now();
            idle_for(DOZE);
            CHECK(now() - began >= DOZE);
        }
    }
    CHECK(ticks > 0);
    join(peer);
}

int main(void) {
    RUN_EVERYWHERE(traffic_goes_on());
    return failures;
}
