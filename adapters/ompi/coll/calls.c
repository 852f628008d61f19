/* MPI's collectives in their three forms. A `describe_` function resolves MPI_IN_PLACE and drops
 * the arguments that are not significant on this rank. */
#include "coll.h"

typedef ompi_datatype_t type_t;

COLL_INLINE coll_side_t items(const void *start, size_t count, type_t *type) {
    return (coll_side_t){start, count, type, NULL, NULL};
}

COLL_INLINE coll_side_t blocks(const void *start, const int *counts, const int *displacements,
                               type_t *type) {
    return (coll_side_t){start, 0, type, counts, displacements};
}

/* This rank's block of a side that has one for each rank. */
COLL_INLINE coll_side_t own_block(coll_side_t all, const ompi_communicator_t *comm) {
    int rank = comm->c_my_rank;
    size_t count =
        all.counts ? (size_t)all.counts[rank] : all.count / ompi_group_size(comm->c_local_group);
    ptrdiff_t first = all.counts ? all.displacements[rank] : (ptrdiff_t)(rank * count);
    return items(coll_item_at(&all, first), count, all.type);
}

COLL_INLINE coll_side_t each(const void *start, int count, type_t *type,
                             const ompi_communicator_t *comm) {
    return items(start, (size_t)count * ompi_group_size(comm->c_local_group), type);
}

COLL_INLINE size_t length_of(coll_side_t side) { return pml_length_of(side.type, side.count); }

/* Whether a side has a block for each rank that is not of this length. */
COLL_INLINE bool is_uneven(coll_side_t all, size_t length, const ompi_communicator_t *comm) {
    return !all.counts && length_of(all) != length * ompi_group_size(comm->c_local_group);
}

/* Each rank sends one block, and a receiver gets all of them. */
COLL_INLINE coll_call_t gathering(coll_kind_t kind, coll_side_t own, coll_side_t all, int root,
                                  bool is_receiver, const ompi_communicator_t *comm) {
    if (is_receiver && own.start == MPI_IN_PLACE) own = own_block(all, comm);
    coll_call_t call = {.kind = kind, .send = own, .length = length_of(own), .root = root};
    if (is_receiver) call.receive = all, call.is_uneven = is_uneven(all, call.length, comm);
    return call;
}

COLL_INLINE coll_call_t scattering(coll_kind_t kind, coll_side_t all, coll_side_t own, int root,
                                   const ompi_communicator_t *comm) {
    coll_call_t call = {.kind = kind, .root = root};
    if (root == comm->c_my_rank) {
        coll_side_t block = own_block(all, comm);
        if ((call.keeps_receive = own.start == MPI_IN_PLACE)) own = block;
        /* Programs often give the size of their buffer for the count, which Open MPI allows. */
        if (length_of(own) > length_of(block)) own.count = length_of(block) / own.type->super.size;
        call.send = all;
        call.is_uneven = is_uneven(all, length_of(own), comm);
    }
    call.receive = own;
    call.length = length_of(own);
    return call;
}

COLL_INLINE coll_call_t reducing(coll_kind_t kind, const void *send, void *receive, size_t count,
                                 type_t *type, ompi_op_t *op, bool has_result) {
    coll_side_t input = items(send == MPI_IN_PLACE ? receive : send, count, type);
    coll_side_t result = has_result ? items(receive, count, type) : (coll_side_t){0};
    return (coll_call_t){
        .kind = kind, .send = input, .receive = result, .length = length_of(input), .op = op};
}

#define SEND const void *send, int send_count, type_t *send_type
#define RECEIVE void *receive, int receive_count, type_t *receive_type
#define SEND_BLOCKS const void *send, const int *send_counts, const int *send_at, type_t *send_type
#define RECEIVE_BLOCKS \
    void *receive, const int *receive_counts, const int *receive_at, type_t *receive_type

COLL_INLINE coll_call_t describe_bcast(void *buffer, int count, type_t *type, int root,
                                       const ompi_communicator_t *comm) {
    coll_call_t call = {.kind = COLL_BROADCAST, .length = pml_length_of(type, count), .root = root};
    if (root == comm->c_my_rank)
        call.send = items(buffer, count, type);
    else
        call.receive = items(buffer, count, type);
    return call;
}

