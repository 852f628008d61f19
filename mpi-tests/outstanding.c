/* Very many outstanding requests, matched in any order. A matcher that takes quadratic time runs
 * into the job's time limit. Usage: outstanding COUNT */
#include "check.h"

typedef enum { FORWARD, REVERSE, SHUFFLED, ORDERS } Order;

static int count;

static int *tags_in(Order order) {
    int *tags = allocate(count, sizeof *tags);
    uint64_t state = 1;
    for (int i = 0; i < count; i++) tags[i] = order == REVERSE ? count - 1 - i : i;
    if (order == SHUFFLED) shuffle(tags, count, &state);
    return tags;
}

/* One side posts all its requests in tag order; then the other matches them in `order`. */
static void match(MPI_Comm pair, Order order, bool posted_first, bool synchronous) {
    describe("order %d, posted first %d, synchronous %d", order, posted_first, synchronous);
    bool goes_first = is_receiver(pair) == posted_first;
    int *tags = tags_in(goes_first ? FORWARD : order);
    Buffer data = is_sender(pair) ? patterned(8L * count, order) : blank(8L * count);
    MPI_Request *requests = allocate(count, sizeof(MPI_Request));
    if (!goes_first) MPI_Barrier(pair);
    for (int i = 0; i < count; i++) {
        void *slot = data.data + 8L * tags[i];
        if (is_sender(pair))
            (synchronous ? MPI_Issend : MPI_Isend)(slot, 8, MPI_BYTE, 1, tags[i], pair,
                                                   &requests[i]);
        else
            MPI_Irecv(slot, 8, MPI_BYTE, i % 4 ? 0 : MPI_ANY_SOURCE, tags[i], pair, &requests[i]);
    }
    if (goes_first) MPI_Barrier(pair);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    VERIFY_AND_RELEASE(data, data.size, order);
    free(requests);
    free(tags);
}

static void every_order(MPI_Comm pair) {
    for (Order order = 0; order < ORDERS; order++)
        for (int variant = 0; variant < 4; variant++) match(pair, order, variant & 1, variant & 2);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    count = atoi(argv[1]);
    start_test();
    in_pairs(every_order);
    return finish_test();
}
