/* The general form of each kind of call: with packing, and with the group made on first use. */
#include "coll.h"

#include <string.h>

/* A collective that has a request. */
typedef struct {
    pml_hook_t hook;
    coll_packed_t packed;
    /* The request's own callback, which this one's stands in for while the collective is pending.
     */
    void (*callback)(tagwire_request *);
    pml_worker_t *home;
    bool is_open_mpis_own;
    /* Only a long reduction has this. */
    coll_job_t *job;
    /* Only a persistent collective has these. */
    tagwire_group group;
    coll_queue_t queue;
    /* These are copies for a collective that starts late, since Fortran's do not outlive the call.
     */
    int arrays[];
} kept_t;

/* Whether no rank has any data. Open MPI does not call a rank whose count is zero, though another
 * may have a count of items that are empty, so none may go on. */
static bool is_empty(const coll_call_t *call, int ranks) {
    switch (call->kind) {
    case COLL_BARRIER:
    case COLL_GATHERV:
    case COLL_SCATTERV:
    case COLL_ALLTOALLV: return false;
    case COLL_ALLGATHERV:
        for (int rank = 0; rank < ranks; rank++)
            if (pml_length_of(call->receive.type, call->receive.counts[rank])) return false;
        return true;
    default: return !call->length && !call->is_uneven;
    }
}

static int error_of(tagwire_status status) {
    return status == TAGWIRE_OK ? MPI_SUCCESS : pml_error(status);
}

int coll_run(const coll_call_t *call, ompi_communicator_t *comm, coll_module_t *module) {
    coll_packed_t packed = {.call = *call, .ranks = ompi_comm_size(comm)};
    if (is_empty(call, packed.ranks)) return MPI_SUCCESS;
    tagwire_group group = coll_open_group(module, comm, COLL_BLOCKING);
    if (!group) return MPI_ERR_OTHER;
    int error = coll_pack(&packed);
    if (!error)
        error = error_of(coll_launch(pml_comm(comm)->home, call, &packed.data, group, NULL));
    return coll_unpack(&packed, error);
}

static void finish(pml_request_t *request, int error) {
    kept_t *kept = (kept_t *)request->hook;
    request->native.callback = kept->callback;
    error = coll_unpack(&kept->packed, error);
    /* Open MPI would go on making its communicator with a result that it never got. */
    if (error && kept->is_open_mpis_own && !pml_is_ending())
        ompi_mpi_abort(request->mpi.req_mpi_object.comm, error);
    (kept->is_open_mpis_own ? coll_complete_in_turn : pml_request_complete)(request, error);
}

static void on_completion(tagwire_request *native) {
    pml_request_t *request = (pml_request_t *)((char *)native - offsetof(pml_request_t, native));
    /* A collective that MPI_Finalize finds pending is cancelled, and its datatypes may be gone. */
    if (native->result.status != TAGWIRE_ERROR_CANCELLED)
        finish(request, error_of(tagwire_result_explain(((kept_t *)request->hook)->home->worker,
                                                        &native->result)));
}

/* An error goes into the request, for the wait to report. */
static void launch(pml_request_t *request, tagwire_group group) {
    kept_t *kept = (kept_t *)request->hook;
    request->mpi.req_status = ompi_status_empty;
    if (is_empty(&kept->packed.call, kept->packed.ranks))
        return pml_request_complete(request, MPI_SUCCESS);
    if (kept->job && group) return coll_start_job(kept->job, group);
    int error = coll_pack(&kept->packed);
    if (error || !group) return finish(request, error ? error : MPI_ERR_OTHER);
    request->native.callback = on_completion;
    tagwire_status status =
        coll_launch(kept->home, &kept->packed.call, &kept->packed.data, group, &request->native);
    if (status != TAGWIRE_PENDING) finish(request, error_of(status));
}

static void start_persistent(pml_request_t *request) {
    launch(request, ((kept_t *)request->hook)->group);
}

static void release(pml_hook_t *hook) {
    kept_t *kept = (kept_t *)hook;
    coll_call_t *call = &kept->packed.call;
    if (kept->group) tagwire_group_destroy(kept->home->worker, kept->group);
    if (call->send.type) OMPI_DATATYPE_RELEASE(call->send.type);
    if (call->receive.type) OMPI_DATATYPE_RELEASE(call->receive.type);
    opal_object_t *op = (opal_object_t *)call->op;
    if (op) OBJ_RELEASE(op);
    free(kept->job);
    free(kept);
}

