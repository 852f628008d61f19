/* Operations that start after a stream's earlier work. That work writes over their memory, so one
 * that starts early leaves the wrong bytes. */
#include "support.h"
#include "hold.h"
#include "shapes.h"

enum { WANTED = 1, JUNK = 2 };

static void check_held(tagwire_request *held) {
    idle_for(A_WHILE);
    PENDING(tagwire_request_status(held));
}

static void release_and_finish(struct hold *hold, tagwire_request *held) {
    hold->released = true;
    OK(tagwire_request_wait(worker, held, PATIENCE));
    end_hold(hold);
}

static void a_send_reads_after_the_stream(enum kind kind, size_t length, bool default_stream) {
    struct hold hold;
    pair();
    if (!first) return pass(DEVICE, WANTED, length);
    struct buffer it = filled(kind, JUNK, length);
    hold_before_writing(&hold, default_stream ? NULL : new_stream(), it, WANTED);
    PENDING(
        tagwire_send_data(worker, peer.endpoint, KEY(WANTED), AFTER(it, hold.stream), 0, &request));
    check_held(&request);
    release_and_finish(&hold, &request);
    discard(it);
}

static void a_receive_writes_after_the_stream(enum kind kind, size_t length, bool message_first) {
    struct hold hold;
    pair();
    if (first) {
        if (!message_first) barrier();
        return pass(DEVICE, WANTED, length);
    }
    struct buffer it = zeroed(kind, length);
    hold_before_writing(&hold, new_stream(), it, JUNK);
    if (message_first) await_message(peer, WANTED);
    PENDING(tagwire_receive_data(worker, FROM(peer.endpoint, WANTED), AFTER(it, hold.stream),
                                 &request));
    if (!message_first) barrier();
    check_held(&request);
    release_and_finish(&hold, &request);
    check_buffer(it, WANTED);
}

static void work_that_comes_after_the_call_is_not_waited_for(void) {
    struct hold hold;
    pair();
    if (!first) return pass(DEVICE, WANTED, LONG);
    struct buffer it = filled(DEVICE, WANTED, LONG);
    CUstream stream = new_stream();
    PENDING(tagwire_send_data(worker, peer.endpoint, KEY(WANTED), AFTER(it, stream), 0, &request));
    hold_stream(&hold, stream);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    end_hold(&hold);
}

/* The later message has the same key, and is complete while the earlier is still held. */
static void a_held_send_keeps_its_place_and_holds_up_nothing(void) {
    struct hold hold;
    pair();
    struct buffer held = zeroed(DEVICE, SHORT);
    struct buffer later = first ? filled(DEVICE, 3, SHORT) : zeroed(DEVICE, SHORT);
    if (first) {
        hold_before_writing(&hold, new_stream(), held, WANTED);
        PENDING(tagwire_send_data(worker, peer.endpoint, KEY(0), AFTER(held, hold.stream), 0,
                                  &request));
        OK(send_from(later.start, 0, SHORT));
    } else {
        PENDING(tagwire_receive(worker, FROM(peer.endpoint, 0), held.start, SHORT, &request));
        OK(receive_into(later.start, 0, SHORT));
        check_buffer(later, 3);
    }
    PENDING(tagwire_request_status(&request));
    barrier();
    if (first) end_hold(&hold);
    OK(tagwire_request_wait(worker, &request, PATIENCE));
    check_buffer(held, WANTED);
}

static int32_t pack_once_released(void *hold, uint64_t offset, void *into, uint64_t length) {
    CHECK(((struct hold *)hold)->released);
    for (uint64_t at = 0; at < length; at++) ((char *)into)[at] = byte_at(WANTED, offset + at);
    return 0;
}

static void callbacks_run_after_the_stream(void) {
    struct hold hold;
    pair();
    if (!first) return pass(PAGEABLE, WANTED, SHORT);
    hold_stream(&hold, new_stream());
    tagwire_data *data =
        DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS, .length = SHORT, .pack = pack_once_released,
             .argument = &hold, .after_stream = 1, .stream = hold.stream);
    PENDING(tagwire_send_data(worker, peer.endpoint, KEY(WANTED), data, 0, &request));
    check_held(&request);
    release_and_finish(&hold, &request);
}

