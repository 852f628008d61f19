/* Completes Open MPI's own collectives one at a time.
 *
 * Open MPI takes each communicator that it is making one step on in every opal_progress. Where two
 * of their collectives end in one call, their next ones can start in another order than on other
 * ranks, and MPI_Comm_idup then hangs. So each gets the time to start its successor before the next
 * ends. */
#include "coll.h"

#include "opal/runtime/opal_progress.h"

/* The next collective starts within so many calls of opal_progress. */
enum { CALLS_A_TURN = 5 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pml_request_t *first, **end = &first;
/* It is zero between turns, and `progress` is registered while it is not. */
static int calls_left;

static void complete(pml_request_t *request) {
    pml_request_complete(request, request->mpi.req_status.MPI_ERROR);
}

static int progress(void) {
    pml_request_t *next = NULL;
    pthread_mutex_lock(&lock);
    if (calls_left > 0 && --calls_left == 0) {
        if ((next = first)) {
            calls_left = CALLS_A_TURN;
            if (!(first = next->next_pooled)) end = &first;
        } else {
            opal_progress_unregister(progress);
        }
    }
    pthread_mutex_unlock(&lock);
    if (next) complete(next);
    return 1;
}

void coll_complete_in_turn(pml_request_t *request, int error) {
    request->mpi.req_status.MPI_ERROR = error;
    request->next_pooled = NULL;
    pthread_mutex_lock(&lock);
    bool is_next = calls_left == 0;
    if (is_next) {
        calls_left = CALLS_A_TURN;
        opal_progress_register(progress);
    } else {
        *end = request;
        end = &request->next_pooled;
    }
    pthread_mutex_unlock(&lock);
    if (is_next) complete(request);
}

int coll_end_turns(void) {
    if (calls_left > 0) opal_progress_unregister(progress);
    calls_left = 0;
    first = NULL;
    end = &first;
    return OMPI_SUCCESS;
}