static void copy_arrays(kept_t *kept) {
    size_t ranks = kept->packed.ranks;
    coll_side_t *send = &kept->packed.call.send, *receive = &kept->packed.call.receive;
    const int **arrays[] = {&send->counts, &send->displacements, &receive->counts,
                            &receive->displacements};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        if (*arrays[i])
            *arrays[i] = memcpy(kept->arrays + i * ranks, *arrays[i], ranks * sizeof(int));
}

static coll_queue_t *queue_of(kept_t *kept, coll_module_t *module, uint32_t number) {
    if (number >= COLL_FIRST_PERSISTENT) return &kept->queue;
    return number == COLL_BLOCKING ? &module->blocking_queue : &module->non_blocking_queue;
}

/* Gives a request that holds the call's datatypes and operator, for the group with this number. */
static pml_request_t *keep(const coll_call_t *call, ompi_communicator_t *comm,
                           coll_module_t *module, uint32_t number) {
    bool is_long = coll_is_long_reduction(call);
    bool copies_arrays =
        (is_long || number >= COLL_FIRST_PERSISTENT) && (call->send.counts || call->receive.counts);
    size_t integers = copies_arrays ? 4 * (size_t)ompi_comm_size(comm) : 0;
    kept_t *kept = calloc(1, sizeof *kept + integers * sizeof *kept->arrays);
    pml_request_t *request = kept ? pml_request_new(comm) : NULL;
    if (!request) {
        free(kept);
        return NULL;
    }
    kept->hook = (pml_hook_t){start_persistent, release};
    kept->packed.call = *call;
    kept->packed.ranks = ompi_comm_size(comm);
    kept->home = pml_comm(comm)->home;
    kept->callback = request->native.callback;
    if (call->send.type) OMPI_DATATYPE_RETAIN(call->send.type);
    if (call->receive.type) OMPI_DATATYPE_RETAIN(call->receive.type);
    if (call->op) OBJ_RETAIN(call->op);
    request->hook = &kept->hook;
    request->needs_reset = true;
    request->capacity = SIZE_MAX;
    if (copies_arrays) copy_arrays(kept);
    if (is_long && !(kept->job = coll_create_job(request, &kept->packed,
                                                 queue_of(kept, module, number), number))) {
        pml_request_release(request);
        return NULL;
    }
    return request;
}

int coll_start(const coll_call_t *call, ompi_communicator_t *comm, coll_module_t *module,
               int number, ompi_request_t **handle) {
    pml_request_t *request = keep(call, comm, module, number);
    if (!request) return MPI_ERR_NO_MEM;
    ((kept_t *)request->hook)->is_open_mpis_own = number >= COLL_PROPOSING_ID;
    launch(request, coll_open_group(module, comm, number));
    *handle = &request->mpi;
    return MPI_SUCCESS;
}

int coll_run_long(const coll_call_t *call, ompi_communicator_t *comm, coll_module_t *module) {
    ompi_request_t *request;
    int error = coll_start(call, comm, module, COLL_BLOCKING, &request);
    if (error) return error;
    error = ompi_request_wait(&request, MPI_STATUS_IGNORE);
    /* A wait keeps a failed request for the error handler, which this call runs without one. */
    if (error) ompi_request_free(&request);
    return error;
}

int coll_create_persistent(const coll_call_t *call, ompi_communicator_t *comm,
                           coll_module_t *module, ompi_request_t **handle) {
    uint32_t number =
        COLL_FIRST_PERSISTENT + module->persistent_count++ % (UINT32_MAX - COLL_FIRST_PERSISTENT);
    pml_request_t *request = keep(call, comm, module, number);
    if (!request) return MPI_ERR_NO_MEM;
    kept_t *kept = (kept_t *)request->hook;
    if (!(kept->group = coll_create_group(comm, number))) {
        pml_request_release(request);
        return MPI_ERR_OTHER;
    }
    OMPI_REQUEST_INIT(&request->mpi, true);
    request->mpi.req_status = ompi_status_empty;
    *handle = &request->mpi;
    return MPI_SUCCESS;
}
