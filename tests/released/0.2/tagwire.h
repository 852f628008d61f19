/* The C declarations of release 0.2. This file never changes. */
#ifndef TAGWIRE_H
#define TAGWIRE_H
#include <stdint.h>
#define TAGWIRE_VERSION_NUMBER 2000
#define TAGWIRE_FOREVER UINT64_MAX
#define TAGWIRE_LONGEST_ADDRESS 1536
#define TAGWIRE_LONGEST_REGION_KEY 2048
enum tagwire_status {
    TAGWIRE_OK = 0,
    TAGWIRE_PENDING = 1,
    TAGWIRE_ERROR_INVALID_ARGUMENT = -1,
    TAGWIRE_ERROR_INVALID_SETTING = -2,
    TAGWIRE_ERROR_TRUNCATED = -3,
    TAGWIRE_ERROR_CANCELLED = -4,
    TAGWIRE_ERROR_UNREACHABLE = -5,
    TAGWIRE_ERROR_PEER_LOST = -6,
    TAGWIRE_ERROR_PROTOCOL = -7,
    TAGWIRE_ERROR_RESOURCE = -8,
    TAGWIRE_ERROR_PACKING = -9,
    TAGWIRE_ERROR_TIMED_OUT = -10,
    TAGWIRE_ERROR_WOULD_BLOCK = -11,
    TAGWIRE_ERROR_INTERNAL = -12,
    TAGWIRE_ERROR_REJECTED = -13,
    TAGWIRE_ERROR_CLOSED = -14,
    TAGWIRE_ERROR_OUT_OF_BOUNDS = -15,
    TAGWIRE_ERROR_FORBIDDEN = -16,
    TAGWIRE_ERROR_STALE_KEY = -17,
    TAGWIRE_ERROR_DEVICE = -18,
};
typedef int32_t tagwire_status;
enum tagwire_memory {
    TAGWIRE_MEMORY_UNKNOWN = 0,
    TAGWIRE_MEMORY_HOST = 1,
    TAGWIRE_MEMORY_DEVICE = 2,
    TAGWIRE_MEMORY_MANAGED = 3,
};
typedef uint32_t tagwire_memory;
enum tagwire_worker_flags {
    TAGWIRE_WORKER_THREAD_SAFE = 1,
    TAGWIRE_WORKER_RELEASES_ARE_REPORTED = 2,
};
typedef uint64_t tagwire_worker_flags;
enum tagwire_send_flags {
    TAGWIRE_SEND_SYNCHRONOUS = 1,
};
typedef uint64_t tagwire_send_flags;
enum tagwire_layout {
    TAGWIRE_LAYOUT_CONTIGUOUS = 0,
    TAGWIRE_LAYOUT_IOVEC = 1,
    TAGWIRE_LAYOUT_STRIDED = 2,
    TAGWIRE_LAYOUT_CALLBACKS = 3,
};
typedef uint64_t tagwire_layout;
enum tagwire_network_device_kind {
    TAGWIRE_NETWORK_LOOPBACK = 1,
    TAGWIRE_NETWORK_PHYSICAL = 2,
    TAGWIRE_NETWORK_VIRTUAL = 3,
    TAGWIRE_NETWORK_RDMA = 4,
};
typedef uint32_t tagwire_network_device_kind;
enum tagwire_stream_flags {
    TAGWIRE_STREAM_WAIT_ALL = 1,
};
typedef uint64_t tagwire_stream_flags;
enum tagwire_right_flags {
    TAGWIRE_RIGHT_READ = 1,
    TAGWIRE_RIGHT_WRITE = 2,
    TAGWIRE_RIGHT_ATOMIC = 4,
    TAGWIRE_RIGHT_ALL = 7,
};
typedef uint64_t tagwire_right_flags;
enum tagwire_flush_flags {
    TAGWIRE_FLUSH_LOCAL = 1,
};
typedef uint64_t tagwire_flush_flags;
enum tagwire_log_level {
    TAGWIRE_LOG_WARN = 1,
    TAGWIRE_LOG_INFO = 2,
};
typedef uint32_t tagwire_log_level;
enum tagwire_reduction_flags {
    TAGWIRE_REDUCTION_NON_COMMUTATIVE = 1,
};
typedef uint64_t tagwire_reduction_flags;
enum tagwire_op {
    TAGWIRE_OP_ADD = 0,
    TAGWIRE_OP_MULTIPLY = 1,
    TAGWIRE_OP_MIN = 2,
    TAGWIRE_OP_MAX = 3,
    TAGWIRE_OP_SWAP = 4,
    TAGWIRE_OP_READ = 5,
    TAGWIRE_OP_COMPARE_SWAP = 6,
    TAGWIRE_OP_AND = 7,
    TAGWIRE_OP_OR = 8,
    TAGWIRE_OP_XOR = 9,
    TAGWIRE_OP_LOGICAL_AND = 10,
    TAGWIRE_OP_LOGICAL_OR = 11,
    TAGWIRE_OP_LOGICAL_XOR = 12,
};
typedef uint32_t tagwire_op;
enum tagwire_type {
    TAGWIRE_TYPE_INT8 = 0,
    TAGWIRE_TYPE_INT16 = 1,
    TAGWIRE_TYPE_INT32 = 2,
    TAGWIRE_TYPE_INT64 = 3,
    TAGWIRE_TYPE_UINT8 = 4,
    TAGWIRE_TYPE_UINT16 = 5,
    TAGWIRE_TYPE_UINT32 = 6,
    TAGWIRE_TYPE_UINT64 = 7,
    TAGWIRE_TYPE_FLOAT32 = 8,
    TAGWIRE_TYPE_FLOAT64 = 9,
    TAGWIRE_TYPE_COMPLEX64 = 10,
    TAGWIRE_TYPE_COMPLEX128 = 11,
    TAGWIRE_TYPE_INT16_INDEX = 12,
    TAGWIRE_TYPE_INT32_INDEX = 13,
    TAGWIRE_TYPE_INT64_INDEX = 14,
    TAGWIRE_TYPE_FLOAT32_INDEX = 15,
    TAGWIRE_TYPE_FLOAT64_INDEX = 16,
    TAGWIRE_TYPE_LONG_DOUBLE_INDEX = 17,
};
typedef uint32_t tagwire_type;
enum tagwire_key_flags {
    TAGWIRE_KEY_ANY_TAG = 1,
    TAGWIRE_KEY_INTERNAL = 2,
};
typedef uint64_t tagwire_key_flags;
enum tagwire_wait_flags {
    TAGWIRE_WAIT_ON_RANKS = 1,
    TAGWIRE_WAIT_FOR_ANY = 2,
    TAGWIRE_WAIT_FOR_END = 4,
};
typedef uint64_t tagwire_wait_flags;
typedef struct tagwire_description tagwire_description;
typedef struct Slice Slice;
typedef struct tagwire_client tagwire_client;
typedef struct tagwire_context tagwire_context;
typedef struct tagwire_worker tagwire_worker;
typedef struct tagwire_key {
    uint64_t high;
    uint64_t low;
} tagwire_key;
typedef uint64_t tagwire_endpoint;
typedef struct tagwire_selector {
    struct tagwire_key key;
    struct tagwire_key mask;
    tagwire_endpoint endpoint;
} tagwire_selector;
typedef struct tagwire_reduction {
    uint64_t size;
    uint32_t op;
    uint32_t type;
    void (*combine)(void *argument, const void *left, void *right, uint64_t count);
    void *argument;
    uint64_t element_size;
    uint64_t flags;
} tagwire_reduction;
typedef struct tagwire_result {
    struct tagwire_key key;
    uint64_t endpoint;
    uint64_t length;
    tagwire_status status;
    uint32_t reserved;
} tagwire_result;
typedef struct tagwire_request {
    void (*callback)(struct tagwire_request *request);
    struct tagwire_result result;
    uint64_t opaque[6];
} tagwire_request;
typedef struct tagwire_context_options {
    uint64_t size;
    const char *const *settings;
    uint64_t setting_count;
} tagwire_context_options;
typedef struct tagwire_network_device {
    char name[64];
    uint32_t kind;
    int32_t numa_node;
    uint64_t speed;
    uint64_t reserved[6];
} tagwire_network_device;
typedef int32_t (*tagwire_predicate)(void *argument);
typedef struct tagwire_worker_options {
    uint64_t size;
    uint64_t flags;
    const char *name;
    tagwire_predicate host_progress;
    void *host_argument;
    const char *devices;
} tagwire_worker_options;
typedef uint64_t tagwire_listener;
typedef struct tagwire_client_info {
    uint64_t client_id;
    const char *address;
    const void *data;
    uint64_t data_length;
    uint64_t reserved[4];
} tagwire_client_info;
typedef struct tagwire_connect_options {
    uint64_t size;
    uint64_t client_id;
    const void *data;
    uint64_t data_length;
    const char *secret;
} tagwire_connect_options;
typedef struct tagwire_iovec {
    void *start;
    uint64_t length;
} tagwire_iovec;
typedef struct tagwire_dimension {
    uint64_t count;
    int64_t stride;
} tagwire_dimension;
typedef struct tagwire_data {
    uint64_t size;
    uint64_t layout;
    void *start;
    uint64_t length;
    uint64_t count;
    const struct tagwire_iovec *iovec;
    const struct tagwire_dimension *dimensions;
    int32_t (*pack)(void *argument, uint64_t offset, void *into, uint64_t length);
    int32_t (*unpack)(void *argument, uint64_t offset, const void *from, uint64_t length);
    void *argument;
    uint64_t memory;
    uint64_t after_stream;
    void *stream;
} tagwire_data;
typedef uint64_t tagwire_message;
typedef uint64_t tagwire_queue;
typedef struct tagwire_queue_entry {
    uint64_t argument;
    struct tagwire_result result;
    char message[464];
} tagwire_queue_entry;
typedef struct tagwire_active_message {
    uint64_t size;
    tagwire_endpoint endpoint;
    const void *header;
    uint64_t header_length;
    const void *data;
    uint64_t length;
    tagwire_message message;
} tagwire_active_message;
typedef void (*tagwire_handler)(void *argument, const struct tagwire_active_message *message);
typedef uint64_t tagwire_region;
typedef uint64_t tagwire_remote;
typedef struct tagwire_span {
    int64_t offset;
    uint64_t length;
} tagwire_span;
typedef struct tagwire_location {
    uint64_t size;
    tagwire_remote remote;
    uint64_t offset;
    uint64_t layout;
    uint64_t block;
    uint64_t count;
    const struct tagwire_span *spans;
    const struct tagwire_dimension *dimensions;
} tagwire_location;
typedef struct tagwire_signal {
    uint64_t size;
    tagwire_remote remote;
    uint64_t offset;
    uint64_t op;
    uint64_t value;
} tagwire_signal;
typedef uint64_t tagwire_group;
typedef struct tagwire_tally {
    uint64_t count;
    uint64_t bytes;
} tagwire_tally;
typedef struct tagwire_traffic {
    uint64_t size;
    struct tagwire_tally short_messages;
    struct tagwire_tally eager_messages;
    struct tagwire_tally rendezvous_messages;
    struct tagwire_tally stream_sends;
    struct tagwire_tally accesses;
} tagwire_traffic;
typedef struct tagwire_counters {
    uint64_t size;
    uint64_t bytes_read;
    uint64_t bytes_written;
    uint64_t bytes_streamed;
    uint64_t refused_copies;
    uint64_t throttles;
    uint64_t unexpected_bytes;
    uint64_t peak_unexpected_bytes;
} tagwire_counters;
typedef struct tagwire_key_name {
    char communicator[80];
    uint64_t context;
    int64_t tag;
    uint64_t ranks;
    uint64_t flags;
} tagwire_key_name;
typedef struct tagwire_describer {
    uint64_t size;
    void *argument;
    int32_t (*name_key)(void *argument, struct tagwire_key key, struct tagwire_key mask, struct tagwire_key_name *name);
    int64_t (*member_rank)(void *argument, struct tagwire_key id, uint64_t member);
    uint64_t (*describe_wait)(void *argument, int32_t (*done)(void *argument), void *done_argument, struct tagwire_description *description);
    void (*describe_locks)(void *argument, struct tagwire_description *description);
    uint64_t (*open_rank)(void *argument, uint32_t rank);
    uint32_t rank;
    uint32_t ranks;
} tagwire_describer;
typedef struct tagwire_lock_description {
    uint64_t size;
    char window[80];
    uint64_t context;
    int64_t target;
    int64_t holder;
    uint64_t awaited_since_ns;
    uint64_t is_exclusive;
} tagwire_lock_description;
typedef void (*tagwire_log_callback)(void *argument, uint32_t level, const char *line);
const char *tagwire_version(void);
uint64_t tagwire_version_number(void);
const char *tagwire_status_text(int32_t status);
const char *tagwire_last_error(void);
tagwire_status tagwire_receive_combining(struct tagwire_worker *worker, const struct tagwire_selector *selector, const void *own, void *result, uint64_t length, const struct tagwire_reduction *reduction, struct tagwire_request *request);
tagwire_status tagwire_combining_prepare(struct tagwire_worker *worker, const void *own, void *result, const struct tagwire_reduction *reduction);
tagwire_status tagwire_context_create(const struct tagwire_context_options *options, struct tagwire_context **context);
tagwire_status tagwire_context_setting(const struct tagwire_context *context, const char *name, char *value, uint64_t capacity);
void tagwire_context_destroy(struct tagwire_context *context);
tagwire_status tagwire_context_network_devices(const struct tagwire_context *context, struct tagwire_network_device *devices, uint64_t capacity, uint64_t *count);
tagwire_status tagwire_worker_create(const struct tagwire_context *context, const struct tagwire_worker_options *options, struct tagwire_worker **worker);
void tagwire_worker_destroy(struct tagwire_worker *worker);
tagwire_status tagwire_worker_address(const struct tagwire_worker *worker, const void **address, uint64_t *length);
int32_t tagwire_worker_progress(struct tagwire_worker *worker);
tagwire_status tagwire_worker_wait(struct tagwire_worker *worker, tagwire_predicate done, void *argument, uint64_t timeout_ns);
tagwire_status tagwire_worker_wake(struct tagwire_worker *worker);
tagwire_status tagwire_worker_descriptor(struct tagwire_worker *worker, int32_t *descriptor);
tagwire_status tagwire_worker_arm(struct tagwire_worker *worker);
tagwire_status tagwire_endpoint_open(struct tagwire_worker *worker, const void *address, uint64_t length, tagwire_endpoint *endpoint);
tagwire_status tagwire_endpoint_close(struct tagwire_worker *worker, tagwire_endpoint endpoint);
tagwire_status tagwire_endpoint_path(struct tagwire_worker *worker, tagwire_endpoint endpoint, char *text, uint64_t capacity);
tagwire_status tagwire_listener_open(struct tagwire_worker *worker, const char *address, const char *secret, tagwire_listener *listener);
tagwire_status tagwire_listener_address(struct tagwire_worker *worker, tagwire_listener listener, char *text, uint64_t capacity);
tagwire_status tagwire_listener_next(struct tagwire_worker *worker, tagwire_listener listener, uint64_t timeout_ns, struct tagwire_client **client, struct tagwire_client_info *info);
tagwire_status tagwire_listener_close(struct tagwire_worker *worker, tagwire_listener listener);
tagwire_status tagwire_client_accept(struct tagwire_client *client, struct tagwire_worker *worker, tagwire_endpoint *endpoint);
void tagwire_client_reject(struct tagwire_client *client, const char *reason);
tagwire_status tagwire_endpoint_connect(struct tagwire_worker *worker, const char *address, const struct tagwire_connect_options *options, tagwire_endpoint *endpoint);
tagwire_status tagwire_endpoint_wait(struct tagwire_worker *worker, tagwire_endpoint endpoint, uint64_t timeout_ns);
tagwire_status tagwire_endpoint_disconnect(struct tagwire_worker *worker, tagwire_endpoint endpoint, uint64_t timeout_ns);
tagwire_status tagwire_send(struct tagwire_worker *worker, tagwire_endpoint endpoint, struct tagwire_key key, const void *buffer, uint64_t length, struct tagwire_request *request);
tagwire_status tagwire_send_data(struct tagwire_worker *worker, tagwire_endpoint endpoint, struct tagwire_key key, const struct tagwire_data *data, uint64_t flags, struct tagwire_request *request);
tagwire_status tagwire_receive(struct tagwire_worker *worker, const struct tagwire_selector *selector, void *buffer, uint64_t length, struct tagwire_request *request);
tagwire_status tagwire_receive_data(struct tagwire_worker *worker, const struct tagwire_selector *selector, const struct tagwire_data *data, struct tagwire_request *request);
tagwire_status tagwire_receive_blocking(struct tagwire_worker *worker, const struct tagwire_selector *selector, void *buffer, uint64_t length, uint64_t timeout_ns, struct tagwire_result *result);
tagwire_status tagwire_probe(struct tagwire_worker *worker, const struct tagwire_selector *selector, uint64_t timeout_ns, struct tagwire_result *result, tagwire_message *message);
tagwire_status tagwire_receive_message(struct tagwire_worker *worker, tagwire_message message, const struct tagwire_data *data, struct tagwire_request *request);
tagwire_status tagwire_request_status(const struct tagwire_request *request);
tagwire_status tagwire_request_wait(struct tagwire_worker *worker, struct tagwire_request *request, uint64_t timeout_ns);
tagwire_status tagwire_request_cancel(struct tagwire_worker *worker, struct tagwire_request *request);
tagwire_status tagwire_result_explain(struct tagwire_worker *worker, const struct tagwire_result *result);
tagwire_status tagwire_queue_create(struct tagwire_worker *worker, tagwire_queue *queue);
tagwire_status tagwire_queue_destroy(struct tagwire_worker *worker, tagwire_queue queue, uint64_t timeout_ns);
tagwire_status tagwire_queue_request(struct tagwire_worker *worker, tagwire_queue queue, uint64_t argument, struct tagwire_request **request);
tagwire_status tagwire_queue_take(struct tagwire_worker *worker, tagwire_queue queue, struct tagwire_queue_entry *entries, uint64_t capacity, uint64_t timeout_ns, uint64_t *count);
tagwire_status tagwire_queue_cancel(struct tagwire_worker *worker, tagwire_queue queue, uint64_t argument);
tagwire_status tagwire_active_set_handler(struct tagwire_worker *worker, uint32_t number, tagwire_handler handler, void *argument);
tagwire_status tagwire_active_send(struct tagwire_worker *worker, tagwire_endpoint endpoint, uint32_t number, const void *header, uint64_t header_length, const struct tagwire_data *data, struct tagwire_request *request);
tagwire_status tagwire_stream_send(struct tagwire_worker *worker, tagwire_endpoint endpoint, const void *buffer, uint64_t length, struct tagwire_request *request);
tagwire_status tagwire_stream_receive(struct tagwire_worker *worker, tagwire_endpoint endpoint, void *buffer, uint64_t length, uint64_t flags, struct tagwire_request *request);
tagwire_status tagwire_region_register(struct tagwire_worker *worker, void *start, uint64_t length, uint64_t rights, tagwire_region *region);
tagwire_status tagwire_region_allocate(struct tagwire_worker *worker, uint64_t length, uint64_t rights, void **start, tagwire_region *region);
tagwire_status tagwire_region_create_sparse(struct tagwire_worker *worker, uint64_t rights, tagwire_region *region);
tagwire_status tagwire_region_attach(struct tagwire_worker *worker, tagwire_region region, void *start, uint64_t length);
tagwire_status tagwire_region_detach(struct tagwire_worker *worker, tagwire_region region, void *start);
tagwire_status tagwire_region_destroy(struct tagwire_worker *worker, tagwire_region region);
tagwire_status tagwire_region_key(struct tagwire_worker *worker, tagwire_region region, uint64_t rights, void *key, uint64_t capacity, uint64_t *length);
tagwire_status tagwire_remote_open(struct tagwire_worker *worker, tagwire_endpoint endpoint, const void *key, uint64_t length, tagwire_remote *remote);
tagwire_status tagwire_remote_close(struct tagwire_worker *worker, tagwire_remote remote);
tagwire_status tagwire_remote_query(struct tagwire_worker *worker, tagwire_remote remote, uint64_t *address, uint64_t *length, uint64_t *rights);
tagwire_status tagwire_remote_pointer(struct tagwire_worker *worker, tagwire_remote remote, uint64_t timeout_ns, void **pointer);
tagwire_status tagwire_put(struct tagwire_worker *worker, tagwire_remote remote, uint64_t offset, const void *buffer, uint64_t length, struct tagwire_request *request);
tagwire_status tagwire_put_data(struct tagwire_worker *worker, const struct tagwire_location *location, const struct tagwire_data *data, const struct tagwire_signal *signal, struct tagwire_request *request);
tagwire_status tagwire_get(struct tagwire_worker *worker, tagwire_remote remote, uint64_t offset, void *buffer, uint64_t length, struct tagwire_request *request);
tagwire_status tagwire_get_data(struct tagwire_worker *worker, const struct tagwire_location *location, const struct tagwire_data *data, struct tagwire_request *request);
tagwire_status tagwire_atomic(struct tagwire_worker *worker, tagwire_remote remote, uint64_t offset, uint32_t op, uint32_t type, const void *operand, const void *expected, void *result, struct tagwire_request *request);
tagwire_status tagwire_accumulate(struct tagwire_worker *worker, const struct tagwire_location *location, uint32_t op, uint32_t type, const struct tagwire_data *operands, const struct tagwire_data *results, struct tagwire_request *request);
tagwire_status tagwire_endpoint_fence(struct tagwire_worker *worker, tagwire_endpoint endpoint);
tagwire_status tagwire_worker_fence(struct tagwire_worker *worker);
tagwire_status tagwire_endpoint_flush(struct tagwire_worker *worker, tagwire_endpoint endpoint, uint64_t flags, struct tagwire_request *request);
tagwire_status tagwire_worker_flush(struct tagwire_worker *worker, uint64_t flags, struct tagwire_request *request);
tagwire_status tagwire_group_create(struct tagwire_worker *worker, const tagwire_endpoint *members, uint64_t count, struct tagwire_key id, tagwire_group *group);
tagwire_status tagwire_group_destroy(struct tagwire_worker *worker, tagwire_group group);
tagwire_status tagwire_barrier(struct tagwire_worker *worker, tagwire_group group, struct tagwire_request *request);
tagwire_status tagwire_broadcast(struct tagwire_worker *worker, tagwire_group group, void *buffer, uint64_t length, uint64_t root, struct tagwire_request *request);
tagwire_status tagwire_gather(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t length, uint64_t root, struct tagwire_request *request);
tagwire_status tagwire_gatherv(struct tagwire_worker *worker, tagwire_group group, const void *send, uint64_t length, const struct tagwire_iovec *blocks, uint64_t root, struct tagwire_request *request);
tagwire_status tagwire_scatter(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t length, uint64_t root, struct tagwire_request *request);
tagwire_status tagwire_scatterv(struct tagwire_worker *worker, tagwire_group group, const struct tagwire_iovec *blocks, void *receive, uint64_t length, uint64_t root, struct tagwire_request *request);
tagwire_status tagwire_allgather(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t length, struct tagwire_request *request);
tagwire_status tagwire_allgatherv(struct tagwire_worker *worker, tagwire_group group, const void *send, uint64_t length, const struct tagwire_iovec *blocks, struct tagwire_request *request);
tagwire_status tagwire_alltoall(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t length, struct tagwire_request *request);
tagwire_status tagwire_alltoallv(struct tagwire_worker *worker, tagwire_group group, const struct tagwire_iovec *send, const struct tagwire_iovec *receive, struct tagwire_request *request);
tagwire_status tagwire_reduce(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t count, const struct tagwire_reduction *reduction, uint64_t root, struct tagwire_request *request);
tagwire_status tagwire_allreduce(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t count, const struct tagwire_reduction *reduction, struct tagwire_request *request);
tagwire_status tagwire_reduce_scatter(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t count, const struct tagwire_reduction *reduction, struct tagwire_request *request);
tagwire_status tagwire_reduce_scatterv(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, const uint64_t *counts, const struct tagwire_reduction *reduction, struct tagwire_request *request);
tagwire_status tagwire_scan(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t count, const struct tagwire_reduction *reduction, struct tagwire_request *request);
tagwire_status tagwire_exscan(struct tagwire_worker *worker, tagwire_group group, const void *send, void *receive, uint64_t count, const struct tagwire_reduction *reduction, struct tagwire_request *request);
tagwire_status tagwire_endpoint_traffic(struct tagwire_worker *worker, tagwire_endpoint endpoint, struct tagwire_traffic *traffic);
tagwire_status tagwire_worker_traffic(struct tagwire_worker *worker, struct tagwire_traffic *traffic);
tagwire_status tagwire_worker_counters(struct tagwire_worker *worker, struct tagwire_counters *counters);
int32_t tagwire_worker_has_cuda(struct tagwire_worker *worker);
tagwire_status tagwire_memory_query(struct tagwire_worker *worker, const void *pointer, tagwire_memory *kind);
void tagwire_memory_released(const void *start, uint64_t length);
tagwire_status tagwire_worker_set_describer(struct tagwire_worker *worker, const struct tagwire_describer *describer);
tagwire_status tagwire_description_add_request(struct tagwire_description *description, const struct tagwire_request *request);
tagwire_status tagwire_description_add_lock(struct tagwire_description *description, const struct tagwire_lock_description *lock);
tagwire_status tagwire_log_set_callback(tagwire_log_callback callback, void *argument);
#endif
