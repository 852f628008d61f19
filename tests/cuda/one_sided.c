/* Puts, gets and updates, with device memory at the origin, at the target or at both. */
#include "support.h"

static void every_kind_accesses(enum kind target) {
    pair();
    for (enum kind origin = PAGEABLE; origin <= MANAGED; origin++) {
        struct window window = open_window(target, LONG);
        put_then_get(window, origin, 1, 1);
        put_then_get(window, origin, 2, SHORT);
        put_then_get(window, origin, 3, LONG);
        close_window(window);
    }
}

static void device_memory_accesses_a_mapped_region(void) {
    struct window window = {0};
    pair();
    if (first) {
        window.remote = take_offer(peer);
    } else {
        void *start;
        OK(tagwire_region_allocate(worker, LONG, TAGWIRE_RIGHT_ALL, &start, &window.region));
        offer(peer, window.region);
        await_nudge(peer);
        check_pattern(start, 1, LONG);
        return nudge(peer);
    }
    put_then_get(window, DEVICE, 1, LONG);
}

static void many_accesses_are_under_way_at_once(void) {
    enum { PARTS = 24, PART = 70 * KIB + 1 };
    pair();
    struct window window = open_window(DEVICE, PARTS * PART);
    if (first) {
        struct buffer out = filled(DEVICE, 1, PARTS * PART), back = zeroed(DEVICE, PARTS * PART);
        for (size_t at = 0; at < out.length; at += PART)
            CHECK(tagwire_put(worker, window.remote, at, out.start + at, PART, NULL) >= 0);
        OK(tagwire_worker_fence(worker));
        for (size_t at = 0; at < out.length; at += PART)
            CHECK(tagwire_get(worker, window.remote, at, back.start + at, PART, NULL) >= 0);
        OK(flush());
        check_buffer(back, 1);
    }
    barrier();
    if (!first) check_buffer(window.buffer, 1);
}

static void a_fence_orders_a_short_put_after_a_long_one(void) {
    pair();
    struct window window = open_window(DEVICE, LONG);
    unsigned char *bytes = pattern(1, LONG);
    if (first) {
        CHECK(tagwire_put(worker, window.remote, 0, filled(DEVICE, 1, LONG).start, LONG, NULL) >=
              0);
        OK(tagwire_endpoint_fence(worker, peer.endpoint));
        OK(flushed(tagwire_put(worker, window.remote, LONG - 4, "last", 4, NULL)));
    }
    barrier();
    memcpy(bytes + LONG - 4, "last", 4);
    if (!first) check_bytes(window.buffer, bytes);
}

/* The stand-in's copies are slow here, so a signal that ran ahead of them would show. */
static void a_signal_follows_its_data(enum kind signal_kind, size_t length) {
    pair();
    struct window data = open_window(DEVICE, length), word = open_window(signal_kind, 8);
    if (first) {
        struct buffer out = filled(DEVICE, 1, length);
        OK(flushed(tagwire_put_data(worker, AT(.remote = data.remote), WHOLE(out),
                                    COUNT_UP(word.remote, 0), NULL)));
        return;
    }
    if (standin) standin->delay_us = 2000;
    uint64_t value = 0;
    for (uint64_t end = now() + PATIENCE; !value; usleep(100)) {
        copy_as(signal_kind, &value, word.buffer.start, sizeof value);
        CHECK(now() < end);
    }
    if (standin) standin->delay_us = 0;
    CHECK(value == 1);
    check_buffer(data.buffer, 1);
}

/* Both processes add to one word, and its owner does so through its own key. */
static void atomics_on_device_memory_lose_nothing(enum kind kind) {
    enum { EACH = 40 };
    pair();
    struct window window = open_window(kind, 16);
    if (!first) window.remote = open_region(worker, window.region);
    for (uint64_t i = 0, least = 0; i < EACH; i++) {
        uint64_t old = fetch_and_add(window.remote, 8, 1);
        CHECK(old >= least);
        least = old + 1;
    }
    barrier();
    for (uint64_t wrong = 1, old; first && wrong < 2; wrong--) {
        OK(flushed(tagwire_atomic(worker, window.remote, 8, TAGWIRE_OP_COMPARE_SWAP,
                                  TAGWIRE_TYPE_UINT64, &(uint64_t){7 + wrong},
                                  &(uint64_t){2 * EACH + wrong}, &old, NULL)));
        CHECK(old == 2 * EACH);
    }
    barrier();
    if (!first) check_bytes(window.buffer, (uint64_t[]){0, 7});
}

