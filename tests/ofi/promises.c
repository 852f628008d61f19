/* What must hold on libfabric although a provider moves data only while it is called, cancels
 * nothing, and may check no key. The environment picks the provider. */
#include "rma.h"

#include <pthread.h>
#include <sys/mman.h>

static struct peer meet_on_ofi(const char *name, void (*body)(struct peer)) {
    struct peer peer = spawn(name, body);
    greet(peer);
    CHECK_TEXT(path_to(peer), "ofi (");
    return peer;
}

static tagwire_counters counters(void) {
    tagwire_counters found = {.size = sizeof found};
    OK(tagwire_worker_counters(worker, &found));
    return found;
}

enum { LAST_WORDS = 60 };
static bool destroys_its_worker;

static void send_and_end(struct peer parent) {
    greet(parent);
    await_nudge(parent);
    for (int tag = 0; tag < LAST_WORDS; tag++) send_pattern(parent, tag, tag % 2 ? 8 : 4 * KIB);
    if (!destroys_its_worker) exit(0);
}

/* The receiver makes no call until the sender has ended. */
static void completed_sends_survive(bool by_destroying) {
    destroys_its_worker = by_destroying;
    struct peer child = meet_on_ofi("child", send_and_end);
    dismiss(child);
    for (int tag = 0; tag < LAST_WORDS; tag++) receive_next(child, tag, tag % 2 ? 8 : 4 * KIB);
}

static void start_sending_and_compute(struct peer parent) {
    struct transfer send;
    greet(parent);
    start_send(&send, parent, 1, 8 * MIB);
    take_turns(10);
    await_nudge(parent);
    end_send(&send);
}

static void a_computing_sender_is_read(void) {
    struct peer child = meet_on_ofi("child", start_sending_and_compute);
    receive_pattern(child, 1, 8 * MIB);
    CHECK(counters().bytes_read == 8 * MIB);
    dismiss(child);
}

static void send_late(struct peer parent) {
    greet(parent);
    await_nudge(parent);
    usleep(500000);
    send_pattern(parent, 1, 8);
    await_nudge(parent);
}

static uint64_t processor_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void a_waiting_worker_sleeps_and_wakes(void) {
    struct peer child = meet_on_ofi("child", send_late);
    uint64_t began = processor_time();
    nudge(child);
    receive_pattern(child, 1, 8);
    CHECK(processor_time() - began < 250 * MILLISECOND);
    dismiss(child);
}

static void bystander(struct peer parent) {
    greet(parent);
    respond(parent);
}

/* The victim is stopped first, so that the read is still under way when it dies. */
static void a_death_during_a_read_fails_only_that_peer(void) {
    struct peer other = spawn("other", bystander);
    struct peer victim = meet_on_ofi("victim", start_sending_and_compute);
    struct transfer receive;
    greet(other);
    await_message(victim, 1);
    stop(victim);
    start_receive(&receive, victim, 1, 8 * MIB);
    take_turns(100);
    CHECK(kill(victim.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(victim.pid, 0)));
    REFUSED(outcome(&receive), TAGWIRE_ERROR_PEER_LOST, "victim");
    converse(other);
    join(other);
}

/* The target takes its pages away as soon as the region has gone, so a late access would fault. */
static void offer_and_withdraw(struct peer origin) {
    greet(origin);
    for (int round = 0; round < 5; round++) {
        tagwire_region region;
        void *bytes =
            mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        OK(tagwire_region_register(worker, bytes, 4 * MIB, TAGWIRE_RIGHT_ALL, &region));
        offer(origin, region);
        await_nudge(origin);
        usleep(round * 700);
        OK(tagwire_region_destroy(worker, region));
        CHECK(mprotect(bytes, 4 * MIB, PROT_NONE) == 0);
    }
    respond(origin);
}

static void a_region_ends_under_its_origin(void) {
    struct peer target = meet_on_ofi("target", offer_and_withdraw);
    unsigned char *bytes = blank(4 * MIB);
    for (int round = 0; round < 5; round++) {
        tagwire_remote remote = take_offer(target);
        tagwire_counters before = counters();
        for (uint64_t end = now() + PATIENCE; counters().bytes_written == before.bytes_written ||
                                              counters().bytes_read == before.bytes_read;) {
            CHECK(now() < end);
            put_and_get(remote, 8, round, MIB);
        }
        nudge(target);
        tagwire_status status = TAGWIRE_OK;
        for (uint64_t end = now() + PATIENCE; status == TAGWIRE_OK;) {
            CHECK(now() < end);
            status = flushed(round % 2 ? tagwire_put(worker, remote, 0, bytes, 4 * MIB, NULL)
                                       : tagwire_get(worker, remote, 0, bytes, 4 * MIB, NULL));
        }
        CHECK(status != TAGWIRE_ERROR_PEER_LOST && status != TAGWIRE_ERROR_TIMED_OUT);
    }
    converse(target);
    join(target);
}