COLL_INLINE coll_call_t describe_alltoall(coll_kind_t kind, coll_side_t send, coll_side_t receive,
                                          size_t length) {
    if (send.start == MPI_IN_PLACE) send = receive;
    return (coll_call_t){.kind = kind,
                         .send = send,
                         .receive = receive,
                         .length = length,
                         .is_uneven = length_of(send) != length_of(receive)};
}

COLL_INLINE coll_call_t describe_reduce(OPERANDS, int root, const ompi_communicator_t *comm) {
    coll_call_t call =
        reducing(COLL_REDUCE, send, receive, count, type, op, root == comm->c_my_rank);
    call.root = root;
    return call;
}

/* `counts` is null where every rank gets `count` items. */
COLL_INLINE coll_call_t describe_reduce_scatter(OPERANDS, const int *counts,
                                                const ompi_communicator_t *comm) {
    size_t total = coll_scattered_count(count, counts, comm);
    coll_call_t call = reducing(counts ? COLL_REDUCE_SCATTER : COLL_REDUCE_SCATTER_BLOCK, send,
                                receive, total, type, op, true);
    call.send.counts = counts;
    call.receive.count = counts ? counts[comm->c_my_rank] : count;
    return call;
}

COLL_INLINE bool is_plain(const coll_side_t *side) {
    return !side->type || (!side->counts && pml_is_contiguous(side->type, side->count));
}

COLL_INLINE bool is_derived(const coll_side_t *side) {
    return side->type && !ompi_datatype_is_predefined(side->type);
}

COLL_INLINE void *start_of(const coll_side_t *side) {
    return side->type ? pml_start_of(side->start, side->type) : NULL;
}

/* Whether a call needs no packing and no arrays. It then has its data. */
COLL_INLINE bool is_direct(const coll_call_t *call, coll_data_t *data) {
    if (call->is_uneven || !is_plain(&call->send) || !is_plain(&call->receive) ||
        (call->kind != COLL_BARRIER && !call->length))
        return false;
    data->send = start_of(&call->send);
    data->receive = start_of(&call->receive);
    data->send_blocks = data->receive_blocks = NULL;
    data->counts = NULL;
    data->count = coll_result_count(call);
    return call->kind < COLL_REDUCE || coll_find_reduction(call, &data->reduction);
}

/* Programs expect to find, after a barrier, the messages that were sent before it, since Open MPI's
 * own travels behind them. MPI does not promise that, and a flood must not hold the barrier up. */
COLL_INLINE int take_earlier_messages(coll_kind_t kind, const ompi_communicator_t *comm) {
    enum { MOST_POLLS = 64 };
    for (int poll = 0; kind == COLL_BARRIER && poll < MOST_POLLS; poll++)
        if (!pml_progress_worker(pml_comm(comm)->home) &&
            (pml.worker_count == 1 || !pml_progress()))
            break;
    return OMPI_SUCCESS;
}

/* The library refuses a GPU's memory before it begins, and the general form then copies that. */
COLL_INLINE int run(coll_call_t call, ompi_communicator_t *comm, coll_module_t *module) {
    if (coll_is_long_reduction(&call) && !module->blocking_queue.is_host_only) {
        const coll_call_t copy = call;
        return coll_run_long(&copy, comm, module);
    }
    tagwire_group group = module->groups[COLL_BLOCKING];
    coll_data_t data;
    if (OPAL_LIKELY(group && is_direct(&call, &data))) {
        tagwire_status status = coll_launch(pml_comm(comm)->home, &call, &data, group, NULL);
        if (OPAL_LIKELY(status == TAGWIRE_OK)) return take_earlier_messages(call.kind, comm);
        if (status != TAGWIRE_ERROR_DEVICE) return pml_error(status);
    }
    const coll_call_t copy = call;
    return coll_run(&copy, comm, module) ?: take_earlier_messages(call.kind, comm);
}

/* Only the address that a non-blocking call returns to tells Open MPI's own from the program's. */
COLL_INLINE int group_number(const coll_call_t *call, uintptr_t caller) {
    coll_kind_t kind = call->kind;
    if (coll_is_long_reduction(call)) return COLL_LONG_NON_BLOCKING;
    if ((kind != COLL_BROADCAST && kind != COLL_REDUCE && kind != COLL_ALLREDUCE) ||
        caller - coll_entries[kind].start < coll_entries[kind].size)
        return COLL_NON_BLOCKING;
    if (kind != COLL_ALLREDUCE) return kind == COLL_REDUCE ? COLL_TO_LEADER : COLL_FROM_LEADER;
    if (call->op != MPI_MIN) return COLL_PROPOSING_ID;
    return call->send.start == call->receive.start ? COLL_ACTIVATING : COLL_CHECKING_ID;
}

