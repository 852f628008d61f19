/* Device memory over verbs, on the stand-in for the CUDA driver. The kernel refuses to register
 * its pointers, as it does without nvidia-peermem. The spy plays that module's part, or dma-buf's.
 */
#include "verbs.h"

#include "../cuda/buffers.h"

enum gpudirect { NONE, PEER_MEMORY, DMA_BUF };

static bool has_dma_buf;

static void *backing_of(void *start) { return standin ? standin->backing(start) : start; }

static void *device_pattern(uint64_t tag) {
    void *device = cuda_allocate(MIB);
    cuda_copy(device, pattern(tag, MIB), MIB);
    return device;
}

static void check_device(const void *device, uint64_t tag) {
    unsigned char *bytes = blank(MIB);
    cuda_copy(bytes, device, MIB);
    check_pattern(bytes, tag, MIB);
}

/* Each allocation has the address of the one before. */
static void send_and_expose(struct peer parent) {
    cuda_use_device(0);
    standin->has_dma_buf = has_dma_buf;
    greet(parent);
    for (int tag = 0; tag < 2; tag++) {
        void *device = device_pattern(tag);
        OK(finish(tagwire_send(worker, parent.endpoint, KEY(tag), device, MIB, &request),
                  &request));
        CU(cu.MemFree(device));
    }
    tagwire_region region;
    void *window = device_pattern(9);
    OK(tagwire_region_register(worker, window, MIB, TAGWIRE_RIGHT_ALL, &region));
    offer(parent, region);
    await_nudge(parent);
    check_device(window, 1);
}

static void device_memory_travels(enum gpudirect way, const char *use, bool is_direct) {
    spy.peer_memory = way == PEER_MEMORY ? backing_of : NULL;
    has_dma_buf = way == DMA_BUF;
    set("TAGWIRE_CUDA", use);
    struct peer peer = spawn("peer", send_and_expose);
    cuda_use_device(0);
    standin->has_dma_buf = has_dma_buf;
    void *device = cuda_allocate(MIB), *fetched = cuda_allocate(MIB);
    greet(peer);
    for (int tag = 0; tag < 2; tag++) {
        OK(finish(tagwire_receive(worker, FROM(peer.endpoint, tag), device, MIB, &request),
                  &request));
        check_device(device, tag);
    }
    CHECK(bytes_read() == (long)(is_direct ? 2 * MIB : 0));
    CHECK(standin->staged_bytes == (long)(is_direct ? 0 : 2 * MIB));
    tagwire_remote remote = take_offer(peer);
    OK(flushed(tagwire_get(worker, remote, 0, fetched, MIB, NULL)));
    check_device(fetched, 9);
    OK(flushed(tagwire_put(worker, remote, 0, device, MIB, NULL)));
    CHECK(bytes_written() == (long)(is_direct ? MIB : 0) && standin->misuses == 0);
    dismiss(peer);
}

static void receive_rounds(struct peer parent) {
    greet(parent);
    for (int tag = 0; tag < 3; tag++) receive_pattern(parent, tag, MIB);
    /* The first message of mapped memory may be staged. */
    CHECK(bytes_read() >= (long)MIB);
    await_nudge(parent);
}

static struct peer begin_rounds(void) {
    spy.peer_memory = backing_of;
    set("TAGWIRE_DEVICES", "rxe0");
    struct peer peer = spawn("peer", receive_rounds);
    cuda_use_device(0);
    greet(peer);
    return peer;
}

/* The copy is a plain one, and takes a while. */
static void copy_and_send(struct peer to, void *device, uint64_t tag) {
    unsigned char *bytes = pattern(tag, MIB);
    standin->delay_us = 100000;
    CU(cu.Memcpy(device, bytes, MIB));
    standin->delay_us = 0;
    OK(finish(tagwire_send(worker, to.endpoint, KEY(tag), device, MIB, &request), &request));
}

