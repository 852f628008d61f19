/* Fallbacks, peers that fail or exit, shortages, sleeping and fork. Run it as an ordinary user. */
#include "verbs.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>

static void limit_locked_memory(size_t bytes) {
    CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){bytes, bytes}) == 0);
}

static void respond_and_offer(struct peer parent) {
    respond(parent);
    offer_and_stand_by(parent);
}

static void a_low_limit_falls_back(size_t kib, const char *path) {
    char advice[64];
    set("TAGWIRE_TRANSPORTS", "verbs,tcp,self");
    limit_locked_memory(kib * KIB);
    capture_log();
    struct peer peer = spawn("peer", respond_and_offer);
    converse(peer);
    put_and_get(take_offer(peer), 1, 1, 2 * MIB);
    sprintf(advice, "raise `ulimit -l`, which is %zu KiB", kib);
    CHECK_TEXT(captured_log(), advice);
    CHECK(strncmp(path_to(peer), path, strlen(path)) == 0 && bytes_read() < (long)MIB);
    dismiss(peer);
}

static void find_no_path(struct peer peer) {
    tagwire_data *data = DATA(.start = "x", .length = 1);
    tagwire_status started =
        tagwire_send_data(worker, peer.endpoint, KEY(1), data, TAGWIRE_SEND_SYNCHRONOUS, &request);
    tagwire_status status = finish(started, &request);
    CHECK(status == TAGWIRE_ERROR_UNREACHABLE || status == TAGWIRE_ERROR_PEER_LOST);
}

/* The parent has rxe0 alone, which does not reach rxe1. */
static void a_failed_connection_fails_one_peer(void) {
    set("TAGWIRE_DEVICES", "rxe0");
    struct peer good = spawn("good", respond);
    set("TAGWIRE_DEVICES", "rxe1");
    struct peer bad = spawn("bad", work_until_nudged);
    find_no_path(bad);
    CHECK_TEXT(tagwire_last_error(), "no path to bad: verbs is off (");
    converse(good);
    join(good);
    dismiss(bad);
}

/* The addresses alone show that there is no path, on both sides. */
static void an_address_without_verbs_is_refused(void) {
    set("TAGWIRE_DEVICES", "rxe0");
    struct peer good = spawn("good", respond);
    set("TAGWIRE_DEVICES", "all");
    set("TAGWIRE_TRANSPORTS", "tcp,self");
    tagwire_worker *pair[] = {worker, new_worker("plain")};
    const char *reasons[] = {"verbs is off: the peer has no port", "leaves out tcp"};
    for (int side = 0; side < 2; side++) {
        const void *address;
        uint64_t length;
        tagwire_endpoint endpoint;
        OK(tagwire_worker_address(pair[!side], &address, &length));
        EXPECT(tagwire_endpoint_open(pair[side], address, length, &endpoint),
               TAGWIRE_ERROR_UNREACHABLE);
        CHECK_TEXT(tagwire_last_error(), reasons[side]);
    }
    tagwire_worker_destroy(pair[1]);
    converse(good);
    join(good);
}

static void respond_without_pairs(struct peer parent) {
    spy.refuses_pairs = true;
    respond(parent);
}

static void a_peer_without_verbs_gets_tcp(bool has_ports) {
    set("TAGWIRE_TRANSPORTS", "verbs,tcp,self");
    struct peer good = spawn("good", respond);
    if (!has_ports) set("TAGWIRE_TRANSPORTS", "tcp,self");
    struct peer plain = spawn("plain", respond_without_pairs);
    converse(plain);
    CHECK(bytes_read() == 0);
    converse(good);
    CHECK(bytes_read() > 0);
    join(plain);
    join(good);
}

static void offer_large_and_stand_by(struct peer parent) {
    greet(parent);
    PENDING(tagwire_send(worker, parent.endpoint, KEY(1), pattern(1, 8 * MIB), 8 * MIB, &request));
    work_until_nudged(parent);
}

static void a_killed_peer_fails_alone(void) {
    struct peer good = spawn("good", respond), doomed = spawn("doomed", offer_large_and_stand_by);
    struct counted reading = COUNTED, waiting = COUNTED;
    greet(doomed);
    await_message(doomed, 1);
    PENDING(tagwire_receive(worker, FROM(doomed.endpoint, 2), NULL, 0, &waiting.request));
    CHECK(kill(doomed.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(doomed.pid, 0)));
    tagwire_status started = tagwire_receive(worker, FROM(doomed.endpoint, 1), blank(8 * MIB),
                                             8 * MIB, &reading.request);
    EXPECT(started == TAGWIRE_PENDING ? await_counted(&reading) : started, TAGWIRE_ERROR_PEER_LOST);
    EXPECT(await_counted(&waiting), TAGWIRE_ERROR_PEER_LOST);
    converse(good);
    join(good);
}

