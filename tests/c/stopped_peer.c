/* A stopped peer is not dead, and holds up nobody else. */
#include "harness.h"

/* Enough for the stopped peers to hold every staging block of the sender. */
enum { SLEEPERS = 4 };
static const size_t LARGE = 4 * MIB;

static void accept_and_stop(struct peer parent) {
    tagwire_request request = {0};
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
        CHECK(kill(sleepers[i].pid, SIGCONT) == 0);
        OK(tagwire_request_wait(worker, &sends[i], PATIENCE));
        converse(sleepers[i]);
        join(sleepers[i]);
    }
}

static void offer_and_stop(struct peer parent) {
    tagwire_request request = {0};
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
    CHECK(kill(sender.pid, SIGCONT) == 0);
    join(sender);
}

int main(void) {
    RUN(others_go_on());
    RUN(a_receiver_finishes_alone());
    return failures;
}
