/* A plain cuMemcpy may return before its bytes have moved. Whatever follows it must not notice. */
#include "support.h"
#include "hold.h"

/* How the program copies, and what the driver lets Tagwire do about it. */
enum way { USUAL, PER_THREAD, OTHER_DEVICE, OLD_DRIVER, NO_ATTRIBUTE };

static enum way way;

static void begin(enum way chosen) {
    way = chosen;
    pair();
    greet(peer);
    if (way == OLD_DRIVER) standin->version = 12000;
    if (way == NO_ATTRIBUTE) standin->refuse_pool_attribute = true;
}

/* On the stand-in the bytes take a while. The thread stays in the context of the copy. */
static void copy_plainly(struct buffer to, uint64_t tag) {
    long delay = standin ? standin->delay_us : 0;
    if (way == OTHER_DEVICE) use_device(1);
    if (standin) standin->delay_us = A_WHILE / 1000;
    CU((way == PER_THREAD ? cu.Memcpy_ptds : cu.Memcpy)(to.start, pattern(tag, to.length),
                                                        to.length));
    if (standin) standin->delay_us = delay;
}

/* The first round finds the memory new, and the later ones find what Tagwire has set since. */
static void a_send_sees_an_earlier_copy(enum kind kind, enum way chosen, size_t length) {
    begin(chosen);
    struct buffer it = zeroed(first ? kind : DEVICE, length);
    for (uint64_t tag = 1; tag <= 2; tag++) {
        barrier();
        if (first) copy_plainly(it, tag);
        pass_bytes(it.start, tag, length);
        if (!first) check_buffer(it, tag);
    }
}

static void a_receive_outlasts_an_earlier_copy(enum kind kind, enum way chosen, size_t length) {
    begin(chosen);
    struct buffer it = first ? filled(DEVICE, 1, length) : zeroed(kind, length);
    barrier();
    if (!first) copy_plainly(it, 9);
    pass_bytes(it.start, 1, length);
    check_buffer(it, 1);
}

/* Within a process the receiver reads the sender's memory directly, whatever its kind. */
static void a_direct_copy_comes_after_an_earlier_one(bool is_of_source) {
    tagwire_request sent = {0};
    use_device(0);
    peer.endpoint = alone();
    struct buffer from = filled(is_of_source ? MAPPED : DEVICE, is_of_source ? 9 : 1, LONG);
    struct buffer to = zeroed(is_of_source ? DEVICE : MAPPED, LONG);
    is_of_source ? copy_plainly(from, 1) : copy_plainly(to, 9);
    PENDING(tagwire_send(worker, peer.endpoint, KEY(1), from.start, LONG, &sent));
    OK(receive_into(to.start, 1, LONG));
    OK(tagwire_request_wait(worker, &sent, PATIENCE));
    check_buffer(to, 1);
}

static void an_access_comes_after_the_origins_copy(enum kind kind, bool is_put) {
    begin(USUAL);
    struct window window = open_window(DEVICE, LONG);
    if (first) {
        struct buffer it = zeroed(kind, LONG);
        /* The first access makes a connection, which would give the copy time to end. */
        OK(flushed(tagwire_get(worker, window.remote, 0, blank(1), 1, NULL)));
        copy_plainly(it, 1);
        OK(flushed(is_put ? tagwire_put(worker, window.remote, 0, it.start, LONG, NULL)
                          : tagwire_get(worker, window.remote, 0, it.start, LONG, NULL)));
        check_start(it, 1, is_put ? LONG : 0);
    }
    barrier();
    if (!first) check_start(window.buffer, 1, is_put ? LONG : 0);
}

static void an_access_comes_after_the_targets_copy(enum kind kind, enum way chosen) {
    begin(chosen);
    struct window window = open_window(kind, LONG);
    struct buffer it = zeroed(DEVICE, LONG);
    if (!first) copy_plainly(window.buffer, 1);
    barrier();
    if (first) {
        OK(flushed(tagwire_get(worker, window.remote, 0, it.start, LONG, NULL)));
        check_buffer(it, 1);
    }
    barrier();
    if (!first) copy_plainly(window.buffer, 2);
    barrier();
    if (first) OK(flushed(tagwire_put(worker, window.remote, 0, it.start, LONG, NULL)));
    barrier();
    if (!first) check_buffer(window.buffer, 1);
}

/* Many programs count on short sends that return before their receives are posted. */
static void a_short_send_stays_eager(void) {
    begin(OLD_DRIVER);
    struct buffer it = zeroed(MAPPED, SHORT);
    copy_plainly(it, first);
    OK(send_from(it.start, 1, SHORT));
    OK(receive_into(it.start, 1, SHORT));
    check_buffer(it, !first);
}

