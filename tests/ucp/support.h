/* What the libucp tests share. Two sides live in one process, each with a context of its own. */
#ifndef SUPPORT_H
#define SUPPORT_H

#define _GNU_SOURCE
#include "check.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define FINE(call) CHECK((call) == UCS_OK)
#define PARAM(...) (&(ucp_request_param_t){__VA_ARGS__})
#define PLAIN PARAM(.op_attr_mask = 0)
#define FLAGS(bits) PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = (bits))
#define TYPED(type) PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = (type))
#define BY_FORCE FLAGS(UCP_EP_CLOSE_FLAG_FORCE)
#define EVERY_BIT UINT64_MAX

#define UNTIL(condition) \
    for (time_t limit = time(NULL) + 20; !(condition); turn()) CHECK(time(NULL) < limit)

/* Each case gets new sides. With the variable ONLY set, just the cases that contain its text run.
 */
#define CASE(call)                           \
    if (strstr(#call, getenv("ONLY") ?: "")) \
    open_sides(), call, close_sides(), printf("ok %s\n", #call)

/* Runs a case with a setting in the environment. */
#define WITH(name, value, call) \
    setenv(name, value, 1);     \
    CASE(call);                 \
    unsetenv(name)

enum { LARGE = 3 << 20 };

struct side {
    ucp_context_h context;
    ucp_worker_h worker;
    /* To the other side. */
    ucp_ep_h ep;
};

static struct side left, right;
static ucs_thread_mode_t thread_mode = UCS_THREAD_MODE_SINGLE;
static _Atomic int initialised_requests;

/* The caller's part of a request. */
struct mark {
    int stamp;
};

static void stamp_request(void *request) {
    ((struct mark *)request)->stamp = 42;
    initialised_requests++;
}

static void forget_request(void *request) {
    CHECK(((struct mark *)request)->stamp == 42);
    initialised_requests--;
}

static inline ucp_context_h new_context(void) {
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE |
                      UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                    UCP_FEATURE_WAKEUP | UCP_FEATURE_STREAM | UCP_FEATURE_AM,
        .request_size = sizeof(struct mark),
        .request_init = stamp_request,
        .request_cleanup = forget_request};
    ucp_context_h context;
    FINE(ucp_init(&params, NULL, &context));
    return context;
}

static inline ucp_worker_h new_worker(ucp_context_h context) {
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE |
                                                UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT |
                                                UCP_WORKER_PARAM_FIELD_CLIENT_ID,
                                  .thread_mode = thread_mode,
                                  .am_alignment = 64,
                                  .client_id = 77};
    ucp_worker_h worker;
    FINE(ucp_worker_create(context, &params, &worker));
    return worker;
}

static inline ucp_ep_params_t address_of(ucp_worker_h worker) {
    ucp_address_t *address;
    size_t length;
    FINE(ucp_worker_get_address(worker, &address, &length));
    return (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
}

static inline ucp_ep_h link_to(ucp_worker_h from, ucp_worker_h to) {
    ucp_ep_params_t params = address_of(to);
    ucp_ep_h ep;
    FINE(ucp_ep_create(from, &params, &ep));
    ucp_worker_release_address(to, (ucp_address_t *)params.address);
    return ep;
}

static inline void turn(void) {
    ucp_worker_progress(left.worker);
    ucp_worker_progress(right.worker);
}

/* Gives what should not happen the time to happen. */
static inline void linger(void) {
    for (int count = 0; count < 100; count++) turn(), usleep(500);
}

/* Waits for what a call has started, and frees the request. */
static inline ucs_status_t done(ucs_status_ptr_t request) {
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    UNTIL(ucp_request_check_status(request) != UCS_INPROGRESS);
    ucs_status_t status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status;
}

static inline void open_sides(void) {
    left.worker = new_worker(left.context = new_context());
    right.worker = new_worker(right.context = new_context());
    left.ep = link_to(left.worker, right.worker);
    right.ep = link_to(right.worker, left.worker);
}

static inline void close_sides(void) {
    FINE(done(ucp_ep_close_nbx(left.ep, PLAIN)));
    FINE(done(ucp_disconnect_nb(right.ep)));
    ucp_worker_destroy(left.worker);
    ucp_worker_destroy(right.worker);
    ucp_cleanup(left.context);
    ucp_cleanup(right.context);
    CHECK(initialised_requests == 0);
}

static inline unsigned char *noise(int seed, size_t length) {
    unsigned char *bytes = malloc(length + 1);
    for (size_t at = 0; at < length; at++) bytes[at] = seed + at * 7 + at / 251;
    return bytes;
}

static inline bool is_noise(const void *bytes, int seed, size_t length) {
    unsigned char *expected = noise(seed, length);
    bool is_equal = memcmp(bytes, expected, length) == 0;
    free(expected);
    return is_equal;
}

static const size_t lengths[] = {0, 1, 8, 300, 9000, 60000, 200000, LARGE};
#define FOR_EACH_LENGTH(length) \
    for (size_t index = 0, length; index < 8 && (length = lengths[index], true); index++)

/* What a callback was given. */
struct heard {
    int calls;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
};

static inline void hear_send(void *request, ucs_status_t status, void *user_data) {
    struct heard *heard = user_data;
    CHECK(((struct mark *)request)->stamp == 42);
    heard->calls++, heard->status = status;
}

static inline void hear_receive(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                                void *user_data) {
    hear_send(request, status, user_data);
    if (status != UCS_ERR_CANCELED) ((struct heard *)user_data)->info = *info;
}

#define HEARING(kind, function, heard, more)                                                 \
    PARAM(.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | (more), \
          .cb.kind = (function), .user_data = (heard))

static inline void note_failure(void *argument, ucp_ep_h ep, ucs_status_t status) {
    struct heard *heard = argument;
    CHECK(ep);
    heard->calls++, heard->status = status;
}

static inline ucp_ep_h watched(ucp_worker_h worker, ucp_ep_params_t params, struct heard *heard) {
    ucp_ep_h ep;
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){note_failure, heard};
    FINE(ucp_ep_create(worker, &params, &ep));
    return ep;
}

/* What an active message's handler was given, and what it answers. */
struct delivery {
    int count;
    ucs_status_t verdict;
    void *data;
    size_t length, header_length;
    ucp_am_recv_param_t param;
};

static inline ucs_status_t keep(void *argument, const void *header, size_t header_length,
                                void *data, size_t length, const ucp_am_recv_param_t *param) {
    struct delivery *it = argument;
    CHECK(is_noise(header, 5, header_length));
    *it = (struct delivery){it->count + 1, it->verdict, data, length, header_length, *param};
    return it->verdict;
}

static inline void set_handler(ucp_worker_h worker, unsigned id, ucp_am_recv_callback_t handler,
                               void *argument) {
    ucp_am_handler_param_t param = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                  UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                  UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                    .id = id,
                                    .cb = handler,
                                    .arg = argument};
    FINE(ucp_worker_set_am_recv_handler(worker, &param));
}

static inline void listen_on(ucp_worker_h worker, struct delivery *delivery) {
    set_handler(worker, 3, keep, delivery);
}

/* Memory that the right side has mapped. */
struct window {
    ucp_mem_h handle;
    unsigned char *bytes;
    uint64_t address;
};

static inline struct window map(void *address, size_t length, unsigned flags, unsigned prot) {
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | (prot ? UCP_MEM_MAP_PARAM_FIELD_PROT : 0),
        .address = address,
        .length = length,
        .flags = flags,
        .prot = prot};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    ucp_mem_h handle;
    FINE(ucp_mem_map(right.context, &params, &handle));
    FINE(ucp_mem_query(handle, &attr));
    CHECK(attr.length >= length && (!address || attr.address == address));
    return (struct window){handle, attr.address, (uintptr_t)attr.address};
}

static inline ucp_rkey_h key_for(ucp_ep_h ep, struct window window) {
    void *packed;
    size_t length;
    ucp_rkey_h key;
    FINE(ucp_rkey_pack(right.context, window.handle, &packed, &length));
    CHECK(length <= 1024);
    FINE(ucp_ep_rkey_unpack(ep, packed, &key));
    ucp_rkey_buffer_release(packed);
    return key;
}

#endif
