/* A driver that fails, and a peer or a worker that goes away while copies are under way. */
#include "support.h"

#include <pthread.h>

enum fault { REFUSED_COPY, REFUSED_SECOND_COPY, NEW_CODE, LATE_FAULT };

static const char *cause(enum fault fault) {
    if (fault == LATE_FAULT) {
        standin->fault_next_copy = true;
        return "CUDA_ERROR_ILLEGAL_ADDRESS";
    }
    standin->refuse_copies_from = standin->async_copies + (fault == REFUSED_SECOND_COPY);
    if (fault != NEW_CODE) return "CUDA_ERROR_UNKNOWN";
    /* No driver has this code yet. */
    standin->refusal = 31337;
    return "error 31337";
}

/* A fault ruins the context, which only a reset mends. */
static void recover(enum fault fault) {
    standin->refuse_copies_from = -1;
    barrier();
    pass(PAGEABLE, 8, LONG);
    if (fault == LATE_FAULT) {
        CU(cu.DevicePrimaryCtxReset(0));
        use_device(0);
    }
    exercise(DEVICE);
}

/* The receiver's memory is the host's, so it is the sender that copies. */
static void a_failed_copy_fails_both_sides_of_a_send(enum fault fault) {
    pair();
    struct buffer it = zeroed(first ? DEVICE : PAGEABLE, LONG);
    if (first) {
        const char *name = cause(fault);
        REFUSED(send_from(it.start, 1, LONG), TAGWIRE_ERROR_DEVICE, name);
    } else {
        EXPECT(receive_into(it.start, 1, LONG), TAGWIRE_ERROR_PACKING);
    }
    recover(fault);
}

static void a_failed_short_send_delivers_no_bytes(enum fault fault) {
    pair();
    struct buffer it = zeroed(DEVICE, SHORT);
    if (first) {
        const char *name = cause(fault);
        REFUSED(send_from(it.start, 1, SHORT), TAGWIRE_ERROR_DEVICE, name);
        send_pattern(peer, 2, 8);
    } else {
        PENDING(tagwire_receive(worker, FROM(peer.endpoint, 1), it.start, SHORT, &request));
        receive_pattern(peer, 2, 8);
        OK(tagwire_request_cancel(worker, &request));
        tagwire_status status = tagwire_request_wait(worker, &request, PATIENCE);
        CHECK(status == TAGWIRE_ERROR_PACKING || status == TAGWIRE_ERROR_CANCELLED);
    }
    recover(fault);
}

static void a_failed_copy_fails_a_receive(enum fault fault, size_t length) {
    pair();
    struct buffer it = zeroed(DEVICE, length);
    if (first) {
        tagwire_status status = send_from(it.start, 1, length);
        CHECK(status == TAGWIRE_OK || status == TAGWIRE_ERROR_PACKING);
    } else {
        const char *name = cause(fault);
        REFUSED(receive_into(it.start, 1, length), TAGWIRE_ERROR_DEVICE, name);
    }
    recover(fault);
}

static void a_failed_copy_fails_an_access(bool at_origin, bool put) {
    pair();
    struct window window = open_window(at_origin ? PAGEABLE : DEVICE, LONG);
    struct buffer it = zeroed(at_origin ? DEVICE : PAGEABLE, LONG);
    if (first == at_origin) cause(REFUSED_COPY);
    barrier();
    if (first)
        EXPECT(flushed(put ? tagwire_put(worker, window.remote, 0, it.start, LONG, NULL)
                           : tagwire_get(worker, window.remote, 0, it.start, LONG, NULL)),
               TAGWIRE_ERROR_DEVICE);
    close_window(window);
    recover(REFUSED_COPY);
}

static void a_lack_of_pinned_memory_is_an_error(void) {
    pair();
    struct buffer it = zeroed(first ? DEVICE : PAGEABLE, LONG);
    standin->refuse_pinned = true;
    if (first) {
        tagwire_status status = send_from(it.start, 1, LONG);
        CHECK(status == TAGWIRE_ERROR_DEVICE || status == TAGWIRE_ERROR_RESOURCE);
        CHECK_TEXT(tagwire_last_error(), "CUDA_ERROR_OUT_OF_MEMORY");
    } else {
        PENDING(tagwire_receive(worker, FROM(peer.endpoint, 1), it.start, LONG, &request));
    }
    barrier();
    if (!first) {
        OK(tagwire_request_cancel(worker, &request));
        tagwire_status status = tagwire_request_wait(worker, &request, PATIENCE);
        CHECK(status == TAGWIRE_ERROR_PACKING || status == TAGWIRE_ERROR_CANCELLED);
    }
    standin->refuse_pinned = false;
    recover(REFUSED_COPY);
}