static void a_wait_for_the_default_stream_holds_up_no_other(void) {
    struct hold hold;
    tagwire_request waiting = {0};
    begin(USUAL);
    struct buffer mapped = first ? filled(MAPPED, 1, LONG) : zeroed(MAPPED, LONG);
    struct buffer plain = first ? filled(DEVICE, 2, LONG) : zeroed(DEVICE, LONG);
    hold_stream(&hold, NULL);
    PENDING(first ? tagwire_send(worker, peer.endpoint, KEY(1), mapped.start, LONG, &waiting)
                  : tagwire_receive(worker, FROM(peer.endpoint, 1), mapped.start, LONG, &waiting));
    pass_bytes(plain.start, 2, LONG);
    end_hold(&hold);
    OK(tagwire_request_wait(worker, &waiting, PATIENCE));
    check_buffer(mapped, 1);
    check_buffer(plain, 2);
}

static void the_flag_is_set_once_and_ends_the_waiting(void) {
    struct hold hold;
    unsigned flags;
    begin(USUAL);
    CUresult (*set_flags)(unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxSetFlags");
    struct buffer it = first ? filled(MAPPED, 1, LONG) : zeroed(MAPPED, LONG);
    /* The second round's program has taken the flag away again. */
    for (int round = 1; round <= 2; round++) {
        CU(set_flags(CU_CTX_SCHED_YIELD));
        pass_bytes(it.start, 1, LONG);
        hold_stream(&hold, NULL);
        pass_bytes(it.start, 1, LONG);
        end_hold(&hold);
        CU(cu.CtxGetFlags(&flags));
        CHECK(flags == (CU_CTX_SCHED_YIELD | CU_CTX_SYNC_MEMOPS));
        CHECK_COUNT(standin->flag_changes, ==, 2 * round);
    }
    check_buffer(it, 1);
}

static void the_capture_of_a_blocking_stream_survives(void) {
    CUstream stream;
    CUgraph graph;
    begin(USUAL);
    struct buffer it = first ? filled(MAPPED, 1, LONG) : zeroed(MAPPED, LONG);
    CU(cu.StreamCreate(&stream, 0));
    CU(cu.StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    pass_bytes(it.start, 1, LONG);
    CU(cu.StreamEndCapture(stream, &graph));
    CU(cu.GraphDestroy(graph));
    CU(cu.StreamDestroy(stream));
    check_buffer(it, 1);
}

void plain_copy_cases(void) {
    const unsigned both = DEFAULT | TCP_ONLY;
    CASE(DEFAULT, ANY_DRIVER, a_send_sees_an_earlier_copy(DEVICE, USUAL, SHORT));
    CASE(both, ANY_DRIVER, a_send_sees_an_earlier_copy(DEVICE, USUAL, LONG));
    CASE(DEFAULT, POOLS, a_send_sees_an_earlier_copy(POOLED, USUAL, LONG));
    CASE(DEFAULT, STANDIN, a_send_sees_an_earlier_copy(POOLED, NO_ATTRIBUTE, SHORT));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_send_sees_an_earlier_copy(MAPPED, USUAL, SHORT));
    CASE(both, VIRTUAL_MEMORY, a_send_sees_an_earlier_copy(MAPPED, USUAL, LONG));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_send_sees_an_earlier_copy(MAPPED, PER_THREAD, SHORT));
    CASE(DEFAULT, STANDIN, a_send_sees_an_earlier_copy(MAPPED, OTHER_DEVICE, SHORT));
    CASE(DEFAULT, STANDIN, a_send_sees_an_earlier_copy(MAPPED, OLD_DRIVER, LONG));
    CASE(DEFAULT, POOLS, a_receive_outlasts_an_earlier_copy(POOLED, USUAL, LONG));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_receive_outlasts_an_earlier_copy(MAPPED, USUAL, SHORT));
    CASE(both, VIRTUAL_MEMORY, a_receive_outlasts_an_earlier_copy(MAPPED, USUAL, LONG));
    CASE(DEFAULT, STANDIN, a_receive_outlasts_an_earlier_copy(MAPPED, OLD_DRIVER, 5 * MIB));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_direct_copy_comes_after_an_earlier_one(true));
    CASE(DEFAULT, VIRTUAL_MEMORY, a_direct_copy_comes_after_an_earlier_one(false));
    CASE(DEFAULT, VIRTUAL_MEMORY, an_access_comes_after_the_origins_copy(MAPPED, true));
    CASE(DEFAULT, VIRTUAL_MEMORY, an_access_comes_after_the_origins_copy(MAPPED, false));
    CASE(DEFAULT, POOLS, an_access_comes_after_the_targets_copy(POOLED, USUAL));
    CASE(DEFAULT, VIRTUAL_MEMORY, an_access_comes_after_the_targets_copy(MAPPED, USUAL));
    CASE(both, STANDIN, an_access_comes_after_the_targets_copy(MAPPED, OLD_DRIVER));
    CASE(DEFAULT, STANDIN, a_short_send_stays_eager());
    CASE(DEFAULT, VIRTUAL_MEMORY, a_wait_for_the_default_stream_holds_up_no_other());
    CASE(DEFAULT, STANDIN, the_flag_is_set_once_and_ends_the_waiting());
    CASE(DEFAULT, VIRTUAL_MEMORY, the_capture_of_a_blocking_stream_survives());
}
