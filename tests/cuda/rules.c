/* The driver's own rules, without Tagwire. Those that NVIDIA documents run on a real driver too. */
#include "support.h"
#include "hold.h"

#include <setjmp.h>

#define LAZY CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

static sigjmp_buf escape;

static void escape_fault(int number) { siglongjmp(escape, number); }

static uint64_t buffer_id(const void *start) {
    uint64_t id = 0;
    CU(cu.PointerGetAttributes(1, &(int){CU_POINTER_ATTRIBUTE_BUFFER_ID}, &(void *){&id}, start));
    return id;
}

static void export(const void *start) {
    CUipcMemHandle handle;
    CU(cu.IpcGetMemHandle(&handle, start));
    CHECK(write(peer.channel, &handle, sizeof handle) == sizeof handle);
}

static CUipcMemHandle exported(void) {
    CUipcMemHandle handle;
    CHECK(TEMP_FAILURE_RETRY(read(peer.channel, &handle, sizeof handle)) == sizeof handle);
    return handle;
}

static void rule_nothing_works_before_init(void) {
    int version;
    CHECK(cuda_load());
    CU(cu.DriverGetVersion(&version));
    CU_EXPECT(cu.DeviceGetCount(&(int){0}), CUDA_ERROR_NOT_INITIALIZED);
    CU_EXPECT(cu.CtxGetCurrent(&(CUcontext){0}), CUDA_ERROR_NOT_INITIALIZED);
}

static void rule_the_host_cannot_touch_device_memory(void) {
    use_device(0);
    volatile char *start = cuda_allocate(KIB);
    signal(SIGSEGV, escape_fault);
    if (!sigsetjmp(escape, true)) FAIL("read %d from device memory", *start);
}

