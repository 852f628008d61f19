/* A mistake in a call on listeners, streams, active messages or devices gets an error that names
 * it. */
#include "tcp.h"

#define INVALID(call, explanation) REFUSED(call, TAGWIRE_ERROR_INVALID_ARGUMENT, explanation)
#define OPTIONS(...) \
    (&(tagwire_connect_options){.size = sizeof(tagwire_connect_options), __VA_ARGS__})

static tagwire_request request;
static char bytes[2048];

static void listeners(void) {
    alone();
    tagwire_listener listener;
    tagwire_client *client;
    INVALID(tagwire_listener_open(NULL, "127.0.0.1:0", NULL, &listener), "`worker` is null");
    INVALID(tagwire_listener_open(worker, NULL, NULL, &listener), "`address` is null");
    INVALID(tagwire_listener_open(worker, "127.0.0.1:0", NULL, NULL), "`listener` is null");
    INVALID(tagwire_listener_open(worker, "127.0.0.1:99999", NULL, &listener), "99999");
    OK(tagwire_listener_open(worker, "127.0.0.1:0", NULL, &listener));
    INVALID(tagwire_listener_address(NULL, listener, bytes, 64), "`worker` is null");
    INVALID(tagwire_listener_address(worker, listener, NULL, 64), "`text` is null");
    INVALID(tagwire_listener_next(NULL, listener, 0, &client, NULL), "`worker` is null");
    INVALID(tagwire_listener_next(worker, listener, 0, NULL, NULL), "`client` is null");
    INVALID(tagwire_listener_close(NULL, listener), "`worker` is null");
    OK(tagwire_listener_close(worker, listener));
    INVALID(tagwire_listener_address(worker, listener, bytes, 64), "listener");
    INVALID(tagwire_listener_next(worker, listener, 0, &client, NULL), "listener");
    INVALID(tagwire_listener_close(worker, listener), "listener");
}

static void clients(void) {
    tagwire_endpoint self = alone(), endpoint;
    tagwire_listener listener;
    tagwire_client *client;
    char at[64];
    OK(tagwire_listener_open(worker, "127.0.0.1:0", NULL, &listener));
    OK(tagwire_listener_address(worker, listener, at, sizeof at));
    INVALID(tagwire_endpoint_connect(NULL, at, NULL, &endpoint), "`worker` is null");
    INVALID(tagwire_endpoint_connect(worker, NULL, NULL, &endpoint), "`address` is null");
    INVALID(tagwire_endpoint_connect(worker, at, NULL, NULL), "`endpoint` is null");
    INVALID(tagwire_endpoint_connect(worker, at, &(tagwire_connect_options){0}, &endpoint), "size");
    INVALID(tagwire_endpoint_connect(worker, at, OPTIONS(.data_length = 1), &endpoint), "null");
    INVALID(
        tagwire_endpoint_connect(worker, at, OPTIONS(.data = bytes, .data_length = 257), &endpoint),
        "256 bytes");
    INVALID(
        tagwire_endpoint_connect(worker, at, OPTIONS(.data = bytes, .data_length = -1), &endpoint),
        "long");
    INVALID(tagwire_endpoint_wait(NULL, self, 0), "`worker` is null");
    INVALID(tagwire_endpoint_wait(worker, self + 99, 0), "endpoint");
    INVALID(tagwire_endpoint_disconnect(NULL, self, 0), "`worker` is null");
    INVALID(tagwire_endpoint_disconnect(worker, self + 99, 0), "endpoint");
    INVALID(tagwire_endpoint_disconnect(worker, self, 0), "itself");
    INVALID(tagwire_client_accept(NULL, worker, &endpoint), "`client` is null");
    tagwire_client_reject(NULL, NULL);

    /* A client that cannot be accepted is told so. */
    OK(tagwire_endpoint_connect(worker, at, NULL, &endpoint));
    OK(tagwire_listener_next(worker, listener, PATIENCE, &client, NULL));
    INVALID(tagwire_client_accept(client, worker, NULL), "`endpoint` is null");
    EXPECT(tagwire_endpoint_wait(worker, endpoint, PATIENCE), TAGWIRE_ERROR_REJECTED);
}

