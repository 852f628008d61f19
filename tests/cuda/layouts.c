/* Device data that is not contiguous: it arrives whole, and in few calls to the driver. */
#include "support.h"
#include "shapes.h"

#define SHORT_SHAPE SHAPE_UNIT
#define LONG_SHAPE (50 * SHAPE_UNIT)

static const enum form PAIRS[][2] = {{ROWS, ROWS},
                                     {ROWS, FLAT},
                                     {FLAT, ODD_ROWS},
                                     {ODD_ROWS, ROWS},
                                     {BACKWARDS, FLAT},
                                     {ROWS, BACKWARDS},
                                     {PERIODIC, ROWS},
                                     {FLAT, PERIODIC},
                                     {PLANES, PLANES},
                                     {FOUR_DIMENSIONS, FLAT},
                                     {PLANES, FOUR_DIMENSIONS},
                                     {IRREGULAR, ROWS},
                                     {FLAT, IRREGULAR}};

static long copies(void) { return standin ? standin->async_copies + standin->launches : 0; }

/* Each staged piece takes a few copies or one kernel, whatever the form. */
#define MOST_CALLS 18

static void check_copies(long before, const enum form forms[2], size_t length, long extra) {
    long made = copies() - before;
    if (made > MOST_CALLS + extra)
        FAIL("forms %d and %d: %ld copies for %zu bytes", forms[0], forms[1], made, length);
}

static void messages_take_any_layout(enum kind from, enum kind to, size_t length) {
    pair();
    for (size_t i = 0; i < COUNT(PAIRS); i++) {
        struct shape shape = shape_of(PAIRS[i][!first], length);
        struct buffer it = first ? source_for(&shape, from, i) : zeroed(to, shape.extent);
        tagwire_data data = data_of(&shape, it);
        long before = copies();
        pass_data(&data);
        check_copies(before, PAIRS[i], length, 0);
        if (!first) check_shape(it, &shape, i);
        discard(it);
    }
}

static void layouts_need_no_kernel(int fault) {
    pair();
    standin->kernel_fault = fault;
    for (size_t i = 0; i < COUNT(PAIRS); i++) {
        struct shape shape = shape_of(PAIRS[i][!first], 4 * SHAPE_UNIT);
        struct buffer it = first ? source_for(&shape, DEVICE, i) : zeroed(DEVICE, shape.extent);
        tagwire_data data = data_of(&shape, it);
        pass_data(&data);
        if (!first) check_shape(it, &shape, i);
    }
    CHECK_COUNT(standin->launches, ==, fault == WRONG_RESULT);
}

/* More runs than one table of the kernel's holds. */
static void many_irregular_runs_take_few_kernels(void) {
    enum { RUNS = 30000 };
    struct shape shape = {
        .layout = TAGWIRE_LAYOUT_IOVEC, .count = RUNS, .runs = calloc(RUNS, sizeof(tagwire_span))};
    pair();
    for (size_t i = 0; i < RUNS; i++) {
        shape.runs[i] = (tagwire_span){shape.extent + 1 + byte_at(first, i) % 9, 1 + i * i % 7};
        shape.extent = shape.runs[i].offset + shape.runs[i].length;
        shape.length += shape.runs[i].length;
    }
    struct buffer it = first ? source_for(&shape, DEVICE, 1) : zeroed(DEVICE, shape.extent);
    tagwire_data data = data_of(&shape, it);
    pass_data(&data);
    CHECK_COUNT(copies(), <=, MOST_CALLS);
    if (!first) check_shape(it, &shape, 1);
}