static void rule_a_copy_reads_its_source_in_stream_order(void) {
    use_device(0);
    struct buffer from = zeroed(PINNED, KIB), to = zeroed(DEVICE, KIB);
    struct hold hold;
    CUevent event;
    CU(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    CU(cu.EventQuery(event));
    hold_stream(&hold, new_stream());
    CU(cu.MemcpyAsync(to.start, from.start, KIB, hold.stream));
    CU(cu.EventRecord(event, hold.stream));
    CU_EXPECT(cu.EventQuery(event), CUDA_ERROR_NOT_READY);
    memcpy(from.start, pattern(1, KIB), KIB);
    end_hold(&hold);
    CU(cu.EventQuery(event));
    check_buffer(to, 1);
    CU(cu.EventDestroy(event));
    discard(from);
}

static void rule_a_copy_finishes_late(void) {
    use_device(0);
    struct buffer from = filled(DEVICE, 1, KIB), to = zeroed(PINNED, KIB);
    CUstream stream = new_stream();
    standin->delay_us = A_WHILE / 1000;
    uint64_t start = now();
    CU(cu.MemcpyAsync(to.start, from.start, KIB, stream));
    CHECK(is_blank(to.start, KIB) || now() - start >= A_WHILE);
    CU(cu.StreamSynchronize(stream));
    CHECK(now() - start >= A_WHILE);
    check_buffer(to, 1);

    long before = standin->blocking_calls;
    CU(cu.MemcpyAsync(blank(KIB), from.start, KIB, stream));
    CHECK_COUNT(standin->blocking_calls, ==, before + 1);
    CU(cu.StreamDestroy(stream));
    discard(to);
}

static void rule_calls_need_the_right_context(void) {
    CUcontext primary = use_device(0), other;
    CUevent event;
    CU(cu.EventCreate(&event, CU_EVENT_DISABLE_TIMING));
    CU(cu.CtxSetCurrent(NULL));
    CU_EXPECT(cu.MemAlloc(&(void *){0}, KIB), CUDA_ERROR_INVALID_CONTEXT);
    CU_EXPECT(cu.StreamGetCtx(NULL, &other), CUDA_ERROR_INVALID_CONTEXT);
    CU(cu.CtxSetCurrent(primary));
    CU(cu.CtxCreate(&other, 0, 0));
    CU_EXPECT(cu.EventRecord(event, new_stream()), CUDA_ERROR_INVALID_HANDLE);
    CU(cu.CtxDestroy(other));
    CHECK(current_context() == primary);
    CU(cu.EventDestroy(event));
}

static void rule_foreign_and_dead_handles_are_refused(void) {
    CUcontext other;
    use_device(0);
    CUstream stream = new_stream();
    char *start = cuda_allocate(2 * KIB);
    CU(cu.CtxCreate(&other, 0, 0));
    CU_EXPECT(cu.MemcpyAsync(start, start + KIB, KIB, stream), CUDA_ERROR_INVALID_HANDLE);
    CU_EXPECT(cu.MemcpyAsync(start, start + KIB, KIB, NULL), CUDA_ERROR_INVALID_CONTEXT);
    CU(cu.CtxDestroy(other));
    CU_EXPECT(cu.CtxPushCurrent(other), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CU(cu.DevicePrimaryCtxReset(0));
    CU_EXPECT(cu.MemAlloc(&(void *){0}, KIB), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CU_EXPECT(cu.StreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    CHECK(buffer_id(start) == 0);
    own_misuses = 2;
}

static void rule_copies_keep_within_pitch_and_bounds(void) {
    use_device(0);
    char *from = cuda_allocate(4 * KIB), *to = cuda_allocate(4 * KIB);
    struct cuda_copy_2d copy = {{.type = CU_MEMORYTYPE_UNIFIED, .device = from, .pitch = 32},
                                {.type = CU_MEMORYTYPE_UNIFIED, .device = to, .pitch = 512},
                                64,
                                8};
    CHECK(cu.Memcpy2DAsync(&copy, NULL) != CUDA_SUCCESS);
    if (!standin) return;
    copy.from.pitch = 72;
    CU_EXPECT(cu.Memcpy2DAsync(&copy, NULL), CUDA_ERROR_INVALID_VALUE);
    copy.from.pitch = 64;
    CU(cu.Memcpy2DAsync(&copy, NULL));
    copy.height++;
    CU_EXPECT(cu.Memcpy2DAsync(&copy, NULL), CUDA_ERROR_INVALID_VALUE);
    CU_EXPECT(cu.MemcpyAsync(to, from + 1, 4 * KIB, NULL), CUDA_ERROR_INVALID_VALUE);
}

static void rule_new_memory_has_a_new_id_and_handle(void) {
    use_device(0);
    CUipcMemHandle old_handle = {0}, new_handle = {0};
    void *old = cuda_allocate(2 * MIB);
    uint64_t old_id = buffer_id(old);
    CU(cu.IpcGetMemHandle(&old_handle, old));
    CU(cu.MemFree(old));
    void *new = cuda_allocate(2 * MIB);
    CU(cu.IpcGetMemHandle(&new_handle, new));
    CHECK(buffer_id(new) != old_id && memcmp(&old_handle, &new_handle, sizeof old_handle));
    CHECK(!standin || new == old);
    CHECK(buffer_id(&old) == 0);
}

static void rule_only_plain_memory_is_exported(enum kind kind) {
    use_device(0);
    CHECK(cu.IpcGetMemHandle(&(CUipcMemHandle){0}, zeroed(kind, KIB).start - GUARD));
}

static void rule_a_handle_shares_memory_and_counts_references(void) {
    split();
    use_device(0);
    if (first) {
        struct buffer it = zeroed(DEVICE, 2 * MIB);
        CUipcMemHandle own;
        CU(cu.IpcGetMemHandle(&own, it.start - GUARD));
        CHECK(cu.IpcOpenMemHandle(&(void *){0}, own, LAZY) != CUDA_SUCCESS);
        export(it.start - GUARD);
        barrier();
        check_start(it, 1, KIB);
    } else {
        void *once, *twice;
        CUipcMemHandle handle = exported();
        CU(cu.IpcOpenMemHandle(&once, handle, LAZY));
        CU(cu.IpcOpenMemHandle(&twice, handle, LAZY));
        CHECK(once == twice);
        CU(cu.IpcCloseMemHandle(once));
        cuda_copy((char *)once + GUARD, pattern(1, KIB), KIB);
        CU(cu.IpcCloseMemHandle(once));
        CHECK(cu.IpcCloseMemHandle(once) != CUDA_SUCCESS);
        barrier();
    }
}

static void rule_an_open_handle_stands_in_the_way_of_others(void) {
    split();
    use_device(0);
    if (first) {
        void *start = cuda_allocate(MIB);
        export(start);
        barrier();
        CU(cu.MemFree(start));
        export(cuda_allocate(MIB));
        return;
    }
    void *stale, *fresh;
    CUcontext other;
    CUipcMemHandle old = exported();
    CU_EXPECT(cu.IpcOpenMemHandle(&stale, old, 0), CUDA_ERROR_INVALID_VALUE);
    CU(cu.IpcOpenMemHandle(&stale, old, LAZY));
    CU(cu.CtxCreate(&other, 0, 0));
    CU_EXPECT(cu.IpcOpenMemHandle(&fresh, old, LAZY), CUDA_ERROR_INVALID_CONTEXT);
    CU(cu.CtxDestroy(other));
    barrier();
    CUipcMemHandle new = exported();
    CU_EXPECT(cu.IpcOpenMemHandle(&fresh, new, LAZY), CUDA_ERROR_ALREADY_MAPPED);
    cuda_copy(blank(KIB), stale, KIB);
    own_misuses = 1;
    CU(cu.IpcCloseMemHandle(stale));
    CU_EXPECT(cu.IpcOpenMemHandle(&stale, old, LAZY), CUDA_ERROR_INVALID_HANDLE);
    CU(cu.IpcOpenMemHandle(&fresh, new, LAZY));
    CU(cu.IpcCloseMemHandle(fresh));
}

static void rule_a_capture_forbids_allocation_unless_relaxed(void) {
    use_device(0);
    CUstream stream = new_stream();
    int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CU(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CU(cu.ThreadExchangeStreamCaptureMode(&mode));
    CU(cu.MemAlloc(&(void *){0}, KIB));
    CU(cu.ThreadExchangeStreamCaptureMode(&mode));
    CHECK(cu.MemAlloc(&(void *){0}, KIB) != CUDA_SUCCESS);
    CHECK(cu.StreamEndCapture(stream, &(CUgraph){0}) != CUDA_SUCCESS);
    CU(cu.StreamDestroy(stream));
}

void rule_cases(void) {
    CASE(DEFAULT, ANY_DRIVER, rule_nothing_works_before_init());
    CASE(DEFAULT, ANY_DRIVER, rule_the_host_cannot_touch_device_memory());
    CASE(DEFAULT, ANY_DRIVER, rule_a_copy_reads_its_source_in_stream_order());
    CASE(DEFAULT, STANDIN, rule_a_copy_finishes_late());
    CASE(DEFAULT, ANY_DRIVER, rule_calls_need_the_right_context());
    CASE(DEFAULT, STANDIN, rule_foreign_and_dead_handles_are_refused());
    CASE(DEFAULT, ANY_DRIVER, rule_copies_keep_within_pitch_and_bounds());
    CASE(DEFAULT, ANY_DRIVER, rule_new_memory_has_a_new_id_and_handle());
    CASE(DEFAULT, ANY_DRIVER, rule_only_plain_memory_is_exported(MANAGED));
    CASE(DEFAULT, POOLS, rule_only_plain_memory_is_exported(POOLED));
    CASE(DEFAULT, VIRTUAL_MEMORY, rule_only_plain_memory_is_exported(MAPPED));
    CASE(DEFAULT, ANY_DRIVER, rule_a_handle_shares_memory_and_counts_references());
    CASE(DEFAULT, STANDIN, rule_an_open_handle_stands_in_the_way_of_others());
    CASE(DEFAULT, ANY_DRIVER, rule_a_capture_forbids_allocation_unless_relaxed());
}
