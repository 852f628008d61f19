/* Tagwire: tag-matched communication between processes. Made by cbindgen; do not edit.
 *
 * A context makes workers. A worker opens an endpoint from a peer's address, sends messages to it
 * under a 128-bit key, and receives those that a selector accepts. It can also expose a region of
 * memory, which peers that have the region key put to, get from and update.
 *
 * A function is named tagwire_SUBJECT_VERB, and a transfer by its verb alone. These rules hold for
 * each one that does not say otherwise.
 *
 * Ownership
 * - What `create`, `register` or `allocate` makes needs its `destroy`, and what `open`, `connect`
 *   or `accept` makes needs its `close`. Destroying a worker ends all that it holds.
 * - An operation is done at once, fails at once, or returns TAGWIRE_PENDING. A pending one holds
 *   its data and its request until it completes, which it does exactly once.
 * - With a request from tagwire_queue_request, each of the three returns TAGWIRE_PENDING and gives
 *   one entry in that completion queue.
 * - A callback's argument must last while the callback can run. Every other pointer is the caller's
 *   again when the call returns.
 *
 * Threads
 * - One thread at a time may call a worker, unless it is made with TAGWIRE_WORKER_THREAD_SAFE.
 *   Different workers need no care. A forked child must not call its parent's.
 * - Work happens inside calls on the worker. Requests' callbacks and handlers run, with the worker
 *   unlocked, only in calls that wait, probe, take entries, cancel, make progress or destroy. The
 *   pack and unpack callbacks of any pending operation may run in any call.
 *
 * Errors
 * - An error is a negative status, and tagwire_last_error() then says why. A call that fails
 *   makes no object, and what it has written to its out parameters means nothing.
 * - For a request that failed later, see tagwire_result_explain.
 * - A null pointer, a stale handle or an unknown flag gives TAGWIRE_ERROR_INVALID_ARGUMENT.
 *
 * Later releases
 * - They may add functions, errors, flags, enum values, and fields at the end of a struct that
 *   begins with `size`. Zero such a struct, then set `size` to its sizeof. Zero is the default.
 * - A field that an older library lacks must be zero in an input, and is set to zero in an output.
 */

#ifndef TAGWIRE_H
#define TAGWIRE_H

#include <stdint.h>

/** This header's release. tagwire_version_number() gives the library's. */
#define TAGWIRE_VERSION_NUMBER 1000

/** As a time limit in nanoseconds: none. */
#define TAGWIRE_FOREVER UINT64_MAX

/** The most bytes of a worker's address, and of a region key, in this and every later release. */
#define TAGWIRE_LONGEST_ADDRESS 1536
#define TAGWIRE_LONGEST_REGION_KEY 2048

/**
 * How a call or a request stands. Errors are negative.
 */
enum tagwire_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    TAGWIRE_OK = 0,
    /**
     * The operation has begun, and its request will complete.
     */
    TAGWIRE_PENDING = 1,
    /**
     * An argument is null, stale, out of range or malformed.
     */
    TAGWIRE_ERROR_INVALID_ARGUMENT = -1,
    /**
     * A setting has a value that means nothing.
     */
    TAGWIRE_ERROR_INVALID_SETTING = -2,
    /**
     * The message was longer than the buffer, which holds its start.
     */
    TAGWIRE_ERROR_TRUNCATED = -3,
    /**
     * The request was cancelled, or its worker destroyed.
     */
    TAGWIRE_ERROR_CANCELLED = -4,
    /**
     * No permitted transport reaches the peer.
     */
    TAGWIRE_ERROR_UNREACHABLE = -5,
    /**
     * The peer died or destroyed its worker.
     */
    TAGWIRE_ERROR_PEER_LOST = -6,
    /**
     * The peer broke the protocol and was cut off.
     */
    TAGWIRE_ERROR_PROTOCOL = -7,
    /**
     * The system refused memory, a descriptor or a call.
     */
    TAGWIRE_ERROR_RESOURCE = -8,
    /**
     * The sender's pack callback or device failed, which fails both sides; or this receive's unpack did.
     */
    TAGWIRE_ERROR_PACKING = -9,
    /**
     * The time limit passed.
     */
    TAGWIRE_ERROR_TIMED_OUT = -10,
    /**
     * The send cannot finish at once and was given no request. Nothing was sent.
     */
    TAGWIRE_ERROR_WOULD_BLOCK = -11,
    /**
     * A fault in Tagwire. The worker has let go of its peers, requests and buffers, and can only
     * be destroyed. Its pending requests never complete.
     */
    TAGWIRE_ERROR_INTERNAL = -12,
    /**
     * The server did not accept this client, or the receiver dropped this message.
     */
    TAGWIRE_ERROR_REJECTED = -13,
    /**
     * One side closed the connection.
     */
    TAGWIRE_ERROR_CLOSED = -14,
    /**
     * The access reaches outside its region.
     */
    TAGWIRE_ERROR_OUT_OF_BOUNDS = -15,
    /**
     * The region key lacks the right.
     */
    TAGWIRE_ERROR_FORBIDDEN = -16,
    /**
     * The region key's region has been destroyed.
     */
    TAGWIRE_ERROR_STALE_KEY = -17,
    /**
     * The CUDA driver failed a call or a copy.
     */
    TAGWIRE_ERROR_DEVICE = -18,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_status tagwire_status;
#else
typedef int32_t tagwire_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * The kind of memory that a pointer leads to.
 *
 */
enum tagwire_memory
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * The CUDA driver is asked, if there is one.
     */
    TAGWIRE_MEMORY_UNKNOWN = 0,
    /**
     * Ordinary or pinned.
     */
    TAGWIRE_MEMORY_HOST = 1,
    TAGWIRE_MEMORY_DEVICE = 2,
    TAGWIRE_MEMORY_MANAGED = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_memory tagwire_memory;
#else
typedef uint32_t tagwire_memory;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_worker_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Several threads may call the worker at once. While only one does, this costs next to nothing.
     */
    TAGWIRE_WORKER_THREAD_SAFE = 1,
    /**
     * Accepted, and without effect. Tagwire learns of unmapped pages from the kernel, and keeps no
     * registration with an RDMA adapter on the strength of reports alone.
     */
    TAGWIRE_WORKER_RELEASES_ARE_REPORTED = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_worker_flags tagwire_worker_flags;
#else
typedef uint64_t tagwire_worker_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_send_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Complete only after a receive has matched the message.
     */
    TAGWIRE_SEND_SYNCHRONOUS = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_send_flags tagwire_send_flags;
#else
typedef uint64_t tagwire_send_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_layout
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * `length` bytes at `start`.
     */
    TAGWIRE_LAYOUT_CONTIGUOUS = 0,
    /**
     * The `count` runs in `iovec`, in order.
     */
    TAGWIRE_LAYOUT_IOVEC = 1,
    /**
     * Blocks of `length` bytes, the first at `start`, repeated by the `count` `dimensions`,
     * innermost first. There are at most four.
     */
    TAGWIRE_LAYOUT_STRIDED = 2,
    /**
     * `length` bytes that `pack` gives to a send or `unpack` takes from a receive.
     */
    TAGWIRE_LAYOUT_CALLBACKS = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_layout tagwire_layout;
#else
typedef uint64_t tagwire_layout;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_network_device_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    TAGWIRE_NETWORK_LOOPBACK = 1,
    /**
     * A network interface with hardware behind it.
     */
    TAGWIRE_NETWORK_PHYSICAL = 2,
    /**
     * A bridge, veth pair, tunnel or the like.
     */
    TAGWIRE_NETWORK_VIRTUAL = 3,
    /**
     * An InfiniBand or RoCE adapter, under its verbs name. It carries no TCP.
     */
    TAGWIRE_NETWORK_RDMA = 4,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_network_device_kind tagwire_network_device_kind;