/* Adds to every other element twice, and fetches what the first time left. */
static void accumulates_take_device_memory(enum kind origin, enum kind target, size_t count) {
    pair();
    size_t length = count * sizeof(int32_t);
    struct window window = open_window(target, 2 * length);
    int32_t *values = (int32_t *)blank(length), *sums = (int32_t *)blank(2 * length);
    for (size_t i = 0; i < count; i++) sums[2 * i] = 2 * (values[i] = i + 1);
    if (first) {
        struct buffer operands = holding(origin, values, length), results = zeroed(origin, length);
        tagwire_location *at =
            AT(.remote = window.remote, .layout = TAGWIRE_LAYOUT_STRIDED, .block = 4, .count = 1,
               .dimensions = &(tagwire_dimension){count, 8});
        CHECK(tagwire_accumulate(worker, at, TAGWIRE_OP_ADD, TAGWIRE_TYPE_INT32, WHOLE(operands),
                                 NULL, NULL) >= 0);
        OK(flushed(tagwire_accumulate(worker, at, TAGWIRE_OP_ADD, TAGWIRE_TYPE_INT32,
                                      WHOLE(operands), WHOLE(results), NULL)));
        check_bytes(results, values);
    }
    barrier();
    if (!first) check_bytes(window.buffer, sums);
    if (standin) CHECK_COUNT(standin->async_copies, <, 20 + count / 100);
}

static void a_worker_accesses_its_own_region(enum kind origin, enum kind target) {
    tagwire_region region;
    void *pointer;
    use_device(0);
    alone();
    struct buffer own = zeroed(target, LONG), out = filled(origin, 1, LONG);
    struct buffer back = zeroed(origin, LONG);
    OK(tagwire_region_register(worker, own.start, LONG, TAGWIRE_RIGHT_ALL, &region));
    tagwire_remote remote = open_region(worker, region);
    OK(flushed(tagwire_put(worker, remote, 0, out.start, LONG, NULL)));
    check_buffer(own, 1);
    OK(flushed(tagwire_get(worker, remote, 0, back.start, LONG, NULL)));
    check_buffer(back, 1);
    OK(tagwire_remote_pointer(worker, remote, PATIENCE, &pointer));
    CHECK(pointer == (target == DEVICE ? NULL : own.start));
}

static void a_flush_covers_own_regions_of_both_kinds(enum kind opened_first) {
    use_device(0);
    tagwire_endpoint self = alone();
    struct buffer exposed[] = {filled(opened_first, 1, SHORT),
                               filled(opened_first == DEVICE ? PAGEABLE : DEVICE, 1, SHORT)};
    tagwire_remote remotes[2];
    for (int i = 0; i < 2; i++) {
        tagwire_region region;
        OK(tagwire_region_register(worker, exposed[i].start, SHORT, TAGWIRE_RIGHT_ALL, &region));
        remotes[i] = open_region(worker, region);
    }
    for (int i = 0; i < 2; i++) {
        struct buffer back = zeroed(DEVICE, SHORT);
        CHECK(tagwire_get(worker, remotes[i], 0, back.start, SHORT, &request) >= 0);
        tagwire_request flushing = {0};
        OK(finish(tagwire_endpoint_flush(worker, self, 0, &flushing), &flushing));
        OK(tagwire_request_status(&request));
        check_buffer(back, 1);
    }
}

