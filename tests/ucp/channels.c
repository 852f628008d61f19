/* Active messages and streams. */
#include "support.h"

static void a_payload_outlasts_its_handler(size_t header_length, unsigned flags) {
    struct delivery got;
    listen_on(right.worker, &got);
    FOR_EACH_LENGTH (length) {
        got = (struct delivery){.verdict = UCS_INPROGRESS};
        void *sent = ucp_am_send_nbx(left.ep, 3, noise(5, header_length), header_length,
                                     noise(1, length), length, FLAGS(flags));
        UNTIL(got.count == 1);
        bool is_offer = got.param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
        CHECK(got.length == length && got.header_length == header_length);
        CHECK(is_offer == (flags == UCP_AM_SEND_FLAG_RNDV || (!flags && length > 65536)));
        CHECK(is_offer || ((size_t)got.data % 64 == 0 && is_noise(got.data, 1, length)));
        unsigned char *room = noise(2, length);
        FINE(done(ucp_am_recv_data_nbx(right.worker, got.data, room, length, PLAIN)));
        CHECK(is_noise(room, 1, length) && done(sent) == UCS_OK);
    }
}

/* MPICH 5 sizes its eager messages by the limit, and aborts if they outgrow its 16 KiB buffers. */
static void the_longest_header_is_about_8_kib(void) {
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    FINE(ucp_worker_query(left.worker, &attr));
    CHECK(attr.max_am_header > 7000 && attr.max_am_header < 9000);
    a_payload_outlasts_its_handler(attr.max_am_header, UCP_AM_SEND_FLAG_EAGER);
}

static void a_dropped_payload_tells_its_sender(ucs_status_t verdict) {
    struct delivery got;
    listen_on(right.worker, &got);
    FOR_EACH_LENGTH (length) {
        got = (struct delivery){.verdict = verdict};
        void *sent = ucp_am_send_nbx(left.ep, 3, NULL, 0, noise(1, length), length,
                                     FLAGS(UCP_AM_SEND_FLAG_RNDV));
        UNTIL(got.count == 1);
        if (verdict == UCS_INPROGRESS) ucp_am_data_release(right.worker, got.data);
        CHECK(done(sent) == (verdict == UCS_INPROGRESS ? UCS_OK : verdict));
    }
}