static void offer_two_and_destroy_one(struct peer origin) {
    struct exposed doomed = expose(MIB);
    offer(origin, doomed.region);
    offer(origin, expose(MIB).region);
    await_nudge(origin);
    OK(tagwire_region_destroy(worker, doomed.region));
    memset(doomed.bytes, 0, MIB);
    nudge(origin);
    respond(origin);
    CHECK(is_blank(doomed.bytes, MIB));
    await_nudge(origin);
}

static void a_stale_key_fails_and_the_peer_goes_on(void) {
    struct peer target = spawn("target", offer_two_and_destroy_one);
    tagwire_remote stale = take_offer(target), good = take_offer(target);
    put_and_get(stale, 0, 1, 8);
    put_and_get(stale, 0, 1, MIB);
    nudge(target);
    await_nudge(target);
    EXPECT(flushed(tagwire_put(worker, stale, 0, pattern(2, MIB), MIB, NULL)),
           TAGWIRE_ERROR_STALE_KEY);
    put_and_get(good, 0, 3, MIB);
    converse(target);
    dismiss(target);
}

enum { BURST = 600 };

static void send_and_leave(struct peer parent) {
    greet(parent);
    for (int tag = 0; tag < BURST; tag++) send_pattern(parent, tag, 100);
}

/* The burst is longer than the receive queue, so the last of it waits in the sender's HCA. */
static void completed_sends_survive_an_orderly_exit(void) {
    struct peer sender = spawn("sender", send_and_leave);
    greet(sender);
    sleep(2);
    for (int tag = 0; tag < BURST; tag++) receive_pattern(sender, tag, 100);
    join(sender);
}

/* Under this limit a port has 8 receives, so most of these sends wait in their HCA. */
enum { FEW_RECEIVES = 2 * MIB, STUCK = 24 };

static void send_more_than_fits(struct peer to) {
    greet(to);
    nudge(to);
    await_nudge(to);
    for (int tag = 0; tag < STUCK; tag++)
        OK(tagwire_send(worker, to.endpoint, KEY(tag), pattern(tag, tag % 2 ? 8 : 4000),
                        tag % 2 ? 8 : 4000, &request));
    nudge(to);
}

static void *make_progress_for_ever(void *unused) {
    while (tagwire_worker_progress(worker) >= 0) sched_yield();
    return unused;
}

static bool has_a_busy_thread;

static void send_and_exit(struct peer parent) {
    pthread_t thread;
    send_more_than_fits(parent);
    if (has_a_busy_thread) CHECK(pthread_create(&thread, NULL, make_progress_for_ever, NULL) == 0);
    exit(0);
}

static void let_it_send(struct peer sender) {
    greet(sender);
    nudge(sender);
    await_nudge(sender);
    await_nudge(sender);
    sleep(1);
}

static void completed_sends_survive_exit(bool with_a_busy_thread) {
    limit_locked_memory(FEW_RECEIVES);
    has_a_busy_thread = with_a_busy_thread;
    struct peer sender = spawn("sender", send_and_exit);
    let_it_send(sender);
    for (int tag = 0; tag < STUCK; tag++) receive_pattern(sender, tag, tag % 2 ? 8 : 4000);
    join(sender);
}

static void exit_once_both_have_sent(struct peer other) {
    send_more_than_fits(other);
    await_nudge(other);
    alarm(PATIENCE / SECOND);
    exit(0);
}

static void processes_that_owe_each_other_exit(void) {
    limit_locked_memory(FEW_RECEIVES);
    exit_once_both_have_sent(spawn("other", exit_once_both_have_sent));
}

static void die_without_reading(struct peer parent) {
    let_it_send(parent);
    raise(SIGKILL);
}

static void an_exit_does_not_wait_for_a_dead_peer(void) {
    limit_locked_memory(FEW_RECEIVES);
    alarm(PATIENCE / SECOND);
    send_and_exit(spawn("doomed", die_without_reading));
}

/* The put is one that the HCA makes, or one that takes a request. */
static void a_flush_to_a_dead_peer_fails(bool is_first_access, size_t length) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    if (!is_first_access) put_and_get(remote, 0, 1, 8);
    CHECK(kill(target.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(target.pid, 0)));
    tagwire_status status = flushed(tagwire_put(worker, remote, 0, blank(length), length, NULL));
    CHECK(status == TAGWIRE_ERROR_PEER_LOST ||
          (is_first_access && status == TAGWIRE_ERROR_UNREACHABLE));
}

