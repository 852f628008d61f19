/* A program of UCX's API that polls for a tag which was never sent. */
#include "../ucp/support.h"
#include "until_told.h"

int main(void) {
    char buffer[8] = "";
    open_sides();
    run_until_told();
    ucp_tag_send_nbx(left.ep, buffer, 8, 8, PLAIN);
    ucp_tag_recv_nbx(right.worker, buffer, 8, 7, EVERY_BIT, PLAIN);
    for (;;) turn();
}