/* The buffer begins in one granule, whose id stays, and ends in one that is mapped anew. */
static void a_granule_may_be_replaced(void) {
    struct peer peer = begin_rounds();
    struct cuda_physical_properties where = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .location_type = CU_MEM_LOCATION_TYPE_DEVICE};
    struct cuda_access access = {CU_MEM_LOCATION_TYPE_DEVICE, 0,
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t mapped;
    unsigned char *second = map_granules(4 * MIB, &mapped) + 2 * MIB;
    for (int tag = 0; tag < 3; tag++) {
        uint64_t physical;
        cuda_copy(second - MIB / 2, pattern(tag, MIB), MIB);
        OK(finish(tagwire_send(worker, peer.endpoint, KEY(tag), second - MIB / 2, MIB, &request),
                  &request));
        CU(cu.MemUnmap(second, 2 * MIB));
        CU(cu.MemCreate(&physical, 2 * MIB, &where, 0));
        CU(cu.MemMap(second, 2 * MIB, 0, physical, 0));
        CU(cu.MemSetAccess(second, 2 * MIB, &access, 1));
    }
    dismiss(peer);
}

static void a_card_reads_mapped_memory_after_a_plain_copy(void) {
    struct peer peer = begin_rounds();
    struct buffer it = zeroed(MAPPED, MIB);
    send_pattern(peer, 0, MIB);
    copy_and_send(peer, it.start, 1);
    copy_and_send(peer, it.start, 2);
    dismiss(peer);
}

/* A registration would keep the freed memory from its GPU. */
static void an_allocation_is_kept_until_it_is_freed(void) {
    struct peer peer = begin_rounds();
    long idle = spy.live_registrations;
    spy.watched = cuda_allocate(MIB);
    for (int tag = 0; tag < 3; tag++) copy_and_send(peer, spy.watched, tag);
    CHECK(spy.watched_registrations == 1 && spy.live_registrations == idle + 1);
    CU(cu.MemFree(spy.watched));
    for (uint64_t end = now() + PATIENCE / 4; spy.live_registrations > idle; idle_for(DOZE))
        CHECK(now() < end);
    dismiss(peer);
}

static void an_allocation_is_registered_whole(void) {
    struct peer peer = begin_rounds();
    unsigned char *device = cuda_allocate(3 * MIB);
    long before = spy.registrations;
    for (int tag = 0; tag < 3; tag++) copy_and_send(peer, device + (2 - tag) * MIB, tag);
    CHECK(spy.registrations == before + 1);
    dismiss(peer);
}

static void *backing_unless_watched(void *start) {
    return start == spy.watched ? start : backing_of(start);
}

static void one_refusal_leaves_other_memory_to_the_card(void) {
    struct peer peer = begin_rounds();
    spy.peer_memory = backing_unless_watched;
    spy.watched = cuda_allocate(MIB);
    copy_and_send(peer, spy.watched, 0);
    copy_and_send(peer, cuda_allocate(MIB), 1);
    copy_and_send(peer, spy.watched, 2);
    CHECK(standin->staged_bytes == (long)(2 * MIB));
    dismiss(peer);
}

int main(int count, char **arguments) {
    RUN_ON_VERBS(device_memory_travels(PEER_MEMORY, "on", true));
    RUN_ON_VERBS(device_memory_travels(PEER_MEMORY, "staged", false));
    RUN_ON_VERBS(device_memory_travels(DMA_BUF, "on", true));
    RUN_ON_VERBS(device_memory_travels(NONE, "on", false));
    if (is_short(count, arguments)) return failures != 0;
    RUN_ON_VERBS(a_granule_may_be_replaced());
    RUN_ON_VERBS(a_card_reads_mapped_memory_after_a_plain_copy());
    RUN_ON_VERBS(an_allocation_is_registered_whole());
    RUN_ON_VERBS(one_refusal_leaves_other_memory_to_the_card());
    RUN_ON_VERBS(an_allocation_is_kept_until_it_is_freed());
    return failures != 0;
}
