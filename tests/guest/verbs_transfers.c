/* Which verbs carry the data. */
#include "verbs.h"

#include "timer.h"

static void send_large(struct peer parent) {
    greet(parent);
    send_pattern(parent, 1, 2 * MIB);
}

static void rendezvous_is_read_over_both_devices(void) {
    struct peer sender = spawn("sender", send_large);
    CHECK(spy.pairs == 0);
    greet(sender);
    CHECK_TEXT(path_to(sender), "verbs (rxe0:1, GID 1; rxe1:1, GID 1)");
    CHECK(spy.receives == 0 && spy.mtu == IBV_MTU_1024 && spy.route.is_global);
    CHECK(spy.trial_bytes == 1024 && spy.route.grh.traffic_class == 106);
    long before[] = {packets_sent(0), packets_sent(1)};
    receive_pattern(sender, 1, 2 * MIB);
    for (int device = 0; device < 2; device++)
        CHECK(spy.read_bytes[device] == MIB && packets_sent(device) - before[device] >= 1024);
    join(sender);
}

static void a_worker_keeps_to_its_device(const char *name, int device) {
    set("TAGWIRE_DEVICES", name);
    long other = packets_sent(!device);
    struct peer sender = spawn("sender", send_large);
    greet(sender);
    receive_pattern(sender, 1, 2 * MIB);
    CHECK(spy.read_bytes[device] == 2 * MIB && packets_sent(!device) == other);
    join(sender);
}

static void take_small_ones(struct peer parent) {
    greet(parent);
    for (int tag = 0; tag < 320; tag++) receive_pattern(parent, tag, 8);
}

static void small_sends_are_inline_and_few_are_signalled(void) {
    struct peer receiver = spawn("receiver", take_small_ones);
    greet(receiver);
    spy.sends = spy.inline_sends = spy.signalled_sends = 0;
    for (int tag = 0; tag < 320; tag++) send_pattern(receiver, tag, 8);
    CHECK(spy.sends == 320 && spy.inline_sends == 320 && spy.signalled_sends == 20);
    join(receiver);
}

enum { FLOOD = 700 };

static void flood(struct peer parent) {
    greet(parent);
    await_nudge(parent);
    for (int tag = 0; tag < FLOOD; tag++) send_pattern(parent, tag, 8);
}

static void a_crowd_never_finds_the_receiver_unready(void) {
    struct peer peers[3];
    for (size_t i = 0; i < COUNT(peers); i++) greet(peers[i] = spawn("peer", flood));
    long refusals = counter_of(0, "send_rnr_err");
    for (size_t i = 0; i < COUNT(peers); i++) nudge(peers[i]);
    sleep(2);
    for (size_t i = 0; i < COUNT(peers); i++) {
        for (int tag = 0; tag < FLOOD; tag++) receive_next(peers[i], tag, 8);
        join(peers[i]);
    }
    CHECK(counter_of(0, "send_rnr_err") == refusals);
}

static void greet_and_stand_by(struct peer parent) {
    greet(parent);
    work_until_nudged(parent);
}

static void peers_share_registered_memory(void) {
    struct peer peers[4];
    long first = 0;
    for (size_t i = 0; i < COUNT(peers); i++) {
        greet(peers[i] = spawn("peer", greet_and_stand_by));
        first = first ?: spy.registrations;
    }
    /* The receive queue grows by a slab for every two peers' windows, up to a limit. */
    CHECK(spy.registrations == first + 1);
    for (size_t i = 0; i < COUNT(peers); i++) dismiss(peers[i]);
}

static void puts_and_gets_are_rdma(enum memory kind) {
    memory = kind;
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    put_and_get(remote, 0, 1, 8);
    spy.read_bytes[0] = spy.read_bytes[1] = spy.written_bytes[0] = spy.written_bytes[1] = 0;
    spy.read_backs = 0;
    stop(target);
    put_and_get(remote, 3, 2, 100);
    put_and_get(remote, 5, 3, MIB);
    CHECK(bytes_written() == MIB + 100 && bytes_read() == MIB + 100);
    CHECK(spy.written_bytes[1] == MIB / 2 && spy.read_bytes[1] == MIB / 2);
    CHECK(spy.read_backs == 1 + 2);
    CHECK(spy.relaxed > 0 && spy.relaxed_and_writable == 0);
    resume(target);
    dismiss(target);
}

