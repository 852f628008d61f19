/* Of equally fast devices, TCP takes the nearest. The set `numa` makes the devices. */
#include "numa.h"

static const char *const ADDRESS_ON[] = {"198.51.100.1:", "198.51.100.65:"};

static void answer(struct peer dialler) {
    tagwire_result result;
    OK(tagwire_probe(worker, FROM(0, 1000), PATIENCE, &result, NULL));
    greet(dialler);
    await_nudge(dialler);
}

static void takes_node(int wanted, const char *devices, int dialler, int listener) {
    set("TAGWIRE_TRANSPORTS", "tcp,self");
    set("TAGWIRE_DEVICES", devices);
    struct peer peer = spawn_on(dialler, listener, answer);
    greet(peer);
    CHECK_TEXT(path_to(peer), ADDRESS_ON[wanted]);
    dismiss(peer);
}

int main(void) {
    for (int node = 0; node < 2; node++) {
        RUN(takes_node(node, "on0,on1", node, UNBOUND));
        RUN(takes_node(node, "on0,on1", UNBOUND, node));
        RUN(takes_node(node, "on0,on1", node, 1 - node));
    }
    RUN(takes_node(1, "slow0,on1", 0, 0));
    return failures;
}
