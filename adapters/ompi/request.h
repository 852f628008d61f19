/* An MPI request around a Tagwire request. */
#ifndef PML_TAGWIRE_REQUEST_H
#define PML_TAGWIRE_REQUEST_H

#include "datatype.h"

#include <time.h>

/* What a persistent request does each time it is started. */
typedef struct {
    void *buffer;
    size_t count;
    ompi_datatype_t *type;
    int rank, tag;
    bool sending;
    mca_pml_base_send_mode_t mode;
} pml_operation_t;

typedef struct pml_pool pml_pool_t;

struct pml_request;

/* It begins what a request keeps for an operation that is no send or receive. */
typedef struct pml_hook {
    /* It starts a persistent request. */
    void (*start)(struct pml_request *request);
    void (*release)(struct pml_hook *hook);
} pml_hook_t;

typedef struct pml_request {
    ompi_request_t mpi;
    /* Open MPI takes a collective's request for an ompi_coll_base_nbc_request_t, and notes here the
     * datatypes and arrays that it holds for it. They are zero otherwise. */
    void *collective_room[PML_COLLECTIVE_WORDS];
    tagwire_request native;
    /* A receive's buffer, in bytes; SIZE_MAX in a send. */
    size_t capacity;
    /* These are null in the pool. */
    pml_packer_t *packer;
    void *attached_space;
    pml_operation_t *persistent;
    pml_hook_t *hook;
    /* Its req_complete_cb has been called, and may free it before it is marked complete. */
    bool called_back;
    /* It is persistent, has a hook or has been called back, so its release has more to undo. */
    bool needs_reset;
    pml_pool_t *pool;
    struct pml_request *next_pooled;
    /* See stranded.c. */
    time_t stranded_at;
} pml_request_t;

/* Counts that let a wait skip looking at a long array. Completions count only while watched. */
typedef struct {
    unsigned watchers, completions, failures;
    /* How many sends have space in the attached buffer. */
    unsigned buffered;
} pml_tally_t;

extern __attribute__((visibility("hidden"))) pml_tally_t pml_tally;
/* Stands for every send that was done at once. */
extern __attribute__((visibility("hidden"))) ompi_request_t pml_sent_request;

int pml_requests_open(void);
/* From here on, completions are ignored: what they would release is gone. */
void pml_requests_close(void);

/* Makes a request for a pool, or gives null without memory. */
pml_request_t *pml_request_allocate(void);
/* Gives a request that is active, pending and holds the communicator, or null without memory. */
pml_request_t *pml_request_new(ompi_communicator_t *comm);
/* Makes a request active and pending, in a way that needs no undoing. */
void pml_request_prepare(pml_request_t *request, ompi_communicator_t *comm);
/* Has a prepared request hold its communicator until it is released. */
void pml_request_hold_comm(pml_request_t *request);
/* Does both, and so makes a request from a pool into a new one. */
void pml_request_activate(pml_request_t *request, ompi_communicator_t *comm);
void pml_request_release(pml_request_t *request);
int pml_request_free(ompi_request_t **request);

/* Takes the answer of the call that started the request's operation. */
void pml_request_started(pml_request_t *request, tagwire_status status);
/* Gives the error of a request that has failed already, or else MPI_SUCCESS. */
static inline int pml_error_so_far(const ompi_request_t *handle) {
    return REQUEST_COMPLETE(handle) ? handle->req_status.MPI_ERROR : MPI_SUCCESS;
}
/* Completes a request that has no operation under way. */
void pml_request_complete(pml_request_t *request, int error);

/* pool.c */

int pml_pools_open(void);
void pml_pools_close(void);
/* Gives null where it would take more than a few instructions. */
pml_request_t *pml_pool_try_take(void);
/* Like pml_pool_try_take, and leaves the request in the pool. The thread may take it out with
 * pml_pool_take_peeked, before any other use of its pool. */
pml_request_t *pml_pool_peek(void);
void pml_pool_take_peeked(pml_request_t *request);
/* Gives null without memory. */
pml_request_t *pml_pool_take(void);
/* Any thread may call this. */
void pml_pool_put(pml_request_t *request);

/* stranded.c */

/* Whether a call's failure may mean only that the rank has ended in order. */
bool pml_may_have_left(tagwire_status status, const ompi_communicator_t *comm, int rank);
/* Strands a request if that is what its result calls for, and returns whether it did. */
bool pml_strand(pml_request_t *request);
/* Returns whether the request was stranded, and so is complete now. */
bool pml_cancel_stranded(pml_request_t *request);
/* For a wait that only this request can end. It fails it, unless another thread could cancel it. */
void pml_wait_for_stranded(pml_request_t *request);

static inline bool pml_is_own(const ompi_request_t *request) {
    return request->req_free == pml_request_free;
}

static inline bool pml_has_own_type(const ompi_request_t *request) {
    return OPAL_LIKELY(request->req_type == OMPI_REQUEST_PML);
}

/* The worker of one of the PML's requests. One that only drops a message has no communicator. */
static inline pml_worker_t *pml_home_of(const ompi_request_t *request) {
    const ompi_communicator_t *comm = request->req_mpi_object.comm;
    return pml.worker_count > 1 && comm->c_pml_comm ? pml_comm(comm)->home : pml_workers;
}

/* Gives the MPI error class of a request whose operation has failed. */
static inline int pml_error_of(const pml_request_t *request) {
    return pml_error(
        tagwire_result_explain(pml_home_of(&request->mpi)->worker, &request->native.result));
}

/* A stranded request has another type, so that waits find it by the check that they make anyway. */
static inline bool pml_is_stranded(const ompi_request_t *request) {
    return !pml_has_own_type(request) && pml_is_own(request);
}

/* These are in send.c and receive.c. An error becomes the request's. */
void pml_start_send(pml_request_t *request, const pml_operation_t *send);
void pml_start_receive(pml_request_t *request, const pml_operation_t *receive);

#endif
