/* A caller's mistake gets an error that names it, and leaves the worker usable. */
#include "harness.h"

#define INVALID(call, explanation) REFUSED(call, TAGWIRE_ERROR_INVALID_ARGUMENT, explanation)

static tagwire_request request;
static tagwire_result result;
static char bytes[64];

static void null_pointers(void) {
    tagwire_endpoint self = alone(), endpoint;
    tagwire_context *context;
    tagwire_worker *other;
    const void *address;
    uint64_t length;
    INVALID(tagwire_context_create(NULL, NULL), "`context` is null");
    OK(tagwire_context_create(NULL, &context));
    INVALID(tagwire_worker_create(NULL, NULL, &other), "`context` is null");
    INVALID(tagwire_worker_create(context, NULL, NULL), "`worker` is null");
    INVALID(tagwire_worker_address(NULL, &address, &length), "`worker` is null");
    INVALID(tagwire_worker_address(worker, NULL, &length), "`address` is null");
    INVALID(tagwire_worker_address(worker, &address, NULL), "`length` is null");
    INVALID(tagwire_worker_progress(NULL), "tagwire_worker_progress: `worker` is null");
    INVALID(tagwire_worker_wake(NULL), "`worker` is null");
    INVALID(tagwire_worker_wait(NULL, is_positive, NULL, 0), "`worker` is null");
    INVALID(tagwire_worker_wait(worker, NULL, NULL, 0), "`done` is null");
    INVALID(tagwire_endpoint_open(NULL, bytes, 64, &endpoint), "`worker` is null");
    INVALID(tagwire_endpoint_open(worker, NULL, 64, &endpoint), "`address` is null");
    INVALID(tagwire_endpoint_open(worker, bytes, 64, NULL), "`endpoint` is null");
    INVALID(tagwire_endpoint_close(NULL, self), "`worker` is null");
    INVALID(tagwire_endpoint_path(worker, self, NULL, 8), "`text` is null");
    INVALID(tagwire_send(NULL, self, KEY(1), bytes, 1, &request), "`worker` is null");
    INVALID(tagwire_send(worker, self, KEY(1), NULL, 1, &request), "buffer is null");
    INVALID(tagwire_send_data(worker, self, KEY(1), NULL, 0, &request), "`data` is null");
    INVALID(tagwire_send_data(worker, self, KEY(1), DATA(), 0, NULL), "`request` is null");
    INVALID(tagwire_receive(NULL, FROM(0, 1), bytes, 1, &request), "`worker` is null");
    INVALID(tagwire_receive(worker, NULL, bytes, 1, &request), "`selector` is null");
    INVALID(tagwire_receive(worker, FROM(0, 1), NULL, 1, &request), "buffer is null");
    INVALID(tagwire_receive(worker, FROM(0, 1), bytes, 1, NULL), "`request` is null");
    INVALID(tagwire_receive_data(worker, FROM(0, 1), NULL, &request), "`data` is null");
    INVALID(tagwire_receive_blocking(worker, NULL, bytes, 1, 0, &result), "`selector` is null");
    INVALID(tagwire_receive_blocking(worker, FROM(0, 1), bytes, 1, 0, NULL), "`result` is null");
    INVALID(tagwire_probe(worker, NULL, 0, &result, NULL), "`selector` is null");
    INVALID(tagwire_probe(worker, FROM(0, 1), 0, NULL, NULL), "`result` is null");
    INVALID(tagwire_request_status(NULL), "`request` is null");
    INVALID(tagwire_request_wait(worker, NULL, 0), "`request` is null");
    INVALID(tagwire_request_cancel(worker, NULL), "`request` is null");
    INVALID(tagwire_result_explain(worker, NULL), "`result` is null");
    tagwire_worker_destroy(NULL);
    tagwire_context_destroy(NULL);
    tagwire_context_destroy(context);
    CHECK(*tagwire_status_text(-9999) && *tagwire_status_text(9999));
    greet((struct peer){.endpoint = self});
}