#else
typedef uint32_t tagwire_network_device_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_stream_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Complete only when the buffer is full.
     */
    TAGWIRE_STREAM_WAIT_ALL = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_stream_flags tagwire_stream_flags;
#else
typedef uint64_t tagwire_stream_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_right_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Get.
     */
    TAGWIRE_RIGHT_READ = 1,
    /**
     * Put.
     */
    TAGWIRE_RIGHT_WRITE = 2,
    /**
     * Atomics, accumulates and signals, fetching or not.
     */
    TAGWIRE_RIGHT_ATOMIC = 4,
    /**
     * The three above.
     */
    TAGWIRE_RIGHT_ALL = 7,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_right_flags tagwire_right_flags;
#else
typedef uint64_t tagwire_right_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_flush_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Wait only until the accesses are complete here: buffers free, and results in them.
     */
    TAGWIRE_FLUSH_LOCAL = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_flush_flags tagwire_flush_flags;
#else
typedef uint64_t tagwire_flush_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_log_level
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * A fallback, a refused connection, or one of the few lines that are logged unasked.
     */
    TAGWIRE_LOG_WARN = 1,
    /**
     * A peer's path or its end, or a line of the summary.
     */
    TAGWIRE_LOG_INFO = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_log_level tagwire_log_level;
#else
typedef uint32_t tagwire_log_level;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_reduction_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * The order of `combine`'s operands matters, so they are taken in the order of their ranks.
     */
    TAGWIRE_REDUCTION_NON_COMMUTATIVE = 1,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_reduction_flags tagwire_reduction_flags;
#else
typedef uint64_t tagwire_reduction_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * What an update makes of an element and an operand. Integers wrap around. The bitwise and the
 * logical ones are for integers alone, and the logical ones give one or zero.
 *
 */
enum tagwire_op
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    TAGWIRE_OP_ADD = 0,
    TAGWIRE_OP_MULTIPLY = 1,
    TAGWIRE_OP_MIN = 2,
    TAGWIRE_OP_MAX = 3,
    /**
     * The operand takes the element's place.
     */
    TAGWIRE_OP_SWAP = 4,
    /**
     * The element stays, and there is no operand.
     */
    TAGWIRE_OP_READ = 5,
    /**
     * A swap where the element has the bits that are expected. For single elements alone.
     */
    TAGWIRE_OP_COMPARE_SWAP = 6,
    TAGWIRE_OP_AND = 7,
    TAGWIRE_OP_OR = 8,
    TAGWIRE_OP_XOR = 9,
    TAGWIRE_OP_LOGICAL_AND = 10,
    TAGWIRE_OP_LOGICAL_OR = 11,
    TAGWIRE_OP_LOGICAL_XOR = 12,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_op tagwire_op;
#else
typedef uint32_t tagwire_op;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * The type of an element.
 *
 * Those from the complex ones on are compound: two fields with no padding between them, for
 * accumulates alone. A complex number is added or multiplied. A value with a 32-bit index takes a
 * minimum or a maximum, which of equal values has the lower index. Both are swapped and read.
 *
 */
enum tagwire_type
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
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
    /**
     * The value is C's long double, in 16 bytes.
     */
    TAGWIRE_TYPE_LONG_DOUBLE_INDEX = 17,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_type tagwire_type;
#else
typedef uint32_t tagwire_type;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_key_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * The mask accepts any tag.
     */
    TAGWIRE_KEY_ANY_TAG = 1,
    /**
     * The tag is none of the program's.
     */
    TAGWIRE_KEY_INTERNAL = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_key_flags tagwire_key_flags;
#else
typedef uint64_t tagwire_key_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

enum tagwire_wait_flags
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint64_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    /**
     * Only a rank of this job can end the thread's wait. No other thread may call the worker, and
     * nothing that the worker does not know of can complete what it waits for.
     */
    TAGWIRE_WAIT_ON_RANKS = 1,
    /**
     * The wait ends with any one of the requests.
     */
    TAGWIRE_WAIT_FOR_ANY = 2,
    /**
     * The thread makes progress calls until every rank has this flag, and then the job ends.
     */
    TAGWIRE_WAIT_FOR_END = 4,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tagwire_wait_flags tagwire_wait_flags;
#else
typedef uint64_t tagwire_wait_flags;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * Takes what a describer says. It lasts for one call of the describer's.
 */
typedef struct tagwire_description tagwire_description;

/**
 * A run of host memory: the caller's, or some that the slice keeps alive. Clones and parts name the
 * same bytes, so these are reached only by copying, as a [`RawSpan`]'s are.
 */
typedef struct Slice Slice;

/**
 * A client that waits to be accepted or rejected. It belongs to no worker, and any one thread may
 * use it.
 */
typedef struct tagwire_client tagwire_client;

/**
 * Holds the settings, and makes workers. Any thread may use it.
 */
typedef struct tagwire_context tagwire_context;

/**
 * Sends and receives for the process that made it.
 */
typedef struct tagwire_worker tagwire_worker;

/**
 * The 128 bits that a message is matched on.
 */
typedef struct tagwire_key {
    uint64_t high;
    uint64_t low;
} tagwire_key;

/**
 * One worker's name for a peer. It is never zero, and a stale one is refused.
 */
typedef uint64_t tagwire_endpoint;

/**
 * Which messages a receive or a probe accepts. Of those, it gets the first to arrive; a message
 * goes to the first receive posted that accepts it.
 */
typedef struct tagwire_selector {
    struct tagwire_key key;
    /**
     * The bits of the key that must match.
     */
    struct tagwire_key mask;
    /**
     * The only peer to accept, whose loss fails the receive; or zero for any peer.
     */
    tagwire_endpoint endpoint;
} tagwire_selector;

/**
 * How a collective combines its members' elements. The struct is copied.
 *
 * Every member gets the same bits, and so does every run with the same members in the same places.
 */
typedef struct tagwire_reduction {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    /**
     * A tagwire_op that combines two values, and a tagwire_type that it suits.
     */
    uint32_t op;
    uint32_t type;
    /**
     * The caller's own associative operator, or null. With one, `op` and `type` are ignored. It replaces
     * each of `count` elements of `right` by the element of `left` combined with it. It runs with the
     * worker locked, on any thread that calls it, and must not call it.
     */
    void (*combine)(void *argument, const void *left, void *right, uint64_t count);
    void *argument;
    /**
     * The bytes of one of `combine`'s elements.
     */
    uint64_t element_size;
    /**
     * Any of tagwire_reduction_flags.
     */
    uint64_t flags;
} tagwire_reduction;

/**
 * How an operation ended, or what a probe found.
 */
typedef struct tagwire_result {
    /**
     * The message's key; the selector's, where a receive ended unmatched.
     */
    struct tagwire_key key;
    /**
     * The endpoint of the other side. Zero where a receive from any peer ended unmatched.
     */
    uint64_t endpoint;
    /**
     * The message's length as sent, which is more than the buffer's where it was truncated.
     */
    uint64_t length;
    tagwire_status status;
    uint32_t reserved;
} tagwire_result;

/**
 * The record of a pending operation, in the caller's storage: on its own, or inside a struct that
 * holds the caller's data. It must not move or change until the operation completes. A completion
 * queue gives out records in the library's storage instead.
 */
typedef struct tagwire_request {
    /**
     * Set before the operation starts; may be null. It is called once, with the worker unlocked,
     * and only if the operation was pending. From its start the record is the caller's again.
     * Another thread may call it before the starting call has returned.
     */
    void (*callback)(struct tagwire_request *request);
    /**
     * Valid once a pending operation has completed. Of those that end at once, a receive that
     * matched sets all of it, and every other sets at least the status.
     */
    struct tagwire_result result;
    /**
     * The library's own. It needs no initial value.
     */
    uint64_t opaque[6];
} tagwire_request;

typedef struct tagwire_context_options {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    /**
     * Texts like "TRANSPORTS=self,shm", each of which overrides its TAGWIRE_* variable.
     */
    const char *const *settings;
    uint64_t setting_count;
} tagwire_context_options;

