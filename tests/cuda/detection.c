/* Finding the driver, leaving it alone, and telling the kinds of memory apart. */
#include "support.h"

#include <sys/mman.h>

static uint64_t kind_at(const void *pointer) {
    tagwire_memory kind = 99;
    OK(tagwire_memory_query(worker, pointer, &kind));
    return kind;
}

static void check_refused(const tagwire_data *data) {
    EXPECT(tagwire_send_data(worker, peer.endpoint, KEY(1), data, 0, &request),
           TAGWIRE_ERROR_INVALID_ARGUMENT);
    EXPECT(tagwire_receive_data(worker, FROM(peer.endpoint, 1), data, &request),
           TAGWIRE_ERROR_INVALID_ARGUMENT);
}

static void check_false_claims_are_refused(void) {
    struct buffer host = zeroed(PAGEABLE, SHORT);
    check_refused(WHOLE(host, .memory = TAGWIRE_MEMORY_DEVICE));
    check_refused(WHOLE(host, .memory = TAGWIRE_MEMORY_MANAGED));
    check_refused(WHOLE(host, .memory = 4));
    check_refused(WHOLE(host, .after_stream = 2));
}

static void work_without_cuda(void) {
    split();
    make_workers();
    CHECK(tagwire_worker_has_cuda(worker) == 0);
    CHECK(kind_at(&peer) == TAGWIRE_MEMORY_HOST);
    exercise(PAGEABLE);
    CHECK(!*tagwire_last_error());
    check_false_claims_are_refused();
}

static void no_driver_means_no_error_and_no_output(void) {
    char text[1024] = "";
    int output = memfd_create("output", 0);
    pid_t child = fork_bound();
    if (child == 0) {
        CHECK(dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0);
        work_without_cuda();
        end_case();
    }
    int status = wait_status(child, 0);
    if (pread(output, text, sizeof text - 1, 0) || status) FAIL("status %d: %s", status, text);
}

static void an_old_driver_counts_as_none(void) {
    CHECK(cuda_load());
    standin->version = 11030;
    work_without_cuda();
    CHECK_COUNT(standin->pointer_queries, ==, 0);
}

static void check_not_started(void) {
    CHECK(cuda_load());
    CU_EXPECT(cu.DeviceGetCount(&(int){0}), CUDA_ERROR_NOT_INITIALIZED);
}

static void cuda_may_start_after_the_worker(void) {
    split();
    make_workers();
    CHECK(tagwire_worker_has_cuda(worker) == 1);
    CHECK(kind_at(&peer) == TAGWIRE_MEMORY_HOST);
    exercise(PAGEABLE);
    check_false_claims_are_refused();
    check_not_started();

    int active;
    CU(cu.Init(0));
    exercise(PAGEABLE);
    CU(cu.DevicePrimaryCtxGetState(0, &(unsigned){0}, &active));
    CHECK(!active && !current_context());

    use_device(0);
    exercise(DEVICE);
}

static void a_peer_with_a_gpu_does_not_start_cuda_here(bool gpu_is_first) {
    split();
    make_workers();
    bool has_gpu = first == gpu_is_first;
    if (has_gpu) use_device(0);
    exercise(has_gpu ? DEVICE : PAGEABLE);
    if (!has_gpu) check_not_started();
}

static void the_query_tells_each_kind(enum kind kind, uint64_t wanted) {
    use_device(0);
    alone();
    struct buffer it = zeroed(kind, SHORT);
    CHECK(kind_at(it.start) == wanted && kind_at(it.start + SHORT - 1) == wanted);
    CHECK(kind_at(NULL) == TAGWIRE_MEMORY_HOST);
    EXPECT(tagwire_memory_query(worker, it.start, NULL), TAGWIRE_ERROR_INVALID_ARGUMENT);
    discard(it);
}

static void an_address_may_change_its_kind(void) {
    pair();
    for (uint64_t tag = 0; tag < 4; tag += 2) {
        void *start = cuda_allocate_managed(LONG);
        CHECK(kind_at(start) == TAGWIRE_MEMORY_MANAGED);
        if (first) cuda_copy(start, pattern(tag, LONG), LONG);
        pass_bytes(start, tag, LONG);
        CU(cu.MemFree(start));

        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
        CHECK(mmap(start, LONG, PROT_READ | PROT_WRITE, flags, -1, 0) == start);
        CHECK(kind_at(start) == TAGWIRE_MEMORY_HOST);
        long copies = standin->async_copies;
        if (first) memcpy(start, pattern(tag + 1, LONG), LONG);
        pass_bytes(start, tag + 1, LONG);
        check_pattern(start, tag + 1, LONG);
        CHECK_COUNT(standin->async_copies, ==, copies);
        CHECK(munmap(start, LONG) == 0);
    }
}

static void pass_stated(enum kind kind, uint64_t stated, size_t length) {
    struct buffer it = first ? filled(kind, 1, length) : zeroed(kind, length);
    const tagwire_data *data = WHOLE(it, .memory = stated);
    pass_data(data);
    check_buffer(it, 1);
    discard(it);
}

