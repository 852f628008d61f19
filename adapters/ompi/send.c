/* The four send modes. A ready send is a standard one. */
#include "request.h"

#include "ompi/mca/pml/base/pml_base_bsend.h"

static inline bool is_plain(const pml_operation_t *send) {
    return send->mode != MCA_PML_BASE_SEND_SYNCHRONOUS &&
           pml_is_contiguous(send->type, send->count);
}

/* Whether a send is one call of tagwire_send and nothing else. The other modes come before these
 * two in Open MPI's list. */
static inline bool is_direct(const pml_operation_t *send, tagwire_endpoint endpoint) {
    _Static_assert(MCA_PML_BASE_SEND_SYNCHRONOUS < MCA_PML_BASE_SEND_READY &&
                       MCA_PML_BASE_SEND_BUFFERED < MCA_PML_BASE_SEND_READY &&
                       MCA_PML_BASE_SEND_STANDARD > MCA_PML_BASE_SEND_READY,
                   "the send modes have another order");
    return OPAL_LIKELY(endpoint && send->mode >= MCA_PML_BASE_SEND_READY) &&
           pml_is_contiguous(send->type, send->count);
}

static inline tagwire_status send_bytes(const pml_operation_t *send,
                                        const ompi_communicator_t *comm, tagwire_endpoint endpoint,
                                        tagwire_request *native) {
    return tagwire_send(pml_comm(comm)->worker, endpoint, pml_key(comm, comm->c_my_rank, send->tag),
                        pml_start_of(send->buffer, send->type),
                        pml_length_of(send->type, send->count), native);
}

/* Sends a copy from the attached buffer, under a request that nobody waits for. A message that can
 * leave at once needs no copy. */
static int send_buffered(const pml_operation_t *send, ompi_communicator_t *comm) {
    tagwire_endpoint endpoint = pml_known_endpoint(comm, send->rank);
    if (endpoint && is_plain(send) && send_bytes(send, comm, endpoint, NULL) == TAGWIRE_OK)
        return MPI_SUCCESS;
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
    __atomic_add_fetch(&pml_tally.buffered, space != NULL, __ATOMIC_RELAXED);
    if (!length || pml_pack_all(space, send->buffer, send->count, send->type))
        pml_start_send(request, &(pml_operation_t){space, length, MPI_PACKED, send->rank, send->tag,
                                                   true, MCA_PML_BASE_SEND_STANDARD});
    else
        pml_request_complete(request, MPI_ERR_TYPE);
    ompi_request_t *handle = &request->mpi;
    int error = pml_error_so_far(handle);
    pml_request_free(&handle);
    return error;
}

/* Sends a short message of a derived type if it can leave at once, and returns whether it has. */
static bool send_short_packed(const pml_operation_t *send, const ompi_communicator_t *comm,
                              tagwire_endpoint endpoint) {
    pml_typemap_t *map = pml_short_typemap(&(pml_buffer_t){send->buffer, send->count, send->type});
    if (!map) return false;
    _Alignas(64) char packed[PML_SHORT_PACKED];
    size_t length = pml_length_of(send->type, send->count);
    pml_cursor_t cursor = pml_cursor_at(map, send->buffer);
    pml_gather(&cursor, packed, length);
    pml_typemap_release(map);
    return tagwire_send(pml_comm(comm)->worker, endpoint, pml_key(comm, comm->c_my_rank, send->tag),
                        packed, length, NULL) == TAGWIRE_OK;
}