static void a_device_region_keeps_its_limits(void) {
    pair();
    struct window window = open_window(DEVICE, LONG);
    struct buffer it = filled(DEVICE, 1, LONG);
    if (first) {
        void *pointer = &it;
        OK(tagwire_remote_pointer(worker, window.remote, PATIENCE, &pointer));
        CHECK(!pointer);
        EXPECT(tagwire_put(worker, window.remote, 1, it.start, LONG, NULL),
               TAGWIRE_ERROR_OUT_OF_BOUNDS);
    }
    put_then_get(window, DEVICE, 2, LONG);
    if (!first) OK(tagwire_region_destroy(worker, window.region));
    barrier();
    if (first) {
        EXPECT(flushed(tagwire_get(worker, window.remote, 0, it.start, LONG, NULL)),
               TAGWIRE_ERROR_STALE_KEY);
        EXPECT(flushed(tagwire_put(worker, window.remote, 0, it.start, LONG, NULL)),
               TAGWIRE_ERROR_STALE_KEY);
        check_buffer(it, 1);
    }
    barrier();
    if (!first) check_buffer(window.buffer, 2);
}

static void a_sparse_region_from_before_cuda_refuses_device_memory(void) {
    tagwire_region region;
    alone();
    OK(tagwire_region_create_sparse(worker, TAGWIRE_RIGHT_ALL, &region));
    use_device(0);
    EXPECT(tagwire_region_attach(worker, region, cuda_allocate(KIB), KIB),
           TAGWIRE_ERROR_INVALID_ARGUMENT);
}

/* The second process attaches a device's buffer in two halves, and one of the host's. Then it
 * detaches the upper half, and at last the lower. */
static void a_sparse_region_takes_device_memory(enum kind origin) {
    pair();
    struct buffer own[] = {zeroed(DEVICE, LONG), zeroed(PAGEABLE, LONG)};
    unsigned char *starts[] = {own[0].start, own[1].start};
    tagwire_region region = 0;
    tagwire_remote remote = first ? take_offer(peer) : 0;
    if (!first) {
        OK(tagwire_region_create_sparse(worker, TAGWIRE_RIGHT_ALL, &region));
        OK(tagwire_region_attach(worker, region, starts[0], MIB));
        OK(tagwire_region_attach(worker, region, starts[0] + MIB, LONG - MIB));
        OK(tagwire_region_attach(worker, region, starts[1], LONG));
        offer(peer, region);
    }
    OK(first ? receive_into(starts, 0, sizeof starts) : send_from(starts, 0, sizeof starts));
    for (uint64_t round = 0; round < 3; round++) {
        for (int i = 0; first && i < 2; i++) {
            struct buffer out = filled(origin, round, LONG), back = zeroed(origin, LONG);
            tagwire_status wanted = round && !i ? TAGWIRE_ERROR_OUT_OF_BOUNDS : TAGWIRE_OK;
            uint64_t address = (uintptr_t)starts[i];
            EXPECT(flushed(tagwire_put(worker, remote, address, out.start, LONG, NULL)), wanted);
            EXPECT(flushed(tagwire_get(worker, remote, address, back.start, LONG, NULL)), wanted);
            if (wanted == TAGWIRE_OK) check_buffer(back, round);
        }
        barrier();
        if (!first) check_buffer(own[0], 0), check_buffer(own[1], round);
        if (!first && round < 2)
            OK(tagwire_region_detach(worker, region, starts[0] + (round ? 0 : MIB)));
        barrier();
    }
}

/* The owner adds to the word's low half until the origin has added enough to its high half. Each
 * accumulate may also take an element on the GPU before the word, and one behind it. */
static void host_ranges_beside_device_memory_stay_atomic(bool spans_both) {
    enum { ADDITIONS = 2000 };
    static uint64_t word;
    pair();
    struct buffer on_device = zeroed(DEVICE, 16);
    uint64_t step = UINT64_C(1) << 48, own = 0, operands[] = {3, step, 5}, old[3];
    tagwire_span spans[] = {
        {(intptr_t)on_device.start, 8}, {(intptr_t)&word, 8}, {(intptr_t)on_device.start + 8, 8}};
    tagwire_remote remote = first ? take_offer(peer) : 0;
    if (!first) {
        tagwire_region region;
        OK(tagwire_region_create_sparse(worker, TAGWIRE_RIGHT_ALL, &region));
        OK(tagwire_region_attach(worker, region, on_device.start, 16));
        OK(tagwire_region_attach(worker, region, &word, sizeof word));
        offer(peer, region);
    }
    OK(first ? receive_into(spans, 0, sizeof spans) : send_from(spans, 0, sizeof spans));
    for (int i = 0; first && !spans_both && i < ADDITIONS; i++)
        CHECK(tagwire_atomic(worker, remote, spans[1].offset, TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64,
                             &step, NULL, NULL, NULL) >= 0);
    for (uint64_t i = 0; first && spans_both && i < ADDITIONS; i++) {
        tagwire_location *at =
            AT(.remote = remote, .layout = TAGWIRE_LAYOUT_IOVEC, .count = 3, .spans = spans);
        OK(flushed(tagwire_accumulate(worker, at, TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64,
                                      DATA(.start = operands, .length = sizeof operands),
                                      DATA(.start = old, .length = sizeof old), NULL)));
        CHECK(old[0] == 3 * i && old[1] / step == i && old[2] == 5 * i);
    }
    if (first) OK(flushed(TAGWIRE_OK));
    for (uint64_t end = now() + PATIENCE, seen = 0; !first && seen / step < ADDITIONS; own++) {
        CHECK(now() < end);
        seen = __atomic_add_fetch(&word, 1, __ATOMIC_RELAXED);
    }
    barrier();
    CHECK(first || word == ADDITIONS * step + own);
}

