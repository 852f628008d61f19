/* A sparse region holds what is attached, and an access that meets a hole changes nothing. */
#include "rma.h"

/* Two ranges that adjoin, a hole, and a range. The first two are more than one request takes. */
enum { SECOND_RANGE = 4096, HOLE = 5 << 20, LAST_RANGE = HOLE + 64, END = LAST_RANGE + 4096 };
/* Made before the fork, so that both processes know the address. */
static unsigned char *arena;

#define ADDRESS(offset) ((uintptr_t)arena + (offset))
#define MISSES(call) EXPECT(flushed(call), TAGWIRE_ERROR_OUT_OF_BOUNDS)

static tagwire_region expose_arena(void) {
    tagwire_region region;
    OK(tagwire_region_create_sparse(worker, TAGWIRE_RIGHT_ALL, &region));
    OK(tagwire_region_attach(worker, region, arena, SECOND_RANGE));
    OK(tagwire_region_attach(worker, region, arena + SECOND_RANGE, HOLE - SECOND_RANGE));
    OK(tagwire_region_attach(worker, region, arena + LAST_RANGE, END - LAST_RANGE));
    return region;
}

static void miss(tagwire_remote remote) {
    unsigned char *bytes = pattern(1, END);
    size_t lengths[] = {8, 30 * KIB, HOLE};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        tagwire_location *at = AT(.remote = remote, .offset = ADDRESS(HOLE + 4 - lengths[i]));
        tagwire_data *data = DATA(.start = bytes, .length = lengths[i]);
        MISSES(tagwire_put_data(worker, at, data, COUNT_UP(remote, ADDRESS(LAST_RANGE)), NULL));
        MISSES(
            tagwire_accumulate(worker, at, TAGWIRE_OP_ADD, TAGWIRE_TYPE_INT32, data, NULL, NULL));
        MISSES(tagwire_get(worker, remote, at->offset, blank(lengths[i]), lengths[i], NULL));
    }
    /* Only the last of many requests' worth of runs is in the hole. */
    tagwire_span spans[5000];
    for (size_t i = 0; i < COUNT(spans); i++)
        spans[i] = (tagwire_span){i + 1 < COUNT(spans) ? 16 * i : HOLE, 8};
    tagwire_location *at =
        AT(.remote = remote, .offset = ADDRESS(0), .layout = TAGWIRE_LAYOUT_IOVEC,
           .count = COUNT(spans), .spans = spans);
    tagwire_data *data = DATA(.start = bytes, .length = 8 * COUNT(spans));
    MISSES(tagwire_put_data(worker, at, data, NULL, NULL));
    MISSES(tagwire_accumulate(worker, at, TAGWIRE_OP_SWAP, TAGWIRE_TYPE_INT64, data, NULL, NULL));
    MISSES(tagwire_atomic(worker, remote, ADDRESS(LAST_RANGE - 1), TAGWIRE_OP_SWAP,
                          TAGWIRE_TYPE_UINT16, bytes, NULL, NULL, NULL));
    MISSES(tagwire_put(worker, remote, 0, bytes, 8, NULL));
    MISSES(tagwire_put(worker, remote, ADDRESS(END), bytes, 1, NULL));
    OK(flush());
}

static void hit(tagwire_remote remote) {
    put_and_get(remote, ADDRESS(0), 2, HOLE);
    tagwire_dimension across = {2, LAST_RANGE};
    OK(flushed(tagwire_put_data(worker,
                                AT(.remote = remote, .offset = ADDRESS(0), .block = 8, .count = 1,
                                   .layout = TAGWIRE_LAYOUT_STRIDED, .dimensions = &across),
                                DATA(.start = (uint64_t[]){5, 6}, .length = 16),
                                COUNT_UP(remote, ADDRESS(LAST_RANGE)), NULL)));
    CHECK(fetch_and_add(remote, ADDRESS(LAST_RANGE), 1) == 7);
}

static void check_hits_and_detach(tagwire_region region) {
    CHECK(load(arena) == 5 && load(arena + LAST_RANGE) == 8);
    CHECK(arena[HOLE - 1] == byte_at(2, HOLE - 1) && is_blank(arena + HOLE, LAST_RANGE - HOLE));
    OK(tagwire_region_detach(worker, region, arena + LAST_RANGE));
    OK(tagwire_region_attach(worker, region, arena + HOLE, 8));
}

static void follow_the_change(tagwire_remote remote) {
    MISSES(tagwire_put(worker, remote, ADDRESS(LAST_RANGE), "", 1, NULL));
    put_and_get(remote, ADDRESS(HOLE), 3, 8);
}

static void be_the_target(struct peer origin) {
    tagwire_region region = expose_arena();
    offer(origin, region);
    await_nudge(origin);
    CHECK(is_blank(arena, END));
    nudge(origin);
    await_nudge(origin);
    check_hits_and_detach(region);
    nudge(origin);
    await_nudge(origin);
    CHECK(load(arena + LAST_RANGE) == 8);
}

static void of_a_peer(void) {
    void *pointer;
    struct peer target = spawn("target", be_the_target);
    tagwire_remote remote = take_offer(target);
    OK(tagwire_remote_pointer(worker, remote, PATIENCE, &pointer));
    CHECK(!pointer);
    miss(remote);
    nudge(target);
    await_nudge(target);
    hit(remote);
    nudge(target);
    await_nudge(target);
    follow_the_change(remote);
    dismiss(target);
}

static void of_its_own(void) {
    alone();
    tagwire_region region = expose_arena();
    tagwire_remote remote = open_region(worker, region);
    miss(remote);
    CHECK(is_blank(arena, END));
    hit(remote);
    check_hits_and_detach(region);
    follow_the_change(remote);
}

static void ranges_must_make_sense(void) {
    alone();
    tagwire_region region = expose_arena(), dense = expose(8).region;
    const tagwire_status invalid = TAGWIRE_ERROR_INVALID_ARGUMENT;
    REFUSED(tagwire_region_attach(worker, region, arena, 1), invalid, "overlaps");
    REFUSED(tagwire_region_attach(worker, region, arena + HOLE - 1, 2), invalid, "overlaps");
    REFUSED(tagwire_region_attach(worker, region, arena + HOLE, 65), invalid, "overlaps");
    REFUSED(tagwire_region_attach(worker, region, arena + HOLE, INT64_MAX), invalid,
            "address space");
    REFUSED(tagwire_region_attach(worker, region, NULL, 8), invalid, "null");
    REFUSED(tagwire_region_detach(worker, region, arena + 1), invalid, "no attached range");
    REFUSED(tagwire_region_attach(worker, dense, arena, 8), invalid, "not sparse");
    REFUSED(tagwire_region_detach(worker, dense, arena), invalid, "not sparse");
    OK(tagwire_region_attach(worker, region, arena + HOLE, 64));
}

int main(void) {
    arena = blank(END);
    RUN_ON(SHM, REGISTERED, of_a_peer());
    RUN_ON(ALWAYS_CMA, REGISTERED, of_a_peer());
    RUN_ON(TCP, REGISTERED, of_a_peer());
    RUN_ON(SHM, REGISTERED, of_its_own());
    RUN_ON(SHM, REGISTERED, ranges_must_make_sense());
    return failures;
}
