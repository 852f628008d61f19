/* Mapped memory, puts, gets and atomics. */
#include "support.h"

#include <sys/mman.h>

static void puts_and_gets(ucp_ep_h ep, struct window window, ucp_rkey_h key) {
    FOR_EACH_LENGTH (length) {
        unsigned char *room = noise(2, length);
        FINE(done(ucp_put_nbx(ep, noise(1, length), length, window.address + 3, key, PLAIN)));
        FINE(done(ucp_ep_flush_nbx(ep, PLAIN)));
        CHECK(is_noise(window.bytes + 3, 1, length));
        CHECK(ucp_put_nbi(ep, noise(3, length), length, window.address + 3, key) >= 0);
        FINE(ucp_worker_fence(ep == left.ep ? left.worker : right.worker));
        FINE(ucp_get(ep, room, length, window.address + 3, key));
        CHECK(is_noise(room, 3, length));
    }
}

static void atomics(ucp_ep_h ep, uint64_t address, ucp_rkey_h key) {
    uint64_t wide = 0, operand = 0x0f, old;
    uint32_t narrow;
    FINE(ucp_put(ep, &wide, 8, address, key));
    FINE(ucp_ep_flush(ep));
    FINE(ucp_atomic_add64(ep, 1UL << 40, address, key));
    FINE(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_OR, 0x36, 8, address, key));
    FINE(ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_XOR, 0x05, 8, address, key));
    ucp_request_param_t fetching = {.op_attr_mask =
                                        UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                    .datatype = ucp_dt_make_contig(8),
                                    .reply_buffer = &old};
    FINE(done(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_AND, &operand, 1, address, key, &fetching)));
    CHECK(old == (1UL << 40) + 0x33);
    operand = 3, old = 9;
    FINE(done(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, &operand, 1, address, key, &fetching)));
    CHECK(old == 3);
    FINE(done(ucp_atomic_fetch_nb(ep, UCP_ATOMIC_FETCH_OP_SWAP, 0, &old, 8, address, key, NULL)));
    CHECK(old == 9 && ucp_atomic_fadd32(ep, -1, address, key, &narrow) == UCS_OK && narrow == 0);
    CHECK(ucp_atomic_cswap32(ep, 1, 5, address, key, &narrow) == UCS_OK && narrow == UINT32_MAX);
    CHECK(ucp_atomic_cswap32(ep, -1, 6, address, key, &narrow) == UCS_OK && narrow == UINT32_MAX);
    CHECK(ucp_atomic_swap32(ep, 0, address, key, &narrow) == UCS_OK && narrow == 6);
    CHECK(ucp_atomic_fadd64(ep, 0, address, key, &old) == UCS_OK && old == 0);
}

static void memory_is_reached(void *address, unsigned flags) {
    struct window window = map(address, LARGE + 3, flags, 0);
    ucp_ep_h endpoints[] = {left.ep, link_to(right.worker, right.worker)};
    for (int at = 0; at < 2; at++) {
        ucp_rkey_h key = key_for(endpoints[at], window);
        void *pointer;
        puts_and_gets(endpoints[at], window, key);
        atomics(endpoints[at], (window.address + 7) & ~7UL, key);
        bool is_mapped = at == 1 || (flags && !getenv("UCX_TLS"));
        CHECK((ucp_rkey_ptr(key, window.address + 99, &pointer) == UCS_OK) == is_mapped);
        CHECK(!is_mapped || (*(char *)pointer = 50 + at, window.bytes[99] == 50 + at));
        ucp_rkey_destroy(key);
    }
    FINE(ucp_mem_unmap(right.context, window.handle));
}

static void memory_belongs_to_the_context(void) {
    struct window window = map(noise(0, LARGE + 3), LARGE + 3, 0, 0);
    ucp_worker_h later = new_worker(right.context);
    ucp_ep_h first = left.ep;
    left.ep = link_to(left.worker, later);
    ucp_rkey_h keys[] = {key_for(left.ep, window), key_for(first, window)};
    puts_and_gets(left.ep, window, keys[0]);
    ucp_ep_destroy(left.ep);
    ucp_worker_destroy(later);
    puts_and_gets(left.ep = first, window, keys[1]);
    ucp_rkey_destroy(keys[0]);
    ucp_rkey_destroy(keys[1]);
    FINE(ucp_mem_unmap(right.context, window.handle));
}

