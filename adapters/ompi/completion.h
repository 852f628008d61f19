/* What waits and tests share: how far a request is, and how the commonest kind ends. */
#ifndef PML_TAGWIRE_COMPLETION_H
#define PML_TAGWIRE_COMPLETION_H

#include "request.h"

/* Open MPI's own functions, which take every other ending. */
extern __attribute__((visibility("hidden"))) ompi_request_fns_t pml_stock_requests;

void pml_install_tests(void);

static inline bool is_complete(const ompi_request_t *request) {
    return __atomic_load_n(&request->req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED;
}

static inline bool is_active(const ompi_request_t *request) {
    return request->req_state != OMPI_REQUEST_INACTIVE;
}

static inline bool is_pending_here(const ompi_request_t *request) {
    return pml_has_own_type(request) && is_active(request) && !is_complete(request);
}

/* A set of workers has a bit for each. */
static inline uint32_t worker_bit(const pml_worker_t *home) {
    return UINT32_C(1) << (home - pml_workers);
}

/* Whether a complete request is ours, succeeded, and needs only to be freed. */
static inline bool needs_only_release(const ompi_request_t *request) {
    return request == &pml_sent_request || (pml_is_own(request) && !request->req_persistent &&
                                            request->req_status.MPI_ERROR == MPI_SUCCESS);
}

static inline void release_completed(ompi_request_t *request) {
    if (request != &pml_sent_request) pml_request_release((pml_request_t *)request);
}

/* Ends a request that needs only a release. */
static inline int end_request(ompi_request_t **handle, ompi_status_public_t *status) {
    ompi_request_t *request = *handle;
    if (status != MPI_STATUS_IGNORE) {
        /* The end of one request leaves MPI_ERROR alone. */
        status->MPI_SOURCE = request->req_status.MPI_SOURCE;
        status->MPI_TAG = request->req_status.MPI_TAG;
        status->_ucount = request->req_status._ucount;
        status->_cancelled = request->req_status._cancelled;
    }
    release_completed(request);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

#endif
