/* A request's life. */
#include "request.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

/* In req_complete: freed while pending, so its completion releases it. */
#define REQUEST_ORPHANED ((void *)2L)

static bool closed;

pml_tally_t pml_tally;
ompi_request_t pml_sent_request;

static __attribute__((noinline)) void reset_request(pml_request_t *request) {
    OMPI_REQUEST_FINI(&request->mpi);
    if (request->persistent) {
        OMPI_DATATYPE_RELEASE(request->persistent->type);
        free(request->persistent);
    }
    if (request->hook) request->hook->release(request->hook);
    request->persistent = NULL;
    request->hook = NULL;
    request->mpi.req_free = pml_request_free;
    request->mpi.req_persistent = false;
    request->mpi.req_complete_cb = NULL;
    request->called_back = request->needs_reset = false;
}

inline void pml_request_release(pml_request_t *request) {
    ompi_communicator_t *comm = request->mpi.req_mpi_object.comm;
    if (OPAL_UNLIKELY(request->needs_reset || request->mpi.req_f_to_c_index != MPI_UNDEFINED))
        reset_request(request);
    if (!OMPI_COMM_IS_INTRINSIC(comm)) OBJ_RELEASE(comm);
    pml_pool_put(request);
}

int pml_request_free(ompi_request_t **handle) {
    pml_request_t *request = (pml_request_t *)*handle;
    void *pending = REQUEST_PENDING;
    *handle = MPI_REQUEST_NULL;
    if (pml_is_stranded(&request->mpi)) pml_cancel_stranded(request);
    if (__atomic_load_n(&request->mpi.req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED ||
        request->called_back ||
        !__atomic_compare_exchange_n(&request->mpi.req_complete, &pending, REQUEST_ORPHANED, false,
                                     __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        pml_request_release(request);
    return OMPI_SUCCESS;
}

static int cancel(ompi_request_t *handle, int unused) {
    (void)unused;
    pml_request_t *request = (pml_request_t *)handle;
    if (REQUEST_COMPLETE(handle) || pml_cancel_stranded(request)) return OMPI_SUCCESS;
    pml_worker_t *home = pml_home_of(handle);
    tagwire_status status = tagwire_request_cancel(home->worker, &request->native);
    /* The peer was lost first, and another thread may be about to strand the request. */
    while (status == TAGWIRE_OK && !pml_cancel_stranded(request) && !request->called_back &&
           !REQUEST_COMPLETE(handle) &&
           tagwire_request_status(&request->native) == TAGWIRE_ERROR_PEER_LOST)
        pml_progress_worker(home);
    return status == TAGWIRE_OK ? OMPI_SUCCESS : pml_error(status);
}

static __attribute__((noinline)) void release_data(pml_request_t *request) {
    pml_packer_free(request->packer);
    if (request->attached_space) {
        mca_pml_base_bsend_request_free(request->attached_space);
        __atomic_sub_fetch(&pml_tally.buffered, 1, __ATOMIC_RELAXED);
    }
    request->packer = request->attached_space = NULL;
}

/* Returns whether the callback has taken the request over. */
static __attribute__((noinline)) bool call_back(pml_request_t *request) {
    ompi_request_complete_fn_t callback = request->mpi.req_complete_cb;
    request->mpi.req_complete_cb = NULL;
    request->called_back = request->needs_reset = true;
    return callback(&request->mpi) != 0;
}

static __attribute__((noinline)) void tell_waiter(pml_request_t *request, void *waiter, int error) {
    if (waiter != REQUEST_ORPHANED) {
        if (waiter != REQUEST_PENDING) wait_sync_update(waiter, 1, error);
    } else if (!closed) {
        pml_request_release(request);
    }
    if (error) __atomic_add_fetch(&pml_tally.failures, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&pml_tally.watchers, __ATOMIC_SEQ_CST))
        __atomic_add_fetch(&pml_tally.completions, 1, __ATOMIC_SEQ_CST);
}

/* As ompi_request_complete, with one more state, and atomic only where there are threads. */
static inline void mark_complete(pml_request_t *request, int error) {
    void *waiter = (void *)request->mpi.req_complete;
    if (pml.threads)
        waiter = (void *)__atomic_exchange_n(&request->mpi.req_complete, REQUEST_COMPLETED,
                                             __ATOMIC_SEQ_CST);
    else
        request->mpi.req_complete = REQUEST_COMPLETED;
    if (OPAL_UNLIKELY(waiter != REQUEST_PENDING || error ||
                      __atomic_load_n(&pml_tally.watchers, __ATOMIC_SEQ_CST)))
        tell_waiter(request, waiter, error);
}

__attribute__((noinline)) void pml_request_complete(pml_request_t *request, int error) {
    if (request->packer || request->attached_space) release_data(request);
    request->mpi.req_status.MPI_ERROR = error;
    if (!request->mpi.req_complete_cb || !call_back(request)) mark_complete(request, error);
}

static __attribute__((noinline)) void complete_general(pml_request_t *request) {
    if (closed) return;
    bool is_orphaned = request->mpi.req_complete == REQUEST_ORPHANED;
    if (pml_strand(request)) {
        if (is_orphaned) pml_cancel_stranded(request);
        return;
    }
    const tagwire_result *result = &request->native.result;
    int error = MPI_SUCCESS;
    if (result->status != TAGWIRE_OK && result->status != TAGWIRE_ERROR_CANCELLED)
        error = pml_error_of(request);
    pml_set_status(&request->mpi.req_status, result, request->capacity);
    pml_request_complete(request, error);
}

static inline void on_completion(tagwire_request *native) {
    pml_request_t *request = (pml_request_t *)((char *)native - offsetof(pml_request_t, native));
    if (OPAL_UNLIKELY(native->result.status != TAGWIRE_OK ||
                      ((uintptr_t)request->packer | (uintptr_t)request->attached_space |
                       (uintptr_t)request->mpi.req_complete_cb)))
        return complete_general(request);
    pml_set_status(&request->mpi.req_status, &native->result, SIZE_MAX);
    mark_complete(request, MPI_SUCCESS);
}

static __attribute__((noinline)) void end_at_start(pml_request_t *request, tagwire_status status) {
    /* A send that is done at once, and a call that fails outright, may leave no result. */
    if (request->capacity != SIZE_MAX && status == TAGWIRE_ERROR_TRUNCATED)
        pml_set_status(&request->mpi.req_status, &request->native.result, request->capacity);
    else
        request->mpi.req_status = ompi_status_empty;
    pml_request_complete(request, status == TAGWIRE_OK ? MPI_SUCCESS : pml_error(status));
}

inline void pml_request_started(pml_request_t *request, tagwire_status status) {
    if (OPAL_LIKELY(status == TAGWIRE_PENDING)) return;
    if (status == TAGWIRE_OK && request->capacity != SIZE_MAX)
        on_completion(&request->native);
    else
        end_at_start(request, status);
}

pml_request_t *pml_request_allocate(void) {
    pml_request_t *request = calloc(1, sizeof *request);
    if (!request) return NULL;
    OBJ_CONSTRUCT(&request->mpi, ompi_request_t);
    request->mpi.req_type = OMPI_REQUEST_PML;
    request->mpi.req_start = pml_start;
    request->mpi.req_free = pml_request_free;
    request->mpi.req_cancel = cancel;
    request->native.callback = on_completion;
    return request;
}

inline void pml_request_prepare(pml_request_t *request, ompi_communicator_t *comm) {
    request->mpi.req_mpi_object.comm = comm;
    request->mpi.req_state = OMPI_REQUEST_ACTIVE;
    request->mpi.req_complete = REQUEST_PENDING;
    /* Open MPI's error path frees any request that has an error, complete or not. */
    request->mpi.req_status.MPI_ERROR = MPI_SUCCESS;
}

inline void pml_request_hold_comm(pml_request_t *request) {
    ompi_communicator_t *comm = request->mpi.req_mpi_object.comm;
    /* The predefined communicators outlive every request. */
    if (!OMPI_COMM_IS_INTRINSIC(comm)) OBJ_RETAIN(comm);
}

inline void pml_request_activate(pml_request_t *request, ompi_communicator_t *comm) {
    pml_request_prepare(request, comm);
    pml_request_hold_comm(request);
}

inline pml_request_t *pml_request_new(ompi_communicator_t *comm) {
    pml_request_t *request = pml_pool_try_take();
    if (OPAL_LIKELY(request) || (request = pml_pool_take())) pml_request_activate(request, comm);
    return request;
}

static int forget(ompi_request_t **handle) {
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

int pml_requests_open(void) {
    closed = false;
    OBJ_CONSTRUCT(&pml_sent_request, ompi_request_t);
    /* Only requests of this type may be waited for together with any session's. */
    pml_sent_request.req_type = OMPI_REQUEST_NULL;
    pml_sent_request.req_state = OMPI_REQUEST_ACTIVE;
    pml_sent_request.req_status =
        (ompi_status_public_t){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
    pml_sent_request.req_free = forget;
    pml_sent_request.req_mpi_object.comm = MPI_COMM_WORLD;
    return pml_pools_open();
}

void pml_requests_close(void) {
    closed = true;
    pml_pools_close();
}