static void a_fence_keeps_a_message_behind_a_put(void) {
    struct window window = map(noise(0, LARGE), LARGE, 0, 0);
    ucp_rkey_h key = key_for(left.ep, window);
    ucp_tag_recv_info_t info;
    for (int round = 1; round <= 5; round++) {
        CHECK(ucp_put_nbi(left.ep, noise(round, LARGE), LARGE, window.address, key) >= 0);
        FINE(ucp_worker_fence(left.worker));
        FINE(done(ucp_tag_send_nbx(left.ep, NULL, 0, round, PLAIN)));
        UNTIL(ucp_tag_probe_nb(right.worker, round, EVERY_BIT, 0, &info));
        CHECK(is_noise(window.bytes, round, LARGE));
    }
}

enum message { TAGGED, SYNCHRONOUS, ACTIVE, STREAMED };

/* A word of the right side's memory, and what it held when the last message was reported. */
static volatile uint64_t *target;
static uint64_t seen;

static void look_on_tag(void *, ucs_status_t, const ucp_tag_recv_info_t *, void *) {
    seen = *target;
}

static void look_on_bytes(void *, ucs_status_t, size_t, void *) { seen = *target; }

static ucs_status_t look_on_active(void *, const void *, size_t, void *, size_t,
                                   const ucp_am_recv_param_t *) {
    seen = *target;
    return UCS_OK;
}

static void *expect(enum message kind) {
    static char byte;
    static size_t length;
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .id = 3,
                                      .cb = look_on_active};
    if (kind == ACTIVE)
        return UCS_STATUS_PTR(ucp_worker_set_am_recv_handler(right.worker, &handler));
    if (kind == STREAMED)
        return ucp_stream_recv_nbx(right.ep, &byte, 1, &length,
                                   HEARING(recv_stream, look_on_bytes, NULL, 0));
    return ucp_tag_recv_nbx(right.worker, &byte, 1, 1, EVERY_BIT,
                            HEARING(recv, look_on_tag, NULL, 0));
}

static void *notify(enum message kind) {
    if (kind == ACTIVE) return ucp_am_send_nbx(left.ep, 3, NULL, 0, NULL, 0, PLAIN);
    if (kind == STREAMED) return ucp_stream_send_nbx(left.ep, "x", 1, PLAIN);
    return (kind == TAGGED ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx)(left.ep, "x", 1, 1, PLAIN);
}

/* UCP does not promise this, but UCX does it, and Mercury relies on it. */
static void a_message_stays_behind_a_completed_access(enum message kind) {
    enum { WORDS = 128 };
    struct window window = map(calloc(WORDS, 8), WORDS * 8, 0, 0);
    ucp_rkey_h key = key_for(left.ep, window);
    target = (uint64_t *)window.bytes + WORDS - 1;
    for (uint64_t round = 1, data[WORDS] = {0}, one = 1; round <= 200; round++) {
        void *received = expect(kind);
        data[WORDS - 1] = round, seen = UINT64_MAX;
        if (round % 2)
            FINE(done(ucp_put_nbx(left.ep, data, sizeof data, window.address, key, PLAIN)));
        else
            FINE(done(ucp_atomic_op_nbx(left.ep, UCP_ATOMIC_OP_ADD, &one, 1, (uintptr_t)target, key,
                                        TYPED(ucp_dt_make_contig(8)))));
        FINE(done(notify(kind)));
        UNTIL(seen != UINT64_MAX);
        CHECK(seen == round && done(received) == UCS_OK);
    }
    ucp_rkey_destroy(key);
    FINE(ucp_mem_unmap(right.context, window.handle));
}

static size_t resident_pages(struct window window, size_t length) {
    size_t pages = length / getpagesize(), count = 0;
    unsigned char *flags = malloc(pages);
    CHECK(mincore((void *)(window.address & -(uint64_t)getpagesize()), length, flags) == 0);
    for (size_t at = 0; at < pages; at++) count += flags[at] & 1;
    return count;
}

static void a_heap_is_committed_as_it_is_used(bool is_fixed) {
    const size_t length = 256 << 20, part = 8 << 20, pages = part / getpagesize();
    void *place =
        is_fixed ? mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    unsigned flags = UCP_MEM_MAP_ALLOCATE | (is_fixed ? UCP_MEM_MAP_FIXED : UCP_MEM_MAP_NONBLOCK);
    struct window window = map(place, length, flags, 0);
    ucp_rkey_h key = key_for(left.ep, window);
    FINE(done(ucp_put_nbx(left.ep, "x", 1, window.address + length - 1, key, PLAIN)));
    FINE(done(ucp_ep_flush_nbx(left.ep, PLAIN)));
    CHECK(window.bytes[length - 1] == 'x' && resident_pages(window, length) < pages);
    ucp_mem_advise_params_t advice = {.field_mask = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                                                    UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                                                    UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                                      .address = window.bytes + 1,
                                      .length = part,
                                      .advice = UCP_MADV_WILLNEED};
    FINE(ucp_mem_advise(right.context, window.handle, &advice));
    advice.length = length;
    CHECK(ucp_mem_advise(right.context, window.handle, &advice) == UCS_ERR_INVALID_PARAM);
    FINE(ucp_mem_unmap(right.context, window.handle));
}