static void a_strided_receive_writes_after_the_stream(enum kind kind) {
    struct hold hold;
    pair();
    struct shape shape = shape_of(ROWS, 10 * SHAPE_UNIT);
    if (first) return pass(DEVICE, WANTED, shape.length);
    struct buffer it = zeroed(kind, shape.extent);
    tagwire_data data = data_of(&shape, it);
    hold_stream(&hold, new_stream());
    data.after_stream = 1;
    data.stream = hold.stream;
    await_message(peer, WANTED);
    PENDING(tagwire_receive_data(worker, FROM(peer.endpoint, WANTED), &data, &request));
    check_held(&request);
    check_start(it, 0, 0);
    release_and_finish(&hold, &request);
    check_shape(it, &shape, WANTED);
}

static void take_payload(void *argument, const tagwire_active_message *message) {
    CHECK(message->message);
    *(tagwire_message *)argument = message->message;
}

static int32_t is_taken(void *message) { return *(tagwire_message *)message != 0; }

static void an_active_message_reads_after_the_stream(void) {
    struct hold hold;
    tagwire_message message = 0;
    pair();
    struct buffer it = zeroed(DEVICE, LONG);
    if (first) {
        hold_before_writing(&hold, new_stream(), it, WANTED);
        PENDING(
            tagwire_active_send(worker, peer.endpoint, 1, "", 0, AFTER(it, hold.stream), &request));
        check_held(&request);
        release_and_finish(&hold, &request);
    } else {
        OK(tagwire_active_set_handler(worker, 1, take_payload, &message));
        OK(tagwire_worker_wait(worker, is_taken, &message, PATIENCE));
        OK(finish(tagwire_receive_message(worker, message, WHOLE(it), &request), &request));
    }
    check_buffer(it, WANTED);
}

/* The get behind the held put needs no fence to see its bytes. */
static void accesses_start_after_the_stream(enum kind origin, enum kind target, size_t length) {
    struct hold hold;
    tagwire_request put = {0}, get = {0};
    pair();
    struct window window = open_window(target, length);
    if (first) {
        struct buffer out = filled(origin, JUNK, length), back = zeroed(origin, length);
        tagwire_location *at = AT(.remote = window.remote);
        hold_before_writing(&hold, new_stream(), out, WANTED);
        PENDING(tagwire_put_data(worker, at, AFTER(out, hold.stream), NULL, &put));
        PENDING(tagwire_get(worker, window.remote, 0, back.start, length, &get));
        check_held(&put);
        PENDING(tagwire_request_status(&get));
        release_and_finish(&hold, &put);
        OK(tagwire_request_wait(worker, &get, PATIENCE));
        OK(flush());

        hold_before_writing(&hold, new_stream(), back, JUNK);
        PENDING(tagwire_get_data(worker, at, AFTER(back, hold.stream), &get));
        check_held(&get);
        release_and_finish(&hold, &get);
        check_buffer(back, WANTED);
    }
    barrier();
    if (!first) check_buffer(window.buffer, WANTED);
}

static void a_stream_may_be_another_gpus(void) {
    struct hold hold;
    pair();
    if (!first) return pass(DEVICE, WANTED, LONG);
    CUcontext home = current_context();
    struct buffer it = filled(DEVICE, WANTED, LONG);
    use_device(1);
    hold_stream(&hold, new_stream());
    CU(cu.CtxSetCurrent(home));
    PENDING(
        tagwire_send_data(worker, peer.endpoint, KEY(WANTED), AFTER(it, hold.stream), 0, &request));
    check_held(&request);
    release_and_finish(&hold, &request);
    CHECK(current_context() == home);
}

struct releasing {
    struct counted counted;
    struct hold *hold;
    int *other_completions;
};

static void release_once_both_end(tagwire_request *ended) {
    struct releasing *it = (struct releasing *)ended;
    it->counted.completions++;
    if (*it->other_completions) it->hold->released = true;
}

/* Device memory has moved before, so the worker has pinned memory and handles to let go of. Its
 * destruction waits for the GPU to do that, but only after it has ended its requests. */
static void held_operations_can_be_ended(bool by_destroying) {
    struct hold hold;
    struct releasing send = {.counted.request.callback = release_once_both_end, .hold = &hold};
    struct releasing receive = send;
    struct counted *sent = &send.counted, *received = &receive.counted;
    send.other_completions = &received->completions;
    receive.other_completions = &sent->completions;
    pair();
    struct buffer it = filled(DEVICE, WANTED, LONG);
    pass(DEVICE, 3, SHORT);
    OK(first ? receive_into(it.start, WANTED, LONG) : send_from(it.start, WANTED, LONG));
    if (!first) return;
    hold_stream(&hold, new_stream());
    const tagwire_data *data = AFTER(it, hold.stream);
    PENDING(tagwire_send_data(worker, peer.endpoint, KEY(4), data, 0, &sent->request));
    PENDING(tagwire_receive_data(worker, FROM(peer.endpoint, 5), data, &received->request));
    idle_for(A_WHILE);
    if (by_destroying) {
        destroy_worker();
    } else {
        OK(tagwire_request_cancel(worker, &sent->request));
        OK(tagwire_request_cancel(worker, &received->request));
        OK(tagwire_worker_wait(worker, is_positive, &sent->completions, PATIENCE));
    }
    CHECK(sent->completions == 1 && received->completions == 1);
    EXPECT(sent->request.result.status, TAGWIRE_ERROR_CANCELLED);
    EXPECT(received->request.result.status, TAGWIRE_ERROR_CANCELLED);
    end_hold(&hold);
    check_buffer(it, WANTED);
}

