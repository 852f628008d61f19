/* The four send modes. A ready send is a standard one. */
#include "request.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

static inline bool is_plain(const pml_operation_t *send) {
    return send->mode != MCA_PML_BASE_SEND_SYNCHRONOUS &&
           pml_is_contiguous(send->type, send->count);
}

/* Sends a short message that can leave at once, in any mode but synchronous. Errors are left for
 * the full path to find again. */
static inline bool send_at_once(const pml_operation_t *send, const ompi_communicator_t *comm) {
    tagwire_endpoint endpoint = pml_known_endpoint(comm, send->rank);
    return OPAL_LIKELY(endpoint && is_plain(send)) &&
           tagwire_send(pml.worker, endpoint, pml_key(comm, comm->c_my_rank, send->tag),
                        pml_start_of(send->buffer, send->type),
                        pml_length_of(send->type, send->count), NULL) == TAGWIRE_OK;
}

/* Sends a copy from the attached buffer, under a request that nobody waits for. */
static int send_buffered(const pml_operation_t *send, ompi_communicator_t *comm) {
    size_t length = pml_length_of(send->type, send->count);
    void *space = length ? mca_pml_base_bsend_request_alloc_buf(length) : NULL;
    /* A failed try has made progress, which may have freed some. */
    if (length && !space && !(space = mca_pml_base_bsend_request_alloc_buf(length)))
        return MPI_ERR_BUFFER;
    pml_request_t *request = pml_request_new(comm);
    if (!request) {
        if (space) mca_pml_base_bsend_request_free(space);
        return MPI_ERR_NO_MEM;
    }
    request->attached_space = space;
    if (!length || pml_pack_all(space, send->buffer, send->count, send->type))
        pml_start_send(request, &(pml_operation_t){space, length, MPI_PACKED, send->rank, send->tag,
                                                   true, MCA_PML_BASE_SEND_STANDARD});
    else
        pml_request_complete(request, MPI_ERR_TYPE);
    ompi_request_t *handle = &request->mpi;
    int error = REQUEST_COMPLETE(handle) ? handle->req_status.MPI_ERROR : MPI_SUCCESS;
    pml_request_free(&handle);
    return error;
}

static tagwire_status launch(const pml_operation_t *send, const ompi_communicator_t *comm,
                             tagwire_endpoint endpoint, tagwire_request *native,
                             pml_packer_t **packer) {
    tagwire_key key = pml_key(comm, comm->c_my_rank, send->tag);
    if (is_plain(send))
        return tagwire_send(pml.worker, endpoint, key, pml_start_of(send->buffer, send->type),
                            pml_length_of(send->type, send->count), native);
    pml_layout_t layout;
    *packer = pml_describe(&layout, send->buffer, send->count, send->type, true);
    uint64_t flags = send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? TAGWIRE_SEND_SYNCHRONOUS : 0;
    return tagwire_send_data(pml.worker, endpoint, key, &layout.data, flags, native);
}

void pml_start_send(pml_request_t *request, const pml_operation_t *send) {
    ompi_communicator_t *comm = request->mpi.req_mpi_object.comm;
    tagwire_endpoint endpoint = pml_endpoint(comm, send->rank);
    request->capacity = SIZE_MAX;
    request->mpi.req_status = ompi_status_empty;
    if (!endpoint)
        pml_request_complete(request, MPI_ERR_OTHER);
    else if (send->mode == MCA_PML_BASE_SEND_BUFFERED)
        pml_request_complete(request, send_buffered(send, comm));
    else
        pml_request_started(request,
                            launch(send, comm, endpoint, &request->native, &request->packer));
}

static __attribute__((noinline)) int send_and_wait(const void *buffer, size_t count,
                                                   ompi_datatype_t *type, int rank, int tag,
                                                   mca_pml_base_send_mode_t mode,
                                                   ompi_communicator_t *comm) {
    const pml_operation_t send = {(void *)buffer, count, type, rank, tag, true, mode};
    if (mode == MCA_PML_BASE_SEND_BUFFERED) return send_buffered(&send, comm);
    tagwire_endpoint endpoint = pml_endpoint(comm, rank);
    if (!endpoint) return MPI_ERR_OTHER;
    tagwire_request native;
    native.callback = NULL;
    pml_packer_t *packer = NULL;
    tagwire_status status = launch(&send, comm, endpoint, &native, &packer);
    if (status == TAGWIRE_PENDING) status = pml_wait_native(pml.worker, &native);
    pml_packer_free(packer);
    return status == TAGWIRE_OK ? OMPI_SUCCESS : pml_error(status);
}

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    if (send_at_once(&(pml_operation_t){(void *)buffer, count, type, rank, tag, true, mode}, comm))
        return OMPI_SUCCESS;
    return send_and_wait(buffer, count, type, rank, tag, mode, comm);
}

static __attribute__((noinline)) int send_with_request(const void *buffer, size_t count,
                                                       ompi_datatype_t *type, int rank, int tag,
                                                       mca_pml_base_send_mode_t mode,
                                                       ompi_communicator_t *comm,
                                                       ompi_request_t **handle) {
    pml_request_t *request = pml_request_new(comm);
    if (!request) return MPI_ERR_NO_MEM;
    pml_start_send(request, &(pml_operation_t){(void *)buffer, count, type, rank, tag, true, mode});
    *handle = &request->mpi;
    int error = REQUEST_COMPLETE(*handle) ? request->mpi.req_status.MPI_ERROR : MPI_SUCCESS;
    if (error) pml_request_free(handle);
    return error;
}

int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    /* Collectives hang callbacks on their requests, so threads cannot share one there. */
    if ((tag >= 0 || !pml.threads) &&
        send_at_once(&(pml_operation_t){(void *)buffer, count, type, rank, tag, true, mode},
                     comm)) {
        *handle = &pml_sent_request;
        return OMPI_SUCCESS;
    }
    return send_with_request(buffer, count, type, rank, tag, mode, comm, handle);
}
