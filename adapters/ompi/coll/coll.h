/* Open MPI's collectives on Tagwire's groups. Each call is described as a coll_call_t. One whose
 * buffers are contiguous host memory goes straight to the library, and any other is packed. */
#ifndef COLL_TAGWIRE_H
#define COLL_TAGWIRE_H

#include "../elements.h"
#include "../request.h"

#include "ompi/mca/coll/coll.h"

/* Debian's ompi/op/op.h includes a header that it does not ship, so an operator stays opaque. */
typedef struct ompi_op_t ompi_op_t;

#define COLL_INLINE static inline __attribute__((always_inline))

/* A communicator has several groups, because only calls of one sort start in the same order on all
 * ranks. Open MPI makes a communicator in several steps, and a rank starts each whenever it makes
 * progress, so each step has a group. A long non-blocking reduction may reach its group after the
 * call has returned, so those have one. Persistent collectives may start in any order, so each has
 * a group too, with the next number after these. */
enum {
    COLL_BLOCKING,
    COLL_NON_BLOCKING,
    COLL_LONG_NON_BLOCKING,
    COLL_PROPOSING_ID,
    COLL_CHECKING_ID,
    COLL_ACTIVATING,
    COLL_TO_LEADER,
    COLL_FROM_LEADER,
    COLL_FIRST_PERSISTENT,
};

#define COLL_EACH_FORM(apply, name) apply(name) apply(i##name) apply(name##_init)
#define COLL_EACH_REDUCTION(apply)              \
    COLL_EACH_FORM(apply, reduce)               \
    COLL_EACH_FORM(apply, allreduce)            \
    COLL_EACH_FORM(apply, reduce_scatter)       \
    COLL_EACH_FORM(apply, reduce_scatter_block) \
    COLL_EACH_FORM(apply, scan)                 \
    COLL_EACH_FORM(apply, exscan)

/* Most reductions begin with these parameters. */
#define OPERANDS const void *send, void *receive, int count, ompi_datatype_t *type, ompi_op_t *op
#define LIST(...) __VA_ARGS__

#define COLL_EACH_PREVIOUS(apply) COLL_EACH_REDUCTION(apply) apply(reduce_local)

typedef struct coll_job coll_job_t;

/* A group's long reductions, of which only the first is running. It starts as zeros. */
typedef struct {
    coll_job_t *first, *last;
    /* A vote has shown that the ranks can never use their GPUs, so no more votes are taken. */
    bool is_host_only;
} coll_queue_t;

typedef struct {
    mca_coll_base_module_t base;
    /* Open MPI 5.0.10 added a field to the base, with no change of version. */
    void *room[8];
    /* Each is zero until its first use. */
    tagwire_group groups[COLL_FIRST_PERSISTENT];
    /* The groups' worker, which outlasts the communicator's own record of it. */
    pml_worker_t *home;
    uint32_t persistent_count;
    /* It is pml_has_threads, or -1 until that is needed. */
    int has_threads;
    /* These belong to COLL_BLOCKING and to COLL_LONG_NON_BLOCKING. */
    coll_queue_t blocking_queue, non_blocking_queue;
    /* The functions of the modules beneath this one. */
#define COLL_PREVIOUS(name)                  \
    mca_coll_base_module_##name##_fn_t name; \
    mca_coll_base_module_t *name##_module;
    COLL_EACH_PREVIOUS(COLL_PREVIOUS)
} coll_module_t;

typedef enum {
    COLL_BARRIER,
    COLL_BROADCAST,
    COLL_GATHER,
    COLL_GATHERV,
    COLL_SCATTER,
    COLL_SCATTERV,
    COLL_ALLGATHER,
    COLL_ALLGATHERV,
    COLL_ALLTOALL,
    COLL_ALLTOALLV,
    /* These have an operator. */
    COLL_REDUCE,
    COLL_ALLREDUCE,
    COLL_REDUCE_SCATTER_BLOCK,
    COLL_REDUCE_SCATTER,
    COLL_SCAN,
    COLL_EXSCAN,
} coll_kind_t;

