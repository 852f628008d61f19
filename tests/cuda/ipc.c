/* When CUDA IPC is used, the cache of opened handles, and what happens where IPC is refused. */
#include "support.h"
#include "hold.h"
#include "shapes.h"

#define CACHE_LIMIT 1024

static void long_device_transfers_use_ipc_where_they_may(void) {
    pair();
    pass_bytes(zeroed(DEVICE, LONG).start, 1, LONG);
    long each = uses_ipc() ? LONG : 0;
    CHECK_COUNT(standin->imported_bytes, ==, first ? 0 : each);
    struct window window = open_window(DEVICE, LONG);
    put_then_get(window, DEVICE, 2, LONG);
    CHECK_COUNT(standin->imported_bytes, ==, first ? each : 2 * each);
    CHECK_COUNT(standin->staged_bytes, ==, 3 * (LONG - each));
    if (!uses_ipc()) CHECK_COUNT(standin->ipc_opens, ==, 0);
}

static void strided_data_uses_ipc(void) {
    pair();
    struct shape shape = shape_of(ROWS, 50 * SHAPE_UNIT);
    struct buffer it = first ? source_for(&shape, DEVICE, 1) : zeroed(DEVICE, shape.extent);
    tagwire_data data = data_of(&shape, it);
    pass_data(&data);
    if (!first) check_shape(it, &shape, 1);
    CHECK_COUNT(standin->staged_bytes, ==, 0);
    CHECK_COUNT(standin->async_copies, ==, !first);
}

static void a_handle_is_opened_once(void) {
    enum { PARTS = 10, PART = 100 * KIB };
    pair();
    struct buffer it = first ? filled(DEVICE, 1, PARTS * PART) : zeroed(DEVICE, PARTS * PART);
    for (size_t at = 0; at < it.length; at += PART) pass_bytes(it.start + at, at, PART);
    check_buffer(it, 1);
    CHECK_COUNT(standin->ipc_opens, ==, !first);
}

/* A buffer is staged while a stale handle at its address is being closed, but no longer. */
static void pass_until_imported(uint64_t tag, size_t length) {
    struct buffer it = first ? filled(DEVICE, tag, length) : zeroed(DEVICE, length);
    long before = standin ? standin->imported_bytes : 0;
    uint64_t end = now() + PATIENCE / 4;
    for (bool again = true; again;) {
        pass_bytes(it.start, tag, length);
        check_buffer(it, tag);
        again = standin && standin->imported_bytes == before;
        OK(first ? receive_into(&again, tag, sizeof again) : send_from(&again, tag, sizeof again));
        CHECK(!again || now() < end);
    }
    discard(it);
}

/* Each buffer is freed before the next is made, which is now shorter and now longer. */
static void a_new_buffer_at_an_old_address_is_not_the_old_one(void) {
    static const size_t lengths[] = {LONG, LONG, 64 * KIB, 3 * MIB, LONG, LONG};
    pair();
    for (size_t i = 0; i < COUNT(lengths); i++) pass_until_imported(i, lengths[i]);
    for (uint64_t tag = 0; tag < 3; tag++) {
        struct window window = open_window(DEVICE, LONG);
        put_then_get(window, DEVICE, tag, LONG);
        close_window(window);
    }
}

static void one_buffer_may_replace_several(void) {
    struct buffer small[4];
    pair();
    for (size_t i = 0; i < COUNT(small); i++) {
        small[i] = first ? filled(DEVICE, i, 100 * KIB) : zeroed(DEVICE, 100 * KIB);
        pass_bytes(small[i].start, i, 100 * KIB);
    }
    for (size_t i = 0; i < COUNT(small); i++) discard(small[i]);
    pass_until_imported(9, LONG);
    if (standin && !first) AWAIT_COUNT(standin->open_handles, ==, 1);
}