static ucs_status_t put_and_flush(uint64_t address, ucp_rkey_h key) {
    return ucp_put(left.ep, "x", 1, address, key) ?: ucp_ep_flush(left.ep);
}

static void unsupported_memory_is_refused(void) {
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .length = 8,
        .flags = UCP_MEM_MAP_ALLOCATE,
        .memory_type = UCS_MEMORY_TYPE_ROCM};
    struct window window = map(NULL, 64, UCP_MEM_MAP_ALLOCATE, 0);
    ucp_rkey_h key = key_for(left.ep, window);
    ucp_mem_h handle;
    size_t length;
    CHECK(ucp_mem_map(right.context, &params, &handle) == UCS_ERR_UNSUPPORTED);
    /* Like a device's memory, it faults when the processor touches it. */
    void *device = mmap(NULL, 8, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    params.address = device, params.flags = 0;
    CHECK(ucp_mem_map(right.context, &params, &handle) == UCS_ERR_UNSUPPORTED);
    FINE(put_and_flush(window.address, key));
    FINE(done(notify(TAGGED)));
    ucp_request_param_t rocm = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                .memory_type = UCS_MEMORY_TYPE_ROCM};
    void *refusals[] = {ucp_tag_send_nbx(left.ep, device, 8, 1, &rocm),
                        ucp_tag_recv_nbx(left.worker, device, 8, 1, EVERY_BIT, &rocm),
                        ucp_am_send_nbx(left.ep, 3, NULL, 0, device, 8, &rocm),
                        ucp_stream_recv_nbx(left.ep, device, 8, &length, &rocm),
                        ucp_put_nbx(left.ep, device, 8, window.address, key, &rocm),
                        ucp_get_nbx(left.ep, device, 8, window.address, key, &rocm)};
    for (size_t at = 0; at < sizeof refusals / sizeof *refusals; at++)
        CHECK(done(refusals[at]) == UCS_ERR_UNSUPPORTED);
    /* A scatter-gather list comes with no key, and is of no use without a remote list. */
    CHECK(done(ucp_put_nbx(left.ep, device, 1, 0, NULL, TYPED(4))) == UCS_ERR_INVALID_PARAM);
#if UCP_API_MINOR >= 17
    rocm.memory_type = UCS_MEMORY_TYPE_ZE_DEVICE;
    CHECK(done(ucp_tag_send_nbx(left.ep, device, 8, 1, &rocm)) == UCS_ERR_UNSUPPORTED);
#endif
    rocm.memory_type = UCS_MEMORY_TYPE_UNKNOWN;
    FINE(done(ucp_tag_send_nbx(left.ep, "x", 1, 1, &rocm)));
}

static void a_put_stays_behind_a_get(void) {
    struct window window = map(noise(0, LARGE), LARGE, 0, 0);
    ucp_rkey_h key = key_for(left.ep, window);
    for (int round = 0; round < 6; round++) {
        unsigned char *old = noise(99, LARGE), *new = noise(round + 1, LARGE);
        CHECK(ucp_get_nbi(left.ep, old, LARGE, window.address, key) >= 0);
        CHECK(ucp_put_nbi(left.ep, new, LARGE, window.address, key) >= 0);
        FINE(round % 2 ? ucp_ep_flush(left.ep) : done(ucp_ep_flush_nbx(left.ep, PLAIN)));
        CHECK(is_noise(old, round, LARGE));
    }
}

static void bad_accesses_are_refused(void) {
    struct window open = map(noise(1, 64), 64, 0, 0), empty = map(NULL, 0, UCP_MEM_MAP_ALLOCATE, 0);
    struct window shut = map(noise(1, 64), 64, 0, UCP_MEM_MAP_PROT_REMOTE_READ);
    ucp_rkey_h key = key_for(left.ep, open);
    CHECK(put_and_flush(open.address - 1, key) == UCS_ERR_INVALID_ADDR);
    CHECK(put_and_flush(open.address + 64, key) == UCS_ERR_INVALID_ADDR);
    CHECK(put_and_flush(shut.address, key_for(left.ep, shut)) == UCS_ERR_INVALID_PARAM);
    CHECK(put_and_flush(0, key_for(left.ep, empty)) == UCS_ERR_INVALID_ADDR);
    CHECK(ucp_atomic_post(left.ep, 0, 1, 2, open.address, key) == UCS_ERR_INVALID_PARAM);
    FINE(ucp_mem_unmap(right.context, open.handle));
    CHECK(put_and_flush(open.address, key) == UCS_ERR_INVALID_PARAM);
    CHECK(is_noise(open.bytes, 1, 64) && is_noise(shut.bytes, 1, 64));
    CHECK(ucp_ep_rkey_unpack(left.ep, noise(1, 64), &key) == UCS_ERR_INVALID_PARAM);
}

