/* Staging overlaps its copies with the transfer in bounded memory, and nothing waits for a GPU. */
#include "support.h"
#include "hold.h"

#include <poll.h>

#define PIECE (512 * KIB)
#define HUGE (16 * MIB)
#define PINNED_LIMIT (8 * MIB)

enum operation { SEND, PUT, GET };

struct move {
    struct buffer buffer;
    struct window window;
    struct transfer transfer;
};

/* Device memory at both ends. The source has pattern 1, and the destination is blank. */
static void prepare(struct move *it, enum operation operation, size_t length) {
    *it = (struct move){0};
    if (operation != SEND) it->window = open_window(DEVICE, length);
    it->buffer = operation != SEND && !first ? it->window.buffer : zeroed(DEVICE, length);
    if (first != (operation == GET)) cuda_copy(it->buffer.start, pattern(1, length), length);
    barrier();
}

static void start(struct move *it, enum operation operation) {
    void *bytes = it->buffer.start;
    size_t length = it->buffer.length;
    tagwire_request *own = &it->transfer.request;
    if (operation == SEND)
        it->transfer.started =
            first ? tagwire_send(worker, peer.endpoint, KEY(1), bytes, length, own)
                  : tagwire_receive(worker, FROM(peer.endpoint, 1), bytes, length, own);
    else if (first)
        it->transfer.started = operation == PUT
                                   ? tagwire_put(worker, it->window.remote, 0, bytes, length, own)
                                   : tagwire_get(worker, it->window.remote, 0, bytes, length, own);
}

static void complete(struct move *it) {
    OK(outcome(&it->transfer));
    OK(flush());
    barrier();
}

/* The destination's copies stand still, and the source has meanwhile copied and sent more. */
static void copies_overlap_the_transfer_in_bounded_memory(enum operation operation) {
    struct move move;
    pair();
    prepare(&move, operation, HUGE);
    bool is_source = first != (operation == GET);
    standin->stalled = !is_source;
    barrier();
    start(&move, operation);
    if (is_source)
        AWAIT_COUNT(standin->staged_bytes, >, (long)PIECE);
    else
        AWAIT_COUNT(standin->queued_copies, >=, 2);
    idle_for(A_WHILE);
    barrier();
    standin->stalled = false;
    complete(&move);
    CHECK_COUNT(standin->staged_bytes, ==, HUGE);
    CHECK_COUNT(standin->most_pinned_bytes, <=, PINNED_LIMIT);
    check_buffer(move.buffer, 1);
}

/* A host message from the other side gets through while this side's copies stand still. */
static void progress_goes_on_while_copies_stall(enum operation operation, size_t length) {
    struct move move;
    pair();
    greet(peer);
    prepare(&move, operation, length);
    long blocking = standin->blocking_calls;
    standin->stalled = true;
    barrier();
    start(&move, operation);
    idle_for(A_WHILE);
    if (first) {
        PENDING(move.transfer.started);
        PENDING(tagwire_request_status(&move.transfer.request));
    }
    (first ? receive_pattern : send_pattern)(peer, 2, MIB);
    barrier();
    standin->stalled = false;
    complete(&move);
    CHECK_COUNT(standin->blocking_calls, ==, blocking);
    check_buffer(move.buffer, 1);
}

static void a_busy_default_stream_holds_nothing_up(enum operation operation) {
    struct move move;
    struct hold hold;
    pair();
    prepare(&move, operation, LONG);
    hold_stream(&hold, NULL);
    barrier();
    start(&move, operation);
    complete(&move);
    end_hold(&hold);
    check_buffer(move.buffer, 1);
}

static void a_sleeping_worker_notices_a_finished_copy(void) {
    pair();
    struct buffer it = first ? filled(DEVICE, 1, SHORT) : zeroed(DEVICE, SHORT);
    standin->delay_us = DOZE / 1000;
    uint64_t began = now();
    pass_bytes(it.start, 1, SHORT);
    CHECK(now() - began < PATIENCE / 2);
    standin->delay_us = 0;
    check_buffer(it, 1);
}

static void an_event_loop_is_woken_by_a_finished_copy(void) {
    struct move move;
    struct pollfd descriptor = {.events = POLLIN};
    pair();
    OK(tagwire_worker_descriptor(worker, &descriptor.fd));
    prepare(&move, SEND, LONG);
    if (standin) standin->delay_us = 5000;
    start(&move, SEND);
    PENDING(move.transfer.started);
    for (uint64_t end = now() + PATIENCE;;) {
        CHECK(now() < end);
        if (tagwire_worker_progress(worker) > 0) continue;
        if (tagwire_request_status(&move.transfer.request) != TAGWIRE_PENDING) break;
        if (tagwire_worker_arm(worker) == TAGWIRE_OK)
            CHECK(poll(&descriptor, 1, PATIENCE / MILLISECOND / 2) == 1);
    }
    complete(&move);
    check_buffer(move.buffer, 1);
}

static void a_burst_of_short_sends_pins_little(void) {
    enum { SENDS = 1000, LENGTH = 32 * KIB };
    static tagwire_request sends[SENDS];
    pair();
    struct buffer it = filled(first ? DEVICE : PAGEABLE, 1, LENGTH);
    for (int i = 0; first && i < SENDS; i++)
        PENDING(tagwire_send(worker, peer.endpoint, KEY(1), it.start, LENGTH, &sends[i]));
    first ? nudge(peer) : await_nudge(peer);
    for (int i = 0; i < SENDS; i++)
        OK(first ? tagwire_request_wait(worker, &sends[i], PATIENCE)
                 : receive_into(it.start, 1, LENGTH));
    CHECK_COUNT(standin->most_pinned_bytes, <=, PINNED_LIMIT);
}

void pipeline_cases(void) {
    const unsigned both = DEFAULT | TCP_ONLY;
    CASE(WITHOUT_IPC, STANDIN, copies_overlap_the_transfer_in_bounded_memory(SEND));
    CASE(WITHOUT_IPC, STANDIN, copies_overlap_the_transfer_in_bounded_memory(PUT));
    CASE(WITHOUT_IPC, STANDIN, copies_overlap_the_transfer_in_bounded_memory(GET));
    CASE(both, STANDIN, progress_goes_on_while_copies_stall(SEND, SHORT));
    CASE(EVERYWHERE, STANDIN, progress_goes_on_while_copies_stall(SEND, LONG));
    CASE(both, STANDIN, progress_goes_on_while_copies_stall(PUT, SHORT));
    CASE(EVERYWHERE, STANDIN, progress_goes_on_while_copies_stall(PUT, LONG));
    CASE(both, STANDIN, progress_goes_on_while_copies_stall(GET, SHORT));
    CASE(EVERYWHERE, STANDIN, progress_goes_on_while_copies_stall(GET, LONG));
    CASE(both, ANY_DRIVER, a_busy_default_stream_holds_nothing_up(SEND));
    CASE(both, ANY_DRIVER, a_busy_default_stream_holds_nothing_up(PUT));
    CASE(both, ANY_DRIVER, a_busy_default_stream_holds_nothing_up(GET));
    CASE(DEFAULT, STANDIN, a_burst_of_short_sends_pins_little());
    CASE(both, STANDIN, a_sleeping_worker_notices_a_finished_copy());
    CASE(EVERYWHERE, ANY_DRIVER, an_event_loop_is_woken_by_a_finished_copy());
}