static void the_caller_may_state_the_kind(size_t length) {
    pair();
    pass_stated(PAGEABLE, TAGWIRE_MEMORY_HOST, length);
    pass_stated(PINNED, TAGWIRE_MEMORY_HOST, length);
    if (standin) CHECK_COUNT(standin->pointer_queries, ==, 0);
    pass_stated(DEVICE, TAGWIRE_MEMORY_DEVICE, length);
    pass_stated(MANAGED, TAGWIRE_MEMORY_MANAGED, length);
    check_false_claims_are_refused();
}

static void only_memory_that_could_be_unmapped_is_asked_about(void) {
    static unsigned char fixed[8];
    unsigned char stack[8], *heap = malloc(8);
    unsigned char *mapped =
        mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char *const places[] = {fixed, stack, heap, mapped};
    pair();
    for (uint64_t tag = 0; tag < 4; tag++) {
        CHECK_COUNT(standin->pointer_queries, ==, 0);
        if (first) memcpy(places[tag], pattern(tag, 8), 8);
        pass_bytes(places[tag], tag, 8);
        check_pattern(places[tag], tag, 8);
    }
    CHECK_COUNT(standin->pointer_queries, >, 0);
    long queries = standin->pointer_queries;
    CHECK(kind_at(sbrk(0)) == TAGWIRE_MEMORY_HOST);
    CHECK_COUNT(standin->pointer_queries, >, queries);
    free(heap);
}

static void host_memory_that_only_a_gpu_may_touch_is_staged(void) {
    pair();
    struct buffer it = {MAPPED, NULL, LONG, 0};
    it.start =
        map_granules_at(CU_MEM_LOCATION_TYPE_HOST_NUMA, 0, LONG + 2 * GUARD, &it.mapped) + GUARD;
    cuda_copy(it.start - GUARD, blank(it.mapped), it.mapped);
    if (first) cuda_copy(it.start, pattern(1, LONG), LONG);
    CHECK(kind_at(it.start) == TAGWIRE_MEMORY_DEVICE);
    pass_bytes(it.start, 1, LONG);
    check_buffer(it, 1);
}

static void a_failing_query_stops_only_device_memory(void) {
    pair();
    struct buffer device = zeroed(DEVICE, SHORT), pinned = filled(PINNED, 1, SHORT);
    standin->refuse_queries = true;
    pass_bytes(pinned.start, 1, SHORT);
    EXPECT(send_from(device.start, 2, SHORT), TAGWIRE_ERROR_DEVICE);
    standin->refuse_queries = false;
    discard(pinned);
}

static void the_setting_turns_cuda_off(void) {
    tagwire_context *context;
    set("TAGWIRE_CUDA", "maybe");
    REFUSED(tagwire_context_create(NULL, &context), TAGWIRE_ERROR_INVALID_SETTING, "staged");
    set("TAGWIRE_CUDA", "off");
    pair();
    CHECK(tagwire_worker_has_cuda(worker) == 0);
    CHECK(kind_at(cuda_allocate(KIB)) == TAGWIRE_MEMORY_HOST);
    exercise(PINNED);
    if (standin) CHECK_COUNT(standin->pointer_queries, ==, 0);
}

void no_driver_cases(void) {
    CASE(EVERYWHERE, NO_DRIVER, no_driver_means_no_error_and_no_output());
}

void detection_cases(void) {
    CASE(DEFAULT, STANDIN, an_old_driver_counts_as_none());
    CASE(EVERYWHERE, ANY_DRIVER, cuda_may_start_after_the_worker());
    CASE(EVERYWHERE, ANY_DRIVER, a_peer_with_a_gpu_does_not_start_cuda_here(true));
    CASE(EVERYWHERE, ANY_DRIVER, a_peer_with_a_gpu_does_not_start_cuda_here(false));
    CASE(DEFAULT, ANY_DRIVER, the_query_tells_each_kind(PAGEABLE, TAGWIRE_MEMORY_HOST));
    CASE(DEFAULT, ANY_DRIVER, the_query_tells_each_kind(PINNED, TAGWIRE_MEMORY_HOST));
    CASE(DEFAULT, ANY_DRIVER, the_query_tells_each_kind(DEVICE, TAGWIRE_MEMORY_DEVICE));
    CASE(DEFAULT, ANY_DRIVER, the_query_tells_each_kind(MANAGED, TAGWIRE_MEMORY_MANAGED));
    CASE(DEFAULT, POOLS, the_query_tells_each_kind(POOLED, TAGWIRE_MEMORY_DEVICE));
    CASE(DEFAULT, VIRTUAL_MEMORY, the_query_tells_each_kind(MAPPED, TAGWIRE_MEMORY_DEVICE));
    CASE(DEFAULT, STANDIN, an_address_may_change_its_kind());
    CASE(DEFAULT | TCP_ONLY, ANY_DRIVER, the_caller_may_state_the_kind(SHORT));
    CASE(DEFAULT | TCP_ONLY, ANY_DRIVER, the_caller_may_state_the_kind(LONG));
    CASE(DEFAULT, STANDIN, only_memory_that_could_be_unmapped_is_asked_about());
    CASE(DEFAULT, STANDIN, host_memory_that_only_a_gpu_may_touch_is_staged());
    CASE(DEFAULT, STANDIN, a_failing_query_stops_only_device_memory());
    CASE(DEFAULT, ANY_DRIVER, the_setting_turns_cuda_off());
}
