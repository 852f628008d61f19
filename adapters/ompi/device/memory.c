/* Memory that is not the host's, and local copies where Open MPI's own code cannot touch it. */
#include "device.h"

void pml_find_devices(void) {
    pml.has_cuda = tagwire_worker_has_cuda(pml.worker);
    pml.has_accelerator = pml_accelerator_exists();
    pml.has_devices = pml.has_cuda || pml.has_accelerator;
    pml.fast_flags = pml.has_accelerator ? 0 : PML_GAPLESS;
}

static bool is_cudas(const void *pointer) {
    tagwire_memory memory = TAGWIRE_MEMORY_HOST;
    tagwire_memory_query(pml.worker, pointer, &memory);
    return memory != TAGWIRE_MEMORY_HOST;
}

bool pml_is_on_device(const void *pointer) {
    return (OPAL_UNLIKELY(pml.has_accelerator) && pml_accelerator_owns(pointer)) ||
           is_cudas(pointer);
}

bool pml_is_cuda_buffer(const pml_buffer_t *buffer) {
    if (!pml.has_cuda || !buffer->type || !pml_length_of(buffer->type, buffer->count)) return false;
    if (buffer->start != MPI_BOTTOM) return is_cudas(pml_start_of(buffer->start, buffer->type));
    /* Absolute addresses may each lie anywhere, but a page is of one kind. */
    tagwire_data runs;
    bool is_found = false;
    pml_list_runs(&runs, buffer, pml_length_of(buffer->type, buffer->count));
    uintptr_t asked = UINTPTR_MAX;
    for (size_t i = 0; i < runs.count && !is_found; i++) {
        uintptr_t page = (uintptr_t)runs.iovec[i].start / 4096;
        if (page != asked) is_found = is_cudas(runs.iovec[i].start);
        asked = page;
    }
    free((void *)runs.iovec);
    return is_found;
}

/* A message to this rank, under a context that no communicator has. */
int pml_copy_by_message(const pml_buffer_t *from, const pml_buffer_t *to) {
    tagwire_request receive = {0}, send = {0};
    tagwire_endpoint self = pml_process_endpoint(ompi_proc_local());
    if (!self) return MPI_ERR_OTHER;
    const tagwire_selector selector = {
        {UINT64_MAX, (uintptr_t)&receive}, {UINT64_MAX, UINT64_MAX}, self};
    pml_layout_t source, target;
    pml_packer_t *packer = pml_describe(&source, from->start, from->count, from->type, true);
    pml_packer_t *unpacker = pml_describe(&target, to->start, to->count, to->type, false);
    tagwire_status status = tagwire_receive_data(pml.worker, &selector, &target.data, &receive);
    if (status == TAGWIRE_PENDING) {
        status = tagwire_send_data(pml.worker, self, selector.key, &source.data, 0, &send);
        if (status == TAGWIRE_PENDING) status = pml_wait_native(pml.worker, &send);
        if (status != TAGWIRE_OK) tagwire_request_cancel(pml.worker, &receive);
        tagwire_status received = pml_wait_native(pml.worker, &receive);
        if (status == TAGWIRE_OK) status = received;
    }
    pml_packer_free(packer);
    pml_packer_free(unpacker);
    return status == TAGWIRE_OK ? MPI_SUCCESS : pml_error(status);
}
