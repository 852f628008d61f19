/* Tagged messages, active messages and streams, with each kind of memory at either end. */
#include "support.h"

#define EAGER_LIMIT (32 * KIB)
#define PIECE (512 * KIB)

static void every_kind_reaches_every_kind(void) {
    pair();
    uint64_t tag = 0;
    for (enum kind from = PAGEABLE; from <= MANAGED; from++)
        for (enum kind to = PAGEABLE; to <= MANAGED; to++) {
            pass(first ? from : to, tag++, SHORT);
            pass(first ? from : to, tag++, PIECE + 5);
        }
}

static void every_length_arrives(enum kind from, enum kind to) {
    static const size_t lengths[] = {
        0, 1, EAGER_LIMIT - 1, EAGER_LIMIT, EAGER_LIMIT + 1, PIECE - 1, PIECE, 5 * MIB + 7};
    pair();
    for (size_t i = 0; i < COUNT(lengths); i++) pass(first ? from : to, i, lengths[i]);
}

/* The sender overwrites its buffer as soon as the send is complete. */
static void a_message_may_come_before_or_after_its_receive(size_t length) {
    pair();
    for (uint64_t early = 0; early < 2; early++) {
        struct buffer it = first ? filled(DEVICE, early, length) : zeroed(DEVICE, length);
        if (first) {
            if (!early) barrier();
            OK(send_from(it.start, early, length));
            cuda_copy(it.start, blank(length), length);
        } else if (early) {
            tagwire_message message;
            tagwire_result result;
            OK(tagwire_probe(worker, FROM(peer.endpoint, early), PATIENCE, &result, &message));
            CHECK(result.length == length);
            OK(finish(tagwire_receive_message(worker, message, WHOLE(it), &request), &request));
        } else {
            PENDING(
                tagwire_receive(worker, FROM(peer.endpoint, early), it.start, length, &request));
            barrier();
            OK(tagwire_request_wait(worker, &request, PATIENCE));
        }
        if (!first) check_buffer(it, early);
    }
}

static void a_blocking_receive_fills_or_truncates(enum kind from) {
    static const size_t sent[] = {8, SHORT, SHORT, LONG, LONG, LONG, LONG, SHORT};
    static const size_t room[] = {8, LONG, 100, LONG + 9, 600 * KIB, 1, 0, SHORT};
    pair();
    for (size_t i = 0; i < COUNT(sent); i++) {
        if (first) {
            pass(from, i, sent[i]);
            continue;
        }
        tagwire_result result;
        struct buffer it = zeroed(DEVICE, room[i]);
        EXPECT(tagwire_receive_blocking(worker, FROM(peer.endpoint, i), it.start, room[i], PATIENCE,
                                        &result),
               (room[i] < sent[i] ? TAGWIRE_ERROR_TRUNCATED : TAGWIRE_OK));
        CHECK(result.length == sent[i]);
        check_start(it, i, room[i] < sent[i] ? room[i] : sent[i]);
    }
}

/* All have one key, so only their order matches them. */
static void host_and_device_messages_keep_their_order(void) {
    enum { MESSAGES = 60 };
    static const size_t lengths[] = {8, 200 * KIB, SHORT, 40 * KIB, EAGER_LIMIT};
    struct buffer buffers[MESSAGES];
    struct transfer transfers[MESSAGES] = {0};
    pair();
    for (int i = 0; i < MESSAGES; i++) {
        size_t length = lengths[i % COUNT(lengths)];
        buffers[i] = first ? filled(i % 3 ? DEVICE : PAGEABLE, i, length)
                           : zeroed(i % 4 ? DEVICE : PAGEABLE, length);
    }
    for (int i = 0; i < MESSAGES; i++) {
        struct buffer it = buffers[i];
        tagwire_request *own = &transfers[i].request;
        transfers[i].started =
            first ? tagwire_send(worker, peer.endpoint, KEY(1), it.start, it.length, own)
                  : tagwire_receive(worker, FROM(peer.endpoint, 1), it.start, it.length, own);
    }
    for (int i = 0; i < MESSAGES; i++) {
        OK(outcome(&transfers[i]));
        check_buffer(buffers[i], i);
    }
}