COLL_INLINE int start(coll_call_t call, ompi_communicator_t *comm, coll_module_t *module,
                      ompi_request_t **handle, const void *caller) {
    int number = group_number(&call, (uintptr_t)caller);
    tagwire_group group = number == COLL_NON_BLOCKING
                              ? __atomic_load_n(&module->groups[number], __ATOMIC_RELAXED)
                              : 0;
    coll_data_t data;
    pml_request_t *request;
    if (OPAL_LIKELY(group && is_direct(&call, &data) && (request = pml_request_new(comm)))) {
        request->capacity = SIZE_MAX;
        /* Open MPI holds a derived type with a callback, which it may set after the completion. */
        request->needs_reset = is_derived(&call.send) || is_derived(&call.receive);
        tagwire_status status =
            coll_launch(pml_comm(comm)->home, &call, &data, group, &request->native);
        if (OPAL_LIKELY(status != TAGWIRE_ERROR_DEVICE)) {
            pml_request_started(request, status);
            *handle = &request->mpi;
            return OMPI_SUCCESS;
        }
        pml_request_release(request);
    }
    const coll_call_t copy = call;
    return coll_start(&copy, comm, module, number, handle);
}

/* Defines a collective's blocking, non-blocking and persistent function. Each parameter before the
 * communicator is followed by a comma. */
#define FORMS(name, description, ...)                                                             \
    COLL_INLINE int name(__VA_ARGS__ ompi_communicator_t *comm, mca_coll_base_module_t *module) { \
        return run(description, comm, (coll_module_t *)module);                                   \
    }                                                                                             \
    COLL_INLINE int i##name(__VA_ARGS__ ompi_communicator_t *comm, ompi_request_t **handle,       \
                            mca_coll_base_module_t *module) {                                     \
        return start(description, comm, (coll_module_t *)module, handle,                          \
                     __builtin_return_address(0));                                                \
    }                                                                                             \
    COLL_INLINE int name##_init(__VA_ARGS__ ompi_communicator_t *comm, struct ompi_info_t *info,  \
                                ompi_request_t **handle, mca_coll_base_module_t *module) {        \
        (void)info;                                                                               \
        const coll_call_t call = description;                                                     \
        return coll_create_persistent(&call, comm, (coll_module_t *)module, handle);              \
    }

/* The library runs a program's operator with the worker locked. Among threads that could deadlock
 * on a lock of the program's, such as Python's, so Open MPI keeps those reductions. */
COLL_INLINE bool is_left_to_open_mpi(ompi_op_t *op, ompi_communicator_t *comm,
                                     coll_module_t *module) {
    if (OPAL_LIKELY(pml_operator_of(op) != PML_NONE)) return false;
    if (module->has_threads < 0) module->has_threads = pml_has_threads(comm);
    return module->has_threads;
}

#define CHOOSE(name, own, ...)                                   \
    coll_module_t *module = (coll_module_t *)base;               \
    return is_left_to_open_mpi(op, comm, module) && module->name \
               ? coll_staged_##name(__VA_ARGS__, base)           \
               : own(__VA_ARGS__, base)

