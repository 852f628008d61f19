/* Receives that a kernel combines with data on the device. */
#include "support.h"

static tagwire_reduction reduction_of(tagwire_op op, tagwire_type type) {
    return (tagwire_reduction){.size = sizeof(tagwire_reduction), .op = op, .type = type};
}

/* Preparing a kernel compares its results with the host's. */
static void every_kernel_proves_itself(void) {
    static const tagwire_type types[] = {TAGWIRE_TYPE_FLOAT32, TAGWIRE_TYPE_FLOAT64,
                                         TAGWIRE_TYPE_INT32,   TAGWIRE_TYPE_UINT32,
                                         TAGWIRE_TYPE_INT64,   TAGWIRE_TYPE_UINT64};
    static const tagwire_op ops[] = {TAGWIRE_OP_ADD, TAGWIRE_OP_MULTIPLY, TAGWIRE_OP_MIN,
                                     TAGWIRE_OP_MAX, TAGWIRE_OP_AND,      TAGWIRE_OP_OR,
                                     TAGWIRE_OP_XOR};
    use_device(0);
    alone();
    void *device = cuda_allocate(KIB);
    for (int round = 0; round < 2; round++)
        for (size_t type = 0; type < COUNT(types); type++)
            for (size_t op = 0; op < (type < 2 ? 4 : COUNT(ops)); op++) {
                tagwire_reduction how = reduction_of(ops[op], types[type]);
                OK(tagwire_combining_prepare(worker, device, device, &how));
            }
    if (standin) CHECK_COUNT(standin->modules, ==, 2 * 4 + 4 * 7);
}

static void a_message_is_combined(enum kind from, enum kind kind, size_t length) {
    tagwire_reduction sum = reduction_of(TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT32);
    pair();
    if (first) {
        for (uint64_t tag = 1; tag < 3; tag++)
            OK(send_from(filled(from, tag, length).start, tag, length));
        return;
    }
    struct buffer own = filled(kind, 3, length), result = zeroed(kind, length);
    uint32_t *expected = (uint32_t *)pattern(3, length);
    for (uint64_t tag = 1; tag < 3; tag++) {
        const uint32_t *sent = (uint32_t *)pattern(tag, length);
        for (size_t i = 0; i < length / 4; i++) expected[i] += sent[i];
        OK(finish(tagwire_receive_combining(worker, FROM(peer.endpoint, tag),
                                            (tag == 1 ? own : result).start, result.start, length,
                                            &sum, &request),
                  &request));
        check_bytes(result, expected);
    }
    check_buffer(own, 3);
    bool is_direct = from == DEVICE && uses_ipc() && length > 32 * KIB;
    /* The first message into mapped memory may be staged. */
    if (standin && kind != MAPPED)
        CHECK_COUNT(standin->imported_bytes, ==, is_direct ? 2 * length : 0);
}

/* A kernel would fault on it, so it is staged. */
static void a_misaligned_message_is_combined(void) {
    tagwire_reduction exclusive = reduction_of(TAGWIRE_OP_XOR, TAGWIRE_TYPE_UINT64);
    pair();
    struct buffer it = zeroed(DEVICE, MIB + first);
    if (first) {
        cuda_copy(it.start + 1, pattern(1, MIB), MIB);
        OK(send_from(it.start + 1, 1, MIB));
        return;
    }
    OK(finish(tagwire_receive_combining(worker, FROM(peer.endpoint, 1), it.start, it.start, MIB,
                                        &exclusive, &request),
              &request));
    check_buffer(it, 1);
}

static void what_no_kernel_takes_is_refused(void) {
    tagwire_reduction sum = reduction_of(TAGWIRE_OP_ADD, TAGWIRE_TYPE_FLOAT64);
    tagwire_reduction bytes = reduction_of(TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT8);
    use_device(0);
    alone();
    unsigned char *device = cuda_allocate(KIB), *host = blank(KIB);
    const tagwire_status invalid = TAGWIRE_ERROR_INVALID_ARGUMENT;
    EXPECT(tagwire_combining_prepare(worker, device, device, &bytes), invalid);
    EXPECT(tagwire_combining_prepare(worker, host, device, &sum), invalid);
    EXPECT(tagwire_combining_prepare(worker, device, host, &sum), invalid);
    EXPECT(tagwire_combining_prepare(worker, device + 4, device, &sum), invalid);
    EXPECT(tagwire_receive_combining(worker, FROM(0, 1), device, device, 12, &sum, &request),
           invalid);
    EXPECT(tagwire_receive_combining(worker, FROM(0, 1), device, device, 2 * KIB, &sum, &request),
           invalid);
}

static void a_kernel_that_is_not_proven_is_not_used(int fault) {
    tagwire_reduction sum = reduction_of(TAGWIRE_OP_ADD, TAGWIRE_TYPE_FLOAT32);
    use_device(0);
    alone();
    void *device = cuda_allocate(KIB);
    standin->kernel_fault = fault;
    EXPECT(tagwire_combining_prepare(worker, device, device, &sum), TAGWIRE_ERROR_DEVICE);
    standin->kernel_fault = 0;
    EXPECT(tagwire_receive_combining(worker, FROM(0, 1), device, device, KIB, &sum, &request),
           TAGWIRE_ERROR_DEVICE);
}

void combining_cases(void) {
    CASE(DEFAULT, ANY_DRIVER, every_kernel_proves_itself());
    CASE(DEFAULT, ANY_DRIVER, a_message_is_combined(DEVICE, DEVICE, 4));
    CASE(EVERYWHERE, ANY_DRIVER, a_message_is_combined(DEVICE, DEVICE, 9 * MIB + 4));
    CASE(DEFAULT, ANY_DRIVER, a_message_is_combined(PAGEABLE, DEVICE, LONG + 1));
    CASE(DEFAULT, ANY_DRIVER, a_message_is_combined(DEVICE, MANAGED, LONG + 1));
    CASE(DEFAULT, POOLS, a_message_is_combined(POOLED, POOLED, LONG + 1));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_message_is_combined(DEVICE, MAPPED, 3 * MIB));
    CASE(DEFAULT, ANY_DRIVER, a_misaligned_message_is_combined());
    CASE(DEFAULT, ANY_DRIVER, what_no_kernel_takes_is_refused());
    CASE(DEFAULT, STANDIN, a_kernel_that_is_not_proven_is_not_used(NO_COMPILER));
    CASE(DEFAULT, STANDIN, a_kernel_that_is_not_proven_is_not_used(WRONG_RESULT));
}