static tagwire_status launch(const pml_operation_t *send, const ompi_communicator_t *comm,
                             tagwire_endpoint endpoint, tagwire_request *native,
                             pml_packer_t **packer) {
    if (is_plain(send)) return send_bytes(send, comm, endpoint, native);
    bool is_synchronous = send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    if (!is_synchronous && send_short_packed(send, comm, endpoint)) return TAGWIRE_OK;
    tagwire_key key = pml_key(comm, comm->c_my_rank, send->tag);
    pml_layout_t layout;
    *packer = pml_describe(&layout, send->buffer, send->count, send->type, true);
    uint64_t flags = is_synchronous ? TAGWIRE_SEND_SYNCHRONOUS : 0;
    return tagwire_send_data(pml_comm(comm)->worker, endpoint, key, &layout.data, flags, native);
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

/* Takes the answer of the call that started a blocking send, and gives its MPI error class. */
static __attribute__((noinline)) int wait_for_send(tagwire_status status, tagwire_request *native,
                                                   const ompi_communicator_t *comm) {
    if (status == TAGWIRE_PENDING) status = pml_wait_native(pml_comm(comm)->worker, native);
    return status == TAGWIRE_OK ? OMPI_SUCCESS : pml_error(status);
}

static __attribute__((noinline)) int send_general(const void *buffer, size_t count,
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
    int error = wait_for_send(launch(&send, comm, endpoint, &native, &packer), &native, comm);
    pml_packer_free(packer);
    return error;
}

int pml_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    const pml_operation_t send = {(void *)buffer, count, type, rank, tag, true, mode};
    tagwire_endpoint endpoint = pml_known_endpoint(comm, rank);
    if (OPAL_UNLIKELY(!is_direct(&send, endpoint)))
        return send_general(buffer, count, type, rank, tag, mode, comm);
    tagwire_request native;
    native.callback = NULL;
    tagwire_status status = send_bytes(&send, comm, endpoint, &native);
    return OPAL_LIKELY(status == TAGWIRE_OK) ? OMPI_SUCCESS : wait_for_send(status, &native, comm);
}

/* Gives the caller a started request, unless its send has failed already. */
static inline int hand_over(pml_request_t *request, ompi_request_t **handle) {
    *handle = &request->mpi;
    int error = pml_error_so_far(*handle);
    if (error) pml_request_free(handle);
    return error;
}

static __attribute__((noinline)) int
isend_general(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    pml_request_t *request = pml_request_new(comm);
    if (!request) return MPI_ERR_NO_MEM;
    pml_start_send(request, &(pml_operation_t){(void *)buffer, count, type, rank, tag, true, mode});
    return hand_over(request, handle);
}

/* Takes a request out of its pool, since its send was not done at once. */
static __attribute__((noinline)) int keep_request(pml_request_t *request, tagwire_status status,
                                                  ompi_request_t **handle) {
    pml_pool_take_peeked(request);
    pml_request_hold_comm(request);
    pml_request_started(request, status);
    return hand_over(request, handle);
}

/* Most sends are done at once, so the request stays in its pool until the send turns out to need
 * it. It must be ready before the call, in which another thread may complete it. */
__attribute__((flatten)) int pml_isend(const void *buffer, size_t count, ompi_datatype_t *type,
                                       int rank, int tag, mca_pml_base_send_mode_t mode,
                                       ompi_communicator_t *comm, ompi_request_t **handle) {
    const pml_operation_t send = {(void *)buffer, count, type, rank, tag, true, mode};
    tagwire_endpoint endpoint = pml_known_endpoint(comm, rank);
    pml_request_t *request;
    /* Collectives hang callbacks on their requests, so threads cannot share pml_sent_request. */
    if (OPAL_UNLIKELY(!is_direct(&send, endpoint) || (tag < 0 && pml.threads) ||
                      !(request = pml_pool_peek())))
        return isend_general(buffer, count, type, rank, tag, mode, comm, handle);
    pml_request_prepare(request, comm);
    request->capacity = SIZE_MAX;
    tagwire_status status = send_bytes(&send, comm, endpoint, &request->native);
    if (OPAL_UNLIKELY(status != TAGWIRE_OK)) return keep_request(request, status, handle);
    *handle = &pml_sent_request;
    return OMPI_SUCCESS;
}