static void a_range_past_its_allocation_is_an_error(void) {
    use_device(0);
    tagwire_endpoint self = alone();
    void *start = cuda_allocate(SHORT);
    tagwire_request got = {0};
    PENDING(tagwire_receive(worker, FROM(self, 1), blank(8 * MIB), 8 * MIB, &got));
    tagwire_status status =
        finish(tagwire_send(worker, self, KEY(1), start, 8 * MIB, &request), &request);
    CHECK(status == TAGWIRE_ERROR_INVALID_ARGUMENT || status == TAGWIRE_ERROR_DEVICE);
    destroy_worker();
}

static void *resume_copies(void *unused) {
    usleep(2 * A_WHILE / 1000);
    standin->stalled = false;
    return unused;
}

static void resume_copies_soon(void) {
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, resume_copies, NULL) && !pthread_detach(thread));
}

enum ending { PEER_DIES, WORKER_IS_DESTROYED };

/* The caller may free its buffer once the request is complete, so no copy may be left. */
static void no_copy_outlives_its_request(enum ending ending, bool sending) {
    struct counted own = COUNTED;
    pair();
    bool sends = first == sending;
    struct buffer it = zeroed(first || sends ? DEVICE : PAGEABLE, 8 * MIB);
    standin->stalled = first;
    PENDING(
        sends ? tagwire_send(worker, peer.endpoint, KEY(1), it.start, it.length, &own.request)
              : tagwire_receive(worker, FROM(peer.endpoint, 1), it.start, it.length, &own.request));
    if (first) AWAIT_COUNT(standin->queued_copies, >, 0);
    barrier();
    if (!first) await_death();
    await_nudge(peer);
    resume_copies_soon();
    if (ending == PEER_DIES) {
        kill_peer();
        tagwire_status status = await_counted(&own);
        CHECK(status == TAGWIRE_ERROR_PEER_LOST ||
              (status == TAGWIRE_OK && uses_ipc() && !sending));
    } else {
        destroy_worker();
        CHECK(own.completions == 1);
    }
    CHECK_COUNT(standin->queued_copies, ==, 0);
    if (peer.pid) kill_peer();
}

static void no_copy_outlives_its_region(void) {
    pair();
    struct window window = open_window(DEVICE, 8 * MIB);
    standin->stalled = !first;
    barrier();
    if (first) {
        struct buffer it = zeroed(DEVICE, 8 * MIB);
        tagwire_status status =
            flushed(tagwire_put(worker, window.remote, 0, it.start, it.length, NULL));
        CHECK(status == TAGWIRE_OK || status == TAGWIRE_ERROR_STALE_KEY);
        return;
    }
    AWAIT_COUNT(standin->queued_copies, >, 0);
    resume_copies_soon();
    OK(tagwire_region_destroy(worker, window.region));
    CHECK_COUNT(standin->queued_copies, ==, 0);
    discard(window.buffer);
}

void failure_cases(void) {
    const unsigned both = DEFAULT | TCP_ONLY;
    CASE(both, STANDIN, a_failed_copy_fails_both_sides_of_a_send(REFUSED_COPY));
    CASE(both, STANDIN, a_failed_copy_fails_both_sides_of_a_send(REFUSED_SECOND_COPY));
    CASE(both, STANDIN, a_failed_copy_fails_both_sides_of_a_send(LATE_FAULT));
    CASE(DEFAULT, STANDIN, a_failed_copy_fails_both_sides_of_a_send(NEW_CODE));
    CASE(both, STANDIN, a_failed_short_send_delivers_no_bytes(REFUSED_COPY));
    CASE(DEFAULT, STANDIN, a_failed_short_send_delivers_no_bytes(LATE_FAULT));
    CASE(both, STANDIN, a_failed_copy_fails_a_receive(REFUSED_COPY, SHORT));
    CASE(EVERYWHERE, STANDIN, a_failed_copy_fails_a_receive(REFUSED_COPY, LONG));
    CASE(both, STANDIN, a_failed_copy_fails_a_receive(LATE_FAULT, LONG));
    CASE(both, STANDIN, a_failed_copy_fails_an_access(true, true));
    CASE(both, STANDIN, a_failed_copy_fails_an_access(true, false));
    CASE(both, STANDIN, a_failed_copy_fails_an_access(false, true));
    CASE(both, STANDIN, a_failed_copy_fails_an_access(false, false));
    CASE(DEFAULT, STANDIN, a_lack_of_pinned_memory_is_an_error());
    CASE(DEFAULT, STANDIN, a_range_past_its_allocation_is_an_error());
    CASE(both, STANDIN, no_copy_outlives_its_request(PEER_DIES, true));
    CASE(EVERYWHERE, STANDIN, no_copy_outlives_its_request(PEER_DIES, false));
    CASE(both, STANDIN, no_copy_outlives_its_request(WORKER_IS_DESTROYED, true));
    CASE(both, STANDIN, no_copy_outlives_its_request(WORKER_IS_DESTROYED, false));
    CASE(EVERYWHERE, STANDIN, no_copy_outlives_its_region());
}
