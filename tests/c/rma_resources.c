/* Regions leak no descriptor, mapping or thread; running out of descriptors and forking do no harm.
 */
#include "rma.h"
#include "usage.h"
#include <sys/resource.h>

enum { LIMIT = 256 };

static struct exposed expose_on(tagwire_worker *owner) {
    tagwire_worker *origin = worker;
    worker = owner;
    struct exposed it = expose(64 * KIB);
    worker = origin;
    return it;
}

static void destroying_workers_returns_everything(void) {
    struct usage before = usage();
    for (int cycle = 0; cycle < 10; cycle++) {
        tagwire_worker *owner = new_worker("owner");
        alone();
        put_and_get(open_region(owner, expose_on(owner).region), 0, 1, 64 * KIB);
        struct usage during = usage();
        CHECK(during.threads > before.threads && during.inheritable == before.inheritable);
        tagwire_worker_destroy(cycle % 2 ? worker : owner);
        tagwire_worker_destroy(cycle % 2 ? owner : worker);
        worker = NULL;
    }
    await_usage(before);
}

static void regions_and_remotes_leave_nothing(void) {
    tagwire_worker *owner = new_worker("owner");
    struct usage before;
    alone();
    for (int cycle = 0; cycle < 50; cycle++) {
        tagwire_region region = expose_on(owner).region;
        tagwire_remote remote = open_region(owner, region);
        put_and_get(remote, 0, cycle, 64 * KIB);
        OK(cycle % 2 ? tagwire_remote_close(worker, remote)
                     : tagwire_region_destroy(owner, region));
        OK(cycle % 2 ? tagwire_region_destroy(owner, region)
                     : tagwire_remote_close(worker, remote));
        if (cycle == 0) before = usage();
    }
    await_usage(before);
    tagwire_worker_destroy(owner);
}

static void visit(struct peer target) {
    tagwire_remote remote = take_offer(target);
    put_and_get(remote, 8, 1, 64 * KIB);
    fetch_and_add(remote, 0, 1);
}

static void departed_origins_leave_nothing(void) {
    skip_under("qemu", "qemu has no robust futexes, so the helper unmaps its own during the count");
    alone();
    struct exposed it = expose(MIB);
    struct usage before = usage();
    for (int cycle = 0; cycle < 10; cycle++) {
        struct peer origin = spawn("origin", visit);
        offer(origin, it.region);
        join(origin);
    }
    CHECK(load(it.bytes) == 10);
    /* TCP starts a thread of its own on need. */
    before.threads = usage().threads;
    await_usage(before);
}

static int hoard[LIMIT], held;

static void take_all_descriptors(void) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = LIMIT;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    while (held < LIMIT && (hoard[held] = dup(STDERR_FILENO)) >= 0) held++;
}

static void give_back(int count) {
    for (; count > 0 && held > 0; count--) close(hoard[--held]);
}

static void offer_four(struct peer origin) {
    for (int i = 0; i < 4; i++) offer(origin, expose(MIB).region);
    await_nudge(origin);
}

static void memory_that_cannot_be_mapped_is_still_reached(void) {
    NEED_DESCRIPTOR_LIMITS();
    struct peer target = spawn("target", offer_four);
    tagwire_remote first = take_offer(target), second = take_offer(target),
                   third = take_offer(target), fourth = take_offer(target);
    void *pointer;
    put_and_get(first, 0, 1, MIB);
    take_all_descriptors();
    OK(tagwire_remote_pointer(worker, fourth, PATIENCE, &pointer));
    CHECK(pointer);
    /* That took the library's reserve, which is of no use once it lies above the limit. */
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){STDERR_FILENO + 1, limit.rlim_max}) == 0);
    put_and_get(second, 8, 2, MIB - 8);
    CHECK(fetch_and_add(second, 0, 5) == 0 && fetch_and_add(second, 0, 0) == 5);
    OK(tagwire_remote_pointer(worker, second, PATIENCE, &pointer));
    CHECK(!pointer && setrlimit(RLIMIT_NOFILE, &limit) == 0);
    give_back(LIMIT);
    OK(tagwire_remote_pointer(worker, third, PATIENCE, &pointer));
    CHECK(pointer);
    dismiss(target);
}

