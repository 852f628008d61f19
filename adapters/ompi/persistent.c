/* Persistent requests: the arguments are kept, and each start is an ordinary operation. */
#include "request.h"

static int create(pml_operation_t operation, ompi_communicator_t *comm, ompi_request_t **handle) {
    pml_operation_t *kept = malloc(sizeof *kept);
    pml_request_t *request = kept ? pml_request_new(comm) : NULL;
    if (!request) {
        free(kept);
        return MPI_ERR_NO_MEM;
    }
    OMPI_DATATYPE_RETAIN(operation.type);
    *kept = operation;
    request->persistent = kept;
    request->needs_reset = true;
    OMPI_REQUEST_INIT(&request->mpi, true);
    request->mpi.req_status = ompi_status_empty;
    *handle = &request->mpi;
    return OMPI_SUCCESS;
}

int pml_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                   ompi_request_t **handle) {
    return create((pml_operation_t){(void *)buffer, count, type, rank, tag, true, mode}, comm,
                  handle);
}

int pml_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                   ompi_communicator_t *comm, ompi_request_t **handle) {
    return create((pml_operation_t){buffer, count, type, rank, tag, false, 0}, comm, handle);
}

/* MPI_Start runs no error handler and MPI_Startall drops the result, so an error goes into its
 * request, for the wait to report. */
int pml_start(size_t count, ompi_request_t **handles) {
    for (size_t i = 0; i < count; i++) {
        pml_request_t *request = (pml_request_t *)handles[i];
        if (!request || request->mpi.req_type != OMPI_REQUEST_PML) continue;
        if (!request->mpi.req_persistent || !(REQUEST_COMPLETE(handles[i]) || request->called_back))
            return MPI_ERR_REQUEST;
        request->mpi.req_state = OMPI_REQUEST_ACTIVE;
        request->mpi.req_complete = REQUEST_PENDING;
        request->mpi.req_status.MPI_ERROR = MPI_SUCCESS;
        request->called_back = false;
        const pml_operation_t *operation = request->persistent;
        if (operation)
            (operation->sending ? pml_start_send : pml_start_receive)(request, operation);
        else
            request->hook->start(request);
    }
    return OMPI_SUCCESS;
}