static void both_sides_send_at_once(void) {
    tagwire_request sent = {0};
    pair();
    struct buffer out = filled(DEVICE, first, 3 * MIB), in = zeroed(DEVICE, 3 * MIB);
    PENDING(tagwire_send(worker, peer.endpoint, KEY(1), out.start, out.length, &sent));
    OK(receive_into(in.start, 1, in.length));
    OK(tagwire_request_wait(worker, &sent, PATIENCE));
    check_buffer(in, !first);
}

static void a_device_send_needs_a_request(void) {
    pair();
    greet(peer);
    struct buffer it = filled(DEVICE, 1, 8);
    EXPECT(tagwire_send(worker, peer.endpoint, KEY(1), it.start, 8, NULL),
           TAGWIRE_ERROR_WOULD_BLOCK);
    send_pattern(peer, 2, 8);
    receive_next(peer, 2, 8);
}

static void a_synchronous_send_waits_for_its_match(void) {
    pair();
    if (first) {
        struct buffer it = filled(DEVICE, 1, SHORT);
        PENDING(tagwire_send_data(worker, peer.endpoint, KEY(1), WHOLE(it),
                                  TAGWIRE_SEND_SYNCHRONOUS, &request));
        barrier();
        PENDING(tagwire_request_status(&request));
        barrier();
        OK(tagwire_request_wait(worker, &request, PATIENCE));
    } else {
        await_message(peer, 1);
        idle_for(A_WHILE);
        barrier();
        barrier();
        pass(DEVICE, 1, SHORT);
    }
}

static void unmatched_operations_can_be_cancelled(void) {
    pair();
    struct buffer it = filled(DEVICE, 1, LONG);
    PENDING(first ? tagwire_send(worker, peer.endpoint, KEY(1), it.start, LONG, &request)
                  : tagwire_receive(worker, FROM(peer.endpoint, 2), it.start, LONG, &request));
    if (!first) await_message(peer, 1);
    barrier();
    OK(tagwire_request_cancel(worker, &request));
    EXPECT(tagwire_request_wait(worker, &request, PATIENCE), TAGWIRE_ERROR_CANCELLED);
    barrier();
    check_buffer(it, 1);
    pass(DEVICE, 2, LONG);
}

static void deliver_within_process(tagwire_worker *receiver, struct buffer out, struct buffer in) {
    tagwire_request sent = {0}, got = {0};
    tagwire_endpoint to = endpoint_to(worker, receiver);
    PENDING(tagwire_receive(receiver, FROM(0, 1), in.start, in.length, &got));
    tagwire_status status = tagwire_send(worker, to, KEY(1), out.start, out.length, &sent);
    for (uint64_t end = now() + PATIENCE;
         status == TAGWIRE_PENDING || tagwire_request_status(&got) == TAGWIRE_PENDING;) {
        CHECK(now() < end && tagwire_worker_progress(receiver) >= 0);
        take_turns(1);
        if (status == TAGWIRE_PENDING) status = tagwire_request_status(&sent);
        usleep(20);
    }
    OK(status);
    OK(got.result.status);
}

static void messages_stay_within_a_process(bool two_workers) {
    use_device(0);
    alone();
    tagwire_worker *receiver = two_workers ? new_worker("receiver") : worker;
    for (int round = 1; round < 8; round++) {
        size_t length = round & 4 ? LONG : SHORT;
        struct buffer out = filled(round & 1 ? DEVICE : PAGEABLE, round, length);
        struct buffer in = zeroed(round & 2 ? DEVICE : PAGEABLE, length);
        long staged = standin ? standin->staged_bytes : 0;
        deliver_within_process(receiver, out, in);
        if (standin && round == 7 && uses_ipc()) CHECK_COUNT(standin->staged_bytes, ==, staged);
        check_buffer(in, round);
    }
    if (two_workers) tagwire_worker_destroy(receiver);
}

struct arrival {
    int count;
    tagwire_message message;
    uint64_t tag, length;
};

static void note_arrival(void *argument, const tagwire_active_message *message) {
    struct arrival *it = argument;
    *it = (struct arrival){1, message->message, 0, message->length};
    CHECK(message->header_length == sizeof it->tag);
    memcpy(&it->tag, message->header, sizeof it->tag);
    if (!message->message) check_pattern(message->data, it->tag, message->length);
}