static void the_cache_is_bounded(bool all_at_once) {
    enum { BUFFERS = CACHE_LIMIT + 30, LENGTH = 40 * KIB };
    struct buffer buffers[BUFFERS];
    struct transfer transfers[BUFFERS] = {0};
    pair();
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = first ? filled(DEVICE, i, LENGTH) : zeroed(DEVICE, LENGTH);
    for (int i = 0; i < BUFFERS; i++) {
        tagwire_request *own = &transfers[i].request;
        transfers[i].started =
            first ? tagwire_send(worker, peer.endpoint, KEY(i), buffers[i].start, LENGTH, own)
                  : tagwire_receive(worker, FROM(peer.endpoint, i), buffers[i].start, LENGTH, own);
        if (!all_at_once) OK(outcome(&transfers[i]));
    }
    for (int i = 0; i < BUFFERS; i++) {
        OK(outcome(&transfers[i]));
        check_buffer(buffers[i], i);
    }
    /* The first has been evicted by now. */
    OK(first ? send_from(buffers[0].start, 0, LENGTH) : receive_into(buffers[1].start, 0, LENGTH));
    if (first) return;
    check_buffer(buffers[1], 0);
    if (!standin) return;
    AWAIT_COUNT(standin->open_handles, <=, CACHE_LIMIT);
    if (!all_at_once) CHECK_COUNT(standin->ipc_opens, >=, BUFFERS);
}

/* The receiver stays out of the library meanwhile. */
static void an_idle_handle_is_closed(void) {
    pair();
    pass(DEVICE, 1, LONG);
    for (uint64_t end = now() + PATIENCE / 4; standin->open_handles; usleep(10000))
        CHECK(now() < end);
    CHECK_COUNT(standin->ipc_opens, ==, !first);
    barrier();
    pass_until_imported(2, LONG);
}

static void a_collision_at_other_addresses_is_resolved(void) {
    pair();
    standin->refuse_ipc = REFUSE_SECOND;
    pass_bytes(zeroed(DEVICE, LONG).start, 1, LONG);
    pass_until_imported(2, LONG);
}

static void handles_are_closed_when_their_peer_dies(void) {
    pair();
    struct buffer it = first ? zeroed(DEVICE, LONG) : filled(DEVICE, 1, LONG);
    OK(first ? receive_into(it.start, 1, LONG) : send_from(it.start, 1, LONG));
    struct window window = open_window(DEVICE, LONG);
    if (!first) await_death();
    OK(flushed(tagwire_get(worker, window.remote, 0, it.start, LONG, NULL)));
    if (standin) CHECK_COUNT(standin->open_handles, ==, 2);
    work_until_nudged(peer);
    kill_peer();
    EXPECT(receive_into(it.start, 2, LONG), TAGWIRE_ERROR_PEER_LOST);
    if (standin) AWAIT_COUNT(standin->open_handles, ==, 0);
    check_start(it, 0, 0);
}

/* The stale handle cannot be closed while the receiver's device is busy. */
static void closing_a_handle_does_not_block_progress(void) {
    struct hold hold;
    pair();
    pass(DEVICE, 1, LONG);
    struct buffer it = first ? filled(DEVICE, 2, LONG) : zeroed(DEVICE, LONG);
    if (!first) hold_stream(&hold, new_stream());
    barrier();
    PENDING(first ? tagwire_send(worker, peer.endpoint, KEY(2), it.start, LONG, &request)
                  : tagwire_receive(worker, FROM(peer.endpoint, 2), it.start, LONG, &request));
    idle_for(A_WHILE);
    greet(peer);
    if (!first) end_hold(&hold);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    check_buffer(it, 2);
}

/* The driver may make some calls wait until the GPU is idle. None is for a buffer that was used
 * before. */
static void known_buffers_move_beside_a_kernel_that_waits_for_them(void) {
    struct hold hold;
    pair();
    if (standin) standin->exclusive_calls_wait = true;
    struct shape shape = shape_of(PLANES, 50 * SHAPE_UNIT);
    struct buffer it = first ? source_for(&shape, DEVICE, 1) : zeroed(DEVICE, shape.extent);
    tagwire_data data = data_of(&shape, it);
    struct buffer plain = filled(DEVICE, first, LONG);
    for (int round = 0; round < 3; round++) {
        if (round == 1) hold_stream(&hold, new_stream());
        pass_data(&data);
        pass_bytes(plain.start, 2, SHORT);
        pass_bytes(plain.start, 3, LONG);
        barrier();
    }
    end_hold(&hold);
    check_buffer(plain, 1);
    if (!first) check_shape(it, &shape, 1);
}

