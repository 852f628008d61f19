/* Open MPI's local copies, and the buffer of buffered sends. With these, MPI_Pack and its kin take
 * device buffers, and so does every collective of Open MPI's own that only moves data. */
#include "device.h"

#include "opal/datatype/opal_convertor.h"

/* A job that lost LD_PRELOAD has no hooks. */
#pragma weak tagwire_set_hooks

static pml_buffer_t bytes(const void *start, size_t length) {
    return (pml_buffer_t){start, length, MPI_PACKED};
}

/* Converts on host copies, which serves external32 and a conversion in several calls. */
static int32_t convert_staged(convert_t *stock, opal_convertor_t *convertor, pml_buffer_t typed,
                              struct iovec *packed, size_t *length, bool packing) {
    pml_staging_t staging;
    pml_buffer_t flat = bytes(packed->iov_base, packed->iov_len);
    if (pml_stage(&staging, packing ? typed : flat, packing ? flat : typed)) return -1;
    struct iovec copy = {(packing ? staging.output : staging.input).start, packed->iov_len};
    convertor->pBaseBuf = (packing ? staging.input : staging.output).start;
    int32_t result = stock(convertor, &copy, &(uint32_t){1}, length);
    convertor->pBaseBuf = (unsigned char *)typed.start;
    packed->iov_len = copy.iov_len;
    return pml_unstage(&staging, result < 0 ? MPI_ERR_TYPE : MPI_SUCCESS) ? -1 : result;
}

static int32_t convert(convert_t *stock, opal_convertor_t *convertor, struct iovec *packed,
                       uint32_t *count, size_t *length, bool packing) {
    pml_buffer_t typed = {convertor->pBaseBuf, convertor->count,
                          (ompi_datatype_t *)convertor->pDesc};
    /* A caller with no room of its own wants pointers into the buffer, and gets no copy. */
    if (convertor->flags & CONVERTOR_COMPLETED || !*count || !packed->iov_base)
        return stock(convertor, packed, count, length);
    pml_buffer_t flat = bytes(packed->iov_base, packed->iov_len);
    if (!pml_is_cuda_buffer(&typed) && !pml_is_cuda_buffer(&flat))
        return stock(convertor, packed, count, length);
    /* The convertor may fill fewer pieces than it is given. */
    *count = 1;
    if (convertor->bConverted || packed->iov_len < convertor->local_size ||
        !(convertor->flags & CONVERTOR_HOMOGENEOUS))
        return convert_staged(stock, convertor, typed, packed, length, packing);
    flat.count = convertor->local_size;
    if (packing ? pml_copy_by_message(&typed, &flat) : pml_copy_by_message(&flat, &typed))
        return -1;
    *length = packed->iov_len = convertor->bConverted = convertor->local_size;
    convertor->flags |= CONVERTOR_COMPLETED;
    return 1;
}

static int32_t pack(convert_t *stock, void *convertor, struct iovec *packed, uint32_t *count,
                    size_t *length) {
    return convert(stock, convertor, packed, count, length, true);
}

static int32_t unpack(convert_t *stock, void *convertor, struct iovec *packed, uint32_t *count,
                      size_t *length) {
    return convert(stock, convertor, packed, count, length, false);
}

static int32_t copy_same(copy_same_t *stock, void *type, int32_t count, char *to, char *from) {
    pml_buffer_t source = {from, count, type}, target = {to, count, type};
    if (to == from || !(pml_is_cuda_buffer(&source) || pml_is_cuda_buffer(&target)))
        return stock(type, count, to, from);
    return pml_copy_by_message(&source, &target) ? OPAL_ERROR : OPAL_SUCCESS;
}

static int32_t copy(copy_t *stock, const void *from, int32_t from_count, void *from_type, void *to,
                    int32_t to_count, void *to_type) {
    pml_buffer_t source = {from, from_count, from_type}, target = {to, to_count, to_type};
    if (!pml_is_cuda_buffer(&source) && !pml_is_cuda_buffer(&target))
        return stock(from, from_count, from_type, to, to_count, to_type);
    return pml_copy_by_message(&source, &target);
}

/* Open MPI keeps its allocator's records in the attached buffer, so it gets host memory instead. */
static struct {
    void *on_device, *on_host;
} attached;

static int attach(attach_t *stock, void *buffer, int size) {
    if (size <= 0 || !pml_is_on_device(buffer)) return stock(buffer, size);
    void *on_host = malloc(size);
    int error = on_host ? stock(on_host, size) : MPI_ERR_NO_MEM;
    if (error)
        free(on_host);
    else
        attached.on_device = buffer, attached.on_host = on_host;
    return error;
}

static void free_attached(void) {
    free(attached.on_host);
    attached.on_host = NULL;
}

static int detach(detach_t *stock, void *buffer, int *size) {
    int error = stock(buffer, size);
    /* MPI_Finalize detaches with no place for the address. */
    if (!error && buffer && attached.on_host && *(void **)buffer == attached.on_host) {
        *(void **)buffer = attached.on_device;
        free_attached();
    }
    return error;
}

void pml_install_hooks(void) {
    static const hooks_t hooks = {pack, unpack, copy_same, copy, attach, detach, pml_open_file};
    if (pml.has_cuda && tagwire_set_hooks) tagwire_set_hooks(&hooks);
}

void pml_remove_hooks(void) {
    if (tagwire_set_hooks) tagwire_set_hooks(NULL);
    pml_staging_close();
    free_attached();
}