static void the_senders_threshold_picks_the_protocol(size_t threshold) {
    struct delivery got;
    listen_on(right.worker, &got);
    FOR_EACH_LENGTH (length) {
        got = (struct delivery){0};
        FINE(done(ucp_am_send_nbx(left.ep, 3, NULL, 0, noise(1, length), length, PLAIN)));
        UNTIL(got.count == 1);
        CHECK(!(got.param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == (length < threshold));
    }
}

static void a_stranger_gets_a_reply(void) {
    struct delivery asked = {0}, answered = {0};
    ucp_worker_h stranger = new_worker(left.context);
    listen_on(right.worker, &asked);
    listen_on(stranger, &answered);
    ucp_ep_h ep = link_to(stranger, right.worker);
    void *sent = ucp_am_send_nbx(ep, 3, NULL, 0, "?", 1, FLAGS(UCP_AM_SEND_FLAG_REPLY));
    UNTIL((ucp_worker_progress(stranger), asked.count == 1));
    CHECK(done(sent) == UCS_OK && asked.param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
    FINE(done(ucp_am_send_nbx(asked.param.reply_ep, 3, NULL, 0, "yes", 3, PLAIN)));
    UNTIL((ucp_worker_progress(stranger), answered.length == 3));
    CHECK(link_to(right.worker, stranger) == asked.param.reply_ep);
    ucp_worker_destroy(stranger);
}

static void a_flush_covers_an_eager_message(void) {
    struct delivery got = {.verdict = UCS_INPROGRESS};
    unsigned char *data = noise(1, LARGE);
    listen_on(right.worker, &got);
    ucp_request_free(
        ucp_am_send_nbx(left.ep, 3, NULL, 0, data, LARGE, FLAGS(UCP_AM_SEND_FLAG_EAGER)));
    FINE(done(ucp_ep_flush_nbx(left.ep, PLAIN)));
    memset(data, 0, LARGE);
    UNTIL(got.count == 1);
    CHECK(is_noise(got.data, 1, LARGE));
}

static ucs_status_t take_in_order(void *count, void *data, size_t length, ucp_ep_h ep,
                                  unsigned flags) {
    int seed = (*(int *)count)++;
    CHECK(!ep && flags & UCP_CB_PARAM_FLAG_DATA);
    CHECK(length == lengths[seed * 3 % 8] && is_noise(data, seed, length));
    return UCS_OK;
}

static void old_handlers_get_whole_messages_in_order(void) {
    int count = 0;
    void *sent[24];
    FINE(ucp_worker_set_am_handler(right.worker, 9, take_in_order, &count, UCP_AM_FLAG_WHOLE_MSG));
    for (int seed = 0; seed < 24; seed++) {
        size_t length = lengths[seed * 3 % 8];
        sent[seed] =
            ucp_am_send_nb(left.ep, 9, noise(seed, length), length, ucp_dt_make_contig(1), NULL, 0);
    }
    UNTIL(count == 24);
    for (int seed = 0; seed < 24; seed++) FINE(done(sent[seed]));
}

static ucs_status_t take_with_header(void *count, const void *header, size_t header_length,
                                     void *data, size_t length, const ucp_am_recv_param_t *param) {
    CHECK(header_length == 20000 && is_noise(header, *(int *)count, header_length));
    CHECK(param->recv_attr == UCP_AM_RECV_ATTR_FLAG_DATA);
    return take_in_order(count, data, length, NULL, UCP_CB_PARAM_FLAG_DATA);
}

/* Eager messages with long headers alternate with rendezvous ones to an old handler. */
static void messages_to_different_handlers_keep_their_order(void) {
    int count = 0;
    void *sent[24];
    set_handler(right.worker, 8, take_with_header, &count);
    FINE(ucp_worker_set_am_handler(right.worker, 9, take_in_order, &count, UCP_AM_FLAG_WHOLE_MSG));
    for (int seed = 0; seed < 24; seed++) {
        size_t length = lengths[seed * 3 % 8];
        if (seed % 3)
            sent[seed] = ucp_am_send_nbx(left.ep, 8, noise(seed, 20000), 20000, noise(seed, length),
                                         length, FLAGS(UCP_AM_SEND_FLAG_EAGER));
        else
            sent[seed] = ucp_am_send_nbx(left.ep, 9, NULL, 0, noise(seed, length), length,
                                         FLAGS(UCP_AM_SEND_FLAG_RNDV));
    }
    UNTIL(count == 24);
    for (int seed = 0; seed < 24; seed++) FINE(done(sent[seed]));
}

static void a_stream_is_read_in_any_pieces(void) {
    unsigned char *data = noise(1, LARGE), *room = noise(2, LARGE);
    ucp_stream_poll_ep_t ready[2];
    size_t length;
    CHECK(ucp_stream_worker_poll(right.worker, ready, 2, 0) == 0);
    FINE(done(ucp_stream_send_nbx(left.ep, data, 10, PLAIN)));
    UNTIL(ucp_stream_worker_poll(right.worker, ready, 2, 0) == 1);
    CHECK(ready[0].ep == right.ep);
    CHECK(!ucp_stream_recv_nbx(right.ep, room, 99, &length, TYPED(ucp_dt_make_contig(4))));
    CHECK(length == 8);
    void *rest = ucp_stream_recv_data_nb(right.ep, &length);
    CHECK(length == 2 && !ucp_stream_recv_data_nb(right.ep, &length));
    memcpy(room + 8, rest, 2);
    ucp_stream_data_release(right.ep, rest);
    ucp_dt_iov_t pieces[] = {{data + 10, 5}, {data + 15, LARGE - 15}};
    void *received = ucp_stream_recv_nbx(right.ep, room + 10, LARGE - 10, &length,
                                         FLAGS(UCP_STREAM_RECV_FLAG_WAITALL));
    FINE(done(ucp_stream_send_nbx(left.ep, pieces, 2, TYPED(ucp_dt_make_iov()))));
    UNTIL(ucp_stream_recv_request_test(received, &length) == UCS_OK);
    CHECK(done(received) == UCS_OK && length == LARGE - 10 && is_noise(room, 1, LARGE));
}

static void a_stream_send_needs_no_receive(void) {
    unsigned char *room = noise(2, LARGE);
    size_t length;
    FINE(done(ucp_stream_send_nbx(left.ep, noise(1, LARGE), LARGE, PLAIN)));
    FINE(done(
        ucp_stream_recv_nbx(right.ep, room, LARGE, &length, FLAGS(UCP_STREAM_RECV_FLAG_WAITALL))));
    CHECK(is_noise(room, 1, LARGE));
}

int main(void) {
    CASE(a_payload_outlasts_its_handler(0, 0));
    CASE(a_payload_outlasts_its_handler(1023, UCP_AM_SEND_FLAG_EAGER));
    CASE(a_payload_outlasts_its_handler(1024, UCP_AM_SEND_FLAG_RNDV));
    CASE(a_payload_outlasts_its_handler(32768, 0));
    CASE(the_longest_header_is_about_8_kib());
    CASE(a_dropped_payload_tells_its_sender(UCS_OK));
    CASE(a_dropped_payload_tells_its_sender(UCS_INPROGRESS));
    CASE(a_dropped_payload_tells_its_sender(UCS_ERR_UNSUPPORTED));
    WITH("UCX_RNDV_THRESH", "8192", the_senders_threshold_picks_the_protocol(8192));
    WITH("UCX_RNDV_THRESH", "intra:1M,inter:1m", the_senders_threshold_picks_the_protocol(1 << 20));
    WITH("UCX_RNDV_THRESH", "inf", the_senders_threshold_picks_the_protocol(SIZE_MAX));
    CASE(a_stranger_gets_a_reply());
    CASE(a_flush_covers_an_eager_message());
    CASE(old_handlers_get_whole_messages_in_order());
    CASE(messages_to_different_handlers_keep_their_order());
    CASE(a_stream_is_read_in_any_pieces());
    CASE(a_stream_send_needs_no_receive());
    return 0;
}
