/* Peers that are bound to nodes. */
#include "rma.h"

#include <numa.h>
#include <numaif.h>

enum { UNBOUND = -1 };

/* Each side makes its worker, and then runs, on its node. */
static inline struct peer spawn_on(int own_node, int peer_node, void (*body)(struct peer parent)) {
    CHECK(numa_available() == 0 && numa_num_configured_nodes() == 2);
    CHECK(numa_run_on_node(own_node) == 0);
    worker = new_worker("parent");
    CHECK(numa_run_on_node(peer_node) == 0);
    struct peer peer = spawn("peer", body);
    CHECK(numa_run_on_node(own_node) == 0);
    return peer;
}
