/* The requests of MPI_Rput and its kin. One that is done at once is Open MPI's empty request. */
#include "access.h"

typedef struct {
    ompi_request_t mpi;
    tagwire_request native;
    /* The program and the access, while each has a use for it. */
    int users;
} osc_request_t;

static osc_request_t *request_of(tagwire_request *native) {
    return (osc_request_t *)((char *)native - offsetof(osc_request_t, native));
}

static void release(osc_request_t *request, int users) {
    if (__atomic_sub_fetch(&request->users, users, __ATOMIC_ACQ_REL)) return;
    OMPI_REQUEST_FINI(&request->mpi);
    OBJ_DESTRUCT(&request->mpi);
    free(request);
}

static int free_request(ompi_request_t **handle) {
    release((osc_request_t *)*handle, 1);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static void on_completion(tagwire_request *native) {
    /* The worker is being destroyed, and Open MPI's tables are gone. */
    if (native->result.status == TAGWIRE_ERROR_CANCELLED) return;
    osc_request_t *request = request_of(native);
    request->mpi.req_status.MPI_ERROR =
        osc_error(tagwire_result_explain(pml.worker, &native->result));
    ompi_request_complete(&request->mpi, true);
    release(request, 1);
}

tagwire_request *osc_request_new(ompi_win_t *win) {
    osc_request_t *request = malloc(sizeof *request);
    if (!request) return NULL;
    OBJ_CONSTRUCT(&request->mpi, ompi_request_t);
    OMPI_REQUEST_INIT(&request->mpi, false);
    request->mpi.req_type = OMPI_REQUEST_WIN;
    request->mpi.req_state = OMPI_REQUEST_ACTIVE;
    request->mpi.req_status = ompi_status_empty;
    request->mpi.req_mpi_object.win = win;
    request->mpi.req_free = free_request;
    request->users = 2;
    /* MPI_Wait makes no progress on a window's own worker, so there the call itself waits. */
    request->native.callback = osc_window(win)->worker == pml.worker ? on_completion : NULL;
    return &request->native;
}

int osc_request_started(tagwire_request *native, int error, bool is_pending,
                        ompi_request_t **handle) {
    osc_request_t *request = request_of(native);
    if (is_pending && native->callback) {
        *handle = &request->mpi;
        return MPI_SUCCESS;
    }
    osc_window_t *window = osc_window(request->mpi.req_mpi_object.win);
    if (is_pending)
        error = osc_error(pml_wait_native(window->worker, native));
    else
        osc_skip_wait(window);
    release(request, 2);
    *handle = error ? MPI_REQUEST_NULL : &ompi_request_empty;
    return error;
}
