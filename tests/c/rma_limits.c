/* A flush to a dead target fails, queues of accesses stay short, and regions take memory as it is
 * touched. */
#include "rma.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

static tagwire_status flush_endpoint(struct peer peer) {
    return finish(tagwire_endpoint_flush(worker, peer.endpoint, 0, &request), &request);
}

/* No call makes progress between the death and the flush. */
static void a_flush_to_a_dead_target_fails(bool puts_first, bool flushes_all) {
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    put_and_get(remote, 0, 1, 8);
    OK(flush_endpoint(target));
    CHECK(kill(target.pid, SIGKILL) == 0);
    wait_status(target.pid, 0);
    if (path == TCP) {
        /* Only the socket tells, and it is looked at once for each tick of the clock. */
        doze();
    } else {
        skip_under("qemu", "qemu has no robust futexes");
    }
    tagwire_status status =
        puts_first ? tagwire_put(worker, remote, 0, "8 bytes", 8, NULL) : TAGWIRE_OK;
    if (status >= 0) status = flushes_all ? flush() : flush_endpoint(target);
    EXPECT(status, TAGWIRE_ERROR_PEER_LOST);
}

static long peak_kib(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss;
}

static void resume_later(pid_t target) {
    if (fork_bound() == 0) {
        usleep(500 * 1000);
        _exit(kill(target, SIGCONT));
    }
}

static void updates_for_a_slow_target_take_flat_memory(void) {
    enum { UPDATES = 400000 };
    skip_under("valgrind", "valgrind's own memory would count");
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    static const uint64_t one = 1;
    put_and_get(remote, 8, 1, 8);
    stop(target);
    resume_later(target.pid);
    long before = peak_kib();
    for (int i = 0; i < UPDATES; i++)
        CHECK(tagwire_atomic(worker, remote, 0, TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64, &one, NULL,
                             NULL, NULL) >= 0);
#ifndef __SANITIZE_ADDRESS__
    CHECK(peak_kib() - before < 16 * 1024);
#endif
    (void)before;
    CHECK(fetch_and_add(remote, 0, 0) == UPDATES);
    dismiss(target);
}

/* Only this process would let the target go on, so the queue has to grow. */
static void updates_for_a_stopped_target_do_not_hang(void) {
    enum { UPDATES = 7000 };
    struct peer target = spawn("target", offer_and_stand_by);
    tagwire_remote remote = take_offer(target);
    static const uint64_t one = 1;
    stop(target);
    for (int i = 0; i < UPDATES; i++)
        CHECK(tagwire_atomic(worker, remote, 0, TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64, &one, NULL,
                             NULL, NULL) >= 0);
    resume(target);
    CHECK(fetch_and_add(remote, 0, 0) == UPDATES);
    dismiss(target);
}

static void only_touched_pages_take_memory(void) {
    size_t page = sysconf(_SC_PAGESIZE), pages = 256 * MIB / page, resident = 0;
    alone();
    unsigned char *bytes = expose(pages * page).bytes, *states = blank(pages + 1);
    bytes[100 * MIB] = 1;
    CHECK(mincore(bytes - (uintptr_t)bytes % page, pages * page, states) == 0);
    for (size_t i = 0; i < pages; i++) resident += states[i] & 1;
    CHECK(resident > 0 && resident * page <= 8 * MIB);
}

static void more_than_the_machine_has_is_refused(void) {
    struct sysinfo machine;
    tagwire_region region;
    void *start;
    alone();
    CHECK(sysinfo(&machine) == 0);
    size_t length = 4 * (machine.totalram + machine.totalswap) * machine.mem_unit;
    if (mmap(NULL, length, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
        skip("this kernel grants any amount of memory");
    REFUSED(tagwire_region_allocate(worker, length, TAGWIRE_RIGHT_ALL, &start, &region),
            TAGWIRE_ERROR_RESOURCE, "memory");
}

static void a_limit_on_files_is_an_error_and_no_signal(void) {
    tagwire_region region;
    void *start;
    alone();
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8 * MIB, 8 * MIB}) == 0);
    REFUSED(tagwire_region_allocate(worker, 16 * MIB, TAGWIRE_RIGHT_ALL, &start, &region),
            TAGWIRE_ERROR_RESOURCE, "ulimit -f");
}

int main(void) {
    RUN_EVERYWHERE(a_flush_to_a_dead_target_fails(false, false));
    RUN_EVERYWHERE(a_flush_to_a_dead_target_fails(true, false));
    RUN_EVERYWHERE(a_flush_to_a_dead_target_fails(true, true));
    RUN_ON(CMA, REGISTERED, updates_for_a_slow_target_take_flat_memory());
    RUN_ON(TCP, REGISTERED, updates_for_a_slow_target_take_flat_memory());
    RUN_ON(CMA, REGISTERED, updates_for_a_stopped_target_do_not_hang());
    RUN_ON(SHM, ALLOCATED, only_touched_pages_take_memory());
    RUN(more_than_the_machine_has_is_refused());
    RUN(a_limit_on_files_is_an_error_and_no_signal());
    return failures;
}
