/* Several endpoints between two workers. The nth that each side makes to the other form a pair. */
#include "support.h"

#include <malloc.h>

static void a_reply_goes_to_the_paired_endpoint(void) {
    struct delivery got = {0};
    ucp_ep_h near[] = {left.ep, link_to(left.worker, right.worker),
                       link_to(left.worker, right.worker)};
    ucp_ep_h far[] = {right.ep, link_to(right.worker, left.worker), NULL};
    listen_on(right.worker, &got);
    for (int at = 0; at < 3; at++) {
        FINE(done(ucp_am_send_nbx(near[at], 3, NULL, 0, "?", 1, FLAGS(UCP_AM_SEND_FLAG_REPLY))));
        UNTIL(got.count == at + 1);
        CHECK(got.param.reply_ep == (far[at] ?: link_to(right.worker, left.worker)));
    }
}

static void a_worker_pairs_with_itself(unsigned flags) {
    struct delivery got = {0};
    ucp_ep_params_t params = address_of(left.worker);
    ucp_ep_h ends[2];
    params.field_mask |= UCP_EP_PARAM_FIELD_FLAGS, params.flags = flags;
    listen_on(left.worker, &got);
    for (int at = 0; at < 2; at++) FINE(ucp_ep_create(left.worker, &params, &ends[at]));
    for (int at = 0; at < 2; at++) {
        FINE(done(ucp_am_send_nbx(ends[at], 3, NULL, 0, "?", 1, FLAGS(UCP_AM_SEND_FLAG_REPLY))));
        UNTIL(got.count == at + 1);
        CHECK(got.param.reply_ep == ends[flags ? 1 - at : at]);
    }
}

static void each_pair_has_its_own_stream(void) {
    ucp_ep_h second = link_to(left.worker, right.worker);
    ucp_stream_poll_ep_t ready[2];
    char room[4];
    size_t length;
    FINE(done(ucp_stream_send_nbx(second, "late", 4, PLAIN)));
    FINE(done(ucp_stream_send_nbx(left.ep, "soon", 4, PLAIN)));
    FINE(
        done(ucp_stream_recv_nbx(right.ep, room, 4, &length, FLAGS(UCP_STREAM_RECV_FLAG_WAITALL))));
    CHECK(memcmp(room, "soon", 4) == 0);
    ucp_ep_h paired = link_to(right.worker, left.worker);
    UNTIL(ucp_stream_worker_poll(right.worker, ready, 2, 0) == 1);
    CHECK(ready[0].ep == paired && !ucp_stream_recv_nbx(paired, room, 4, &length, PLAIN));
    CHECK(memcmp(room, "late", 4) == 0);
}

static size_t heap_in_use(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

static void a_closed_endpoint_keeps_no_stream_bytes(void) {
    enum { LENGTH = 64 << 10, ROUNDS = 400 };
    unsigned char *data = noise(1, LENGTH), byte;
    size_t before = heap_in_use(), length;
    for (int round = 0; round < ROUNDS; round++) {
        ucp_ep_h near = link_to(left.worker, right.worker),
                 far = link_to(right.worker, left.worker);
        FINE(done(ucp_stream_send_nbx(near, data, LENGTH, PLAIN)));
        FINE(done(ucp_stream_recv_nbx(far, &byte, 1, &length, PLAIN)));
        FINE(done(ucp_ep_close_nbx(far, PLAIN)));
        FINE(done(ucp_stream_send_nbx(near, data, LENGTH, PLAIN)));
        FINE(done(ucp_ep_close_nbx(near, PLAIN)));
    }
    FINE(done(ucp_stream_send_nbx(left.ep, "x", 1, PLAIN)));
    FINE(done(ucp_stream_recv_nbx(right.ep, &byte, 1, &length, PLAIN)));
    CHECK(byte == 'x' && heap_in_use() < before + ROUNDS * LENGTH / 4);
}

static void exchange(ucp_ep_h near, ucp_ep_h far) {
    char byte;
    void *sent[] = {ucp_tag_send_sync_nbx(near, "x", 1, 1, PLAIN),
                    ucp_tag_send_sync_nbx(far, "x", 1, 1, PLAIN)};
    FINE(done(ucp_tag_recv_nbx(left.worker, &byte, 1, 1, EVERY_BIT, PLAIN)));
    FINE(done(ucp_tag_recv_nbx(right.worker, &byte, 1, 1, EVERY_BIT, PLAIN)));
    CHECK(done(sent[0]) == UCS_OK && done(sent[1]) == UCS_OK);
}

static void a_forced_close_fails_the_paired_endpoint_alone(void) {
    struct heard at_near = {0}, at_far = {0};
    ucp_ep_h near = watched(left.worker, address_of(right.worker), &at_near);
    ucp_ep_h far = watched(right.worker, address_of(left.worker), &at_far);
    char byte;
    size_t length;
    exchange(near, far);
    void *reading = ucp_stream_recv_nbx(far, &byte, 1, &length, PLAIN);
    FINE(done(ucp_ep_close_nbx(near, BY_FORCE)));
    UNTIL(at_far.calls == 1);
    CHECK(at_far.status == UCS_ERR_CONNECTION_RESET && at_near.calls == 0);
    CHECK(done(reading) == UCS_ERR_CONNECTION_RESET);
    CHECK(done(ucp_tag_send_nbx(far, "x", 1, 1, PLAIN)) != UCS_OK);
    FINE(done(ucp_ep_close_nbx(far, BY_FORCE)));
    exchange(left.ep, right.ep);
    exchange(watched(left.worker, address_of(right.worker), &at_near),
             watched(right.worker, address_of(left.worker), &at_far));
    CHECK(at_far.calls == 1 && at_near.calls == 0);
}

static void an_orderly_close_leaves_the_paired_endpoint_working(void) {
    struct heard heard = {0};
    ucp_ep_h near = watched(left.worker, address_of(right.worker), &heard);
    ucp_ep_h far = watched(right.worker, address_of(left.worker), &heard);
    char byte;
    exchange(near, far);
    FINE(done(ucp_ep_close_nbx(near, PLAIN)));
    linger();
    FINE(done(ucp_tag_send_nbx(far, "x", 1, 1, PLAIN)));
    FINE(done(ucp_tag_recv_nbx(left.worker, &byte, 1, 1, EVERY_BIT, PLAIN)));
    CHECK(heard.calls == 0);
}

int main(void) {
    CASE(a_reply_goes_to_the_paired_endpoint());
    CASE(a_worker_pairs_with_itself(0));
    CASE(a_worker_pairs_with_itself(UCP_EP_PARAMS_FLAGS_NO_LOOPBACK));
    CASE(each_pair_has_its_own_stream());
    CASE(a_closed_endpoint_keeps_no_stream_bytes());
    CASE(a_forced_close_fails_the_paired_endpoint_alone());
    CASE(an_orderly_close_leaves_the_paired_endpoint_working());
    return 0;
}