typedef struct tagwire_network_device {
    char name[64];
    /**
     * One of tagwire_network_device_kind.
     */
    uint32_t kind;
    /**
     * -1 where it has none.
     */
    int32_t numa_node;
    /**
     * Megabits a second; zero where the driver does not tell.
     */
    uint64_t speed;
    uint64_t reserved[6];
} tagwire_network_device;

/**
 * A function of the caller's that answers yes (not zero) or no. It may call the worker.
 */
typedef int32_t (*tagwire_predicate)(void *argument);

typedef struct tagwire_worker_options {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    /**
     * Any of tagwire_worker_flags.
     */
    uint64_t flags;
    /**
     * What logs and errors call the worker, in 32 bytes at most. By default, its process id.
     */
    const char *name;
    /**
     * The progress function of a runtime around the worker. Blocking calls run it now and then,
     * and sleep no longer than 10 ms between. It answers yes to forbid sleep. Each thread that
     * waits runs it, so several may at once.
     */
    tagwire_predicate host_progress;
    void *host_argument;
    /**
     * The network devices that it uses, as TAGWIRE_DEVICES names them. By default, that setting.
     */
    const char *devices;
} tagwire_worker_options;

/**
 * One worker's name for a listener of its own. It is never zero, and a stale one is refused.
 */
typedef uint64_t tagwire_listener;

/**
 * What a server sees of a client. The pointers last as long as the client does.
 */
typedef struct tagwire_client_info {
    uint64_t client_id;
    /**
     * The socket address that it called from.
     */
    const char *address;
    const void *data;
    uint64_t data_length;
    uint64_t reserved[4];
} tagwire_client_info;

typedef struct tagwire_connect_options {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    uint64_t client_id;
    /**
     * Up to 256 bytes for the server to see.
     */
    const void *data;
    uint64_t data_length;
    /**
     * The listener's secret, if it has one. It is never sent.
     */
    const char *secret;
} tagwire_connect_options;

/**
 * One run of an iovec.
 */
typedef struct tagwire_iovec {
    void *start;
    uint64_t length;
} tagwire_iovec;

/**
 * One level of repetition.
 */
typedef struct tagwire_dimension {
    uint64_t count;
    /**
     * Bytes from the start of one repeat to the start of the next. May be negative.
     */
    int64_t stride;
} tagwire_dimension;

/**
 * Where an operation's bytes are. The struct and its arrays are copied; the memory that they
 * describe, and `argument`, must last until the operation completes.
 *
 * The callbacks get each byte once, front to back, cut at any offset, and must deal with all
 * `length` of a call. They return zero, or anything else to fail the operation with
 * TAGWIRE_ERROR_PACKING. They run with the worker locked, on any thread that calls it, and must not
 * call it.
 */
typedef struct tagwire_data {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    /**
     * One of tagwire_layout.
     */
    uint64_t layout;
    void *start;
    uint64_t length;
    uint64_t count;
    const struct tagwire_iovec *iovec;
    const struct tagwire_dimension *dimensions;
    int32_t (*pack)(void *argument, uint64_t offset, void *into, uint64_t length);
    int32_t (*unpack)(void *argument, uint64_t offset, const void *from, uint64_t length);
    void *argument;
    /**
     * One of tagwire_memory. Stating TAGWIRE_MEMORY_HOST saves asking the CUDA driver.
     */
    uint64_t memory;
    /**
     * One if the memory must not be touched before the work that is now in `stream` is over.
     */
    uint64_t after_stream;
    /**
     * A CUstream or cudaStream_t. Null is the default stream.
     */
    void *stream;
} tagwire_data;

/**
 * A message that tagwire_probe took out of matching. It is never zero.
 */
typedef uint64_t tagwire_message;

/**
 * A completion queue, for callers that can neither keep a struct in place nor take a callback. It
 * gives out requests that the library owns, and reports the end of each as one entry. It is never zero.
 */
typedef uint64_t tagwire_queue;

/**
 * How the operation of a queue's request ended. It has 512 bytes, and holds no pointer.
 */
typedef struct tagwire_queue_entry {
    /**
     * What tagwire_queue_request was given.
     */
    uint64_t argument;
    /**
     * After a send or an access that succeeded, or a failure to start, rely on the status alone.
     */
    struct tagwire_result result;
    /**
     * Why the operation failed, cut to fit with its terminator. After a success it is empty.
     */
    char message[464];
} tagwire_queue_entry;

/**
 * What a handler gets. The pointers last until it returns.
 */
typedef struct tagwire_active_message {
    /**
     * sizeof this struct in the library, which may have been built with fewer or more fields.
     */
    uint64_t size;
    tagwire_endpoint endpoint;
    const void *header;
    uint64_t header_length;
    /**
     * The payload, where `message` is zero.
     */
    const void *data;
    uint64_t length;
    /**
     * Not zero where the payload has not all arrived, as a long one never has. It must then be
     * given to tagwire_receive_message, now or later; with an empty buffer, that discards it.
     */
    tagwire_message message;
} tagwire_active_message;

/**
 * Runs with the worker unlocked, in a call that makes progress. One thread runs the handlers in
 * the order of arrival; several that make progress may run them side by side.
 */
typedef void (*tagwire_handler)(void *argument, const struct tagwire_active_message *message);

/**
 * Memory that a worker exposes to its peers. It is never zero, and a stale one is refused.
 */
typedef uint64_t tagwire_region;

/**
 * One worker's name for a region whose key it has opened. Never zero; a stale one is refused.
 */
typedef uint64_t tagwire_remote;

/**
 * One run of a region's bytes.
 */
typedef struct tagwire_span {
    /**
     * From the location's own offset. May be negative.
     */
    int64_t offset;
    uint64_t length;
} tagwire_span;

/**
 * Bytes of a remote region, as many as the data has. The struct and its arrays are copied.
 */
typedef struct tagwire_location {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    tagwire_remote remote;
    uint64_t offset;
    /**
     * TAGWIRE_LAYOUT_CONTIGUOUS; TAGWIRE_LAYOUT_IOVEC, for the `count` `spans`; or
     * TAGWIRE_LAYOUT_STRIDED, for blocks of `block` bytes repeated by the `count` `dimensions`.
     */
    uint64_t layout;
    uint64_t block;
    uint64_t count;
    const struct tagwire_span *spans;
    const struct tagwire_dimension *dimensions;
} tagwire_location;

/**
 * An update of a 64-bit unsigned word that takes effect after all of a put's data, and only if that
 * does. Its region may be another of the same owner. It has the owner's waits ask again.
 */
typedef struct tagwire_signal {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    tagwire_remote remote;
    uint64_t offset;
    /**
     * A tagwire_op that neither only reads nor compares.
     */
    uint64_t op;
    uint64_t value;
} tagwire_signal;

/**
 * Workers that run collectives together. It is never zero.
 *
 * All members start the same collectives in the same order, with the same root and reduction and with
 * lengths that match. A group runs them one after another, and none can be cancelled. With a null
 * `request` a collective's call waits until this member's part is over.
 *
 * Buffers are contiguous host memory. One that only the root uses may be null on the others. A
 * member's `send` may be the very memory that its result, or its own block, goes to; no other buffers
 * may overlap.
 *
 * A group fails for good once a member waits for one that is lost, or finds that another has started a
 * different collective. Every member's collectives then fail.
 */
typedef uint64_t tagwire_group;

/**
 * A number of operations, and the bytes of their data.
 */
typedef struct tagwire_tally {
    uint64_t count;
    uint64_t bytes;
} tagwire_tally;

/**
 * What a worker has started, by protocol. A message counts once its envelope has left.
 */