static void planes_past_their_allocation_do_not_ruin_the_context(enum kind kind) {
    pair();
    struct shape shape = shape_of(PLANES, 200 * SHAPE_UNIT);
    struct buffer it = zeroed(kind, first            ? shape.length
                                    : kind == MAPPED ? shape.extent
                                                     : shape.extent / 2);
    if (kind == MAPPED && !first) CU(cu.MemUnmap(it.start - GUARD + 2 * MIB, 2 * MIB));
    tagwire_data data = data_of(&shape, it);
    if (first)
        OK(send_from(it.start, 1, it.length));
    else
        EXPECT(
            finish(tagwire_receive_data(worker, FROM(peer.endpoint, 1), &data, &request), &request),
            TAGWIRE_ERROR_DEVICE);
    pass(DEVICE, 2, LONG);
}

static void accesses_take_any_layout(enum kind origin, enum kind target, size_t length) {
    pair();
    for (size_t i = 0; i < COUNT(PAIRS); i++) {
        struct shape here = shape_of(PAIRS[i][0], length), there = shape_of(PAIRS[i][1], length);
        /* A list of spans reaches the target in batches. */
        long batches = PAIRS[i][1] == PERIODIC ? there.count / 64 : 0;
        long before = copies();
        struct window window = open_window(target, there.extent);
        if (first) {
            struct buffer out = source_for(&here, origin, i), back = zeroed(origin, here.extent);
            tagwire_location location = location_of(&there, window.remote);
            tagwire_data source = data_of(&here, out), sink = data_of(&here, back);
            OK(flushed(tagwire_put_data(worker, &location, &source, NULL, NULL)));
            check_copies(before, PAIRS[i], length, batches);
            barrier();
            barrier();
            before = copies();
            OK(flushed(tagwire_get_data(worker, &location, &sink, NULL)));
            check_shape(back, &here, i);
            barrier();
        } else {
            barrier();
            check_copies(before, PAIRS[i], length, batches);
            check_shape(window.buffer, &there, i);
            before = copies();
            barrier();
            barrier();
        }
        check_copies(before, PAIRS[i], length, batches);
        close_window(window);
    }
}

static void a_truncated_message_may_end_within_a_row(void) {
    pair();
    struct shape shape = shape_of(first ? ROWS : ODD_ROWS, LONG_SHAPE);
    if (!first) {
        shape.dimensions[0].count = --shape.count;
        shape.length -= shape.block;
    }
    struct buffer it = first ? source_for(&shape, DEVICE, 1) : zeroed(DEVICE, shape.extent);
    tagwire_data data = data_of(&shape, it);
    if (first) return pass_data(&data);
    EXPECT(finish(tagwire_receive_data(worker, FROM(peer.endpoint, 1), &data, &request), &request),
           TAGWIRE_ERROR_TRUNCATED);
    check_shape(it, &shape, 1);
}

/* Separate allocations of one size tend to follow each other, and so look like one run, or like
 * rows. No copy may span them. */
static void an_iovec_may_span_allocations(size_t length, size_t used) {
    enum { PIECES = 8 };
    tagwire_iovec iovec[PIECES];
    pair();
    unsigned char *bytes = first ? pattern(1, PIECES * used) : blank(PIECES * used);
    for (int i = 0; i < PIECES; i++) {
        iovec[i] = (tagwire_iovec){cuda_allocate(length), used};
        cuda_copy(iovec[i].start, bytes + i * used, used);
    }
    pass_data(DATA(.layout = TAGWIRE_LAYOUT_IOVEC, .count = PIECES, .iovec = iovec));
    for (int i = 0; i < PIECES; i++) cuda_copy(bytes + i * used, iovec[i].start, used);
    check_pattern(bytes, 1, PIECES * used);
}

static void an_iovec_may_mix_kinds(size_t piece) {
    enum { PIECES = 6 };
    static const enum kind kinds[2][PIECES] = {{DEVICE, PAGEABLE, DEVICE, MANAGED, PINNED, DEVICE},
                                               {PAGEABLE, DEVICE, DEVICE, PINNED, MANAGED, DEVICE}};
    struct buffer buffers[PIECES];
    tagwire_iovec iovec[PIECES];
    pair();
    unsigned char *bytes = pattern(1, PIECES * piece);
    for (int i = 0; i < PIECES; i++) {
        buffers[i] = holding(kinds[first][i], first ? bytes + i * piece : NULL, piece);
        iovec[i] = (tagwire_iovec){buffers[i].start, piece};
    }
    pass_data(DATA(.layout = TAGWIRE_LAYOUT_IOVEC, .count = PIECES, .iovec = iovec));
    for (int i = 0; i < PIECES; i++) {
        check_bytes(buffers[i], bytes + i * piece);
        discard(buffers[i]);
    }
}

