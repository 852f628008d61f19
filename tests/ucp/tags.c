/* Tagged messages, requests and datatypes. */
#include "support.h"

#include <alloca.h>
#include <pthread.h>

static void await_message(ucp_tag_t tag) {
    ucp_tag_recv_info_t info;
    UNTIL(ucp_tag_probe_nb(right.worker, tag, EVERY_BIT, 0, &info));
}

static void every_length_arrives(bool is_expected) {
    FOR_EACH_LENGTH (length) {
        struct heard heard = {0};
        unsigned char *data = noise(1, length), *room = noise(2, length);
        void *sent = is_expected ? NULL : ucp_tag_send_nbx(left.ep, data, length, 0xab07, PLAIN);
        if (!is_expected) await_message(0xab07);
        void *received =
            ucp_tag_recv_nbx(right.worker, room, length, 7, 0xff,
                             HEARING(recv, hear_receive, &heard, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        /* With a mask, never within the call: MPICH 5 is not ready for that. */
        CHECK(heard.calls == 0);
        if (is_expected) sent = ucp_tag_send_nbx(left.ep, data, length, 0xab07, PLAIN);
        CHECK(UCS_PTR_IS_PTR(received) && done(received) == UCS_OK && done(sent) == UCS_OK);
        CHECK(heard.calls == 1 && heard.info.sender_tag == 0xab07 && heard.info.length == length);
        CHECK(is_noise(room, 1, length));
    }
}

static void a_request_on_the_stack_holds_an_immediate_result(void) {
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    ucp_tag_recv_info_t info;
    char room[4];
    FINE(ucp_context_query(right.context, &attr));
    char *request = memset(alloca(attr.request_size), 0xa5, attr.request_size) + attr.request_size;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = request};
    for (size_t length = 3; length <= 5; length += 2) {
        ucs_status_t expected = length > sizeof room ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK;
        FINE(done(ucp_tag_send_nbx(left.ep, "hello", length, 9, PLAIN)));
        await_message(9);
        CHECK(ucp_tag_recv_nbx(right.worker, room, 4, 0, 0, &param) == UCS_STATUS_PTR(expected));
        CHECK(ucp_request_test(request, &info) == expected);
        CHECK(info.sender_tag == 9 && info.length == length);
    }
    CHECK(ucp_tag_recv_nbx(right.worker, room, 4, 0, 0, &param) == request);
    FINE(done(ucp_tag_send_nbx(left.ep, "hello", 5, 8, PLAIN)));
    UNTIL(ucp_request_test(request, &info) == UCS_ERR_MESSAGE_TRUNCATED);
    CHECK(info.sender_tag == 8 && info.length == 5);
    CHECK(ucp_tag_recv_nbx(right.worker, room, 4, 0, 0, &param) == request);
    ucp_request_cancel(right.worker, request);
    CHECK(ucp_request_check_status(request) == UCS_ERR_CANCELED);
    FINE(ucp_tag_recv_nbr(right.worker, room, 1, ucp_dt_make_contig(4), 3, EVERY_BIT, request));
    FINE(done(ucp_tag_send_nbx(left.ep, "last", 4, 3, PLAIN)));
    UNTIL(ucp_tag_recv_request_test(request, &info) == UCS_OK);
    CHECK(memcmp(room, "last", 4) == 0);
}

static void release_in_callback(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                                void *user_data) {
    hear_receive(request, status, info, user_data);
    ucp_request_release(request);
}

static void requests_are_given_up_at_any_time(void) {
    struct heard freed = {0}, released = {0}, inside = {0}, cancelled = {0};
    char room[8];
    ucp_request_free(ucp_tag_recv_nbx(right.worker, room, 8, 1, EVERY_BIT,
                                      HEARING(recv, hear_receive, &freed, 0)));
    ucp_request_release(ucp_tag_recv_nbx(right.worker, room, 8, 1, EVERY_BIT,
                                         HEARING(recv, hear_receive, &released, 0)));
    for (int count = 0; count < 2; count++) FINE(done(ucp_tag_send_nbx(left.ep, "x", 1, 1, PLAIN)));
    UNTIL(released.calls == 1);
    int pooled = initialised_requests;
    for (int count = 1; count <= 1000; count++) {
        FINE(done(ucp_tag_send_nbx(left.ep, "x", 1, 2, PLAIN)));
        if (count % 2) await_message(2);
        ucp_tag_recv_nbx(right.worker, room, 8, 2, EVERY_BIT,
                         HEARING(recv, release_in_callback, &inside, UCP_OP_ATTR_FLAG_NO_IMM_CMPL));
        UNTIL(inside.calls == count);
    }
    CHECK(freed.calls == 0 && initialised_requests <= pooled + 2);
    void *request = ucp_tag_recv_nbx(right.worker, room, 8, 3, EVERY_BIT,
                                     HEARING(recv, hear_receive, &cancelled, 0));
    ucp_request_cancel(right.worker, request);
    CHECK(done(request) == UCS_ERR_CANCELED && cancelled.calls == 1);
}

static void freeing_a_request_at_once_keeps_its_callback(void) {
    struct heard sent = {0}, received = {0};
    char room[1];
    FINE(done(ucp_tag_send_nbx(left.ep, "x", 1, 1, PLAIN)));
    await_message(1);
    ucp_request_free(ucp_tag_send_nbx(
        left.ep, "x", 1, 1, HEARING(send, hear_send, &sent, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
    ucp_request_free(
        ucp_tag_recv_nbx(right.worker, room, 1, 0, 0,
                         HEARING(recv, hear_receive, &received, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)));
    CHECK(sent.calls == 1 && received.calls == 1);
    FINE(done(ucp_tag_recv_nbx(right.worker, room, 1, 1, EVERY_BIT, PLAIN)));
    CHECK(sent.calls == 1 && received.calls == 1);
}

static void *unwanted;
static int depth, deepest;

static void cancel_in_callback(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                               void *user_data) {
    hear_receive(request, status, info, user_data);
    if (++depth > deepest) deepest = depth;
    ucp_request_cancel(right.worker, unwanted);
    depth--;
}

static void a_cancel_runs_no_other_callback(void) {
    struct heard heard = {0};
    char room[1];
    FINE(done(ucp_tag_send_nbx(left.ep, "x", 1, 9, PLAIN)));
    await_message(9);
    unwanted = ucp_tag_recv_nbx(right.worker, room, 1, 2, EVERY_BIT, PLAIN);
    for (int count = 0; count < 3; count++)
        ucp_request_release(ucp_tag_recv_nbx(right.worker, room, 1, 1, EVERY_BIT,
                                             HEARING(recv, cancel_in_callback, &heard, 0)));
    for (int count = 0; count < 3; count++) FINE(done(ucp_tag_send_nbx(left.ep, "x", 1, 1, PLAIN)));
    UNTIL(heard.calls == 3);
    CHECK(deepest == 1 && done(unwanted) == UCS_ERR_CANCELED);
}

static void an_eager_send_needs_no_receive(size_t length, uint32_t flags) {
    unsigned char *data = noise(1, length), *room = noise(2, length);
    void *sent[8];
    for (int at = 0; at < 8; at++)
        sent[at] = ucp_tag_send_nbx(left.ep, data, length, 1, PARAM(.op_attr_mask = flags));
    for (int at = 0; at < 8; at++) FINE(done(sent[at]));
    memset(data, 0, length);
    for (int at = 0; at < 8; at++) {
        FINE(done(ucp_tag_recv_nbx(right.worker, room, length, 1, EVERY_BIT, PLAIN)));
        CHECK(is_noise(room, 1, length));
    }
}

static void a_synchronous_send_waits_for_a_claimed_message(void) {
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    char room[5];
    void *sent = ucp_tag_send_sync_nbx(left.ep, "hello", 5, 4, PLAIN);
    await_message(4);
    FINE(done(ucp_ep_flush_nbx(left.ep, PLAIN)));
    CHECK(!ucp_request_is_completed(sent));
    CHECK((message = ucp_tag_probe_nb(right.worker, 0, 0, 1, &info)) && info.length == 5);
    CHECK(!ucp_tag_probe_nb(right.worker, 0, 0, 0, &info));
    FINE(done(ucp_tag_msg_recv_nbx(right.worker, room, 5, message, PLAIN)));
    CHECK(done(sent) == UCS_OK && memcmp(room, "hello", 5) == 0);
}

/* A datatype whose functions take only whole elements, as MPICH's do. */
struct packing {
    unsigned char *bytes;
    size_t element, length;
};

static int open_packings;

static void *start_unpack(void *element, void *buffer, size_t count) {
    struct packing *state = malloc(sizeof *state);
    *state = (struct packing){buffer, (size_t)element, count * (size_t)element};
    open_packings++;
    return state;
}

static void *start_pack(void *element, const void *buffer, size_t count) {
    return start_unpack(element, (void *)buffer, count);
}

static size_t packed_size(void *state) { return ((struct packing *)state)->length; }

static size_t pack(void *state, size_t offset, void *into, size_t most) {
    struct packing *it = state;
    CHECK(offset % it->element == 0);
    most = most < it->length - offset ? most - most % it->element : it->length - offset;
    memcpy(into, it->bytes + offset, most);
    return most;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length) {
    struct packing *it = state;
    CHECK(offset % it->element == 0 && offset + length <= it->length);
    memcpy(it->bytes + offset, from, length - length % it->element);
    return length % it->element ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK;
}

static void finish(void *state) {
    open_packings--;
    free(state);
}

static void elements_are_never_split(size_t element) {
    ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size, pack, unpack, finish};
    ucp_datatype_t type;
    FOR_EACH_LENGTH (length) {
        size_t count = length / element, whole = count * element;
        unsigned char *data = noise(1, whole), *room = noise(2, whole), *other = noise(3, whole);
        ucp_dt_iov_t pieces[] = {{other, whole / 3}, {other + whole / 3, whole - whole / 3}};
        FINE(ucp_dt_create_generic(&ops, (void *)element, &type));
        void *requests[] = {
            ucp_tag_send_nbx(left.ep, data, count, 1, TYPED(type)),
            ucp_tag_send_nbx(left.ep, data, count, 2, TYPED(type)),
            ucp_tag_recv_nbx(right.worker, room, count, 1, EVERY_BIT, TYPED(type)),
            ucp_tag_recv_nbx(right.worker, pieces, 2, 2, EVERY_BIT, TYPED(ucp_dt_make_iov()))};
        ucp_dt_destroy(type);
        for (int at = 0; at < 4; at++) FINE(done(requests[at]));
        CHECK(is_noise(room, 1, whole) && is_noise(other, 1, whole) && open_packings == 0);
    }
}

static void *exchange_many(void *tag) {
    for (long count = 0, got; count < 5000; count++) {
        void *received = ucp_tag_recv_nbx(right.worker, &got, 8, (size_t)tag, EVERY_BIT, PLAIN);
        FINE(done(ucp_tag_send_nbx(left.ep, &count, 8, (size_t)tag, PLAIN)));
        CHECK(done(received) == UCS_OK && got == count);
    }
    return NULL;
}

static void threads_share_workers(void) {
    pthread_t threads[4];
    for (size_t at = 0; at < 4; at++)
        CHECK(pthread_create(&threads[at], NULL, exchange_many, (void *)at) == 0);
    for (size_t at = 0; at < 4; at++) CHECK(pthread_join(threads[at], NULL) == 0);
}

int main(void) {
    CASE(every_length_arrives(true));
    CASE(every_length_arrives(false));
    CASE(a_request_on_the_stack_holds_an_immediate_result());
    CASE(requests_are_given_up_at_any_time());
    CASE(freeing_a_request_at_once_keeps_its_callback());
    CASE(a_cancel_runs_no_other_callback());
    CASE(an_eager_send_needs_no_receive(200000, UCP_OP_ATTR_FLAG_FAST_CMPL));
    WITH("UCX_RNDV_THRESH", "inf", an_eager_send_needs_no_receive(LARGE, 0));
    CASE(a_synchronous_send_waits_for_a_claimed_message());
    CASE(elements_are_never_split(1));
    CASE(elements_are_never_split(12));
    CASE(elements_are_never_split(1001));
    thread_mode = UCS_THREAD_MODE_MULTI;
    CASE(threads_share_workers());
    return 0;
}