typedef struct tagwire_traffic {
    /**
     * sizeof this struct, set by the caller.
     */
    uint64_t size;
    /**
     * Tagged and active messages that left in one frame.
     */
    struct tagwire_tally short_messages;
    /**
     * Those that left in pieces, with no wait for their receive.
     */
    struct tagwire_tally eager_messages;
    /**
     * Those whose data waited for their receive.
     */
    struct tagwire_tally rendezvous_messages;
    struct tagwire_tally stream_sends;
    /**
     * Puts, gets and updates.
     */
    struct tagwire_tally accesses;
} tagwire_traffic;

/**
 * How a worker has moved large data, and where it has had to fall back.
 */
typedef struct tagwire_counters {
    /**
     * sizeof this struct, set by the caller.
     */
    uint64_t size;
    /**
     * Copied by this worker straight from, and straight into, other workers' memory.
     */
    uint64_t bytes_read;
    uint64_t bytes_written;
    /**
     * Of rendezvous messages, sent as frames instead.
     */
    uint64_t bytes_streamed;
    /**
     * Direct copies that were refused and finished another way.
     */
    uint64_t refused_copies;
    /**
     * How often it was past its budget, and told a peer to keep its data.
     */
    uint64_t throttles;
    /**
     * The memory that unexpected messages hold now, and the most that they have held.
     */
    uint64_t unexpected_bytes;
    uint64_t peak_unexpected_bytes;
} tagwire_counters;

/**
 * What a key means to the program. It starts as zeros.
 */
typedef struct tagwire_key_name {
    /**
     * Its name, with a zero at the end.
     */
    char communicator[80];
    /**
     * It tells communicators apart, and is the same on all ranks of one.
     */
    uint64_t context;
    int64_t tag;
    /**
     * How many ranks may send on it, which `member_rank` gives. Zero if that is not known.
     */
    uint64_t ranks;
    /**
     * Any of tagwire_key_flags.
     */
    uint64_t flags;
} tagwire_key_name;

/**
 * Tells `tagwire status` what the program calls its keys and what it waits for. Each function may be
 * null, and gets `argument` first. They run in the worker's waits and progress calls, with the worker
 * unlocked, and on several threads at once if it is thread-safe. Only `open_rank` may call it.
 */
typedef struct tagwire_describer {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    void *argument;
    /**
     * Names a message's key, a receive's key and mask, or a group's id. It answers whether it has.
     */
    int32_t (*name_key)(void *argument,
                        struct tagwire_key key,
                        struct tagwire_key mask,
                        struct tagwire_key_name *name);
    /**
     * Gives the rank in the job of a member of the group or communicator with this key, or -1.
     */
    int64_t (*member_rank)(void *argument, struct tagwire_key id, uint64_t member);
    /**
     * Adds the requests and the lock that this thread waits for, and gives any of tagwire_wait_flags.
     * In tagwire_worker_wait it gets that call's `done` and its argument, and otherwise nulls. It
     * runs about once a second.
     */
    uint64_t (*describe_wait)(void *argument,
                              int32_t (*done)(void *argument),
                              void *done_argument,
                              struct tagwire_description *description);
    /**
     * Adds the locks that the rank holds.
     */
    void (*describe_locks)(void *argument, struct tagwire_description *description);
    /**
     * Gives an endpoint to a rank's worker that has this function too, or zero. One worker of each
     * rank may have it. If all have, rank zero logs the diagnosis once they are provably deadlocked.
     */
    uint64_t (*open_rank)(void *argument, uint32_t rank);
    /**
     * This process's rank, and how many the job has. They are needed with `open_rank`.
     */
    uint32_t rank;
    uint32_t ranks;
} tagwire_describer;

/**
 * A lock of one rank's part of a window.
 */
typedef struct tagwire_lock_description {
    /**
     * sizeof this struct.
     */
    uint64_t size;
    /**
     * Its name, with a zero at the end.
     */
    char window[80];
    /**
     * It tells windows apart, and is the same on all ranks of one.
     */
    uint64_t context;
    /**
     * These are ranks of the job, or -1. A thread that waits may know the holder.
     */
    int64_t target;
    int64_t holder;
    /**
     * When this thread began to wait for it, on CLOCK_MONOTONIC. Zero if the rank holds it.
     */
    uint64_t awaited_since_ns;
    /**
     * One or zero.
     */
    uint64_t is_exclusive;
} tagwire_lock_description;

/**
 * `level` is one of tagwire_log_level. `line` begins with the worker's name, has no newline at its
 * end, and lasts until the callback returns. The callback may run on any thread, Tagwire's own
 * included, and during `exit`, but on one thread at a time. It must not call Tagwire.
 */
typedef void (*tagwire_log_callback)(void *argument, uint32_t level, const char *line);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, as "MAJOR.MINOR.PATCH".
 */
const char *tagwire_version(void);

/**
 * The library's version, as MAJOR * 1000000 + MINOR * 1000 + PATCH.
 */
uint64_t tagwire_version_number(void);

/**
 * A few constant words for a status.
 */
const char *tagwire_status_text(int32_t status);

/**
 * The operation, peer and cause of the last error that a call returned on this thread.
 * TAGWIRE_ERROR_TIMED_OUT and TAGWIRE_ERROR_WOULD_BLOCK leave it alone. Never null; valid until the thread's
 * next failing call.
 */
const char *tagwire_last_error(void);

/**
 * Like tagwire_receive, except that a GPU's kernel combines the message with the array `own`, as the
 * left operand, and writes `result`. Both have `length` bytes of aligned elements, in device or
 * managed memory of one context. They are the same array, or do not overlap.
 *
 * The kernels take an operator that is not a logical one, on a number of 32 or 64 bits.
 */
tagwire_status tagwire_receive_combining(struct tagwire_worker *worker,
                                         const struct tagwire_selector *selector,
                                         const void *own,
                                         void *result,
                                         uint64_t length,
                                         const struct tagwire_reduction *reduction,
                                         struct tagwire_request *request);

/**
 * Says whether tagwire_receive_combining takes such arrays and such a reduction.
 *
 * The first use of a reduction in a context waits while the driver compiles its kernel, and while
 * the GPU runs that on samples. Unless it gives the host's results, this and every later use give
 * TAGWIRE_ERROR_DEVICE.
 */
tagwire_status tagwire_combining_prepare(struct tagwire_worker *worker,
                                         const void *own,
                                         void *result,
                                         const struct tagwire_reduction *reduction);

/**
 * Reads the TAGWIRE_* variables and the options, which may be null.
 */
tagwire_status tagwire_context_create(const struct tagwire_context_options *options,
                                      struct tagwire_context **context);

/**
 * Writes a setting's value, as `tagwire info` shows it, cut to fit with its terminator. The name
 * needs no TAGWIRE_.
 */
tagwire_status tagwire_context_setting(const struct tagwire_context *context,
                                       const char *name,
                                       char *value,
                                       uint64_t capacity);

/**
 * Its workers go on. Null is ignored.
 */
void tagwire_context_destroy(struct tagwire_context *context);

/**
 * Writes up to `capacity` of the devices that a worker can be given, and sets `count` to how many
 * there are. `devices` may be null where `capacity` is zero.
 */
tagwire_status tagwire_context_network_devices(const struct tagwire_context *context,
                                               struct tagwire_network_device *devices,
                                               uint64_t capacity,
                                               uint64_t *count);

/**
 * Makes a worker, which peers can reach from now on. The options may be null.
 */
tagwire_status tagwire_worker_create(const struct tagwire_context *context,
                                     const struct tagwire_worker_options *options,
                                     struct tagwire_worker **worker);

/**
 * Completes what is pending, mostly as TAGWIRE_ERROR_CANCELLED; those callbacks must not call the
 * worker. Messages whose sends had completed still arrive, so on a network it waits for a living
 * peer to make room for them. No other call on the worker may be running. Null is ignored, and so
 * is a call in a forked child.
 */
void tagwire_worker_destroy(struct tagwire_worker *worker);

/**
 * The bytes that a peer passes to tagwire_endpoint_open. They are the worker's, and last as long.
 * They hold a secret, so give them to peers alone. Any thread may call this.
 */
