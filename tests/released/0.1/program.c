/* A program written for release 0.1. It passes each struct of that release to the library. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tagwire.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, tagwire_last_error()), exit(1)))
#define OK(call) CHECK((call) == TAGWIRE_OK)
#define DONE(call) OK(finish(call))
#define SIZED(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#define PATIENCE 20000000000u

static tagwire_worker *worker;
static tagwire_request request;

static tagwire_status finish(tagwire_status status) {
    return status == TAGWIRE_PENDING ? tagwire_request_wait(worker, &request, PATIENCE) : status;
}

static int32_t is_set(void *flag) { return *(int *)flag; }

static void hear(void *heard, const tagwire_active_message *message) {
    CHECK(message->size >= sizeof *message && message->header_length == 4 && message->length == 2);
    *(int *)heard = !memcmp(message->header, "head", 4) && !memcmp(message->data, "hi", 2);
}

static void start(void) {
    const char *const settings[] = {
        "TRANSPORTS=self,shm,cma,knem,tcp", "DEVICES=lo", "TCP_PORTS=any", "SOCKET_DIR=none",
        "KEEPALIVE=1min", "GID_INDEX=auto", "PKEY=0x8001", "SERVICE_LEVEL=1", "TRAFFIC_CLASS=2",
        "LOG=warn", "SUMMARY=off", "UNEXPECTED_BUDGET=1MiB", "SINGLE_COPY=always", "PTRACER=off",
        "CUDA=staged"};
    tagwire_context *context;
    tagwire_network_device devices[2];
    uint64_t count;
    CHECK(tagwire_version_number() >= TAGWIRE_VERSION_NUMBER);
    OK(tagwire_context_create(SIZED(tagwire_context_options, .settings = settings,
                                    .setting_count = sizeof settings / sizeof *settings), &context));
    OK(tagwire_context_network_devices(context, devices, 2, &count));
    CHECK(count > 0 && devices[0].name[0]);
    OK(tagwire_worker_create(context, SIZED(tagwire_worker_options, .name = "old", .devices = "lo",
                                            .flags = TAGWIRE_WORKER_THREAD_SAFE), &worker));
    tagwire_context_destroy(context);
}

static void messages(tagwire_endpoint self) {
    char text[] = "a.b.", got[2];
    int heard = 0;
    tagwire_selector selector = {{1, 0}, {UINT64_MAX, 0}, self};
    tagwire_result result;
    tagwire_message message;
    tagwire_data column = *SIZED(tagwire_data, .layout = TAGWIRE_LAYOUT_STRIDED, .start = text,
                                 .length = 1, .count = 1, .dimensions = &(tagwire_dimension){2, 2});
    DONE(tagwire_send_data(worker, self, (tagwire_key){1, 2}, &column, 0, &request));
    OK(tagwire_probe(worker, &selector, PATIENCE, &result, &message));
    CHECK(result.key.low == 2 && result.length == 2 && result.endpoint == self);
    DONE(tagwire_receive_message(worker, message,
                                 SIZED(tagwire_data, .layout = TAGWIRE_LAYOUT_IOVEC, .count = 1,
                                       .iovec = &(tagwire_iovec){got, 2}), &request));
    CHECK(!memcmp(got, "ab", 2));

    DONE(tagwire_send(worker, self, (tagwire_key){1, 3}, "long", 4, &request));
    CHECK(finish(tagwire_receive(worker, &selector, got, 2, &request)) == TAGWIRE_ERROR_TRUNCATED);
    CHECK(request.result.length == 4);

    OK(tagwire_active_set_handler(worker, 5, hear, &heard));
    DONE(tagwire_active_send(worker, self, 5, "head", 4, SIZED(tagwire_data, .start = "hi", .length = 2),
                             &request));
    OK(tagwire_worker_wait(worker, is_set, &heard, PATIENCE));

    tagwire_traffic traffic = {.size = sizeof traffic};
    tagwire_counters counters = {.size = sizeof counters, .unexpected_bytes = 1};
    OK(tagwire_endpoint_traffic(worker, self, &traffic));
    OK(tagwire_worker_counters(worker, &counters));
    CHECK(traffic.short_messages.count == 3 && counters.unexpected_bytes == 0);
}

static void accesses(tagwire_endpoint self) {
    uint64_t words[2] = {0, 40}, length;
    char key[TAGWIRE_LONGEST_REGION_KEY];
    tagwire_region region;
    tagwire_remote remote;
    OK(tagwire_region_register(worker, words, sizeof words, TAGWIRE_RIGHT_ALL, &region));
    OK(tagwire_region_key(worker, region, TAGWIRE_RIGHT_ALL, key, sizeof key, &length));
    OK(tagwire_remote_open(worker, self, key, length, &remote));
    DONE(tagwire_put_data(
        worker,
        SIZED(tagwire_location, .remote = remote, .layout = TAGWIRE_LAYOUT_IOVEC, .count = 1,
              .spans = &(tagwire_span){0, 8}),
        SIZED(tagwire_data, .start = &(uint64_t){7}, .length = 8),
        SIZED(tagwire_signal, .remote = remote, .offset = 8, .op = TAGWIRE_OP_ADD, .value = 2), &request));
    DONE(tagwire_endpoint_flush(worker, self, 0, &request));
    CHECK(words[0] == 7 && words[1] == 42);
    OK(tagwire_region_destroy(worker, region));
}

static void clients(void) {
    char address[64];
    tagwire_listener listener;
    tagwire_endpoint server;
    tagwire_client *client;
    tagwire_client_info info;
    OK(tagwire_listener_open(worker, "127.0.0.1:0", "secret", &listener));
    OK(tagwire_listener_address(worker, listener, address, sizeof address));
    OK(tagwire_endpoint_connect(worker, address, SIZED(tagwire_connect_options, .client_id = 6, .data = "x",
                                                       .data_length = 1, .secret = "secret"), &server));
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, &info));
    CHECK(info.client_id == 6 && info.data_length == 1);
    tagwire_client_reject(client, NULL);
    CHECK(tagwire_endpoint_wait(worker, server, PATIENCE) == TAGWIRE_ERROR_REJECTED);
}

int main(void) {
    const void *address;
    uint64_t length;
    tagwire_endpoint self;
    start();
    OK(tagwire_worker_address(worker, &address, &length));
    OK(tagwire_endpoint_open(worker, address, length, &self));
    messages(self);
    accesses(self);
    clients();
    tagwire_worker_destroy(worker);
}
