/* Traffic by peer and protocol, the worker's counters, and the summary at its end. */
#include "rma.h"
#include <sys/mman.h>

#define TALLY(tally, wanted_count, wanted_bytes) \
    CHECK((tally).count == (wanted_count) && (tally).bytes == (wanted_bytes))

static void respond_and_offer(struct peer parent) {
    respond(parent);
    offer_and_stand_by(parent);
}

static struct peer use_each_protocol(void) {
    struct peer peer = spawn("partner", respond_and_offer);
    converse(peer);
    tagwire_remote remote = take_offer(peer);
    for (int round = 0; round < 3; round++) {
        put_and_get(remote, 0, 1, 100);
        fetch_and_add(remote, 128, 1);
    }
    OK(finish(tagwire_stream_send(worker, peer.endpoint, "abc", 3, &request), &request));
    return peer;
}

static void traffic_is_counted(void) {
    struct peer other = spawn("other", greet), peer = use_each_protocol();
    greet(other);
    join(other);
    OK(tagwire_endpoint_close(worker, other.endpoint));
    idle_for(DOZE);
    tagwire_traffic traffic = {.size = sizeof traffic};
    OK(tagwire_endpoint_traffic(worker, peer.endpoint, &traffic));
    TALLY(traffic.short_messages, 1, LENGTHS[0]);
    TALLY(traffic.eager_messages, 1, LENGTHS[1]);
    TALLY(traffic.rendezvous_messages, 1, LENGTHS[2]);
    TALLY(traffic.stream_sends, 1, 3);
    TALLY(traffic.accesses, 9, 3 * 208);
    OK(tagwire_worker_traffic(worker, &traffic));
    TALLY(traffic.short_messages, 2, 16);
    dismiss(peer);
}

static void unexpected_memory_has_a_peak(void) {
    set("TAGWIRE_UNEXPECTED_BUDGET", "2k");
    struct peer self = {.endpoint = alone()};
    tagwire_counters counters = {.size = sizeof counters};
    send_pattern(self, 1, 3 * KIB);
    await_message(self, 1);
    receive_pattern(self, 1, 3 * KIB);
    OK(tagwire_worker_counters(worker, &counters));
    CHECK(counters.unexpected_bytes == 0 && counters.throttles == 1);
    CHECK(counters.peak_unexpected_bytes > 3 * KIB && counters.peak_unexpected_bytes < 4 * KIB);
}

static void newer_structs_work_and_cut_ones_do_not(void) {
    greet((struct peer){.endpoint = alone()});
    struct {
        tagwire_traffic known;
        uint64_t newer;
    } longer = {{.size = sizeof longer}, 7};
    tagwire_traffic shorter = {.size = 16};
    OK(tagwire_worker_traffic(worker, &longer.known));
    REFUSED(tagwire_worker_traffic(worker, &shorter), TAGWIRE_ERROR_INVALID_ARGUMENT,
            "size` is 16");
    CHECK(longer.known.size == sizeof longer && longer.newer == 0);
    TALLY(longer.known.short_messages, 1, 8);
    REFUSED(tagwire_worker_counters(worker, &(tagwire_counters){0}), TAGWIRE_ERROR_INVALID_ARGUMENT,
            "size");
    REFUSED(tagwire_worker_counters(worker, NULL), TAGWIRE_ERROR_INVALID_ARGUMENT,
            "`counters` is null");
    REFUSED(tagwire_worker_traffic(NULL, &shorter), TAGWIRE_ERROR_INVALID_ARGUMENT,
            "`worker` is null");
    REFUSED(tagwire_endpoint_traffic(worker, 99, &longer.known), TAGWIRE_ERROR_INVALID_ARGUMENT,
            "endpoint");
}

/* The peer has gone by then. */
static void the_summary_names_peer_and_path(const char *wanted) {
    char text[4096] = "";
    int saved = dup(STDERR_FILENO), file = memfd_create("stderr", 0);
    set("TAGWIRE_SUMMARY", "on");
    CHECK(dup2(file, STDERR_FILENO) >= 0);
    dismiss(use_each_protocol());
    tagwire_worker_destroy(worker);
    worker = NULL;
    CHECK(dup2(saved, STDERR_FILENO) >= 0 && pread(file, text, sizeof text - 1, 0) > 0);
    CHECK_TEXT(text, wanted);
    CHECK_TEXT(text,
               ": 1 short (8 B), 1 eager (30720 B), 1 rendezvous (1048577 B), 1 stream (3 B), "
               "9 one-sided (624 B)\n");
    CHECK_TEXT(text, "parent: fallbacks: 0 refused copies, 0 throttles\n");
}

int main(void) {
    RUN_EVERYWHERE(traffic_is_counted());
    RUN(unexpected_memory_has_a_peak());
    RUN(newer_structs_work_and_cut_ones_do_not());
    RUN_ON(SHM, ALLOCATED, the_summary_names_peer_and_path("parent: sent to partner by shm:"));
    RUN_ON(TCP, REGISTERED, the_summary_names_peer_and_path("parent: sent in all by tcp:"));
    return failures;
}
