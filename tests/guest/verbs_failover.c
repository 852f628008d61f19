/* Ports that go down under load. Run it as root. Each device reaches only itself. */
#include "verbs.h"

#include "load.h"

enum { ROUNDS = 8 };

static void set_link(int device, const char *state) {
    char command[64];
    sprintf(command, "ip link set roce%d %s", device, state);
    CHECK(system(command) == 0);
}

static int ports_to_lose;

static void lose_ports(int round) {
    if (round % 3 == 2 && round / 3 < ports_to_lose) set_link(round / 3, "down");
}

static void join_in(struct peer parent) {
    run_load(parent, ROUNDS, NULL);
    work_until_nudged(parent);
}

static int count_in(const char *text, const char *words) {
    int count = 0;
    while ((text = strstr(text, words))) text++, count++;
    return count;
}

static void traffic_moves(const char *devices, int lost, const char *path, bool by_the_card) {
    set("TAGWIRE_TRANSPORTS", "verbs,tcp,self");
    set("TAGWIRE_DEVICES", devices);
    spy.claims_global_atomics = by_the_card;
    struct peer peer = spawn("peer", join_in);
    capture_log();
    ports_to_lose = lost;
    uint64_t in_doubt = run_load(peer, ROUNDS, lose_ports);
    const char *log = captured_log();
    CHECK_TEXT(log, "path to peer");
    CHECK(count_in(log, "is now") == 1);
    CHECK_TEXT(path_to(peer), path);
    CHECK(by_the_card ? spy.atomics > 0 && in_doubt <= 1 : in_doubt == 0);
    dismiss(peer);
}

static void a_short_outage_changes_nothing(int round) {
    if (round != 2) return;
    set_link(0, "down");
    set_link(0, "up");
}

static void a_flap_is_outlasted(void) {
    struct peer peer = spawn("peer", join_in);
    CHECK(run_load(peer, ROUNDS, a_short_outage_changes_nothing) == 0);
    CHECK_TEXT(path_to(peer), "verbs (rxe");
    dismiss(peer);
}

static void greet_and_stay(struct peer parent) {
    greet(parent);
    work_until_nudged(parent);
}

static void a_peer_with_no_path_left_is_lost(void) {
    set("TAGWIRE_DEVICES", "rxe0");
    struct peer peer = spawn("peer", greet_and_stay);
    struct transfer receive;
    greet(peer);
    start_receive(&receive, peer, 1, 8);
    set_link(0, "down");
    EXPECT(outcome(&receive), TAGWIRE_ERROR_PEER_LOST);
    dismiss(peer);
}

static bool destroys_its_worker;

static void send_into_the_outage(struct peer parent) {
    greet(parent);
    await_nudge(parent);
    for (int tag = 0; tag < 20; tag++) send_pattern(parent, tag, tag % 2 ? 8 : 4000);
    if (!destroys_its_worker) exit(0);
}

static void the_last_sends_arrive(bool by_destroying) {
    destroys_its_worker = by_destroying;
    set("TAGWIRE_DEVICES", "rxe0");
    struct peer peer = spawn("peer", send_into_the_outage);
    greet(peer);
    set_link(0, "down");
    nudge(peer);
    join(peer);
    for (int tag = 0; tag < 20; tag++) receive_next(peer, tag, tag % 2 ? 8 : 4000);
}

static void join_in_without_the_first_adapter(struct peer parent) {
    spy.device_without_pairs = "rxe0";
    join_in(parent);
}

static void an_adapter_without_pairs_hides_no_other(void) {
    set("TAGWIRE_DEVICES", "rxe0,rxe1");
    struct peer peer = spawn("peer", join_in_without_the_first_adapter);
    CHECK(run_load(peer, ROUNDS, NULL) == 0);
    CHECK_TEXT(path_to(peer), "verbs (rxe1");
    CHECK(spy.read_bytes[1] > 0);
    dismiss(peer);
}

static size_t put_length;