void one_sided_cases(void) {
    const unsigned both = DEFAULT | TCP_ONLY;
    CASE(EVERYWHERE, ANY_DRIVER, every_kind_accesses(DEVICE));
    CASE(EVERYWHERE, ANY_DRIVER, every_kind_accesses(PAGEABLE));
    CASE(both, ANY_DRIVER, every_kind_accesses(MANAGED));
    CASE(DEFAULT, ANY_DRIVER, every_kind_accesses(PINNED));
    CASE(EVERYWHERE, ANY_DRIVER, device_memory_accesses_a_mapped_region());
    CASE(EVERYWHERE, ANY_DRIVER, many_accesses_are_under_way_at_once());
    CASE(EVERYWHERE, ANY_DRIVER, a_fence_orders_a_short_put_after_a_long_one());
    CASE(both, ANY_DRIVER, a_signal_follows_its_data(PAGEABLE, SHORT));
    CASE(EVERYWHERE, ANY_DRIVER, a_signal_follows_its_data(PAGEABLE, LONG));
    CASE(both, ANY_DRIVER, a_signal_follows_its_data(DEVICE, LONG));
    CASE(EVERYWHERE, ANY_DRIVER, atomics_on_device_memory_lose_nothing(DEVICE));
    CASE(DEFAULT, ANY_DRIVER, atomics_on_device_memory_lose_nothing(MANAGED));
    CASE(both, ANY_DRIVER, accumulates_take_device_memory(DEVICE, DEVICE, 100));
    CASE(EVERYWHERE, ANY_DRIVER, accumulates_take_device_memory(DEVICE, DEVICE, 200000));
    CASE(both, ANY_DRIVER, accumulates_take_device_memory(DEVICE, PAGEABLE, 200000));
    CASE(both, ANY_DRIVER, accumulates_take_device_memory(PAGEABLE, DEVICE, 200000));
    CASE(EVERYWHERE, ANY_DRIVER, a_worker_accesses_its_own_region(DEVICE, DEVICE));
    CASE(both, ANY_DRIVER, a_worker_accesses_its_own_region(DEVICE, PAGEABLE));
    CASE(both, ANY_DRIVER, a_worker_accesses_its_own_region(PAGEABLE, DEVICE));
    CASE(both, ANY_DRIVER, a_flush_covers_own_regions_of_both_kinds(DEVICE));
    CASE(both, ANY_DRIVER, a_flush_covers_own_regions_of_both_kinds(PAGEABLE));
    CASE(EVERYWHERE, ANY_DRIVER, a_device_region_keeps_its_limits());
    CASE(DEFAULT, ANY_DRIVER, a_sparse_region_from_before_cuda_refuses_device_memory());
    CASE(both, ANY_DRIVER, a_sparse_region_takes_device_memory(DEVICE));
    CASE(both, ANY_DRIVER, a_sparse_region_takes_device_memory(PAGEABLE));
    CASE(DEFAULT, ANY_DRIVER, host_ranges_beside_device_memory_stay_atomic(false));
    CASE(DEFAULT, ANY_DRIVER, host_ranges_beside_device_memory_stay_atomic(true));
}