/* Software RoCE is atomic only with itself, so the other answer is made up. */
static void a_card_adds_only_where_that_is_atomic_with_processors(bool is_global) {
    spy.claims_global_atomics = is_global;
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    put_and_get(remote, 64, 1, 8);
    for (uint64_t count = 0; count < 10; count++)
        CHECK(fetch_and_add(remote, 8, 3) == 3 * count && fetch_and_add(remote, 17, 1) == count);
    uint64_t expected = 30, new = 7, old;
    OK(flushed(tagwire_atomic(worker, remote, 8, TAGWIRE_OP_COMPARE_SWAP, TAGWIRE_TYPE_UINT64, &new,
                              &expected, &old, NULL)));
    CHECK(old == 30 && fetch_and_add(remote, 8, 0) == 7 && spy.atomics == (is_global ? 12 : 0));
    uint64_t words[2];
    tagwire_location place = {.size = sizeof place, .remote = remote, .offset = 8};
    OK(flushed(tagwire_accumulate(worker, &place, TAGWIRE_OP_READ, TAGWIRE_TYPE_UINT64, NULL,
                                  DATA(.start = words, .length = sizeof words), NULL)));
    CHECK(words[0] == 7 && words[1] == 10 << 8 && spy.atomics == (is_global ? 12 : 0));
    dismiss(target);
}

static void put_into_two(struct peer parent) {
    for (int round = 0; round < 2; round++) {
        put_and_get(take_offer(parent), 0, round, 8);
        nudge(parent);
    }
    await_nudge(parent);
}

/* An HCA may give the second region the first one's key. */
static void regions_at_one_address_differ_to_the_card(void) {
    set("TAGWIRE_DEVICES", "rxe0");
    struct peer origin = spawn("origin", put_into_two);
    unsigned char *bytes = blank(MIB);
    for (int round = 0; round < 2; round++) {
        tagwire_region region;
        OK(tagwire_region_register(worker, bytes, MIB, TAGWIRE_RIGHT_ALL, &region));
        offer(origin, region);
        await_nudge(origin);
        OK(tagwire_region_destroy(worker, region));
    }
    CHECK(spy.alias_count == 2 && spy.aliases[0] != spy.aliases[1]);
    dismiss(origin);
}

static void greet_and_offer_under_a_timer(struct peer parent) {
    start_timer(1000);
    greet(parent);
    offer_and_stand_by(parent);
}

static void a_timer_fails_no_step(void) {
    struct peer peer = spawn("peer", greet_and_offer_under_a_timer);
    start_timer(1000);
    greet(peer);
    put_and_get(take_offer(peer), 0, 1, 128 * KIB);
    CHECK(ticks > 0 && bytes_written() == 128 * KIB);
    dismiss(peer);
}

static void site_settings_reach_the_card(void) {
    set("TAGWIRE_GID_INDEX", "1");
    set("TAGWIRE_PKEY", "0xFFFF");
    set("TAGWIRE_SERVICE_LEVEL", "3");
    set("TAGWIRE_TRAFFIC_CLASS", "0");
    struct peer peer = spawn("peer", respond);
    converse(peer);
    CHECK(spy.route.grh.sgid_index == 1 && spy.route.sl == 3 && spy.route.grh.traffic_class == 0);
    join(peer);
}

static void a_setting_that_suits_no_port_is_refused(const char *name, const char *value) {
    tagwire_context *context;
    set(name, value);
    OK(tagwire_context_create(NULL, &context));
    REFUSED(tagwire_worker_create(context, NULL, &worker), TAGWIRE_ERROR_INVALID_SETTING, name);
}

int main(void) {
    RUN_ON_VERBS(rendezvous_is_read_over_both_devices());
    RUN_ON_VERBS(a_worker_keeps_to_its_device("rxe0", 0));
    RUN_ON_VERBS(a_worker_keeps_to_its_device("RXE1:1", 1));
    RUN_ON_VERBS(small_sends_are_inline_and_few_are_signalled());
    RUN_ON_VERBS(peers_share_registered_memory());
    RUN_ON_VERBS(a_crowd_never_finds_the_receiver_unready());
    RUN_ON_VERBS(puts_and_gets_are_rdma(REGISTERED));
    RUN_ON_VERBS(puts_and_gets_are_rdma(ALLOCATED));
    RUN_ON_VERBS(a_card_adds_only_where_that_is_atomic_with_processors(false));
    RUN_ON_VERBS(a_card_adds_only_where_that_is_atomic_with_processors(true));
    RUN_ON_VERBS(regions_at_one_address_differ_to_the_card());
    RUN_ON_VERBS(a_timer_fails_no_step());
    RUN_ON_VERBS(site_settings_reach_the_card());
    RUN_ON_VERBS(a_setting_that_suits_no_port_is_refused("TAGWIRE_GID_INDEX", "77"));
    RUN_ON_VERBS(a_setting_that_suits_no_port_is_refused("TAGWIRE_PKEY", "0x8123"));
    return failures != 0;
}