/* What a rank sends, or receives. It is unused where `type` is null. */
typedef struct {
    const void *start;
    /* The items in all of it, unless each rank's block has a count and a displacement. */
    size_t count;
    ompi_datatype_t *type;
    const int *counts, *displacements;
} coll_side_t;

typedef struct {
    coll_kind_t kind;
    coll_side_t send, receive;
    /* The bytes of a block, where all blocks have one length. */
    size_t length;
    int root;
    ompi_op_t *op;
    /* The root of a scatter in place gets its block where it is, and so never writes it. */
    bool keeps_receive;
    /* This rank's own block is not as long as the others, where they must be. */
    bool is_uneven;
} coll_call_t;

/* A call's data as the library takes it. A side with displacements has blocks, and no start. */
typedef struct {
    void *send, *receive;
    tagwire_iovec *send_blocks, *receive_blocks;
    uint64_t count, *counts;
    tagwire_reduction reduction;
} coll_data_t;

/* component.c */

/* The code of the function through which a program starts a collective. It is known for the kinds
 * that Open MPI also starts by itself. */
typedef struct {
    uintptr_t start, size;
} coll_entry_t;

extern __attribute__((visibility("hidden"))) coll_entry_t coll_entries[COLL_ALLREDUCE + 1];

/* Makes the communicator's group with this number. Gives zero after an error, which it reports. */
tagwire_group coll_create_group(ompi_communicator_t *comm, uint32_t number);
tagwire_group coll_open_group(coll_module_t *module, ompi_communicator_t *comm, int number);

/* calls.c */

void coll_fill_module(mca_coll_base_module_t *module);

/* staged.c: these call the module beneath, with host copies of any device buffers. */

#define COLL_STAGED(name) typeof(*(mca_coll_base_module_##name##_fn_t)0) coll_staged_##name;
COLL_EACH_REDUCTION(COLL_STAGED)
void coll_fill_staging_module(mca_coll_base_module_t *module);

/* general.c: these give an MPI error class. All but coll_run_long take any call. */

int coll_run(const coll_call_t *call, ompi_communicator_t *comm, coll_module_t *module);
int coll_run_long(const coll_call_t *call, ompi_communicator_t *comm, coll_module_t *module);
int coll_start(const coll_call_t *call, ompi_communicator_t *comm, coll_module_t *module,
               int number, ompi_request_t **handle);
int coll_create_persistent(const coll_call_t *call, ompi_communicator_t *comm,
                           coll_module_t *module, ompi_request_t **handle);

/* turns.c */

void coll_complete_in_turn(pml_request_t *request, int error);
int coll_end_turns(void);

/* packing.c */

/* A call with its data, and the memory that the data needed. */
typedef struct {
    coll_call_t call;
    int ranks;
    coll_data_t data;
    void *packed_send, *packed_receive;
    /* Combining has failed for want of memory. */
    bool has_failed;
} coll_packed_t;

/* Packs what is not contiguous host memory. The struct must then stay in place. */
int coll_pack(coll_packed_t *packed);
/* Unpacks the results unless there is an error, and frees the memory. Returns the first error. */
int coll_unpack(coll_packed_t *packed, int error);

/* on_gpus.c */

/* A shorter reduction is quicker through the host. */
enum { COLL_SHORTEST_ON_GPUS = 256 << 10 };

/* Whether a call is a reduction that GPUs might run. Every rank gets the same answer. */
COLL_INLINE bool coll_is_long_reduction(const coll_call_t *call) {
    return call->kind >= COLL_REDUCE && call->kind < COLL_SCAN &&
           OPAL_UNLIKELY(call->length >= COLL_SHORTEST_ON_GPUS) &&
           pml_operator_of(call->op) != PML_NONE;
}

/* Makes the state of a request's long reduction, to be given to `free`, or null without memory.
 * `number` is that of the queue's group. */
