/* A first small send needs no help from its receiver, and outlives its sender. */
#include "harness.h"

static bool destroys;

static void send_and_leave(struct peer parent) {
    for (uint64_t tag = 1; tag <= 3; tag++)
        OK(tagwire_send(worker, parent.endpoint, KEY(tag), pattern(tag, 100), 100, NULL));
    if (!destroys) _exit(0);
}

static void arrives_after_exit(bool destroy_first, bool by_name) {
    tagwire_result result;
    destroys = destroy_first;
    struct peer sender = spawn("sender", send_and_leave);
    join(sender);
    if (!by_name) OK(tagwire_probe(worker, FROM(0, 3), PATIENCE, &result, NULL));
    receive_pattern(sender, 3, 100);
    REFUSED(tagwire_probe(worker, FROM(sender.endpoint, 4), PATIENCE, &result, NULL),
            TAGWIRE_ERROR_PEER_LOST, "sender");
    receive_pattern(sender, 1, 100);
    receive_pattern(sender, 2, 100);
}

int main(void) {
    RUN(arrives_after_exit(true, true));
    RUN(arrives_after_exit(true, false));
    RUN(arrives_after_exit(false, true));
    RUN(arrives_after_exit(false, false));
    return failures;
}
