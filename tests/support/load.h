/* Traffic of every kind in both directions, for tests that take a link down in the middle of it. */
#ifndef LOAD_H
#define LOAD_H

#include "rma.h"

enum { BATCH = 12, COUNTER = 0, PLACE = 4096 };

static inline size_t length_of(uint64_t tag) {
    const size_t lengths[] = {8, 100, 3000, 0, 20 * KIB, 300 * KIB};
    return lengths[tag % COUNT(lengths)];
}

/* Both sides call it. Each round has messages whose order is checked, a put that is read back, and
 * an atomic. `strike` is called in each round, with the messages under way. An atomic that fails
 * may have been done, so this gives how many failed. */
static inline uint64_t run_load(struct peer peer, int rounds, void (*strike)(int round)) {
    struct exposed own = expose(PLACE + 200 * KIB);
    offer(peer, own.region);
    tagwire_remote remote = take_offer(peer);
    uint64_t one = 1, least = 0, in_doubt = 0;
    for (int round = 0; round < rounds; round++) {
        struct transfer sends[BATCH];
        uint64_t first = round * BATCH, old;
        for (int i = 0; i < BATCH; i++) start_send(&sends[i], peer, first + i, length_of(i));
        if (strike) strike(round);
        tagwire_status added = flushed(tagwire_atomic(worker, remote, COUNTER, TAGWIRE_OP_ADD,
                                                      TAGWIRE_TYPE_UINT64, &one, NULL, &old, NULL));
        if (added == TAGWIRE_ERROR_UNREACHABLE) {
            in_doubt++;
        } else {
            OK(added);
            CHECK(old >= least && old <= (uint64_t)round && old + in_doubt >= (uint64_t)round);
            least = old + 1;
        }
        put_and_get(remote, PLACE, round, round % 2 ? 64 : 200 * KIB);
        for (int i = 0; i < BATCH; i++) receive_next(peer, first + i, length_of(i));
        for (int i = 0; i < BATCH; i++) end_send(&sends[i]);
    }
    greet(peer);
    return in_doubt;
}

#endif