coll_job_t *coll_create_job(pml_request_t *request, coll_packed_t *packed, coll_queue_t *queue,
                            uint32_t number);
/* Runs the reduction after the queue's earlier ones, on the GPUs or the host, and then completes
 * the request. It does not wait for another rank. */
void coll_start_job(coll_job_t *job, tagwire_group group);

COLL_INLINE const char *coll_item_at(const coll_side_t *side, ptrdiff_t index) {
    return (const char *)side->start + index * (side->type->super.ub - side->type->super.lb);
}

/* Fills in a reduction and returns true, if the library has the arithmetic. */
COLL_INLINE bool coll_find_reduction(const coll_call_t *call, tagwire_reduction *reduction) {
    int element = pml_element_of(call->send.type), op = pml_operator_of(call->op);
    *reduction = (tagwire_reduction){.size = sizeof *reduction, .op = op, .type = element};
    return element != PML_NONE && op != PML_NONE;
}

/* With a null `native` it waits for the end. */
COLL_INLINE tagwire_status coll_launch(pml_worker_t *home, const coll_call_t *call,
                                       const coll_data_t *data, tagwire_group group,
                                       tagwire_request *native) {
    tagwire_worker *worker = home->worker;
    pml_attend(home);
    const tagwire_reduction *how = &data->reduction;
    void *send = data->send, *receive = data->receive;
    uint64_t length = call->length, count = data->count, root = call->root;
    switch (call->kind) {
    case COLL_BARRIER: return tagwire_barrier(worker, group, native);
    case COLL_BROADCAST:
        return tagwire_broadcast(worker, group, call->send.type ? send : receive, length, root,
                                 native);
    case COLL_GATHER: return tagwire_gather(worker, group, send, receive, length, root, native);
    case COLL_GATHERV:
        return tagwire_gatherv(worker, group, send, length, data->receive_blocks, root, native);
    case COLL_SCATTER: return tagwire_scatter(worker, group, send, receive, length, root, native);
    case COLL_SCATTERV:
        return tagwire_scatterv(worker, group, data->send_blocks, receive, length, root, native);
    case COLL_ALLGATHER: return tagwire_allgather(worker, group, send, receive, length, native);
    case COLL_ALLGATHERV:
        return tagwire_allgatherv(worker, group, send, length, data->receive_blocks, native);
    case COLL_ALLTOALL: return tagwire_alltoall(worker, group, send, receive, length, native);
    case COLL_ALLTOALLV:
        return tagwire_alltoallv(worker, group, data->send_blocks, data->receive_blocks, native);
    case COLL_REDUCE: return tagwire_reduce(worker, group, send, receive, count, how, root, native);
    case COLL_ALLREDUCE: return tagwire_allreduce(worker, group, send, receive, count, how, native);
    case COLL_REDUCE_SCATTER_BLOCK:
        return tagwire_reduce_scatter(worker, group, send, receive, count, how, native);
    case COLL_REDUCE_SCATTER:
        return tagwire_reduce_scatterv(worker, group, send, receive, data->counts, how, native);
    case COLL_SCAN: return tagwire_scan(worker, group, send, receive, count, how, native);
    default: return tagwire_exscan(worker, group, send, receive, count, how, native);
    }
}

/* The items of a reduce-scatter's operands. `counts` is null where every rank gets `count` items.
 */
COLL_INLINE size_t coll_scattered_count(int count, const int *counts,
                                        const ompi_communicator_t *comm) {
    size_t ranks = ompi_group_size(comm->c_local_group), total = ranks * count;
    for (size_t rank = 0; counts && rank < ranks; rank++) total += counts[rank];
    return total;
}

/* The items that a reduction gives each rank, or would give the root. */
COLL_INLINE size_t coll_result_count(const coll_call_t *call) {
    return call->kind == COLL_REDUCE_SCATTER_BLOCK ? call->receive.count : call->send.count;
}

#endif