/* Like FORMS. `arguments` has the parameters' names, in parentheses. */
#define REDUCTION_FORMS(name, description, arguments, ...)                                  \
    FORMS(own_##name, description, __VA_ARGS__)                                             \
    static int name(__VA_ARGS__ ompi_communicator_t *comm, mca_coll_base_module_t *base) {  \
        CHOOSE(name, own_##name, LIST arguments, comm);                                     \
    }                                                                                       \
    static int i##name(__VA_ARGS__ ompi_communicator_t *comm, ompi_request_t **handle,      \
                       mca_coll_base_module_t *base) {                                      \
        CHOOSE(i##name, iown_##name, LIST arguments, comm, handle);                         \
    }                                                                                       \
    static int name##_init(__VA_ARGS__ ompi_communicator_t *comm, struct ompi_info_t *info, \
                           ompi_request_t **handle, mca_coll_base_module_t *base) {         \
        CHOOSE(name##_init, own_##name##_init, LIST arguments, comm, info, handle);         \
    }

#define OWN_SEND items(send, send_count, send_type)
#define OWN_RECEIVE items(receive, receive_count, receive_type)
#define EACH_SEND each(send, send_count, send_type, comm)
#define EACH_RECEIVE each(receive, receive_count, receive_type, comm)
#define ALL_SENDS blocks(send, send_counts, send_at, send_type)
#define ALL_RECEIVES blocks(receive, receive_counts, receive_at, receive_type)
#define IS_ROOT (root == comm->c_my_rank)

FORMS(barrier, (coll_call_t){.kind = COLL_BARRIER}, )
FORMS(bcast, describe_bcast(buffer, count, type, root, comm), void *buffer, int count, type_t *type,
      int root, )
FORMS(gather, gathering(COLL_GATHER, OWN_SEND, EACH_RECEIVE, root, IS_ROOT, comm), SEND, RECEIVE,
      int root, )
FORMS(gatherv, gathering(COLL_GATHERV, OWN_SEND, ALL_RECEIVES, root, IS_ROOT, comm), SEND,
      RECEIVE_BLOCKS, int root, )
FORMS(scatter, scattering(COLL_SCATTER, EACH_SEND, OWN_RECEIVE, root, comm), SEND, RECEIVE,
      int root, )
FORMS(scatterv, scattering(COLL_SCATTERV, ALL_SENDS, OWN_RECEIVE, root, comm), SEND_BLOCKS, RECEIVE,
      int root, )
FORMS(allgather, gathering(COLL_ALLGATHER, OWN_SEND, EACH_RECEIVE, 0, true, comm), SEND, RECEIVE, )
FORMS(allgatherv, gathering(COLL_ALLGATHERV, OWN_SEND, ALL_RECEIVES, 0, true, comm), SEND,
      RECEIVE_BLOCKS, )
FORMS(alltoall, describe_alltoall(COLL_ALLTOALL, EACH_SEND, EACH_RECEIVE, length_of(OWN_RECEIVE)),
      SEND, RECEIVE, )
FORMS(alltoallv, describe_alltoall(COLL_ALLTOALLV, ALL_SENDS, ALL_RECEIVES, 0), SEND_BLOCKS,
      RECEIVE_BLOCKS, )
REDUCTION_FORMS(reduce, describe_reduce(send, receive, count, type, op, root, comm),
                (send, receive, count, type, op, root), OPERANDS, int root, )
REDUCTION_FORMS(allreduce, reducing(COLL_ALLREDUCE, send, receive, count, type, op, true),
                (send, receive, count, type, op), OPERANDS, )
REDUCTION_FORMS(reduce_scatter_block,
                describe_reduce_scatter(send, receive, count, type, op, NULL, comm),
                (send, receive, count, type, op), OPERANDS, )
REDUCTION_FORMS(reduce_scatter, describe_reduce_scatter(send, receive, 0, type, op, counts, comm),
                (send, receive, counts, type, op), const void *send, void *receive,
                const int *counts, type_t *type, ompi_op_t *op, )
REDUCTION_FORMS(scan, reducing(COLL_SCAN, send, receive, count, type, op, true),
                (send, receive, count, type, op), OPERANDS, )
REDUCTION_FORMS(exscan, reducing(COLL_EXSCAN, send, receive, count, type, op, comm->c_my_rank > 0),
                (send, receive, count, type, op), OPERANDS, )

/* MPI_Alltoallw and the neighbourhood collectives stay Open MPI's. Each of their blocks has a
 * datatype or a peer of its own, and messages pack those on their way with no copy in between. */
void coll_fill_module(mca_coll_base_module_t *module) {
#define FILL(name)                                               \
    (module->coll_##name = name, module->coll_i##name = i##name, \
     module->coll_##name##_init = name##_init)
    FILL(barrier);
    FILL(bcast);
    FILL(gather);
    FILL(gatherv);
    FILL(scatter);
    FILL(scatterv);
    FILL(allgather);
    FILL(allgatherv);
    FILL(alltoall);
    FILL(alltoallv);
    FILL(reduce);
    FILL(allreduce);
    FILL(reduce_scatter_block);
    FILL(reduce_scatter);
    FILL(scan);
    FILL(exscan);
}
