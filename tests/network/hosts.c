/* The cases of test_network.py. Usage: hosts CASE NEAR FAR, with two namespace files. */
#include "load.h"
#include "timer.h"

#include <fcntl.h>
#include <sched.h>

static const char *near, *far;

static void enter(const char *host) {
    int descriptor = open(host, O_RDONLY);
    CHECK(descriptor >= 0 && setns(descriptor, CLONE_NEWNET) == 0);
    close(descriptor);
}

/* The parent's worker must exist by now. */
static struct peer spawn_far(void (*body)(struct peer)) {
    enter(far);
    struct peer peer = spawn("far", body);
    enter(near);
    return peer;
}

/* Bytes that the device has received and sent. */
static uint64_t traffic(const char *device) {
    FILE *table = fopen("/proc/thread-self/net/dev", "r");
    char line[512], name[32];
    unsigned long long in, out;
    CHECK(table);
    while (fgets(line, sizeof line, table))
        if (sscanf(line, " %31[^:]: %llu %*u %*u %*u %*u %*u %*u %*u %llu", name, &in, &out) == 3 &&
            strcmp(name, device) == 0) {
            fclose(table);
            return in + out;
        }
    FAIL("there is no device %s", device);
}

/* Each worker dials one peer and is dialled by another. The peers may use either device. */
static void devices(void) {
    const char *names[] = {"wire0", "wire1"};
    tagwire_context *context;
    tagwire_worker *workers[2];
    OK(tagwire_context_create(NULL, &context));
    for (int i = 0; i < 2; i++) {
        tagwire_worker_options options = {.size = sizeof options, .devices = names[i]};
        OK(tagwire_worker_create(context, &options, &workers[i]));
    }
    for (int dials = 0; dials < 2; dials++)
        for (int i = 0; i < 2; i++) {
            uint64_t own = traffic(names[i]), other = traffic(names[!i]);
            worker = workers[i];
            struct peer peer = spawn_far(dials ? respond : converse);
            (dials ? converse : respond)(peer);
            join(peer);
            CHECK(traffic(names[i]) - own > 2 * MIB);
            CHECK(traffic(names[!i]) - other < 8 * KIB);
        }
    tagwire_worker_destroy(workers[0]);
    tagwire_worker_destroy(workers[1]);
    tagwire_context_destroy(context);
}

static void respond_and_stay(struct peer parent) {
    respond(parent);
    work_until_nudged(parent);
}

/* The peer is on no subnet of the near host's, whose first device leads nowhere. */
static void a_device_list_follows_the_routes(void) {
    set("TAGWIRE_DEVICES", "^lo");
    worker = new_worker("near");
    struct peer peer = spawn_far(respond);
    converse(peer);
    join(peer);
}

static void connects_by_ipv6(void) {
    worker = new_worker("near");
    struct peer peer = spawn_far(respond_and_stay);
    converse(peer);
    CHECK_TEXT(path_to(peer), "tcp (at [2001:db8::2]");
    nudge(peer);
    join(peer);
}

/* IPv4 is tried first, so the one address that works comes after both false ones. */
static void decoys(void) {
    /* Longer than PATIENCE, so that waiting a false address out is a failure. */
    set("TAGWIRE_KEEPALIVE", "60s");
    uint64_t swallowed = traffic("hole");
    connects_by_ipv6();
    CHECK(traffic("hole") > swallowed);
}

static void fall_silent(struct peer parent) {
    struct transfer receive;
    greet(parent);
    await_message(parent, 1);
    start_receive(&receive, parent, 1, OVERFLOWING);
    nudge(parent);
    await_nudge(parent);
}

static void stay_idle(struct peer parent) {
    greet(parent);
    nudge(parent);
    await_nudge(parent);
}

enum load { IDLE, IN_FLIGHT, FULL_SOCKETS };