/* Memory is committed only where it is touched. */
static void the_cache_is_bounded_in_bytes(void) {
    enum { BUFFERS = 11, FEW = 8 };
    pair();
    unsigned char *into = cuda_allocate(LONG);
    for (int i = 0; i < BUFFERS; i++)
        pass_bytes(first ? cuda_allocate(1100 * MIB) : into, i, 64 * KIB);
    uint64_t start = now();
    if (first) return;
    CHECK_COUNT(standin->ipc_opens, ==, BUFFERS);
    AWAIT_COUNT(standin->open_handles, <, FEW);
    CHECK(standin->open_handles > 0 || now() - start > SECOND);
}

static void a_child_does_not_wait_for_its_parents_closing(void) {
    pair();
    pass(DEVICE, 1, LONG);
    pass(DEVICE, 2, LONG);
    pid_t child = fork_bound();
    if (!child) {
        alarm(10);
        tagwire_region region;
        tagwire_worker *own = new_worker("child"), *serving = new_worker("serving");
        OK(tagwire_region_register(serving, &child, sizeof child, TAGWIRE_RIGHT_ALL, &region));
        tagwire_worker_destroy(own);
        tagwire_worker_destroy(serving);
        _exit(0);
    }
    CHECK(wait_status(child, 0) == 0);
}

static void memory_that_cannot_be_exported_is_staged(enum kind kind) {
    pair();
    exercise(kind);
    pass(kind, 5, 5 * MIB);
    if (standin) CHECK_COUNT(standin->ipc_opens, ==, 0);
    exercise(first ? kind : DEVICE);
    exercise(first ? DEVICE : kind);
}

static void refused_ipc_falls_back_to_staging(int refusal) {
    pair();
    standin->refuse_ipc = refusal;
    exercise(DEVICE);
    CHECK_COUNT(standin->imported_bytes, ==, 0);
}

static void gpus_without_peer_access_fall_back_to_staging(void) {
    pair();
    standin->refuse_ipc = REFUSE_OTHER_DEVICE;
    use_device(first);
    exercise(DEVICE);
}

void ipc_cases(void) {
    CASE(EVERYWHERE, STANDIN, long_device_transfers_use_ipc_where_they_may());
    CASE(WITH_IPC, STANDIN, strided_data_uses_ipc());
    CASE(WITH_IPC, STANDIN, a_handle_is_opened_once());
    CASE(WITH_IPC, ANY_DRIVER, a_new_buffer_at_an_old_address_is_not_the_old_one());
    CASE(DEFAULT, ANY_DRIVER, one_buffer_may_replace_several());
    CASE(DEFAULT, ANY_DRIVER, the_cache_is_bounded(false));
    CASE(DEFAULT, ANY_DRIVER, the_cache_is_bounded(true));
    CASE(DEFAULT, STANDIN, the_cache_is_bounded_in_bytes());
    CASE(EVERYWHERE, ANY_DRIVER, known_buffers_move_beside_a_kernel_that_waits_for_them());
    CASE(DEFAULT, STANDIN, an_idle_handle_is_closed());
    CASE(DEFAULT, STANDIN, a_collision_at_other_addresses_is_resolved());
    CASE(WITH_IPC, ANY_DRIVER, handles_are_closed_when_their_peer_dies());
    CASE(DEFAULT, ANY_DRIVER, closing_a_handle_does_not_block_progress());
    CASE(DEFAULT, STANDIN, a_child_does_not_wait_for_its_parents_closing());
    CASE(DEFAULT | TCP_ONLY, POOLS, memory_that_cannot_be_exported_is_staged(POOLED));
    CASE(DEFAULT | TCP_ONLY, VIRTUAL_MEMORY, memory_that_cannot_be_exported_is_staged(MAPPED));
    CASE(WITH_IPC, STANDIN, refused_ipc_falls_back_to_staging(REFUSE_EXPORT));
    CASE(WITH_IPC, STANDIN, refused_ipc_falls_back_to_staging(REFUSE_OPEN));
    CASE(DEFAULT, STANDIN, gpus_without_peer_access_fall_back_to_staging());
}