tagwire_status tagwire_worker_address(const struct tagwire_worker *worker,
                                      const void **address,
                                      uint64_t *length);

/**
 * Does a bounded amount of work without blocking, and runs the callbacks that are due.
 * Returns 1 if there was work, 0 if not, or a negative tagwire_status.
 */
int32_t tagwire_worker_progress(struct tagwire_worker *worker);

/**
 * Makes progress until `done` answers yes (TAGWIRE_OK) or `timeout_ns` passes (TAGWIRE_ERROR_TIMED_OUT).
 * It spins, then yields, then sleeps. Any other error is the worker's, not a request's.
 * TAGWIRE_ERROR_RESOURCE means that peers cannot connect for now, and the wait may be repeated.
 */
tagwire_status tagwire_worker_wait(struct tagwire_worker *worker,
                                   tagwire_predicate done,
                                   void *argument,
                                   uint64_t timeout_ns);

/**
 * Has each thread in tagwire_worker_wait ask `done` again, after a change that the worker cannot
 * see, and makes the worker's descriptor readable. Any thread may call this, even on a worker
 * that is not thread-safe.
 */
tagwire_status tagwire_worker_wake(struct tagwire_worker *worker);

/**
 * A descriptor for poll, epoll or an async runtime. It is the worker's, and is only to be watched
 * for reading. It becomes readable, after tagwire_worker_arm, when the worker needs progress or
 * is woken.
 */
tagwire_status tagwire_worker_descriptor(struct tagwire_worker *worker, int32_t *descriptor);

/**
 * Call it each time before waiting on the descriptor. TAGWIRE_OK: wait. TAGWIRE_PENDING: there was
 * work or a wake-up, so make progress, look at what has completed, and arm again.
 * It is TAGWIRE_PENDING for as long as any of the worker's completion queues has an entry.
 * Look for a put's signal after arming: only a later one makes the descriptor readable.
 */
tagwire_status tagwire_worker_arm(struct tagwire_worker *worker);

/**
 * Names the worker at an address, which may be this one. The connection is made on first use.
 * An address gives the same endpoint as long as that is open, and each open needs its own close.
 */
tagwire_status tagwire_endpoint_open(struct tagwire_worker *worker,
                                     const void *address,
                                     uint64_t length,
                                     tagwire_endpoint *endpoint);

/**
 * Gives up the name. Its requests go on, and so does the connection; tagwire_endpoint_disconnect
 * ends that. An endpoint that is not open, such as one from a result, works as long as its peer
 * lives.
 */
tagwire_status tagwire_endpoint_close(struct tagwire_worker *worker, tagwire_endpoint endpoint);

/**
 * Writes which path the peer has and why it has no better, cut to `capacity` bytes with the
 * terminator. Once connected it reads "NAME (WHY)", with a name like "shm+cma" or "tcp". If the
 * peer is known to be lost, returns that error instead.
 */
tagwire_status tagwire_endpoint_path(struct tagwire_worker *worker,
                                     tagwire_endpoint endpoint,
                                     char *text,
                                     uint64_t capacity);

/**
 * Listens on "HOST:PORT" or "[IPV6]:PORT"; port 0 means any. With a `secret`, which may be null,
 * only clients that know it get through. It should be long and random.
 */
tagwire_status tagwire_listener_open(struct tagwire_worker *worker,
                                     const char *address,
                                     const char *secret,
                                     tagwire_listener *listener);

/**
 * Writes where it listens, with the port that it got, cut to `capacity` bytes with the terminator.
 */
tagwire_status tagwire_listener_address(struct tagwire_worker *worker,
                                        tagwire_listener listener,
                                        char *text,
                                        uint64_t capacity);

/**
 * Takes the next client that waits, making progress for up to `timeout_ns` (which may be zero)
 * until there is one. Otherwise returns TAGWIRE_ERROR_TIMED_OUT. TAGWIRE_ERROR_RESOURCE means that clients are
 * queued for want of descriptors, and will be refused in 2 s unless some are freed; the listener goes on.
 * `info` may be null.
 */
tagwire_status tagwire_listener_next(struct tagwire_worker *worker,
                                     tagwire_listener listener,
                                     uint64_t timeout_ns,
                                     struct tagwire_client **client,
                                     struct tagwire_client_info *info);

/**
 * Rejects the clients that have not been taken. Accepted ones go on.
 */
tagwire_status tagwire_listener_close(struct tagwire_worker *worker, tagwire_listener listener);

/**
 * Accepts a client onto any worker, and opens an endpoint that is this connection's alone. It
 * frees the client whatever it returns; on an error the client is rejected.
 */
tagwire_status tagwire_client_accept(struct tagwire_client *client,
                                     struct tagwire_worker *worker,
                                     tagwire_endpoint *endpoint);

/**
 * Rejects a client and frees it. The client's error has the first 256 bytes of `reason`, which
 * may be null. A null client is ignored.
 */
void tagwire_client_reject(struct tagwire_client *client, const char *reason);

/**
 * Starts to connect to a listener, and opens an endpoint that is this connection's alone. It can
 * be used at once: sends wait for the server, and fail as TAGWIRE_ERROR_REJECTED if it says no.
 * The options may be null. A host name is looked up first, which may block.
 */
tagwire_status tagwire_endpoint_connect(struct tagwire_worker *worker,
                                        const char *address,
                                        const struct tagwire_connect_options *options,
                                        tagwire_endpoint *endpoint);

/**
 * Makes progress for up to `timeout_ns` until the server has accepted. Returns TAGWIRE_ERROR_TIMED_OUT
 * while it has not, or else why the connection failed or has ended; after TAGWIRE_ERROR_REJECTED,
 * tagwire_last_error ends with the server's reason.
 */
tagwire_status tagwire_endpoint_wait(struct tagwire_worker *worker,
                                     tagwire_endpoint endpoint,
                                     uint64_t timeout_ns);

/**
 * Ends the connection for both sides. It finishes this side's transfers, and returns TAGWIRE_OK
 * once the peer has them all. After `timeout_ns` it closes by force and returns TAGWIRE_ERROR_TIMED_OUT;
 * with zero it does so at once and returns TAGWIRE_OK. Requests that are left complete as
 * TAGWIRE_ERROR_CLOSED. An endpoint that was opened still needs tagwire_endpoint_close.
 *
 * Meanwhile the peer's sends that wait for a receive here fail as TAGWIRE_ERROR_CLOSED. A side that
 * has had such a send gets that error from this call.
 */
tagwire_status tagwire_endpoint_disconnect(struct tagwire_worker *worker,
                                           tagwire_endpoint endpoint,
                                           uint64_t timeout_ns);

/**
 * Sends `length` bytes. The send completes when the buffer may be used again, which for a long
 * message is only after the message is matched. A receiver past its budget holds short ones back
 * too, for as long as it is busy. Messages to one endpoint are matched in the order sent.
 *
 * Returns TAGWIRE_OK if it is done, TAGWIRE_PENDING if `request` will complete, or an error.
 * With a null `request` it sends only a short message that can leave at once, and otherwise
 * returns TAGWIRE_ERROR_WOULD_BLOCK.
 */
tagwire_status tagwire_send(struct tagwire_worker *worker,
                            tagwire_endpoint endpoint,
                            struct tagwire_key key,
                            const void *buffer,
                            uint64_t length,
                            struct tagwire_request *request);

/**
 * Like tagwire_send, for data in any layout and with any of tagwire_send_flags.
 * It always needs a request.
 */
tagwire_status tagwire_send_data(struct tagwire_worker *worker,
                                 tagwire_endpoint endpoint,
                                 struct tagwire_key key,
                                 const struct tagwire_data *data,
                                 uint64_t flags,
                                 struct tagwire_request *request);

/**
 * Receives into `length` bytes.
 *
 * Returns TAGWIRE_PENDING if `request` will complete. Otherwise it is over: `request->result` is
 * set where a message was matched, which TAGWIRE_OK and TAGWIRE_ERROR_TRUNCATED always mean.
 */