/* It takes the put's words for flags, as a barrier of OpenSHMEM does. */
static void reset_what_is_put(struct peer origin) {
    struct exposed it = expose(put_length);
    offer(origin, it.region);
    for (int round = 0; round < 2; round++) {
        await_nudge(origin);
        for (size_t at = 0; at < put_length; at += 8) await_word(it.bytes + at, 1);
        memset(it.bytes, 0, put_length);
        nudge(origin);
    }
    await_nudge(origin);
    CHECK(is_blank(it.bytes, put_length));
}

static void a_put_that_arrived_is_not_repeated(const char *devices, size_t length) {
    put_length = length;
    set("TAGWIRE_TRANSPORTS", "verbs,tcp,self");
    set("TAGWIRE_DEVICES", devices);
    struct peer peer = spawn("peer", reset_what_is_put);
    tagwire_remote remote = take_offer(peer);
    unsigned char *data = pattern(1, length);
    /* A read and a write come first, so that their packets are among those counted. */
    OK(flushed(tagwire_get(worker, remote, 0, blank(length), length, NULL)));
    OK(flushed(tagwire_put(worker, remote, 0, data, length, NULL)));
    nudge(peer);
    await_nudge(peer);
    capture_log();
    spy.lost_acknowledgements = strstr(devices, "rxe1") && length > 64 * KIB ? 2 : 1;
    CHECK(tagwire_put(worker, remote, 0, data, length, NULL) >= 0);
    nudge(peer);
    await_nudge(peer);
    OK(flush());
    OK(flushed(tagwire_get(worker, remote, 0, data, length, NULL)));
    CHECK_TEXT(captured_log(), "is now");
    CHECK(!spy.lost_acknowledgements);
    nudge(peer);
    join(peer);
}

static void run(const char *command) { CHECK(system(command) == 0); }

static void respond_after_the_outage(struct peer parent) {
    greet(parent);
    work_until_nudged(parent);
    respond(parent);
    await_nudge(parent);
}

static void verbs_outlives_its_socket(void) {
    set("TAGWIRE_KEEPALIVE", "4s");
    struct peer peer = spawn("peer", respond_after_the_outage);
    struct transfer receive;
    greet(peer);
    run("ip rule add pref 2 lookup local && ip rule add pref 1 ipproto tcp blackhole");
    run("ip rule del pref 0");
    idle_for(8 * SECOND);
    run("ip rule del pref 1 && ! grep -q '^[^:]*:[^:]*:[^:]*:.... 01' /proc/net/tcp");
    nudge(peer);
    converse(peer);
    start_receive(&receive, peer, 1, 8);
    CHECK(kill(peer.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(peer.pid, 0)));
    REFUSED(outcome(&receive), TAGWIRE_ERROR_PEER_LOST, "silent on every path");
}

static void restore(void) {
    set_link(0, "up");
    set_link(1, "up");
    sleep(1);
}

int main(void) {
    RUN(a_put_that_arrived_is_not_repeated("rxe0,lo", 8));
    RUN(a_put_that_arrived_is_not_repeated("rxe0,lo", 5000));
    RUN(a_put_that_arrived_is_not_repeated("rxe0,lo", 100000));
    RUN(a_put_that_arrived_is_not_repeated("rxe0,rxe1,lo", 8));
    RUN(a_put_that_arrived_is_not_repeated("rxe0,rxe1,lo", 100000));
    RUN(traffic_moves("rxe0,rxe1,lo", 1, "verbs (rxe1", false));
    restore();
    RUN(traffic_moves("rxe0,rxe1,lo", 2, "tcp (", false));
    restore();
    RUN(traffic_moves("rxe0,lo", 1, "tcp (", true));
    restore();
    RUN_ON_VERBS(a_flap_is_outlasted());
    restore();
    RUN_ON_VERBS(a_peer_with_no_path_left_is_lost());
    restore();
    RUN_ON_VERBS(the_last_sends_arrive(true));
    restore();
    RUN_ON_VERBS(the_last_sends_arrive(false));
    restore();
    RUN_ON_VERBS(an_adapter_without_pairs_hides_no_other());
    restore();
    RUN_ON_VERBS(verbs_outlives_its_socket());
    return failures != 0;
}