static void bad_options(void) {
    tagwire_context *context;
    INVALID(tagwire_context_create(&(tagwire_context_options){0}, &context), "size` is 0");
    INVALID(tagwire_context_create(&(tagwire_context_options){.size = 8}, &context), "size` is 8");
    OK(tagwire_context_create(NULL, &context));
    struct {
        tagwire_worker_options known;
        uint64_t newer;
    } options = {{.size = 12}, 1};
    INVALID(tagwire_worker_create(context, &options.known, &worker), "size` is 12");
    options.known.size = sizeof options;
    INVALID(tagwire_worker_create(context, &options.known, &worker), "this version");
    options.newer = 0;
    options.known.flags = 0x41;
    INVALID(tagwire_worker_create(context, &options.known, &worker), "unknown bits: 0x40");
    options.known.flags = 0;
    options.known.name = "a name of thirty-three bytes ....";
    INVALID(tagwire_worker_create(context, &options.known, &worker), "32 bytes");
    options.known.name++;
    OK(tagwire_worker_create(context, &options.known, &worker));
    tagwire_context_destroy(context);
}

static void bad_data(void) {
    tagwire_endpoint self = alone();
    tagwire_iovec huge[] = {{bytes, INT64_MAX}, {bytes, 1}}, null = {NULL, 1};
    tagwire_dimension levels[] = {{1ull << 40, 2}, {1ull << 40, 3}, {1, 1}, {1, 1}, {1, 1}};
    enum { IOVEC = TAGWIRE_LAYOUT_IOVEC, STRIDED = TAGWIRE_LAYOUT_STRIDED };
    struct {
        tagwire_data *data;
        const char *explanation;
    } cases[] = {
        {&(tagwire_data){0}, "`data.size` is 0"},
        {DATA(.layout = 77), "`data.layout` is 77"},
        {DATA(.length = 1), "null"},
        {DATA(.start = bytes, .length = UINT64_MAX), "2^63"},
        {DATA(.layout = IOVEC, .count = 1), "`data.iovec` is null"},
        {DATA(.layout = IOVEC, .count = UINT64_MAX, .iovec = huge), "long"},
        {DATA(.layout = IOVEC, .count = 2, .iovec = huge), "2^63"},
        {DATA(.layout = IOVEC, .count = 1, .iovec = &null), "null"},
        {DATA(.layout = STRIDED, .length = 1), "null"},
        {DATA(.layout = STRIDED, .count = 1), "`data.dimensions` is null"},
        {DATA(.layout = STRIDED, .count = 5, .dimensions = levels), "at most 4"},
        {DATA(.layout = STRIDED, .start = bytes, .length = 1, .count = 2, .dimensions = levels),
         "2^63"},
        {DATA(.layout = TAGWIRE_LAYOUT_CALLBACKS), "`data.pack`"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const tagwire_data *data = cases[i].data;
        INVALID(tagwire_send_data(worker, self, KEY(1), data, 0, &request), cases[i].explanation);
        INVALID(tagwire_receive_data(worker, FROM(0, 1), data, &request), cases[i].explanation);
    }
    greet((struct peer){.endpoint = self});
    INVALID(tagwire_send(worker, self, KEY(1), bytes, UINT64_MAX, &request), "2^63");
    INVALID(tagwire_send_data(worker, self, KEY(1), DATA(), 7, &request), "unknown bits: 0x6");
    EXPECT(tagwire_probe(worker, FROM(0, 1), MILLISECOND, &result, NULL), TAGWIRE_ERROR_TIMED_OUT);
}

/* A changed byte is refused, does not matter, or names a worker that does not exist. */
static void damaged_addresses(void) {
    tagwire_endpoint self = alone(), endpoint;
    const void *address;
    uint64_t length;
    OK(tagwire_worker_address(worker, &address, &length));
    for (uint64_t cut = 0; cut < length; cut++)
        INVALID(tagwire_endpoint_open(worker, address, cut, &endpoint), "address");
    INVALID(tagwire_endpoint_open(worker, bytes, sizeof bytes, &endpoint), "not a Tagwire address");
    unsigned char *copy = blank(length);
    for (uint64_t at = 0; at < length; at++) {
        memcpy(copy, address, length);
        copy[at] ^= 0x40;
        tagwire_status status = tagwire_endpoint_open(worker, copy, length, &endpoint);
        if (status != TAGWIRE_OK)
            INVALID(status, "address");
        else if (endpoint != self)
            REFUSED(tagwire_probe(worker, FROM(endpoint, 1), PATIENCE, &result, NULL),
                    TAGWIRE_ERROR_PEER_LOST, "does not answer");
    }
    greet((struct peer){.endpoint = self});
}

static void check_stale(tagwire_endpoint stale) {
    INVALID(tagwire_send(worker, stale, KEY(1), bytes, 1, &request), "endpoint");
    INVALID(tagwire_receive(worker, FROM(stale, 1), bytes, 1, &request), "endpoint");
    INVALID(tagwire_receive_blocking(worker, FROM(stale, 1), bytes, 1, 0, &result), "endpoint");
    INVALID(tagwire_probe(worker, FROM(stale, 1), 0, &result, NULL), "endpoint");
    INVALID(tagwire_endpoint_path(worker, stale, bytes, sizeof bytes), "endpoint");
    INVALID(tagwire_endpoint_close(worker, stale), "endpoint");
}

static void stale_endpoints(void) {
    struct peer first = spawn("first", greet);
    greet(first);
    join(first);
    REFUSED(tagwire_probe(worker, FROM(first.endpoint, 1), PATIENCE, &result, NULL),
            TAGWIRE_ERROR_PEER_LOST, "first");
    OK(tagwire_endpoint_close(worker, first.endpoint));
    idle_for(DOZE);
    struct peer second = spawn("second", respond);
    check_stale(first.endpoint);
    check_stale(UINT64_MAX);
    check_stale(second.endpoint + 1);
    INVALID(tagwire_send(worker, 0, KEY(1), bytes, 1, &request), "`endpoint` is zero");
    converse(second);
    OK(tagwire_endpoint_close(worker, second.endpoint));
    INVALID(tagwire_endpoint_close(worker, second.endpoint), "closed");
    join(second);
}

static void stale_messages(void) {
    struct peer self = {.endpoint = alone()};
    tagwire_data *data = DATA(.start = bytes, .length = 8);
    tagwire_message message, previous = UINT64_MAX;
    INVALID(tagwire_receive_message(worker, 0, data, &request), "`message` is zero");
    for (int round = 0; round < 3; round++, previous = message) {
        send_pattern(self, 1, 8);
        OK(tagwire_probe(worker, FROM(0, 1), PATIENCE, &result, &message));
        INVALID(tagwire_receive_message(worker, previous, data, &request), "received already");
        INVALID(tagwire_receive_message(worker, message, NULL, &request), "`data` is null");
        OK(tagwire_receive_message(worker, message, data, &request));
    }
}

static tagwire_status create_with(const char *setting) {
    tagwire_context *context;
    tagwire_context_options options = {sizeof options, &setting, 1};
    return tagwire_context_create(&options, &context);
}

static void bad_settings(void) {
    REFUSED(create_with("TRANSPORTS=self,smh"), TAGWIRE_ERROR_INVALID_SETTING, "self, shm, cma");
    CHECK_TEXT(tagwire_last_error(), "\"smh\"");
    REFUSED(create_with("LOG=loud"), TAGWIRE_ERROR_INVALID_SETTING, "off, warn, info");
    REFUSED(create_with("SINGLE_COPY=\xff"), TAGWIRE_ERROR_INVALID_SETTING, "auto, always");
    REFUSED(create_with("UNEXPECTED_BUDGET=lots"), TAGWIRE_ERROR_INVALID_SETTING, "64MiB");
    REFUSED(create_with("COLOUR=red"), TAGWIRE_ERROR_INVALID_SETTING, "TRANSPORTS, DEVICES");
    INVALID(create_with("LOG"), "NAME=VALUE");
    INVALID(create_with(NULL), "null");
    setenv("TAGWIRE_TRANSPORTS", "pigeon", 1);
    REFUSED(create_with("LOG=off"), TAGWIRE_ERROR_INVALID_SETTING, "TAGWIRE_TRANSPORTS=\"pigeon\"");
    CHECK_TEXT(tagwire_last_error(), "self, shm, cma");
}

int main(void) {
    RUN(null_pointers());
    RUN(bad_options());
    RUN(bad_data());
    RUN(damaged_addresses());
    RUN(stale_endpoints());
    RUN(stale_messages());
    RUN(bad_settings());
    return failures;
}