/* With each number to spare, until there are enough for the memory and for the service. */
static void a_region_that_cannot_be_made_leaves_nothing(void) {
    tagwire_region region;
    void *start;
    alone();
    take_all_descriptors();
    for (int spare = 0; tagwire_region_allocate(worker, 8, TAGWIRE_RIGHT_ALL, &start, &region);) {
        CHECK_TEXT(tagwire_last_error(), "ulimit -n");
        int before = held;
        take_all_descriptors();
        CHECK(held == before + spare && spare < 20);
        give_back(++spare);
    }
    give_back(LIMIT);
    put_and_get(open_region(worker, region), 0, 1, 8);
}

static void a_target_that_ran_out_serves_again(void) {
    NEED_DESCRIPTOR_LIMITS();
    struct peer origin = spawn("origin", visit);
    struct exposed it = expose(MIB);
    take_all_descriptors();
    offer(origin, it.region);
    doze();
    give_back(LIMIT);
    join(origin);
    CHECK(load(it.bytes) == 1);
}

enum { FORKS = 30 };

static void fork_a_child(bool destroys) {
    pid_t child = fork_bound();
    if (child == 0) {
        if (destroys) tagwire_worker_destroy(worker);
        _exit(0);
    }
    CHECK(wait_status(child, 0) == 0);
}

static void count_and_fork(struct peer target) {
    tagwire_remote remote = take_offer(target);
    for (uint64_t round = 0; round < FORKS; round++) {
        put_and_get(remote, 8, round, 64 * KIB);
        CHECK(fetch_and_add(remote, 0, 1) == round);
        fork_a_child(round % 2);
    }
}

static void both_sides_fork(void) {
    struct peer origin = spawn("origin", count_and_fork);
    struct exposed it = expose(MIB);
    offer(origin, it.region);
    for (int round = 0; round < FORKS; round++) {
        await_word(it.bytes, round);
        fork_a_child(round % 2);
    }
    join(origin);
    check_pattern(it.bytes + 8, FORKS - 1, 64 * KIB);
}

static void update_misaligned_elements(struct peer target) {
    tagwire_remote remote = take_offer(target);
    tagwire_data *operands = DATA(.start = pattern(1, MIB), .length = MIB);
    for (uint64_t end = now() + PATIENCE; !is_readable(&target.channel);) {
        OK(flushed(tagwire_accumulate(worker, AT(.remote = remote, .offset = 1), TAGWIRE_OP_ADD,
                                      TAGWIRE_TYPE_UINT16, operands, NULL, NULL)));
        CHECK(now() < end);
    }
}

/* The parent's thread is in the middle of such updates, and is not there in the child. */
static void a_child_can_update_misaligned_elements(void) {
    NEED_THREADS_AFTER_FORK();
    struct peer origin = spawn("origin", update_misaligned_elements);
    struct exposed it = expose(2 * MIB);
    offer(origin, it.region);
    await_word(it.bytes, 1);
    for (int round = 0; round < FORKS; round++) {
        pid_t child = fork_bound();
        if (child == 0) {
            alarm(5);
            alone();
            fetch_and_add(open_region(worker, expose(16).region), 1, 1);
            _exit(0);
        }
        CHECK(wait_status(child, 0) == 0);
    }
    dismiss(origin);
}

int main(void) {
    RUN_EVERYWHERE(destroying_workers_returns_everything());
    RUN_EVERYWHERE(regions_and_remotes_leave_nothing());
    RUN_ON(CMA, ALLOCATED, departed_origins_leave_nothing());
    RUN_ON(TCP, REGISTERED, departed_origins_leave_nothing());
    RUN_ON(SHM, ALLOCATED, memory_that_cannot_be_mapped_is_still_reached());
    RUN_ON(ALWAYS_CMA, ALLOCATED, memory_that_cannot_be_mapped_is_still_reached());
    RUN_ON(SHM, ALLOCATED, a_region_that_cannot_be_made_leaves_nothing());
    RUN_ON(SHM, ALLOCATED, a_target_that_ran_out_serves_again());
    RUN_ON(TCP, REGISTERED, a_target_that_ran_out_serves_again());
    RUN_EVERYWHERE(both_sides_fork());
    RUN_ON(SHM, REGISTERED, a_child_can_update_misaligned_elements());
    return failures;
}