/* An origin that copies directly remembers which regions it has found live. */
static void a_put_ends_with_the_region_that_it_has_reached_before(void) {
    struct window gone = map(noise(2, 64), 64, 0, 0), kept = map(noise(2, 64), 64, 0, 0);
    ucp_rkey_h stale = key_for(left.ep, gone), key = key_for(left.ep, kept);
    for (int round = 0; round < 10; round++) {
        FINE(done(ucp_put_nbx(left.ep, noise(3, 64), 64, gone.address, stale, PLAIN)));
        FINE(done(ucp_ep_flush_nbx(left.ep, PLAIN)));
    }
    FINE(ucp_mem_unmap(right.context, gone.handle));
    FINE(done(ucp_put_nbx(left.ep, noise(4, 64), 64, kept.address, key, PLAIN)));
    FINE(done(ucp_ep_flush_nbx(left.ep, PLAIN)));
    ucs_status_t put = done(ucp_put_nbx(left.ep, noise(4, 64), 64, gone.address, stale, PLAIN));
    CHECK(done(ucp_ep_flush_nbx(left.ep, PLAIN)) != UCS_OK || put != UCS_OK);
    CHECK(is_noise(gone.bytes, 3, 64) && is_noise(kept.bytes, 4, 64));
    ucp_rkey_destroy(stale);
    ucp_rkey_destroy(key);
    FINE(ucp_mem_unmap(right.context, kept.handle));
}

#if UCP_API_MINOR >= 22
static void a_list_is_put_into_several_regions(void) {
    struct window first = map(noise(2, LARGE), LARGE, 0, 0), second = map(noise(2, 64), 64, 0, 0);
    void *buffers[] = {noise(3, LARGE), NULL, noise(4, 64)};
    size_t sizes[] = {LARGE, 0, 64};
    uint64_t addresses[] = {first.address, first.address, second.address};
    ucp_rkey_h key = key_for(left.ep, first), keys[] = {key, key, key_for(left.ep, second)};
    ucp_dt_local_sgl_t local = {.field_mask =
                                    UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
                                .buffers = buffers,
                                .lengths = sizes};
    ucp_dt_remote_sgl_t remote = {UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS |
                                      UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                                      UCP_DT_REMOTE_SGL_FIELD_RKEYS,
                                  addresses, sizes, keys};
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                        UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_COUNT,
        .datatype = ucp_dt_make_sgl(),
        .remote_datatype = ucp_dt_make_sgl(),
        .remote = &remote,
        .remote_count = 3};
#define PUT_LIST(count) \
    done(ucp_put_nbx(left.ep, &local, count, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID, &param))
    FINE(PUT_LIST(3));
    FINE(done(ucp_ep_flush_nbx(left.ep, PLAIN)));
    CHECK(is_noise(first.bytes, 3, LARGE) && is_noise(second.bytes, 4, 64));
    CHECK(PUT_LIST(2) == UCS_ERR_INVALID_PARAM);
    addresses[2]++;
    CHECK(PUT_LIST(3) == UCS_ERR_INVALID_ADDR && is_noise(second.bytes, 4, 64));
    ucp_rkey_destroy(key);
    ucp_rkey_destroy(keys[2]);
    FINE(ucp_mem_unmap(right.context, first.handle));
    FINE(ucp_mem_unmap(right.context, second.handle));
}
#endif

int main(void) {
#if UCP_API_MINOR >= 22
    CASE(a_list_is_put_into_several_regions());
#endif
    void *reserved = mmap(NULL, 2 * LARGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CASE(memory_is_reached(noise(0, LARGE + 4) + 1, 0));
    CASE(memory_is_reached(NULL, UCP_MEM_MAP_ALLOCATE));
    CASE(memory_is_reached(reserved, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED));
    CASE(memory_belongs_to_the_context());
    CASE(a_fence_keeps_a_message_behind_a_put());
    for (enum message kind = TAGGED; kind <= STREAMED; kind++)
        CASE(a_message_stays_behind_a_completed_access(kind));
    CASE(a_heap_is_committed_as_it_is_used(false));
    CASE(a_heap_is_committed_as_it_is_used(true));
    CASE(unsupported_memory_is_refused());
    CASE(a_put_stays_behind_a_get());
    CASE(bad_accesses_are_refused());
    WITH("TAGWIRE_SINGLE_COPY", "always", a_put_ends_with_the_region_that_it_has_reached_before());
    return 0;
}
