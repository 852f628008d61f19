/* Receives from a rank that has left.
 *
 * MPI lets a rank end while another still probes for it, or has a receive posted that it will
 * cancel. Tagwire fails both as soon as the peer is gone. Here such a receive is stranded instead:
 * it stays pending for MPI until it is cancelled or freed, and fails only in a wait that nothing
 * else could end. */
#include "request.h"

#include "opal/util/output.h"

enum { SECONDS_BEFORE_NOTICE = 5 };

/* The ranks of one MPI_COMM_WORLD wait for each other in MPI_Finalize, so until then one that is
 * lost has died. Ranks of a session or of another job wait for nobody. */
bool pml_may_have_left(tagwire_status status, const ompi_communicator_t *comm, int rank) {
    if (status != TAGWIRE_ERROR_PEER_LOST || comm == MPI_COMM_NULL || rank < 0) return false;
    int state = ompi_mpi_state;
    return (state != OMPI_MPI_STATE_INIT_COMPLETED && state != OMPI_MPI_STATE_FINALIZE_STARTED) ||
           pml_is_of_another_job(comm, rank);
}

bool pml_strand(pml_request_t *request) {
    const tagwire_result *result = &request->native.result;
    /* A collective has a negative tag and cannot be cancelled. Only a match gives a length. */
    if (request->capacity == SIZE_MAX || result->length || (int)result->key.low < 0 ||
        !pml_may_have_left(result->status, request->mpi.req_mpi_object.comm, (int)result->key.high))
        return false;
    request->stranded_at = time(NULL);
    /* Pairs with the exchange in take_over, and with wait_for_some as a completion does. */
    __atomic_store_n(&request->mpi.req_type, OMPI_REQUEST_NULL, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&pml_tally.completions, 1, __ATOMIC_SEQ_CST);
    return true;
}

/* True for the one caller that is to complete the request. */
static bool take_over(pml_request_t *request) {
    return pml_is_stranded(&request->mpi) &&
           __atomic_exchange_n(&request->mpi.req_type, OMPI_REQUEST_PML, __ATOMIC_SEQ_CST) !=
               OMPI_REQUEST_PML;
}

bool pml_cancel_stranded(pml_request_t *request) {
    if (!take_over(request)) return false;
    request->mpi.req_status = ompi_status_empty;
    request->mpi.req_status._cancelled = true;
    pml_request_complete(request, MPI_SUCCESS);
    /* Another thread may sleep in a wait for it. */
    pml_wake_all();
    return true;
}

void pml_wait_for_stranded(pml_request_t *request) {
    static bool has_said;
    const tagwire_result *result = &request->native.result;
    if (!pml.threads && take_over(request)) {
        pml_set_status(&request->mpi.req_status, result, 0);
        pml_request_complete(request, pml_error_of(request));
    } else if (time(NULL) - request->stranded_at > SECONDS_BEFORE_NOTICE &&
               !__atomic_exchange_n(&has_said, true, __ATOMIC_RELAXED)) {
        opal_output(
            0,
            "tagwire: rank %u waits for a message from rank %d of its communicator, which has "
            "ended; only another thread's MPI_Cancel can end that wait",
            (unsigned)OMPI_PROC_MY_NAME->vpid, (int)result->key.high);
    }
}
