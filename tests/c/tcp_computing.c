/* A peer that stays out of the library for longer than every time limit loses nothing. */
#include "tcp.h"

enum side { PARENT, CHILD };
enum { ONE_DIALS, BOTH_DIAL };

static enum side computing;
static int steps;
static bool both_dial;

static void compute_if(enum side side) {
    if (side == computing) sleep(7);
}

/* The sides take turns, each doing all that it can, which is one step of the handshake: the parent
 * asks, the child answers, the parent confirms. */
static void shake_hands(struct peer peer, enum side side) {
    struct transfer send;
    bool dials = side == PARENT || both_dial;
    if (dials) start_send(&send, peer, 1, 8);
    for (int step = 0; step < steps; step++) {
        if (step % 2 == (int)side) {
            idle_for(10 * MILLISECOND);
            nudge(peer);
        } else {
            await_nudge(peer);
        }
    }
    compute_if(side);
    if (side == CHILD || both_dial) receive_next(peer, 1, 8);
    if (dials) end_send(&send);
    (side == PARENT ? converse : respond)(peer);
}

static void shaking_child(struct peer parent) { shake_hands(parent, CHILD); }

static void in_handshake(enum side side, int after_steps, bool both) {
    computing = side, steps = after_steps, both_dial = both;
    struct peer child = spawn("child", shaking_child);
    shake_hands(child, PARENT);
    join(child);
}

/* The child's go-ahead is on its way when it stops reading, so the parent fills the sockets. */
static void filled_child(struct peer parent) {
    struct transfer receive;
    greet(parent);
    await_message(parent, 1);
    start_receive(&receive, parent, 1, OVERFLOWING);
    nudge(parent);
    if (computing == PARENT) await_nudge(parent);
    compute_if(CHILD);
    OK(outcome(&receive));
    check_pattern(receive.bytes, 1, OVERFLOWING);
}

static void with_full_sockets(enum side side) {
    struct transfer send;
    computing = side;
    struct peer child = spawn("child", filled_child);
    greet(child);
    start_send(&send, child, 1, OVERFLOWING);
    work_until_nudged(child);
    idle_for(4 * DOZE);
    PENDING(tagwire_request_status(&send.request));
    if (computing == PARENT) nudge(child);
    compute_if(PARENT);
    end_send(&send);
    join(child);
}

int main(void) {
    use_tcp_on_loopback();
    set("TAGWIRE_KEEPALIVE", "4s");
    START(with_full_sockets(PARENT));
    START(with_full_sockets(CHILD));
    START(in_handshake(PARENT, 0, ONE_DIALS));
    START(in_handshake(CHILD, 0, ONE_DIALS));
    START(in_handshake(PARENT, 1, ONE_DIALS));
    START(in_handshake(CHILD, 2, ONE_DIALS));
    START(in_handshake(PARENT, 2, ONE_DIALS));
    START(in_handshake(CHILD, 3, ONE_DIALS));
    START(in_handshake(PARENT, 3, ONE_DIALS));
    START(in_handshake(PARENT, 0, BOTH_DIAL));
    START(in_handshake(CHILD, 0, BOTH_DIAL));
    START(in_handshake(PARENT, 1, BOTH_DIAL));
    START(in_handshake(CHILD, 2, BOTH_DIAL));
    START(in_handshake(PARENT, 2, BOTH_DIAL));
    START(in_handshake(CHILD, 3, BOTH_DIAL));
    START(in_handshake(PARENT, 3, BOTH_DIAL));
    finish_started();
    return failures != 0;
}