tagwire_status tagwire_receive(struct tagwire_worker *worker,
                               const struct tagwire_selector *selector,
                               void *buffer,
                               uint64_t length,
                               struct tagwire_request *request);

/**
 * Like tagwire_receive, for data in any layout.
 */
tagwire_status tagwire_receive_data(struct tagwire_worker *worker,
                                    const struct tagwire_selector *selector,
                                    const struct tagwire_data *data,
                                    struct tagwire_request *request);

/**
 * Receives and waits, which is quicker than tagwire_receive and a wait. If nothing matches within
 * `timeout_ns` it returns TAGWIRE_ERROR_TIMED_OUT and leaves nothing posted; a matched message is
 * received to its end. It sets `result` as tagwire_receive does.
 */
tagwire_status tagwire_receive_blocking(struct tagwire_worker *worker,
                                        const struct tagwire_selector *selector,
                                        void *buffer,
                                        uint64_t length,
                                        uint64_t timeout_ns,
                                        struct tagwire_result *result);

/**
 * Describes the message that a receive with this selector would get, making progress for up to
 * `timeout_ns` (which may be zero) until there is one. Otherwise returns TAGWIRE_ERROR_TIMED_OUT.
 *
 * If `message` is not null, the probe takes the message: only tagwire_receive_message gets it.
 */
tagwire_status tagwire_probe(struct tagwire_worker *worker,
                             const struct tagwire_selector *selector,
                             uint64_t timeout_ns,
                             struct tagwire_result *result,
                             tagwire_message *message);

/**
 * Like tagwire_receive_data, for a message that tagwire_probe took.
 */
tagwire_status tagwire_receive_message(struct tagwire_worker *worker,
                                       tagwire_message message,
                                       const struct tagwire_data *data,
                                       struct tagwire_request *request);

/**
 * TAGWIRE_PENDING, or how the operation ended. It makes no progress, and any thread may call it.
 * Like the two functions below, it also takes a request whose operation was done at once, or failed
 * to start.
 * It leaves tagwire_last_error alone. A request with a callback is in use until that is called,
 * whatever this says.
 */
tagwire_status tagwire_request_status(const struct tagwire_request *request);

/**
 * Waits for a request that has no callback, and returns how it ended. After TAGWIRE_ERROR_TIMED_OUT, or
 * an error of the worker's, the request is still pending, as tagwire_request_status tells.
 * If the operation is over already, it returns at once. A queue's request keeps its entry.
 */
tagwire_status tagwire_request_wait(struct tagwire_worker *worker,
                                    struct tagwire_request *request,
                                    uint64_t timeout_ns);

/**
 * Asks for the operation to end early, and runs the callbacks that are due. The request still
 * completes: as TAGWIRE_ERROR_CANCELLED if its message was not matched and now never will be, or else
 * as it would have. A send whose envelope has left for another worker needs its answer first.
 */
tagwire_status tagwire_request_cancel(struct tagwire_worker *worker,
                                      struct tagwire_request *request);

/**
 * Returns a completed operation's status, and puts the reason for a failure in tagwire_last_error.
 */
tagwire_status tagwire_result_explain(struct tagwire_worker *worker,
                                      const struct tagwire_result *result);

/**
 * Makes a completion queue. It has no limit, and shares its worker's rule on threads.
 */
tagwire_status tagwire_queue_create(struct tagwire_worker *worker, tagwire_queue *queue);

/**
 * Cancels the queue's operations, waits for them to end, and destroys the queue with its requests
 * and entries. After TAGWIRE_OK their buffers are the caller's again. If one is still pending after
 * `timeout_ns`, as a collective may be, it returns TAGWIRE_ERROR_TIMED_OUT and keeps the queue.
 * Destroying the worker instead ends all of them, and gives no entries.
 */
tagwire_status tagwire_queue_destroy(struct tagwire_worker *worker,
                                     tagwire_queue queue,
                                     uint64_t timeout_ns);

/**
 * Gives a request for one operation on this worker. Any function that takes a request takes it. The
 * caller must not write to it or copy it, and must not use it once its entry is taken.
 *
 * A call that starts an operation with it returns TAGWIRE_PENDING, and the queue gets exactly one
 * entry, even where the operation is done at once or fails to start. An error means that the worker
 * or the request was refused, and that this call adds no entry.
 * To give back a request that has had no operation, cancel it, which makes its entry.
 */
tagwire_status tagwire_queue_request(struct tagwire_worker *worker,
                                     tagwire_queue queue,
                                     uint64_t argument,
                                     struct tagwire_request **request);

/**
 * Makes progress until the queue has entries, takes up to `capacity` of them, oldest first, and sets
 * `count`. If there is none within `timeout_ns`, which may be zero, it returns
 * TAGWIRE_ERROR_TIMED_OUT. Any other error is the call's or the worker's, never an operation's.
 * After any error `count` is zero. Each entry goes to one caller, however many threads wait.
 */
tagwire_status tagwire_queue_take(struct tagwire_worker *worker,
                                  tagwire_queue queue,
                                  struct tagwire_queue_entry *entries,
                                  uint64_t capacity,
                                  uint64_t timeout_ns,
                                  uint64_t *count);

/**
 * Does a tagwire_request_cancel of each operation of the queue that has started with this argument
 * and is pending. There may be none, so it is safe while another thread takes entries.
 */
tagwire_status tagwire_queue_cancel(struct tagwire_worker *worker,
                                    tagwire_queue queue,
                                    uint64_t argument);

/**
 * Sets the handler of a number, or with null removes it. Messages for a number that has no
 * handler wait for one, and count as unexpected. It does not wait for a run of the old handler on
 * another thread.
 */
tagwire_status tagwire_active_set_handler(struct tagwire_worker *worker,
                                          uint32_t number,
                                          tagwire_handler handler,
                                          void *argument);

/**
 * Like tagwire_send_data, to the peer's handler of this number. The header has at most 1,024
 * bytes, and is copied. The send can be cancelled only until its header has left.
 */
tagwire_status tagwire_active_send(struct tagwire_worker *worker,
                                   tagwire_endpoint endpoint,
                                   uint32_t number,
                                   const void *header,
                                   uint64_t header_length,
                                   const struct tagwire_data *data,
                                   struct tagwire_request *request);

/**
 * Adds bytes to the endpoint's stream, which is apart from its messages. The sender can be 1 MiB
 * ahead of the receiver. The send is always pending, and cannot be cancelled.
 */
tagwire_status tagwire_stream_send(struct tagwire_worker *worker,
                                   tagwire_endpoint endpoint,
                                   const void *buffer,
                                   uint64_t length,
                                   struct tagwire_request *request);

/**
 * Takes bytes from the endpoint's stream as soon as there are any. `request->result.length` says
 * how many, even after an error. Past the last byte of a peer that disconnected in order, the
 * status is TAGWIRE_ERROR_CLOSED. `flags` are any of tagwire_stream_flags.
 */
tagwire_status tagwire_stream_receive(struct tagwire_worker *worker,
                                      tagwire_endpoint endpoint,
                                      void *buffer,
                                      uint64_t length,
                                      uint64_t flags,
                                      struct tagwire_request *request);

/**
 * Exposes host or device memory, at any alignment, with any of tagwire_right_flags. It must stay valid
 * until the region or the worker is destroyed. A worker's first region starts a thread, which
 * serves peers while the caller is outside the library.
 */
tagwire_status tagwire_region_register(struct tagwire_worker *worker,
                                       void *start,
                                       uint64_t length,
                                       uint64_t rights,
                                       tagwire_region *region);

/**
 * Like tagwire_region_register, with new memory that peers on this host map and reach by loads and
 * stores. It is zeroed and aligned to 4,096 bytes, lasts as long as the region, and takes a
 * descriptor.
 */
