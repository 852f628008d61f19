/* Receives and probes. */
#include "request.h"
#include "selector.h"

#include "ompi/message/message.h"

static __attribute__((noinline)) tagwire_status
post_laid_out(tagwire_worker *worker, const tagwire_selector *selector, void *buffer, size_t count,
              ompi_datatype_t *type, tagwire_request *native, pml_packer_t **packer) {
    pml_layout_t layout;
    *packer = pml_describe(&layout, buffer, count, type, false);
    return tagwire_receive_data(worker, selector, &layout.data, native);
}

static __attribute__((cold, noinline)) void sender_is_lost(pml_request_t *request,
                                                           const tagwire_selector *selector) {
    request->native.result =
        (tagwire_result){selector->key, selector->endpoint, .status = TAGWIRE_ERROR_PEER_LOST};
    if (!pml_strand(request)) pml_request_started(request, TAGWIRE_ERROR_PEER_LOST);
}

/* Takes the answer of the call that posted a receive. */
static inline void posted(pml_request_t *request, const tagwire_selector *selector,
                          tagwire_status status) {
    if (OPAL_LIKELY(status == TAGWIRE_PENDING)) return;
    if (OPAL_UNLIKELY(status == TAGWIRE_ERROR_PEER_LOST)) return sender_is_lost(request, selector);
    pml_request_started(request, status);
}

void pml_start_receive(pml_request_t *request, const pml_operation_t *receive) {
    tagwire_selector selector;
    ompi_communicator_t *comm = request->mpi.req_mpi_object.comm;
    if (!make_selector(&selector, comm, receive->rank, receive->tag)) {
        request->mpi.req_status = ompi_status_empty;
        return pml_request_complete(request, MPI_ERR_OTHER);
    }
    request->capacity = pml_length_of(receive->type, receive->count);
    posted(request, &selector,
           pml_is_contiguous(receive->type, receive->count)
               ? tagwire_receive(pml_comm(comm)->worker, &selector,
                                 pml_start_of(receive->buffer, receive->type), request->capacity,
                                 &request->native)
               : post_laid_out(pml_comm(comm)->worker, &selector, receive->buffer, receive->count,
                               receive->type, &request->native, &request->packer));
}

/* A receive that cannot start fails its call, as a send does. Open MPI 4.1 would overlook the error
 * in a request while it makes a communicator, and try again for ever. */
static __attribute__((noinline)) int error_at_start(ompi_request_t **handle) {
    int error = pml_error_so_far(*handle);
    if (error != MPI_ERR_OTHER) return OMPI_SUCCESS;
    pml_request_free(handle);
    return error;
}

static __attribute__((noinline)) int irecv_general(void *buffer, size_t count,
                                                   ompi_datatype_t *type, int rank, int tag,
                                                   ompi_communicator_t *comm,
                                                   ompi_request_t **handle) {
    pml_request_t *request = pml_request_new(comm);
    if (!request) return MPI_ERR_NO_MEM;
    *handle = &request->mpi;
    pml_start_receive(request, &(pml_operation_t){buffer, count, type, rank, tag, false, 0});
    return error_at_start(handle);
}

__attribute__((flatten)) int pml_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank,
                                       int tag, ompi_communicator_t *comm,
                                       ompi_request_t **handle) {
    tagwire_selector selector;
    pml_request_t *request;
    if (OPAL_UNLIKELY(!select_known(&selector, comm, rank, tag) ||
                      !pml_is_contiguous(type, count) || !(request = pml_pool_try_take())))
        return irecv_general(buffer, count, type, rank, tag, comm, handle);
    void *start = pml_start_of(buffer, type);
    size_t capacity = pml_length_of(type, count);
    pml_request_activate(request, comm);
    *handle = &request->mpi;
    request->capacity = capacity;
    tagwire_status status =
        tagwire_receive(pml_comm(comm)->worker, &selector, start, capacity, &request->native);
    posted(request, &selector, status);
    return OPAL_LIKELY(status >= 0) ? OMPI_SUCCESS : error_at_start(handle);
}

/* Sets a blocking receive's status, and gives its MPI error class. */
static inline int received(tagwire_status outcome, const tagwire_result *result, size_t capacity,
                           ompi_status_public_t *status) {
    if (status != MPI_STATUS_IGNORE &&
        (outcome == TAGWIRE_OK || outcome == TAGWIRE_ERROR_TRUNCATED))
        pml_set_status(status, result, capacity);
    return OPAL_LIKELY(outcome == TAGWIRE_OK) ? OMPI_SUCCESS : pml_error(outcome);
}

/* Receives a short message of a derived type, and releases its map. */
static int recv_short_packed(tagwire_worker *worker, const tagwire_selector *selector,
                             pml_typemap_t *map, void *buffer, size_t capacity,
                             ompi_status_public_t *status) {
    _Alignas(64) char packed[PML_SHORT_PACKED];
    tagwire_result result;
    pml_cursor_t cursor = pml_cursor_at(map, buffer);
    tagwire_status outcome =
        tagwire_receive_blocking(worker, selector, packed, capacity, TAGWIRE_FOREVER, &result);
    if (outcome == TAGWIRE_OK || outcome == TAGWIRE_ERROR_TRUNCATED)
        pml_scatter(&cursor, packed, result.length < capacity ? result.length : capacity);
    pml_typemap_release(map);
    return received(outcome, &result, capacity, status);
}

