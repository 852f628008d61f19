/* Trades one message and prints nothing, so that all output is the library's. */
#include "check.h"

static void trade(MPI_Comm pair) {
    (is_sender(pair) ? send_pattern : receive_pattern)(MIB, 1, 1 - rank_in(pair), 1, pair);
}

int main(void) {
    start_test();
    in_pairs(trade);
    return finish_test();
}
