/* The context comes from the pointer, whatever is current, and the caller's is left as it was. */
#include "support.h"

#include <pthread.h>

static void *move_without_a_context(void *argument) {
    struct buffer *it = argument;
    pass_bytes(it->start, 1, it->length);
    CHECK(!current_context());
    return NULL;
}

static void a_thread_needs_no_context(enum kind kind) {
    pair();
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        size_t length = i ? LONG : SHORT;
        struct buffer it = first ? filled(kind, 1, length) : zeroed(kind, length);
        CHECK(!pthread_create(&thread, NULL, move_without_a_context, &it));
        CHECK(!pthread_join(thread, NULL));
        check_buffer(it, 1);
    }
}

static void the_callers_contexts_are_kept(void) {
    CUcontext other, popped;
    int mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    pair();
    CUcontext primary = current_context();
    struct buffer out = filled(DEVICE, first, LONG), in = zeroed(DEVICE, LONG);
    struct window window = open_window(DEVICE, LONG);
    CU(cu.CtxCreate(&other, 0, 0));
    OK(first ? send_from(out.start, 1, LONG) : receive_into(in.start, 1, LONG));
    OK(first ? receive_into(in.start, 2, SHORT) : send_from(out.start, 2, SHORT));
    if (first) OK(flushed(tagwire_put(worker, window.remote, 0, out.start, LONG, NULL)));
    barrier();
    destroy_worker();
    CU(cu.CtxPopCurrent(&popped));
    CHECK(popped == other && current_context() == primary);
    check_start(in, !first, first ? SHORT : LONG);
    if (!first) check_buffer(window.buffer, 1);
    CU(cu.CtxPopCurrent(&popped));
    CHECK(!current_context());
    CU(cu.ThreadExchangeStreamCaptureMode(&mode));
    CHECK(mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

/* One source goes to two contexts of a device, of which only one may open its handle. */
static void two_contexts_share_a_device(void) {
    CUcontext other;
    pair();
    struct buffer source = filled(DEVICE, 1, LONG);
    CUcontext primary = current_context();
    CU(cu.CtxCreate(&other, 0, 0));
    for (int round = 0; round < 4; round++) {
        CU(cu.CtxSetCurrent(round % 2 ? other : primary));
        if (first)
            OK(send_from(source.start, 1, LONG));
        else
            pass(DEVICE, 1, LONG);
    }
    exercise(DEVICE);
}

static void every_gpu_reaches_every_gpu(enum kind kind) {
    pair();
    CUcontext contexts[] = {current_context(), use_device(1)};
    for (int round = 0; round < 4; round++) {
        int device = first ? round / 2 : round % 2;
        CU(cu.CtxSetCurrent(contexts[device]));
        exercise(kind);
        struct buffer it = first ? filled(kind, 1, LONG) : zeroed(kind, LONG);
        CU(cu.CtxSetCurrent(contexts[!device]));
        pass_bytes(it.start, 1, LONG);
        CHECK(current_context() == contexts[!device]);
        CU(cu.CtxSetCurrent(contexts[device]));
        check_buffer(it, 1);
    }
}

static void an_iovec_may_span_gpus(void) {
    struct buffer buffers[2];
    tagwire_iovec iovec[2];
    pair();
    unsigned char *bytes = pattern(1, 2 * LONG);
    for (int i = 0; i < 2; i++) {
        use_device(i);
        buffers[i] = holding(DEVICE, first ? bytes + i * LONG : NULL, LONG);
        iovec[i] = (tagwire_iovec){buffers[i].start, LONG};
    }
    tagwire_data *data = DATA(.layout = TAGWIRE_LAYOUT_IOVEC, .count = 2, .iovec = iovec);
    pass_data(data);
    for (int i = 0; i < 2; i++) {
        use_device(i);
        check_bytes(buffers[i], bytes + i * LONG);
    }
}

static void an_unused_gpu_stays_untouched(void) {
    int active;
    split();
    use_device(first);
    make_workers();
    exercise(DEVICE);
    CU(cu.DevicePrimaryCtxGetState(!first, &(unsigned){0}, &active));
    CHECK(!active);
}

/* The last reset is followed by nothing but the worker's destruction. */
static void a_device_may_be_reset_between_operations(enum kind kind) {
    pair();
    for (int round = 0; round < 3; round++) {
        if (round) use_device(0);
        exercise(kind);
        barrier();
        CU(cu.DevicePrimaryCtxReset(0));
        pass(PAGEABLE, 5, LONG);
    }
}

static void a_context_may_be_destroyed_between_operations(void) {
    pair();
    for (int round = 0; round < 3; round++) {
        CUcontext context;
        CU(cu.CtxCreate(&context, 0, 0));
        exercise(DEVICE);
        barrier();
        CU(cu.CtxDestroy(context));
        if (round == 1) exercise(DEVICE);
    }
}

static void *converse_on_a_thread(void *argument) {
    uint64_t number = (uintptr_t)argument;
    CUcontext context;
    CU(cu.DevicePrimaryCtxRetain(&context, 0));
    CU(cu.CtxSetCurrent(context));
    for (uint64_t i = 0; i < 8; i++) pass(DEVICE, 100 * number + i, i % 2 ? 600 * KIB : SHORT);
    CHECK(current_context() == context);
    CU(cu.DevicePrimaryCtxRelease(0));
    return NULL;
}

static void threads_share_a_worker(void) {
    tagwire_context *context;
    tagwire_worker_options options = {.size = sizeof options, .flags = TAGWIRE_WORKER_THREAD_SAFE};
    pthread_t threads[3];
    split();
    use_device(0);
    OK(tagwire_context_create(NULL, &context));
    OK(tagwire_worker_create(context, &options, &worker));
    peer = meet(peer.pid, peer.channel);
    for (uintptr_t i = 0; i < COUNT(threads); i++)
        CHECK(!pthread_create(&threads[i], NULL, converse_on_a_thread, (void *)i));
    for (size_t i = 0; i < COUNT(threads); i++) CHECK(!pthread_join(threads[i], NULL));
}

static void another_streams_capture_is_not_disturbed(size_t length) {
    CUgraph graph;
    pair();
    struct buffer it = first ? filled(DEVICE, 1, length) : zeroed(DEVICE, length);
    struct window window = open_window(DEVICE, length);
    CUstream stream = new_stream();
    CU(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    barrier();
    pass_bytes(it.start, 1, length);
    if (first) OK(flushed(tagwire_put(worker, window.remote, 0, it.start, length, NULL)));
    barrier();
    CU(cu.StreamEndCapture(stream, &graph));
    CU(cu.GraphDestroy(graph));
    CU(cu.StreamDestroy(stream));
    check_buffer(it, 1);
    if (!first) check_buffer(window.buffer, 1);
}

void context_cases(void) {
    const unsigned both = DEFAULT | TCP_ONLY;
    CASE(EVERYWHERE, ANY_DRIVER, a_thread_needs_no_context(DEVICE));
    CASE(DEFAULT, ANY_DRIVER, a_thread_needs_no_context(MANAGED));
    CASE(DEFAULT, POOLS, a_thread_needs_no_context(POOLED));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_thread_needs_no_context(MAPPED));
    CASE(EVERYWHERE, ANY_DRIVER, the_callers_contexts_are_kept());
    CASE(both, ANY_DRIVER, two_contexts_share_a_device());
    CASE(EVERYWHERE, TWO_GPUS, every_gpu_reaches_every_gpu(DEVICE));
    CASE(DEFAULT, TWO_GPUS | POOLS, every_gpu_reaches_every_gpu(POOLED));
    CASE(both, TWO_GPUS, an_iovec_may_span_gpus());
    CASE(STAGED | TCP_ONLY, TWO_GPUS, an_unused_gpu_stays_untouched());
    CASE(EVERYWHERE, ANY_DRIVER, a_device_may_be_reset_between_operations(DEVICE));
    CASE(DEFAULT, POOLS, a_device_may_be_reset_between_operations(POOLED));
    CASE(EVERYWHERE, ANY_DRIVER, a_context_may_be_destroyed_between_operations());
    CASE(EVERYWHERE, ANY_DRIVER, threads_share_a_worker());
    CASE(DEFAULT, ANY_DRIVER, another_streams_capture_is_not_disturbed(SHORT));
    CASE(both, ANY_DRIVER, another_streams_capture_is_not_disturbed(LONG));
}