static void active_messages_carry_device_data(enum kind from, enum kind to) {
    static const size_t lengths[] = {8, SHORT, EAGER_LIMIT, LONG};
    struct arrival arrival = {0};
    pair();
    OK(tagwire_active_set_handler(worker, 7, note_arrival, &arrival));
    for (uint64_t tag = 0; tag < COUNT(lengths); tag++, arrival.count = 0) {
        struct buffer it = first ? filled(from, tag, lengths[tag]) : zeroed(to, lengths[tag]);
        barrier();
        if (first) {
            OK(finish(tagwire_active_send(worker, peer.endpoint, 7, &tag, sizeof tag, WHOLE(it),
                                          &request),
                      &request));
            continue;
        }
        OK(tagwire_worker_wait(worker, is_positive, &arrival.count, PATIENCE));
        CHECK(arrival.tag == tag && arrival.length == it.length);
        CHECK(arrival.message || it.length < LONG);
        if (!arrival.message) continue;
        OK(finish(tagwire_receive_message(worker, arrival.message, WHOLE(it), &request), &request));
        check_buffer(it, tag);
    }
}

/* The two sides cut the bytes differently, and the last receive takes what there is. */
static void a_stream_carries_device_data(enum kind from, enum kind to) {
    static const size_t sends[] = {5, LONG, SHORT, 40 * KIB}, receives[] = {SHORT, 100, LONG};
    const size_t total = 5 + LONG + SHORT + 40 * KIB;
    pair();
    struct buffer it = first ? filled(from, 1, total) : zeroed(to, total);
    for (size_t i = 0, at = 0; at < total; i++) {
        bool fully = i < COUNT(receives);
        size_t length = first ? sends[i] : fully ? receives[i] : total - at;
        OK(finish(first
                      ? tagwire_stream_send(worker, peer.endpoint, it.start + at, length, &request)
                      : tagwire_stream_receive(worker, peer.endpoint, it.start + at, length,
                                               fully ? TAGWIRE_STREAM_WAIT_ALL : 0, &request),
                  &request));
        CHECK(first || (fully ? request.result.length == length : request.result.length > 0));
        at += first ? length : request.result.length;
    }
    check_buffer(it, 1);
}

void message_cases(void) {
    CASE(EVERYWHERE, ANY_DRIVER, every_kind_reaches_every_kind());
    CASE(EVERYWHERE, ANY_DRIVER, every_length_arrives(DEVICE, DEVICE));
    CASE(EVERYWHERE, ANY_DRIVER, every_length_arrives(DEVICE, PAGEABLE));
    CASE(EVERYWHERE, ANY_DRIVER, every_length_arrives(PAGEABLE, DEVICE));
    CASE(EVERYWHERE, ANY_DRIVER, a_message_may_come_before_or_after_its_receive(SHORT));
    CASE(EVERYWHERE, ANY_DRIVER, a_message_may_come_before_or_after_its_receive(LONG));
    CASE(EVERYWHERE, ANY_DRIVER, a_blocking_receive_fills_or_truncates(DEVICE));
    CASE(EVERYWHERE, ANY_DRIVER, a_blocking_receive_fills_or_truncates(PAGEABLE));
    CASE(EVERYWHERE, ANY_DRIVER, host_and_device_messages_keep_their_order());
    CASE(EVERYWHERE, ANY_DRIVER, both_sides_send_at_once());
    CASE(DEFAULT | TCP_ONLY, ANY_DRIVER, a_device_send_needs_a_request());
    CASE(DEFAULT | TCP_ONLY, ANY_DRIVER, a_synchronous_send_waits_for_its_match());
    CASE(EVERYWHERE, ANY_DRIVER, unmatched_operations_can_be_cancelled());
    CASE(EVERYWHERE, ANY_DRIVER, messages_stay_within_a_process(false));
    CASE(EVERYWHERE, ANY_DRIVER, messages_stay_within_a_process(true));
    CASE(EVERYWHERE, ANY_DRIVER, active_messages_carry_device_data(DEVICE, DEVICE));
    CASE(EVERYWHERE, ANY_DRIVER, active_messages_carry_device_data(DEVICE, PAGEABLE));
    CASE(EVERYWHERE, ANY_DRIVER, active_messages_carry_device_data(PAGEABLE, DEVICE));
    CASE(EVERYWHERE, ANY_DRIVER, a_stream_carries_device_data(DEVICE, DEVICE));
    CASE(EVERYWHERE, ANY_DRIVER, a_stream_carries_device_data(DEVICE, PAGEABLE));
    CASE(EVERYWHERE, ANY_DRIVER, a_stream_carries_device_data(PAGEABLE, DEVICE));
}
