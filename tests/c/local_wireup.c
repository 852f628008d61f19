/* Both ways for local peers to connect: through a mailbox that they open in /proc, and through a
 * socket where one side or both are hidden there. */
#include "rma.h"
#include "hidden.h"
#include "seccomp.h"
#include "usage.h"
#include <sys/stat.h>

enum { NEITHER, PARENT, CHILD, BOTH };

static struct peer spawn_hiding(int who, const char *name, void (*body)(struct peer)) {
    use(SHM, ALLOCATED);
    drop_privileges();
    set_hidden(who & PARENT);
    return spawn_after(set_hidden, who & CHILD, name, body);
}

#define RUN_EACH_WAY(call)                                                             \
    for (int who = NEITHER; who <= BOTH; who++) {                                      \
        printf("hidden: %s: ", (char *[]){"neither", "parent", "child", "both"}[who]); \
        RUN((call, set_hidden(false)));                                                \
    }

static void map_and_access(struct peer owner) {
    void *pointer;
    tagwire_remote remote = take_offer(owner);
    OK(tagwire_remote_pointer(worker, remote, PATIENCE, &pointer));
    CHECK(pointer);
    put_and_get(remote, 0, 1, MIB);
}

static void exchange_regions(struct peer peer) {
    offer(peer, expose(MIB).region);
    map_and_access(peer);
    greet(peer);
}

static void respond_and_exchange(struct peer parent) {
    /* Both send before either has heard from the other. */
    greet(parent);
    respond(parent);
    exchange_regions(parent);
}

static void messages_and_regions_go_both_ways(int who) {
    struct peer peer = spawn_hiding(who, "peer", respond_and_exchange);
    int before = usage().descriptors;
    greet(peer);
    converse(peer);
    CHECK(!strncmp(path_to(peer), "shm", 3) && usage().descriptors == before);
    exchange_regions(peer);
    join(peer);
}

static void send_and_die(struct peer parent) {
    send_pattern(parent, 1, 8);
    send_pattern(parent, 2, 12 * KIB);
    _exit(0);
}

static void messages_outlive_their_sender(int who) {
    tagwire_result result;
    struct peer sender = spawn_hiding(who, "sender", send_and_die);
    work_until_readable(sender.channel);
    join(sender);
    receive_pattern(sender, 2, 12 * KIB);
    receive_pattern(sender, 1, 8);
    REFUSED(tagwire_probe(worker, FROM(sender.endpoint, 3), PATIENCE, &result, NULL),
            TAGWIRE_ERROR_PEER_LOST, "sender");
}

static void send_once_and_die(struct peer parent) {
    send_pattern(parent, 1, 100);
    _exit(0);
}

static void a_first_message_needs_no_answer(int who) {
    struct peer sender = spawn_hiding(who, "sender", send_once_and_die);
    join(sender);
    receive_pattern(sender, 1, 100);
}

static void hide_between_two_regions(struct peer origin) {
    offer(origin, expose(MIB).region);
    await_nudge(origin);
    set_hidden(true);
    offer_and_stand_by(origin);
}

static void a_peer_that_hides_later_is_still_mapped(void) {
    struct peer target = spawn_hiding(NEITHER, "target", hide_between_two_regions);
    map_and_access(target);
    nudge(target);
    map_and_access(target);
    dismiss(target);
}

static void send_with_no_wake_up(struct peer parent) {
    doze();
    forbid_call(SYS_sendto);
    send_pattern(parent, 1, 8);
    await_nudge(parent);
}

static void a_lost_wake_up_only_delays(void) {
    tagwire_result result;
    struct peer sender = spawn_hiding(NEITHER, "sender", send_with_no_wake_up);
    uint64_t began = now();
    OK(tagwire_probe(worker, FROM(0, 1), PATIENCE, &result, NULL));
    CHECK(now() - began < PATIENCE / 2);
    dismiss(sender);
}

/* Returns how much memory the file of this process's only worker takes. */
static size_t mailbox_bytes(void) {
    for (int descriptor = 3;; descriptor++) {
        char path[64], target[256] = "";
        struct stat status;
        CHECK(descriptor < 1000);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "tagwire-rings")) {
            CHECK(fstat(descriptor, &status) == 0);
            return status.st_blocks * 512;
        }
    }
}

static void greet_and_die(struct peer parent) {
    await_nudge(parent);
    greet(parent);
    await_nudge(parent);
    _exit(0);
}

/* This side ends the link first, and the peer never leaves its rings. */
static void a_dead_peers_rings_are_freed(int who) {
    struct peer peer = spawn_hiding(who, "peer", greet_and_die);
    /* Reading the doorbell takes the file's first page. */
    take_turns(1);
    size_t before = mailbox_bytes();
    nudge(peer);
    greet(peer);
    OK(tagwire_endpoint_disconnect(worker, peer.endpoint, 0));
    idle_for(DOZE);
    dismiss(peer);
    for (uint64_t end = now() + PATIENCE; mailbox_bytes() > before; idle_for(DOZE))
        CHECK(now() < end);
}

int main(void) {
    RUN_EACH_WAY(messages_and_regions_go_both_ways(who));
    RUN_EACH_WAY(messages_outlive_their_sender(who));
    RUN_EACH_WAY(a_first_message_needs_no_answer(who));
    RUN_EACH_WAY(a_dead_peers_rings_are_freed(who));
    RUN(a_peer_that_hides_later_is_still_mapped());
    RUN(a_lost_wake_up_only_delays());
    return failures;
}
