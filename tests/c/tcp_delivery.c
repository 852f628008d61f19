/* Nothing is lost or reordered over TCP, and a peer's death harms only its own requests. */
#include "tcp.h"

static int round_number;

/* The sides make a different number of turns between their sends in each round, which moves the
 * point at which the two handshakes cross. */
static void send_at_once(struct peer peer, int turns) {
    struct transfer sends[12];
    nudge(peer);
    await_nudge(peer);
    for (size_t i = 0; i < COUNT(sends); i++) {
        start_send(&sends[i], peer, i, i == 5 ? 300 * KIB : 8 + i * 100);
        take_turns(turns);
    }
    for (size_t i = 0; i < COUNT(sends); i++)
        receive_next(peer, i, i == 5 ? 300 * KIB : 8 + i * 100);
    for (size_t i = 0; i < COUNT(sends); i++) end_send(&sends[i]);
}

static void crossing_child(struct peer parent) { send_at_once(parent, round_number / 3 % 3); }

static void simultaneous_connects(void) {
    for (round_number = 0; round_number < 150; round_number++) {
        struct peer child = spawn("child", crossing_child);
        send_at_once(child, round_number % 3);
        join(child);
        /* Each round draws both ids anew, and so which side gives way. */
        tagwire_worker_destroy(worker);
        worker = NULL;
    }
}

static void victim(struct peer parent) {
    greet(parent);
    nudge(parent);
    await_nudge(parent);
}

static void killed_peer_fails_alone_and_restarts(void) {
    worker = new_worker("parent");
    struct peer third = spawn("third", respond);
    reserve_ports(1);
    for (int life = 0; life < 3; life++) {
        struct peer doomed = spawn("doomed", victim);
        greet(doomed);
        CHECK_TEXT(path_to(doomed), "tcp");
        work_until_nudged(doomed);
        struct transfer send, receive;
        start_receive(&receive, doomed, 1, 8);
        if (life > 0) start_send(&send, doomed, 2, MIB);
        CHECK(kill(doomed.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(doomed.pid, 0)));
        REFUSED(outcome(&receive), TAGWIRE_ERROR_PEER_LOST, "doomed");
        if (life > 0) EXPECT(outcome(&send), TAGWIRE_ERROR_PEER_LOST);
        start_send(&send, doomed, 3, 8);
        EXPECT(outcome(&send), TAGWIRE_ERROR_PEER_LOST);
        send_pattern(third, 2000, LENGTHS[life]);
        receive_pattern(third, 2001, LENGTHS[life]);
    }
    join(third);
}

static void burst_and_sleep(struct peer parent) {
    greet(parent);
    for (int burst = 0; burst < 2; burst++) {
        for (uint64_t tag = 0; tag < 20; tag++)
            OK(tagwire_send(worker, parent.endpoint, KEY(tag), pattern(tag, 8), 8, NULL));
        await_nudge(parent);
    }
}

static void burst_arrives_while_sender_sleeps(void) {
    struct peer child = spawn("child", burst_and_sleep);
    greet(child);
    for (int burst = 0; burst < 2; burst++) {
        for (uint64_t tag = 0; tag < 20; tag++) receive_next(child, tag, 8);
        doze();
        nudge(child);
    }
    join(child);
}

#define PIECE (8 * KIB)

/* Sends until a send does not complete at once, and tells how many did. */
static void send_and_destroy(struct peer parent) {
    struct transfer send = {0};
    int completed = 0;
    greet(parent);
    nudge(parent);
    await_nudge(parent);
    for (; completed < 2000; completed++) {
        start_send(&send, parent, completed, PIECE);
        if (send.started != TAGWIRE_OK) break;
        free(send.bytes);
    }
    CHECK(write(parent.channel, &completed, sizeof completed) == sizeof completed);
    tagwire_worker_destroy(worker);
    worker = NULL;
}

static void completed_sends_survive_destroy(void) {
    struct peer child = spawn("child", send_and_destroy);
    int completed;
    greet(child);
    work_until_nudged(child);
    send_pattern(child, 1, KIB);
    nudge(child);
    CHECK(read(child.channel, &completed, sizeof completed) == sizeof completed && completed > 0);
    for (int i = 0; i < 4; i++) {
        doze();
        /* It may find the peer gone, which must not take away what has arrived. */
        tagwire_send(worker, child.endpoint, KEY(2), "unread", 6, NULL);
    }
    for (int tag = 0; tag < completed; tag++) receive_next(child, tag, PIECE);
    join(child);
}

int main(void) {
    use_tcp_on_loopback();
    RUN(simultaneous_connects());
    RUN(killed_peer_fails_alone_and_restarts());
    RUN(burst_arrives_while_sender_sleeps());
    RUN(completed_sends_survive_destroy());
    return failures != 0;
}
