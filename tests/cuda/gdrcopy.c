/* Short messages that the CPU copies through gdrcopy, where a machine has that. */
#include "support.h"

#define ROUNDS 40

static void pair_with(int gdrcopy) {
    pair();
    if (standin) standin->gdrcopy = gdrcopy;
}

/* Returns the copies that the GPU has made for the last round. */
static long repeat(unsigned char *start, size_t length) {
    unsigned char *found = blank(length);
    long before = 0;
    for (uint64_t tag = 0; tag < ROUNDS; tag++) {
        if (first) cuda_copy(start, pattern(tag, length), length);
        before = standin ? standin->async_copies : 0;
        pass_bytes(start, tag, length);
        cuda_copy(found, start, length);
        check_pattern(found, tag, length);
    }
    return standin ? standin->async_copies - before : 0;
}

static void a_busy_buffer_needs_no_stream(void) {
    pair_with(1);
    unsigned char *start = cuda_allocate(MIB),
                  *edge = start + 128 * KIB - (uintptr_t)start % (64 * KIB);
    CHECK_COUNT(repeat(start + 1, 1), ==, 0);
    CHECK_COUNT(repeat(edge - 500, 1001), ==, 0);
    /* Reading is slow, so only the receiver copies as much as this by itself. */
    CHECK_COUNT(repeat(start, 20 * KIB), ==, standin && first);
    CU(cu.MemFree(start));
    /* A mapping may keep freed memory. */
    if (standin) AWAIT_COUNT(standin->gdrcopy_pins, ==, 0);
    for (int i = 0; i < 2; i++) {
        CHECK_COUNT(repeat(start = cuda_allocate(MIB), 8), ==, 0);
        CU(cu.MemFree(start));
    }
}

static void a_huge_allocation_is_not_mapped(void) {
    pair_with(1);
    CHECK_COUNT(repeat(cuda_allocate(1025 * MIB), 8), ==, 1);
    CHECK_COUNT(standin->gdrcopy_pins, ==, 0);
}

static void a_mapping_that_fails_its_proof_is_not_used(void) {
    pair_with(WRONG_RESULT);
    CHECK_COUNT(repeat(cuda_allocate(KIB), 8), ==, 1);
}

void gdrcopy_cases(void) {
    CASE(DEFAULT | TCP_ONLY, ANY_DRIVER, a_busy_buffer_needs_no_stream());
    CASE(DEFAULT, STANDIN, a_huge_allocation_is_not_mapped());
    CASE(DEFAULT, STANDIN, a_mapping_that_fails_its_proof_is_not_used());
}
