/* Groups through the C API, with no launcher: bad input, sleep, a member's death, and what a group
 * takes from the kernel. */
#include "usage.h"

static const tagwire_reduction SUM = {
    .size = sizeof SUM, .op = TAGWIRE_OP_ADD, .type = TAGWIRE_TYPE_FLOAT64};

static int rank;

/* The parent has rank 0, and its child rank 1. */
static tagwire_group pair_with(struct peer other, uint64_t id) {
    tagwire_endpoint members[2];
    tagwire_group group;
    members[rank] = endpoint_to(worker, worker);
    members[!rank] = other.endpoint;
    OK(tagwire_group_create(worker, members, 2, KEY(id), &group));
    return group;
}

static void become_child(int unused) { (void)unused, rank = 1; }

static struct peer spawn_member(void (*body)(struct peer)) {
    return spawn_after(become_child, 0, "member", body);
}

static void sum(tagwire_group group, size_t count) {
    double *words = (double *)blank(8 * count);
    for (size_t i = 0; i < count; i++) words[i] = i + rank;
    OK(tagwire_allreduce(worker, group, words, words, count, &SUM, NULL));
    for (size_t i = 0; i < count; i++) CHECK(words[i] == 2 * i + 1);
    free(words);
}

static void bad_input_is_refused_and_the_group_still_works(void) {
#define INVALID(call, why) REFUSED(call, TAGWIRE_ERROR_INVALID_ARGUMENT, why)
    tagwire_endpoint own = alone(), twice[] = {own, own};
    tagwire_group group, other;
    tagwire_reduction swap = SUM;
    double word = 7, result = 0;
    swap.op = TAGWIRE_OP_SWAP;
    INVALID(tagwire_group_create(worker, twice, 2, KEY(1), &group), "twice");
    INVALID(tagwire_group_create(worker, twice, 0, KEY(1), &group), "not among");
    INVALID(tagwire_group_create(worker, NULL, 1, KEY(1), &group), "members");
    OK(tagwire_group_create(worker, &own, 1, KEY(1), &group));
    INVALID(tagwire_group_create(worker, &own, 1, KEY(1), &other), "same id");
    INVALID(tagwire_barrier(worker, 0, NULL), "zero");
    INVALID(tagwire_broadcast(worker, group, &word, 8, 1, NULL), "root");
    INVALID(tagwire_broadcast(worker, group, NULL, 8, 0, NULL), "null");
    INVALID(tagwire_allgatherv(worker, group, &word, 8, NULL, NULL), "blocks");
    INVALID(tagwire_allreduce(worker, group, &word, &result, 1, NULL, NULL), "reduction");
    INVALID(tagwire_allreduce(worker, group, &word, &result, 1, &swap, NULL), "swap");
    EXPECT(tagwire_allreduce(worker, group, &word, &result, UINT64_MAX, &SUM, NULL),
           TAGWIRE_ERROR_INVALID_ARGUMENT);
    OK(tagwire_allreduce(worker, group, &word, &result, 1, &SUM, NULL));
    CHECK(result == 7);
    OK(tagwire_group_destroy(worker, group));
    INVALID(tagwire_barrier(worker, group, NULL), "destroyed");
}

static void sum_late(struct peer other) {
    tagwire_group group = pair_with(other, 1);
    for (int turn = 0; turn < 6; turn++) {
        if (turn % 2 == rank) doze();
        sum(group, turn < 4 ? 1 : MIB / 8);
    }
    OK(tagwire_group_destroy(worker, group));
}

/* An idle worker also wakes by itself, but only after seconds. */
static void a_sleeping_member_is_woken(void) {
    struct peer child = spawn_member(sum_late);
    uint64_t started = now();
    sum_late(child);
    CHECK(getenv("UNDER") || now() - started < PATIENCE / 4);
    join(child);
}

static int sums_before_death;

static void sum_and_die(struct peer parent) {
    tagwire_group group = pair_with(parent, 1);
    for (int i = 0; i < sums_before_death; i++) sum(group, 1);
    doze();
    _exit(0);
}

static void a_dead_member_fails_the_group(int sums) {
    sums_before_death = sums;
    struct peer child = spawn_member(sum_and_die);
    tagwire_group group = pair_with(child, 1);
    struct counted first = COUNTED, second = COUNTED;
    for (int i = 0; i < sums; i++) sum(group, 1);
    PENDING(tagwire_barrier(worker, group, &first.request));
    PENDING(tagwire_barrier(worker, group, &second.request));
    REFUSED(await_counted(&first), TAGWIRE_ERROR_PEER_LOST, "member 1");
    EXPECT(await_counted(&second), TAGWIRE_ERROR_PEER_LOST);
    REFUSED(tagwire_barrier(worker, group, NULL), TAGWIRE_ERROR_PEER_LOST, "member 1");
    join(child);
}

static long shared_kib(void) {
    char line[200];
    long found = -1;
    FILE *status = fopen("/proc/self/status", "re");
    while (fgets(line, sizeof line, status)) sscanf(line, "RssShmem: %ld", &found);
    fclose(status);
    CHECK(found >= 0);
    return found;
}

static void use_many_groups(struct peer other) {
    enum { GROUPS = 2000 };
    static tagwire_group groups[GROUPS];
    greet(other);
    int descriptors = usage().descriptors;
    long before = shared_kib();
    for (int i = 0; i < GROUPS; i++) groups[i] = pair_with(other, i);
    CHECK(shared_kib() == before);
    for (int i = 0; i < GROUPS; i++) sum(groups[i], i % 4 ? 1 : 64 * KIB);
    /* A segment may be on its way through a socket. */
    CHECK(usage().descriptors <= descriptors + 2);
    /* Each member has a page a group, and keeps up to 16 MiB for long data. */
    CHECK(shared_kib() - before < GROUPS * 8 + 40 * 1024);
    for (int i = 0; i < GROUPS; i++) OK(tagwire_group_destroy(worker, groups[i]));
    greet(other);
    CHECK(shared_kib() - before < 2048);
    greet(other);
}

static void groups_take_little_memory_and_no_descriptors(void) {
    skip_under("qemu", "qemu ignores MADV_REMOVE");
    struct peer child = spawn_member(use_many_groups);
    use_many_groups(child);
    join(child);
}

static void stay_away(struct peer parent) { await_nudge(parent); }

static void destroying_the_worker_cancels(void) {
    struct peer child = spawn_member(stay_away);
    struct counted barrier = COUNTED;
    PENDING(tagwire_barrier(worker, pair_with(child, 1), &barrier.request));
    tagwire_worker_destroy(worker);
    worker = NULL;
    CHECK(barrier.completions == 1 && barrier.request.result.status == TAGWIRE_ERROR_CANCELLED);
    nudge(child);
    join(child);
}

int main(void) {
    RUN(bad_input_is_refused_and_the_group_still_works());
    RUN(a_sleeping_member_is_woken());
    RUN(a_dead_member_fails_the_group(0));
    RUN(a_dead_member_fails_the_group(3));
    RUN(groups_take_little_memory_and_no_descriptors());
    RUN(destroying_the_worker_cancels());
    return failures;
}