static void channels(void) {
    tagwire_endpoint self = alone();
    INVALID(tagwire_active_set_handler(NULL, 1, NULL, NULL), "`worker` is null");
    INVALID(tagwire_active_send(NULL, self, 1, NULL, 0, DATA(), &request), "`worker` is null");
    INVALID(tagwire_active_send(worker, 0, 1, NULL, 0, DATA(), &request), "`endpoint` is zero");
    INVALID(tagwire_active_send(worker, self, 1, NULL, 1, DATA(), &request), "`header` is null");
    INVALID(tagwire_active_send(worker, self, 1, bytes, 1025, DATA(), &request), "header");
    INVALID(tagwire_active_send(worker, self, 1, bytes, -1, DATA(), &request), "long");
    INVALID(tagwire_active_send(worker, self, 1, NULL, 0, NULL, &request), "`data` is null");
    INVALID(tagwire_active_send(worker, self, 1, NULL, 0, DATA(), NULL), "`request` is null");
    INVALID(tagwire_stream_send(NULL, self, bytes, 1, &request), "`worker` is null");
    INVALID(tagwire_stream_send(worker, self + 99, bytes, 1, &request), "endpoint");
    INVALID(tagwire_stream_send(worker, self, NULL, 1, &request), "null");
    INVALID(tagwire_stream_send(worker, self, bytes, -1, &request), "2^63");
    INVALID(tagwire_stream_send(worker, self, bytes, 1, NULL), "`request` is null");
    INVALID(tagwire_stream_receive(NULL, self, bytes, 1, 0, &request), "`worker` is null");
    INVALID(tagwire_stream_receive(worker, self + 99, bytes, 1, 0, &request), "endpoint");
    INVALID(tagwire_stream_receive(worker, self, NULL, 1, 0, &request), "null");
    INVALID(tagwire_stream_receive(worker, self, bytes, 1, 3, &request), "unknown bits: 0x2");
    INVALID(tagwire_stream_receive(worker, self, bytes, 1, 0, NULL), "`request` is null");
    greet((struct peer){.endpoint = self});
}

static void devices_and_descriptors(void) {
    alone();
    tagwire_context *context;
    uint64_t count;
    int32_t descriptor;
    OK(tagwire_context_create(NULL, &context));
    INVALID(tagwire_context_network_devices(NULL, NULL, 0, &count), "`context` is null");
    INVALID(tagwire_context_network_devices(context, NULL, 1, &count), "`devices` is null");
    INVALID(tagwire_context_network_devices(context, NULL, 0, NULL), "`count` is null");
    tagwire_context_destroy(context);
    CHECK(tagwire_worker_has_cuda(NULL) <= 0);
    INVALID(tagwire_memory_query(NULL, bytes, &(tagwire_memory){0}), "`worker` is null");
    INVALID(tagwire_memory_query(worker, bytes, NULL), "`kind` is null");
    tagwire_memory_released(NULL, 0);
    tagwire_memory_released(bytes, UINT64_MAX);
    INVALID(tagwire_worker_descriptor(NULL, &descriptor), "`worker` is null");
    INVALID(tagwire_worker_descriptor(worker, NULL), "`descriptor` is null");
    INVALID(tagwire_worker_arm(NULL), "`worker` is null");
    INVALID(tagwire_region_attach(NULL, 1, bytes, 1), "`worker` is null");
    INVALID(tagwire_region_attach(worker, 1, bytes, 1), "region");
    INVALID(tagwire_region_detach(NULL, 1, bytes), "`worker` is null");
    INVALID(tagwire_region_detach(worker, 1, bytes), "region");
}

int main(void) {
    use_tcp_on_loopback();
    RUN(listeners());
    RUN(clients());
    RUN(channels());
    RUN(devices_and_descriptors());
    return failures;
}