static int32_t pack(void *bytes, uint64_t offset, void *into, uint64_t length) {
    memcpy(into, (char *)bytes + offset, length);
    return 0;
}

static int32_t unpack(void *bytes, uint64_t offset, const void *from, uint64_t length) {
    memcpy((char *)bytes + offset, from, length);
    return 0;
}

static void callbacks_meet_device_memory(size_t length) {
    pair();
    for (int packing = 0; packing < 2; packing++) {
        if (first != packing) {
            pass(DEVICE, 1, length);
            continue;
        }
        unsigned char *bytes = first ? pattern(1, length) : blank(length);
        pass_data(DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS, .length = length, .pack = pack,
                       .unpack = unpack, .argument = bytes));
        check_pattern(bytes, 1, length);
    }
}

void layout_cases(void) {
    const unsigned both = DEFAULT | TCP_ONLY;
    CASE(both, ANY_DRIVER, messages_take_any_layout(DEVICE, DEVICE, SHORT_SHAPE));
    CASE(EVERYWHERE, ANY_DRIVER, messages_take_any_layout(DEVICE, DEVICE, LONG_SHAPE));
    CASE(both, ANY_DRIVER, messages_take_any_layout(DEVICE, PAGEABLE, LONG_SHAPE));
    CASE(both, ANY_DRIVER, messages_take_any_layout(PAGEABLE, DEVICE, LONG_SHAPE));
    CASE(DEFAULT, ANY_DRIVER, messages_take_any_layout(MANAGED, MANAGED, LONG_SHAPE));
    CASE(both, ANY_DRIVER, accesses_take_any_layout(DEVICE, DEVICE, SHORT_SHAPE));
    CASE(EVERYWHERE, ANY_DRIVER, accesses_take_any_layout(DEVICE, DEVICE, LONG_SHAPE));
    CASE(both, ANY_DRIVER, accesses_take_any_layout(DEVICE, PAGEABLE, LONG_SHAPE));
    CASE(both, ANY_DRIVER, accesses_take_any_layout(PAGEABLE, DEVICE, LONG_SHAPE));
    CASE(DEFAULT, STANDIN, layouts_need_no_kernel(NO_COMPILER));
    CASE(DEFAULT, STANDIN, layouts_need_no_kernel(WRONG_RESULT));
    CASE(DEFAULT, ANY_DRIVER, many_irregular_runs_take_few_kernels());
    CASE(DEFAULT, STANDIN, planes_past_their_allocation_do_not_ruin_the_context(DEVICE));
    CASE(DEFAULT, STANDIN, planes_past_their_allocation_do_not_ruin_the_context(MAPPED));
    CASE(both, ANY_DRIVER, a_truncated_message_may_end_within_a_row());
    CASE(both, ANY_DRIVER, an_iovec_may_span_allocations(4 * KIB, 4 * KIB));
    CASE(both, ANY_DRIVER, an_iovec_may_span_allocations(64 * KIB, 64 * KIB));
    CASE(both, ANY_DRIVER, an_iovec_may_span_allocations(64 * KIB, 48 * KIB));
    CASE(both, ANY_DRIVER, an_iovec_may_mix_kinds(100));
    CASE(EVERYWHERE, ANY_DRIVER, an_iovec_may_mix_kinds(200 * KIB + 1));
    CASE(both, ANY_DRIVER, callbacks_meet_device_memory(SHORT));
    CASE(EVERYWHERE, ANY_DRIVER, callbacks_meet_device_memory(LONG));
}
