/* What completion callbacks and pack callbacks may do, and when they run. */
#include "harness.h"

enum { ROUNDS = 200 };
static tagwire_endpoint partner;
static int rounds, finished, ball;

static void echo(struct peer parent) {
    for (int round = 0; round < ROUNDS; round++) {
        tagwire_result result;
        OK(tagwire_receive_blocking(worker, FROM(0, 1), &ball, sizeof ball, PATIENCE, &result));
        ball++;
        OK(tagwire_send(worker, parent.endpoint, KEY(1), &ball, sizeof ball, NULL));
    }
}

static void serve(tagwire_request *request) {
    OK(request->result.status);
    CHECK(ball == rounds);
    if ((finished = rounds++ == ROUNDS)) return;
    PENDING(tagwire_receive(worker, FROM(partner, 1), &ball, sizeof ball, request));
    OK(tagwire_send(worker, partner, KEY(1), &ball, sizeof ball, NULL));
}

static void a_callback_reuses_its_request(void) {
    struct peer peer = spawn("echo", echo);
    tagwire_request request = {.callback = serve};
    partner = peer.endpoint;
    serve(&request);
    OK(tagwire_worker_wait(worker, is_positive, &finished, PATIENCE));
    join(peer);
}

static struct counted later, doomed;

static void wait_and_cancel(tagwire_request *request) {
    free(request);
    OK(await_counted(&later));
    OK(tagwire_request_cancel(worker, &doomed.request));
    EXPECT(await_counted(&doomed), TAGWIRE_ERROR_CANCELLED);
    finished = 1;
}

static void a_callback_frees_waits_and_cancels(void) {
    tagwire_endpoint self = alone();
    tagwire_request *first = (tagwire_request *)blank(sizeof *first);
    first->callback = wait_and_cancel;
    later = doomed = COUNTED;
    PENDING(tagwire_receive(worker, FROM(0, 1), NULL, 0, first));
    PENDING(tagwire_receive(worker, FROM(0, 2), NULL, 0, &later.request));
    PENDING(tagwire_receive(worker, FROM(0, 3), NULL, 0, &doomed.request));
    OK(tagwire_send(worker, self, KEY(1), NULL, 0, NULL));
    OK(tagwire_send(worker, self, KEY(2), NULL, 0, NULL));
    CHECK(!finished && later.completions == 0);
    OK(tagwire_worker_wait(worker, is_positive, &finished, PATIENCE));
}

static void destroying_cancels_once(void) {
    tagwire_endpoint self = alone();
    struct counted send = COUNTED, receive = COUNTED;
    PENDING(tagwire_send(worker, self, KEY(1), blank(MIB), MIB, &send.request));
    PENDING(tagwire_receive(worker, FROM(0, 2), NULL, 0, &receive.request));
    tagwire_worker_destroy(worker);
    worker = NULL;
    CHECK(send.completions == 1 && receive.completions == 1);
    EXPECT(send.request.result.status, TAGWIRE_ERROR_CANCELLED);
    EXPECT(receive.request.result.status, TAGWIRE_ERROR_CANCELLED);
}

static int32_t meddle(void *calls, uint64_t offset, void *into, uint64_t length) {
    tagwire_result result;
    REFUSED(tagwire_worker_progress(worker), TAGWIRE_ERROR_INVALID_ARGUMENT, "callback");
    REFUSED(tagwire_send(worker, partner, KEY(2), "", 1, NULL), TAGWIRE_ERROR_INVALID_ARGUMENT,
            "callback");
    REFUSED(tagwire_receive_blocking(worker, FROM(partner, 2), NULL, 0, 0, &result),
            TAGWIRE_ERROR_INVALID_ARGUMENT, "callback");
    for (uint64_t at = 0; at < length; at++) ((unsigned char *)into)[at] = byte_at(1, offset + at);
    ++*(int *)calls;
    return 0;
}

static void a_pack_callback_is_refused_the_worker(uint64_t flags) {
    worker = new_worker_with("parent", flags);
    partner = endpoint_to(worker, worker);
    for (size_t i = 0; i < COUNT(LENGTHS); i++) {
        int calls = 0;
        tagwire_request send = {0};
        tagwire_data *data = DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS, .length = LENGTHS[i],
                                  .pack = meddle, .argument = &calls);
        tagwire_status started = tagwire_send_data(worker, partner, KEY(1), data, 0, &send);
        receive_pattern((struct peer){.endpoint = partner}, 1, LENGTHS[i]);
        OK(finish(started, &send));
        CHECK(calls > 0);
    }
}

static int32_t fail_late(void *total, uint64_t offset, void *into, uint64_t length) {
    memset(into, 0, length);
    return offset + length == *(size_t *)total;
}

static void failed_packing_fails_both_sides(size_t length) {
    struct peer self = {.endpoint = alone()};
    tagwire_request send = {0}, receive = {0};
    tagwire_data *data = DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS, .length = length,
                              .pack = fail_late, .argument = &length);
    PENDING(tagwire_receive(worker, FROM(0, 1), blank(length), length, &receive));
    REFUSED(finish(tagwire_send_data(worker, self.endpoint, KEY(1), data, 0, &send), &send),
            TAGWIRE_ERROR_PACKING, "callback failed");
    EXPECT(tagwire_request_wait(worker, &receive, PATIENCE), TAGWIRE_ERROR_PACKING);
    greet(self);
}

int main(void) {
    RUN(a_callback_reuses_its_request());
    RUN(a_callback_frees_waits_and_cancels());
    RUN(destroying_cancels_once());
    RUN(a_pack_callback_is_refused_the_worker(0));
    RUN(a_pack_callback_is_refused_the_worker(TAGWIRE_WORKER_THREAD_SAFE));
    RUN(failed_packing_fails_both_sides(30 * KIB));
    RUN(failed_packing_fails_both_sides(MIB));
    return failures;
}