static void stay(struct peer parent) {
    greet(parent);
    await_nudge(parent);
}

/* The sender's buffer is registered for a peer that makes no call, and must come back at once. */
static void a_close_withdraws_a_send(void) {
    struct peer child = meet_on_ofi("child", stay);
    struct transfer send;
    start_send(&send, child, 1, MIB);
    take_turns(10);
    OK(tagwire_endpoint_disconnect(worker, child.endpoint, 0));
    EXPECT(outcome(&send), TAGWIRE_ERROR_CLOSED);
    dismiss(child);
}

static pid_t stopped;
static _Atomic bool was_continued;

static void *continue_later(void *unused) {
    sleep(7);
    was_continued = true;
    CHECK(kill(stopped, SIGCONT) == 0);
    return unused;
}

/* The peer has the rkey of the send's buffer, and could read it whenever it continues. */
static void a_close_waits_for_a_stopped_peer(void) {
    set("TAGWIRE_KEEPALIVE", "4s");
    struct peer child = meet_on_ofi("child", stay);
    struct transfer send;
    pthread_t thread;
    start_send(&send, child, 1, MIB);
    take_turns(10);
    stop(child);
    stopped = child.pid;
    CHECK(pthread_create(&thread, NULL, continue_later, NULL) == 0);
    OK(tagwire_endpoint_disconnect(worker, child.endpoint, 0));
    CHECK(was_continued && pthread_join(thread, NULL) == 0);
    EXPECT(outcome(&send), TAGWIRE_ERROR_CLOSED);
    dismiss(child);
}

static void send_what_is_lost(struct peer parent) {
    struct transfer receive;
    greet(parent);
    send_pattern(parent, 1, 13);
    start_receive(&receive, parent, 1, 8);
    REFUSED(outcome(&receive), TAGWIRE_ERROR_PEER_LOST, "has lost a message");
}

static void a_lost_message_fails_both_sides(void) {
    set("OFI_SHIM_SENDS", "lose");
    struct peer child = meet_on_ofi("child", send_what_is_lost);
    struct transfer receive;
    start_receive(&receive, child, 1, 13);
    EXPECT(outcome(&receive), TAGWIRE_ERROR_PEER_LOST);
    join(child);
}

/* The wait is longer than a lost peer's address stays with the provider. */
static void peers_come_and_go(void) {
    for (int round = 0; round < 3; round++) {
        struct peer child = meet_on_ofi("child", bystander);
        converse(child);
        join(child);
        idle_for(round == 1 ? 2200 * MILLISECOND : DOZE);
    }
}

static void loading_leaves_no_trace(void) {
    struct peer child = meet_on_ofi("child", bystander);
    static const int signals[] = {SIGABRT, SIGBUS, SIGILL, SIGSEGV, SIGTERM};
    for (size_t at = 0; at < COUNT(signals); at++) CHECK(signal(signals[at], SIG_DFL) == SIG_DFL);
    CHECK(!getenv("FI_MR_CACHE_MONITOR"));
    converse(child);
    join(child);
}

/* The arguments are the provider, and `short` or `full`. The provider shm has signal handlers,
 * reads a stopped peer's memory, and leaves a killed peer's file behind. */
int main(int count, char **arguments) {
    CHECK(count == 3);
    RUN(completed_sends_survive(false));
    RUN(a_computing_sender_is_read());
    RUN(a_region_ends_under_its_origin());
    if (!strcmp(arguments[2], "short")) return failures != 0;
    RUN(completed_sends_survive(true));
    RUN(a_waiting_worker_sleeps_and_wakes());
    RUN(a_close_withdraws_a_send());
    RUN(a_close_waits_for_a_stopped_peer());
    RUN(peers_come_and_go());
    if (getenv("OFI_SHIM")) RUN(a_lost_message_fails_both_sides());
    if (strcmp(arguments[1], "shm")) {
        RUN(a_death_during_a_read_fails_only_that_peer());
        RUN(loading_leaves_no_trace());
    }
    return failures != 0;
}
