/* What the KNEM tests share. Each case has a fresh device, and must leave no region on it. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include "rma.h"
#include "seccomp.h"
#include "standin.h"
#include <sys/mman.h>

enum { ANY = -1 };
static const size_t LARGE = MIB + 1;
static struct standin *device;
/* Regions that went with a process that the case killed. */
static uint64_t orphans;

static inline void begin(void) {
    device = memset(knem_standin(), 0, sizeof *device);
    set("TAGWIRE_TRANSPORTS", "self,shm,knem");
}

static inline void end(void) {
    tagwire_worker_destroy(worker);
    worker = NULL;
    CHECK(knem_standin_regions(ANY) == 0 && device->created == device->destroyed + orphans);
    CHECK(device->misuses == 0);
}

#define CASE(call) RUN((begin(), call, end()))

static inline void await_held_copy(void) {
    for (uint64_t limit = now() + PATIENCE; !device->is_holding; usleep(100)) CHECK(now() < limit);
}

static inline void slay(struct peer peer) {
    CHECK(kill(peer.pid, SIGKILL) == 0 && WIFSIGNALED(wait_status(peer.pid, 0)));
}

#endif