static void silent_host(enum load load) {
    struct transfer send, receive;
    set("TAGWIRE_KEEPALIVE", "4s");
    worker = new_worker("near");
    struct peer peer = spawn_far(load == FULL_SOCKETS ? fall_silent : stay_idle);
    greet(peer);
    if (load == FULL_SOCKETS) start_send(&send, peer, 1, OVERFLOWING);
    work_until_nudged(peer);
    start_receive(&receive, peer, 2, 8);
    idle_for(2 * DOZE);

    enter(far);
    CHECK(system("ip link set dev wire0 down") == 0);
    enter(near);
    /* No signal puts the time limit off. */
    start_timer(load == IDLE ? 10000 : load == IN_FLIGHT ? 100 : 1000);
    uint64_t began = now();
    if (load == IN_FLIGHT) {
        send_pattern(peer, 3, 8 * KIB);
        start_send(&send, peer, 1, MIB);
    }
    EXPECT(outcome(&receive), TAGWIRE_ERROR_PEER_LOST);
    printf("after %.1f s: %s\n", (double)(now() - began) / SECOND, tagwire_last_error());
    fflush(stdout);
    CHECK(now() - began < 8 * SECOND);
    CHECK_TEXT(tagwire_last_error(), "far");
    if (load != IDLE) EXPECT(outcome(&send), TAGWIRE_ERROR_PEER_LOST);
    CHECK(kill(peer.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(peer.pid, 0)));
}

static void set_far_link(int wire, const char *state) {
    char command[64];
    sprintf(command, "ip link set dev wire%d %s", wire, state);
    enter(far);
    CHECK(system(command) == 0);
    enter(near);
}

enum { STREAMED = 24 };

static void take_a_stream(struct peer parent) {
    greet(parent);
    for (int tag = 0; tag < STREAMED; tag++) receive_next(parent, tag, MIB + tag);
    greet(parent);
    work_until_nudged(parent);
}

static void striped(void) {
    worker = new_worker("near");
    struct peer peer = spawn_far(take_a_stream);
    greet(peer);
    for (uint64_t end = now() + PATIENCE; !strstr(path_to(peer), " and "); idle_for(DOZE))
        CHECK(now() < end);
    for (int tag = 0; tag < STREAMED; tag++) send_pattern(peer, tag, MIB + tag);
    greet(peer);
    CHECK(traffic("wire0") > STREAMED * MIB / 5 && traffic("wire1") > STREAMED * MIB / 5);
    CHECK(traffic("wire0") + traffic("wire1") < STREAMED * MIB * 5 / 4);
    dismiss(peer);
}

enum { ROUNDS = 12 };
static int first_to_fail;

/* The second link fails after the first is back, and has had time to be dialled again. */
static void fail_each_link(int round) {
    if (round == 1 || round == 7) idle_for(round == 1 ? 4 * DOZE : 5 * SECOND);
    if (round == 3) set_far_link(first_to_fail, "down");
    if (round == 6) set_far_link(first_to_fail, "up");
    if (round == 9) set_far_link(!first_to_fail, "down");
}

static void join_in(struct peer parent) {
    CHECK(run_load(parent, ROUNDS, NULL) == 0);
    work_until_nudged(parent);
}

static void links_fail_under_load(int first) {
    first_to_fail = first;
    worker = new_worker("near");
    struct peer peer = spawn_far(join_in);
    CHECK(run_load(peer, ROUNDS, fail_each_link) == 0);
    dismiss(peer);
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    const char *name = arguments[1];
    near = arguments[2], far = arguments[3];
    enter(near);
    if (strcmp(name, "devices") == 0)
        devices();
    else if (strcmp(name, "ipv6") == 0)
        connects_by_ipv6();
    else if (strcmp(name, "routed") == 0)
        a_device_list_follows_the_routes();
    else if (strcmp(name, "decoys") == 0)
        decoys();
    else if (strcmp(name, "striped") == 0)
        striped();
    else if (strcmp(name, "first_fails") == 0)
        links_fail_under_load(0);
    else if (strcmp(name, "second_fails") == 0)
        links_fail_under_load(1);
    else if (strcmp(name, "idle") == 0)
        silent_host(IDLE);
    else if (strcmp(name, "in_flight") == 0)
        silent_host(IN_FLIGHT);
    else if (strcmp(name, "full_sockets") == 0)
        silent_host(FULL_SOCKETS);
    else
        FAIL("there is no case %s", name);
    return 0;
}