tagwire_status tagwire_region_allocate(struct tagwire_worker *worker,
                                       uint64_t length,
                                       uint64_t rights,
                                       void **start,
                                       tagwire_region *region);

/**
 * Like tagwire_region_register, for memory that comes and goes under one key. The region's offsets
 * are addresses, and it holds only the ranges that are attached. Its owner checks each access, so
 * one that meets a hole may fail only when it completes or is flushed. It changes nothing.
 */
tagwire_status tagwire_region_create_sparse(struct tagwire_worker *worker,
                                            uint64_t rights,
                                            tagwire_region *region);

/**
 * Adds a range to a sparse region. It must overlap no other, and stay valid while it is attached.
 * Device memory takes a region that was made after the program started CUDA.
 */
tagwire_status tagwire_region_attach(struct tagwire_worker *worker,
                                     tagwire_region region,
                                     void *start,
                                     uint64_t length);

/**
 * Takes out the range that begins at `start`. Afterwards no peer touches it.
 */
tagwire_status tagwire_region_detach(struct tagwire_worker *worker,
                                     tagwire_region region,
                                     void *start);

/**
 * Afterwards no peer touches the memory, and the region's keys are stale. It waits for a peer that
 * is in the middle of a copy.
 */
tagwire_status tagwire_region_destroy(struct tagwire_worker *worker, tagwire_region region);

/**
 * Writes the bytes that a peer passes to tagwire_remote_open, for some or all of the region's
 * rights. They hold a secret, so give them to peers alone. A capacity of TAGWIRE_LONGEST_REGION_KEY always
 * does; with too little the status is TAGWIRE_ERROR_TRUNCATED, and only `length` is written.
 */
tagwire_status tagwire_region_key(struct tagwire_worker *worker,
                                  tagwire_region region,
                                  uint64_t rights,
                                  void *key,
                                  uint64_t capacity,
                                  uint64_t *length);

/**
 * Opens a key that the endpoint's worker made, which may be this one. Bytes past the key's own
 * length are ignored, and a damaged key is refused. The connection is made on first use.
 */
tagwire_status tagwire_remote_open(struct tagwire_worker *worker,
                                   tagwire_endpoint endpoint,
                                   const void *key,
                                   uint64_t length,
                                   tagwire_remote *remote);

/**
 * Gives up the name and any pointer from it. Its accesses go on.
 */
tagwire_status tagwire_remote_close(struct tagwire_worker *worker, tagwire_remote remote);

/**
 * What the key says: the region's address in its owner's memory, its length, and the rights.
 * Each pointer may be null.
 */
tagwire_status tagwire_remote_query(struct tagwire_worker *worker,
                                    tagwire_remote remote,
                                    uint64_t *address,
                                    uint64_t *length,
                                    uint64_t *rights);

/**
 * Where loads and stores reach the region until `remote` is closed; null where they do not. They
 * do for this worker's own regions, and for those that a peer on shared memory allocated, but never
 * for device memory. Nothing checks them against the rights. The first call may wait for the
 * owner's thread to answer, and returns TAGWIRE_ERROR_TIMED_OUT after `timeout_ns`.
 */
tagwire_status tagwire_remote_pointer(struct tagwire_worker *worker,
                                      tagwire_remote remote,
                                      uint64_t timeout_ns,
                                      void **pointer);

/**
 * Writes `length` bytes at an offset of a remote region.
 *
 * This and every other access completes when its buffers are free and its results are in them; a
 * flush tells when it has taken effect. It returns TAGWIRE_OK if it is complete, TAGWIRE_PENDING if
 * it will be, or an error. With a null `request` only a flush tells when, and reports a failure.
 * It cannot be cancelled. Accesses may take effect in any order, except across a fence, and except
 * that one worker's updates of an element keep theirs. Its buffers must not overlap the bytes that
 * it accesses. Where thousands of accesses to one endpoint are queued, the call first waits for
 * the target to take half of them, and runs no callback meanwhile.
 */
tagwire_status tagwire_put(struct tagwire_worker *worker,
                           tagwire_remote remote,
                           uint64_t offset,
                           const void *buffer,
                           uint64_t length,
                           struct tagwire_request *request);

/**
 * Like tagwire_put, with any layout on either side, and a signal unless that is null.
 */
tagwire_status tagwire_put_data(struct tagwire_worker *worker,
                                const struct tagwire_location *location,
                                const struct tagwire_data *data,
                                const struct tagwire_signal *signal,
                                struct tagwire_request *request);

/**
 * Reads `length` bytes at an offset of a remote region. See tagwire_put.
 */
tagwire_status tagwire_get(struct tagwire_worker *worker,
                           tagwire_remote remote,
                           uint64_t offset,
                           void *buffer,
                           uint64_t length,
                           struct tagwire_request *request);

/**
 * Like tagwire_get, with any layout on either side.
 */
tagwire_status tagwire_get_data(struct tagwire_worker *worker,
                                const struct tagwire_location *location,
                                const struct tagwire_data *data,
                                struct tagwire_request *request);

/**
 * Applies a tagwire_op to one element, of a tagwire_type that is not compound, and puts its old
 * value in `result` unless that is null. `operand` and `expected` point to values of the type,
 * which are copied, or are null where the op has no use for them. All three are host memory.
 * See tagwire_put.
 *
 * An update is atomic with every other update of the same element, whichever way each comes. A
 * misaligned element works, more slowly. Puts, loads and stores are not updates.
 */
tagwire_status tagwire_atomic(struct tagwire_worker *worker,
                              tagwire_remote remote,
                              uint64_t offset,
                              uint32_t op,
                              uint32_t type,
                              const void *operand,
                              const void *expected,
                              void *result,
                              struct tagwire_request *request);

/**
 * Like tagwire_atomic, for each element of a location, each atomically by itself. No run of the
 * location may cut an element, unless that is compound. `results` may be null, and so may
 * `operands` for TAGWIRE_OP_READ.
 */
tagwire_status tagwire_accumulate(struct tagwire_worker *worker,
                                  const struct tagwire_location *location,
                                  uint32_t op,
                                  uint32_t type,
                                  const struct tagwire_data *operands,
                                  const struct tagwire_data *results,
                                  struct tagwire_request *request);

/**
 * Has later accesses to the endpoint take effect after those that have started. It does not wait.
 */
tagwire_status tagwire_endpoint_fence(struct tagwire_worker *worker, tagwire_endpoint endpoint);

/**
 * tagwire_endpoint_fence for each endpoint. It does not order one endpoint against another.
 */
tagwire_status tagwire_worker_fence(struct tagwire_worker *worker);

/**
 * Completes when the accesses to the endpoint that have started have taken effect, and so have
 * this thread's stores through a pointer. It fails with the first error since the last flush that
 * no call and no request has reported, and unless it is local it fails where the endpoint is gone.
 * `flags` are any of tagwire_flush_flags. It can be cancelled; the accesses go on.
 */
tagwire_status tagwire_endpoint_flush(struct tagwire_worker *worker,
                                      tagwire_endpoint endpoint,
                                      uint64_t flags,
                                      struct tagwire_request *request);

/**
 * tagwire_endpoint_flush for all endpoints at once. After a failure, the result names one.
 */
tagwire_status tagwire_worker_flush(struct tagwire_worker *worker,
                                    uint64_t flags,
                                    struct tagwire_request *request);

/**
 * Makes a group of `count` workers, this one among them. A member's rank is its index in `members`.
 *
 * Every member makes the group with the same workers in the same order, and the same `id`. Groups that
 * exist at once and have the same members need different ids, and the id of a group that has failed
 * cannot serve those members again. The call sends nothing: its collectives set the group up.
 * The group holds its endpoints, so the caller may close them.
 */
tagwire_status tagwire_group_create(struct tagwire_worker *worker,
                                    const tagwire_endpoint *members,
                                    uint64_t count,
                                    struct tagwire_key id,
                                    tagwire_group *group);