/* What is left is enough for a socket, and not for a port. */
static void use_up_descriptors(int left) {
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) == 0);
    int last = -1;
    for (int next; (next = dup(0)) >= 0;) last = next;
    while (left--) CHECK(close(last--) == 0);
}

static void hear_of_the_limit(struct peer peer) {
    find_no_path(peer);
    CHECK_TEXT(tagwire_last_error(), "ulimit -n");
    nudge(peer);
    work_until_nudged(peer);
}

static void a_lack_of_descriptors_is_named_on_both_sides(void) {
    struct peer peer = spawn("peer", hear_of_the_limit);
    use_up_descriptors(4);
    hear_of_the_limit(peer);
    join(peer);
}

static void closed_standard_streams_stay_free(void) {
    struct peer peer = spawn("peer", respond);
    int errors = dup(2);
    CHECK(close(0) == 0 && close(1) == 0 && close(2) == 0);
    converse(peer);
    bool are_free = fcntl(0, F_GETFD) < 0 && fcntl(1, F_GETFD) < 0 && fcntl(2, F_GETFD) < 0;
    CHECK(dup2(errors, 2) == 2 && are_free);
    join(peer);
}

static void send_late(struct peer parent) {
    greet(parent);
    sleep(3);
    send_pattern(parent, 1, 8);
    work_until_nudged(parent);
}

static void a_wait_sleeps_until_a_message_comes(void) {
    struct peer sender = spawn("sender", send_late);
    greet(sender);
    clock_t before = clock();
    uint64_t began = now();
    receive_pattern(sender, 1, 8);
    CHECK(now() - began < PATIENCE / 2 && clock() - before < CLOCKS_PER_SEC);
    dismiss(sender);
}

static void take_after_a_fork(struct peer parent) {
    greet(parent);
    await_nudge(parent);
    receive_pattern(parent, 1, MIB);
    put_and_get(take_offer(parent), 0, 2, 8);
    await_nudge(parent);
    put_and_get(take_offer(parent), 0, 3, MIB);
    converse(parent);
}

static void fork_and_scribble(unsigned char *bytes) {
    pid_t child = fork_bound();
    if (child == 0) _exit(memset(bytes, 0, MIB) != bytes);
    CHECK(wait_status(child, 0) == 0);
}

static void fork_leaves_registered_pages_with_the_parent(void) {
    struct peer peer = spawn("peer", take_after_a_fork);
    unsigned char *bytes = pattern(1, MIB);
    greet(peer);
    PENDING(tagwire_send(worker, peer.endpoint, KEY(1), bytes, MIB, &request));
    fork_and_scribble(bytes);
    nudge(peer);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    struct exposed window = expose(MIB);
    offer(peer, window.region);
    await_word(window.bytes, 1);
    fork_and_scribble(window.bytes);
    window.bytes[MIB - 1] = 0;
    nudge(peer);
    offer(peer, window.region);
    respond(peer);
    check_pattern(window.bytes, 3, MIB);
    join(peer);
}

int main(void) {
    RUN(a_low_limit_falls_back(64, "tcp ("));
    RUN(a_low_limit_falls_back(1024, "verbs ("));
    RUN_ON_VERBS(a_failed_connection_fails_one_peer());
    RUN_ON_VERBS(an_address_without_verbs_is_refused());
    RUN(a_peer_without_verbs_gets_tcp(true));
    RUN(a_peer_without_verbs_gets_tcp(false));
    RUN_ON_VERBS(a_killed_peer_fails_alone());
    RUN_ON_VERBS(a_stale_key_fails_and_the_peer_goes_on());
    RUN_ON_VERBS(completed_sends_survive_an_orderly_exit());
    RUN_ON_VERBS(completed_sends_survive_exit(false));
    RUN_ON_VERBS(completed_sends_survive_exit(true));
    RUN_ON_VERBS(processes_that_owe_each_other_exit());
    RUN_ON_VERBS(an_exit_does_not_wait_for_a_dead_peer());
    RUN_ON_VERBS(a_flush_to_a_dead_peer_fails(true, 8));
    RUN_ON_VERBS(a_flush_to_a_dead_peer_fails(false, MIB));
    RUN_ON_VERBS(a_lack_of_descriptors_is_named_on_both_sides());
    RUN_ON_VERBS(closed_standard_streams_stay_free());
    RUN_ON_VERBS(a_wait_sleeps_until_a_message_comes());
    RUN_ON_VERBS(fork_leaves_registered_pages_with_the_parent());
    return failures != 0;
}
