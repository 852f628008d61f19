/* Device memory over verbs, on the stand-in for the CUDA driver. The kernel refuses to register
 * its pointers, as it does without nvidia-peermem. That module's part is played by the spy. */
#include "verbs.h"

#include "../cuda/driver.h"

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
    greet(parent);
    for (int tag = 0; tag < 2; tag++) {
        void *device = device_pattern(tag);
        OK(finish(tagwire_send(worker, parent.endpoint, KEY(tag), device, MIB, &request), &request));
        CU(cu.MemFree(device));
    }
    tagwire_region region;
    void *window = device_pattern(9);
    OK(tagwire_region_register(worker, window, MIB, TAGWIRE_RIGHT_ALL, &region));
    offer(parent, region);
    await_nudge(parent);
    check_device(window, 1);
}

static void device_memory_travels(bool has_peer_memory, const char *use, bool is_direct) {
    spy.peer_memory = has_peer_memory ? backing_of : NULL;
    set("TAGWIRE_CUDA", use);
    struct peer peer = spawn("peer", send_and_expose);
    cuda_use_device(0);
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

int main(void) {
    RUN_ON_VERBS(device_memory_travels(true, "on", true));
    RUN_ON_VERBS(device_memory_travels(true, "staged", false));
    RUN_ON_VERBS(device_memory_travels(false, "on", false));
    return failures != 0;
}