/**
 * Gives up a group, without waiting for its other members. Its pending collectives go on.
 */
tagwire_status tagwire_group_destroy(struct tagwire_worker *worker, tagwire_group group);

/**
 * Completes once every member has started it.
 */
tagwire_status tagwire_barrier(struct tagwire_worker *worker,
                               tagwire_group group,
                               struct tagwire_request *request);

/**
 * Copies the root's buffer to every member's.
 */
tagwire_status tagwire_broadcast(struct tagwire_worker *worker,
                                 tagwire_group group,
                                 void *buffer,
                                 uint64_t length,
                                 uint64_t root,
                                 struct tagwire_request *request);

/**
 * Copies `length` bytes from each member to its block of the root's `receive`.
 */
tagwire_status tagwire_gather(struct tagwire_worker *worker,
                              tagwire_group group,
                              const void *send,
                              void *receive,
                              uint64_t length,
                              uint64_t root,
                              struct tagwire_request *request);

/**
 * Like tagwire_gather, into the root's `blocks`, which has a run for each member and is copied.
 */
tagwire_status tagwire_gatherv(struct tagwire_worker *worker,
                               tagwire_group group,
                               const void *send,
                               uint64_t length,
                               const struct tagwire_iovec *blocks,
                               uint64_t root,
                               struct tagwire_request *request);

/**
 * Copies each block of `length` bytes of the root's `send` to its member.
 */
tagwire_status tagwire_scatter(struct tagwire_worker *worker,
                               tagwire_group group,
                               const void *send,
                               void *receive,
                               uint64_t length,
                               uint64_t root,
                               struct tagwire_request *request);

/**
 * Like tagwire_scatter, from the root's `blocks`, which has a run for each member and is copied.
 */
tagwire_status tagwire_scatterv(struct tagwire_worker *worker,
                                tagwire_group group,
                                const struct tagwire_iovec *blocks,
                                void *receive,
                                uint64_t length,
                                uint64_t root,
                                struct tagwire_request *request);

/**
 * Copies `length` bytes from each member to its block of every member's `receive`.
 */
tagwire_status tagwire_allgather(struct tagwire_worker *worker,
                                 tagwire_group group,
                                 const void *send,
                                 void *receive,
                                 uint64_t length,
                                 struct tagwire_request *request);

/**
 * Like tagwire_allgather, into `blocks`, which has a run for each member and is copied.
 */
tagwire_status tagwire_allgatherv(struct tagwire_worker *worker,
                                  tagwire_group group,
                                  const void *send,
                                  uint64_t length,
                                  const struct tagwire_iovec *blocks,
                                  struct tagwire_request *request);

/**
 * Copies block `j` of member `i`'s `send` to block `i` of member `j`'s `receive`. Each block has
 * `length` bytes. The two buffers may be the same.
 */
tagwire_status tagwire_alltoall(struct tagwire_worker *worker,
                                tagwire_group group,
                                const void *send,
                                void *receive,
                                uint64_t length,
                                struct tagwire_request *request);

/**
 * Like tagwire_alltoall. Each array has a run for each member, and is copied. They may be the same.
 */
tagwire_status tagwire_alltoallv(struct tagwire_worker *worker,
                                 tagwire_group group,
                                 const struct tagwire_iovec *send,
                                 const struct tagwire_iovec *receive,
                                 struct tagwire_request *request);

/**
 * Combines the members' arrays of `count` elements, element by element, into the root's `receive`.
 */
tagwire_status tagwire_reduce(struct tagwire_worker *worker,
                              tagwire_group group,
                              const void *send,
                              void *receive,
                              uint64_t count,
                              const struct tagwire_reduction *reduction,
                              uint64_t root,
                              struct tagwire_request *request);

/**
 * Like tagwire_reduce, into every member's `receive`.
 */
tagwire_status tagwire_allreduce(struct tagwire_worker *worker,
                                 tagwire_group group,
                                 const void *send,
                                 void *receive,
                                 uint64_t count,
                                 const struct tagwire_reduction *reduction,
                                 struct tagwire_request *request);

/**
 * Combines arrays with a block of `count` elements for each member, and gives each its block of the
 * result. `receive` may be `send`.
 */
tagwire_status tagwire_reduce_scatter(struct tagwire_worker *worker,
                                      tagwire_group group,
                                      const void *send,
                                      void *receive,
                                      uint64_t count,
                                      const struct tagwire_reduction *reduction,
                                      struct tagwire_request *request);

/**
 * Like tagwire_reduce_scatter. `counts` has the elements of each member's block, and is copied.
 */
tagwire_status tagwire_reduce_scatterv(struct tagwire_worker *worker,
                                       tagwire_group group,
                                       const void *send,
                                       void *receive,
                                       const uint64_t *counts,
                                       const struct tagwire_reduction *reduction,
                                       struct tagwire_request *request);

/**
 * Combines the arrays of the members up to and including this one into its `receive`.
 */
tagwire_status tagwire_scan(struct tagwire_worker *worker,
                            tagwire_group group,
                            const void *send,
                            void *receive,
                            uint64_t count,
                            const struct tagwire_reduction *reduction,
                            struct tagwire_request *request);

/**
 * Like tagwire_scan, without this member's own array. The first member's `receive` is ignored.
 */
tagwire_status tagwire_exscan(struct tagwire_worker *worker,
                              tagwire_group group,
                              const void *send,
                              void *receive,
                              uint64_t count,
                              const struct tagwire_reduction *reduction,
                              struct tagwire_request *request);

/**
 * What has gone to one peer. tagwire_endpoint_path tells by which path.
 */
tagwire_status tagwire_endpoint_traffic(struct tagwire_worker *worker,
                                        tagwire_endpoint endpoint,
                                        struct tagwire_traffic *traffic);

/**
 * What has gone to all peers, living or not.
 */
tagwire_status tagwire_worker_traffic(struct tagwire_worker *worker,
                                      struct tagwire_traffic *traffic);

/**
 * They count from the worker's start. TAGWIRE_SUMMARY prints them, and the traffic, at its end.
 */
tagwire_status tagwire_worker_counters(struct tagwire_worker *worker,
                                       struct tagwire_counters *counters);

/**
 * One if the worker takes device memory: there is a CUDA driver, and TAGWIRE_CUDA is not off. That
 * never changes, and says nothing of whether there is a GPU. Otherwise, and for null, zero.
 */
int32_t tagwire_worker_has_cuda(struct tagwire_worker *worker);

/**
 * Gives the tagwire_memory that an operation would find at a pointer, which is never unknown. It
 * does not start CUDA.
 */
tagwire_status tagwire_memory_query(struct tagwire_worker *worker,
                                    const void *pointer,
                                    tagwire_memory *kind);

/**
 * Has every worker drop the registrations that it keeps of these pages for later transfers. No
 * program needs to call it. It takes no lock and allocates nothing.
 */
void tagwire_memory_released(const void *start, uint64_t length);

/**
 * Gives the worker a describer, which it copies and keeps for good. Call this before any peer has the
 * worker's address. Without one, `tagwire status` shows keys as numbers, and no deadlock is logged.
 */
tagwire_status tagwire_worker_set_describer(struct tagwire_worker *worker,
                                            const struct tagwire_describer *describer);

/**
 * Says that the thread waits for this request.
 */
tagwire_status tagwire_description_add_request(struct tagwire_description *description,
                                               const struct tagwire_request *request);

/**
 * Says that the thread waits for this lock, or that the rank holds it.
 */
tagwire_status tagwire_description_add_lock(struct tagwire_description *description,
                                            const struct tagwire_lock_description *lock);

/**
 * Has a callback take the lines that this process's workers would print on standard error, or with
 * null has them printed again. The setting LOG still chooses the lines. The old callback is not
 * running once this returns. A forked child starts without a callback.
 */
tagwire_status tagwire_log_set_callback(tagwire_log_callback callback, void *argument);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TAGWIRE_H */