static void a_capturing_stream_is_refused(void) {
    CUgraph graph;
    use_device(0);
    tagwire_endpoint self = alone();
    struct buffer it = zeroed(DEVICE, SHORT);
    CUstream stream = new_stream();
    CU(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REFUSED(tagwire_send_data(worker, self, KEY(1), AFTER(it, stream), 0, &request),
            TAGWIRE_ERROR_INVALID_ARGUMENT, "captur");
    REFUSED(tagwire_receive_data(worker, FROM(self, 1), AFTER(it, stream), &request),
            TAGWIRE_ERROR_INVALID_ARGUMENT, "captur");
    CU(cu.StreamEndCapture(stream, &graph));
    CU(cu.GraphDestroy(graph));
    CU(cu.StreamDestroy(stream));
}

void after_stream_cases(void) {
    const unsigned both = DEFAULT | TCP_ONLY;
    CASE(both, ANY_DRIVER, a_send_reads_after_the_stream(DEVICE, SHORT, false));
    CASE(EVERYWHERE, ANY_DRIVER, a_send_reads_after_the_stream(DEVICE, LONG, false));
    CASE(DEFAULT, ANY_DRIVER, a_send_reads_after_the_stream(DEVICE, LONG, true));
    CASE(DEFAULT, ANY_DRIVER, a_send_reads_after_the_stream(MANAGED, SHORT, false));
    CASE(both, ANY_DRIVER, a_send_reads_after_the_stream(PINNED, 8, false));
    CASE(both, ANY_DRIVER, a_send_reads_after_the_stream(PAGEABLE, LONG, false));
    CASE(both, ANY_DRIVER, a_receive_writes_after_the_stream(DEVICE, SHORT, false));
    CASE(both, ANY_DRIVER, a_receive_writes_after_the_stream(DEVICE, SHORT, true));
    CASE(EVERYWHERE, ANY_DRIVER, a_receive_writes_after_the_stream(DEVICE, LONG, false));
    CASE(both, ANY_DRIVER, a_receive_writes_after_the_stream(DEVICE, LONG, true));
    CASE(both, ANY_DRIVER, a_receive_writes_after_the_stream(PAGEABLE, SHORT, true));
    CASE(both, ANY_DRIVER, a_receive_writes_after_the_stream(PAGEABLE, LONG, false));
    CASE(both, ANY_DRIVER, work_that_comes_after_the_call_is_not_waited_for());
    CASE(EVERYWHERE, ANY_DRIVER, a_held_send_keeps_its_place_and_holds_up_nothing());
    CASE(DEFAULT, ANY_DRIVER, callbacks_run_after_the_stream());
    CASE(both, ANY_DRIVER, a_strided_receive_writes_after_the_stream(DEVICE));
    CASE(DEFAULT, ANY_DRIVER, a_strided_receive_writes_after_the_stream(PAGEABLE));
    CASE(both, ANY_DRIVER, an_active_message_reads_after_the_stream());
    CASE(both, ANY_DRIVER, accesses_start_after_the_stream(DEVICE, DEVICE, SHORT));
    CASE(EVERYWHERE, ANY_DRIVER, accesses_start_after_the_stream(DEVICE, DEVICE, LONG));
    CASE(both, ANY_DRIVER, accesses_start_after_the_stream(PAGEABLE, PAGEABLE, 8));
    CASE(both, ANY_DRIVER, accesses_start_after_the_stream(PAGEABLE, PAGEABLE, LONG));
    CASE(DEFAULT, TWO_GPUS, a_stream_may_be_another_gpus());
    CASE(both, ANY_DRIVER, held_operations_can_be_ended(false));
    CASE(both, ANY_DRIVER, held_operations_can_be_ended(true));
    CASE(DEFAULT, ANY_DRIVER, a_capturing_stream_is_refused());
}