static __attribute__((noinline)) int recv_general(void *buffer, size_t count, ompi_datatype_t *type,
                                                  int rank, int tag, ompi_communicator_t *comm,
                                                  ompi_status_public_t *status) {
    tagwire_selector selector;
    if (!make_selector(&selector, comm, rank, tag)) return MPI_ERR_OTHER;
    size_t capacity = pml_length_of(type, count);
    pml_typemap_t *map = pml_short_typemap(&(pml_buffer_t){buffer, count, type});
    if (map)
        return recv_short_packed(pml_comm(comm)->worker, &selector, map, buffer, capacity, status);
    tagwire_request native;
    native.callback = NULL;
    pml_packer_t *packer;
    tagwire_status outcome =
        post_laid_out(pml_comm(comm)->worker, &selector, buffer, count, type, &native, &packer);
    if (outcome == TAGWIRE_PENDING) outcome = pml_wait_native(pml_comm(comm)->worker, &native);
    pml_packer_free(packer);
    return received(outcome, &native.result, capacity, status);
}

int pml_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
             ompi_communicator_t *comm, ompi_status_public_t *status) {
    tagwire_selector selector;
    if (OPAL_UNLIKELY(!select_known(&selector, comm, rank, tag) || !pml_is_contiguous(type, count)))
        return recv_general(buffer, count, type, rank, tag, comm, status);
    size_t capacity = pml_length_of(type, count);
    tagwire_result result;
    tagwire_status outcome =
        tagwire_receive_blocking(pml_comm(comm)->worker, &selector, pml_start_of(buffer, type),
                                 capacity, TAGWIRE_FOREVER, &result);
    return received(outcome, &result, capacity, status);
}

/* Does every kind of probe. `message` is null unless it is a matched one. */
static inline __attribute__((always_inline)) int probe(int rank, int tag, ompi_communicator_t *comm,
                                                       uint64_t timeout, int *found,
                                                       ompi_message_t **message,
                                                       ompi_status_public_t *status) {
    tagwire_selector selector;
    *found = 0;
    if (!make_selector(&selector, comm, rank, tag)) return MPI_ERR_OTHER;
    /* The handle is made first, so that no message is taken and then lost. */
    if (message && !(*message = ompi_message_alloc())) return MPI_ERR_NO_MEM;
    tagwire_result result;
    tagwire_message taken;
    tagwire_status outcome =
        tagwire_probe(pml_comm(comm)->worker, &selector, timeout, &result, message ? &taken : NULL);
    if (outcome != TAGWIRE_OK) {
        if (message) {
            ompi_message_return(*message);
            *message = MPI_MESSAGE_NULL;
        }
        if (OPAL_UNLIKELY(outcome != TAGWIRE_ERROR_TIMED_OUT)) {
            if (timeout || !pml_may_have_left(outcome, comm, rank)) return pml_error(outcome);
            /* A probe that fails has made no progress. */
            pml_progress_worker(pml_comm(comm)->home);
        }
        pml_poll_others(pml_comm(comm)->home, false);
        return OMPI_SUCCESS;
    }
    *found = 1;
    if (status != MPI_STATUS_IGNORE) pml_set_status(status, &result, SIZE_MAX);
    if (message) {
        OBJ_RETAIN(comm);
        (*message)->comm = comm;
        (*message)->req_ptr = (void *)(uintptr_t)taken;
        (*message)->peer = (int)result.key.high;
        (*message)->count = result.length;
    }
    return OMPI_SUCCESS;
}

int pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found,
               ompi_status_public_t *status) {
    return probe(rank, tag, comm, 0, found, NULL, status);
}

int pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return probe(rank, tag, comm, TAGWIRE_FOREVER, &(int){0}, NULL, status);
}

int pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                ompi_status_public_t *status) {
    return probe(rank, tag, comm, 0, found, message, status);
}

int pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               ompi_status_public_t *status) {
    return probe(rank, tag, comm, TAGWIRE_FOREVER, &(int){0}, message, status);
}

int pml_imrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
               ompi_request_t **handle) {
    ompi_communicator_t *comm = (*message)->comm;
    tagwire_message taken = (uintptr_t)(*message)->req_ptr;
    pml_request_t *request = pml_request_new(comm);
    if (!request) return MPI_ERR_NO_MEM;
    OBJ_RELEASE(comm);
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    *handle = &request->mpi;

    pml_layout_t layout;
    request->capacity = pml_length_of(type, count);
    request->packer = pml_describe(&layout, buffer, count, type, false);
    pml_request_started(request, tagwire_receive_message(pml_comm(comm)->worker, taken,
                                                         &layout.data, &request->native));
    return OMPI_SUCCESS;
}

int pml_mrecv(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **message,
              ompi_status_public_t *status) {
    ompi_request_t *request;
    int error = pml_imrecv(buffer, count, type, message, &request);
    if (error) return error;
    error = ompi_request_wait(&request, status);
    /* A wait keeps a failed request for the error handler, which this call runs without one. */
    if (error) ompi_request_free(&request);
    return error;
}

void pml_discard_messages(const ompi_communicator_t *comm) {
    const tagwire_selector all = {pml_context(comm), {UINT64_MAX << 32, UINT64_MAX << 32}, 0};
    const tagwire_data nowhere = {.size = sizeof nowhere};
    tagwire_result result;
    tagwire_message taken;
    while (tagwire_probe(pml_comm(comm)->worker, &all, 0, &result, &taken) == TAGWIRE_OK) {
        /* A session has no MPI_COMM_WORLD. */
        pml_request_t *request = pml_request_new(MPI_COMM_NULL);
        if (!request) return;
        request->capacity = 0;
        pml_request_started(request, tagwire_receive_message(pml_comm(comm)->worker, taken,
                                                             &nowhere, &request->native));
        pml_request_free(&(ompi_request_t *){&request->mpi});
    }
}
