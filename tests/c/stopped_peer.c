/* A stopped peer is not dead, and holds up nobody else. */
#include "rma.h"

/* Enough for the stopped peers to hold every staging block of the sender. */
enum { SLEEPERS = 4 };
static const size_t LARGE = 4 * MIB;

static void accept_and_stop(struct peer parent) {
    unsigned char *bytes = blank(LARGE);
    await_message(parent, 1);
    PENDING(tagwire_receive(worker, FROM(0, 1), bytes, LARGE, &request));
    raise(SIGSTOP);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    check_pattern(bytes, 1, LARGE);
    respond(parent);
}

static void others_go_on(void) {
    setenv("TAGWIRE_TRANSPORTS", "shm", 1);
    struct peer sleepers[SLEEPERS];
    tagwire_request sends[SLEEPERS] = {0};
    unsigned char *bytes = pattern(1, LARGE);
    for (int i = 0; i < SLEEPERS; i++) {
        sleepers[i] = spawn("sleeper", accept_and_stop);
        PENDING(tagwire_send(worker, sleepers[i].endpoint, KEY(1), bytes, LARGE, &sends[i]));
        CHECK(WIFSTOPPED(wait_status(sleepers[i].pid, WUNTRACED)));
    }
    idle_for(5 * DOZE);

    struct peer awake = spawn("awake", respond);
    converse(awake);
    join(awake);

    for (int i = 0; i < SLEEPERS; i++) {
        PENDING(tagwire_request_status(&sends[i]));
        CHECK_TEXT(path_to(sleepers[i]), "shm");
        resume(sleepers[i]);
        OK(tagwire_request_wait(worker, &sends[i], PATIENCE));
        converse(sleepers[i]);
        join(sleepers[i]);
    }
}

static void offer_and_stop(struct peer parent) {
    greet(parent);
    PENDING(tagwire_send(worker, parent.endpoint, KEY(1), pattern(1, LARGE), LARGE, &request));
    raise(SIGSTOP);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
}

static void a_receiver_finishes_alone(void) {
    need_direct_copies();
    struct peer sender = spawn("sleeper", offer_and_stop);
    greet(sender);
    CHECK(WIFSTOPPED(wait_status(sender.pid, WUNTRACED)));
    receive_pattern(sender, 1, LARGE);
    resume(sender);
    join(sender);
}

static void stop_and_receive(struct peer parent) {
    greet(parent);
    raise(SIGSTOP);
    for (size_t sent = 0; sent < OVERFLOWING; sent += 32 * KIB)
        receive_pattern(parent, 1, 32 * KIB);
}

/* Its socket is full meanwhile, so that its host answers nothing but probes. */
static void it_outlasts_the_keepalive(void) {
    set("TAGWIRE_KEEPALIVE", "4s");
    struct peer sleeper = spawn("sleeper", stop_and_receive);
    greet(sleeper);
    CHECK(WIFSTOPPED(wait_status(sleeper.pid, WUNTRACED)));
    unsigned char *bytes = pattern(1, 32 * KIB);
    bool is_stopped = true;
    for (size_t sent = 0; sent < OVERFLOWING; sent += 32 * KIB) {
        tagwire_status status =
            tagwire_send(worker, sleeper.endpoint, KEY(1), bytes, 32 * KIB, &request);
        if (status == TAGWIRE_PENDING && is_stopped &&
            tagwire_request_wait(worker, &request, 6 * SECOND) == TAGWIRE_ERROR_TIMED_OUT) {
            resume(sleeper);
            is_stopped = false;
        }
        OK(finish(status, &request));
    }
    CHECK(!is_stopped);
    tagwire_worker_destroy(worker);
    worker = NULL;
    join(sleeper);
}

int main(void) {
    RUN_ON(TCP, REGISTERED, it_outlasts_the_keepalive());
    RUN(others_go_on());
    RUN(a_receiver_finishes_alone());
    return failures;
}
