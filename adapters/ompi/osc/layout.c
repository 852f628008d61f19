/* Both sides of an access as Tagwire's layouts. An irregular datatype becomes a list of runs, so
 * nothing refers to it once the call has returned. */
#include "access.h"

#include "opal/util/output.h"

_Static_assert(sizeof(tagwire_iovec) == sizeof(struct iovec) &&
                   sizeof(tagwire_iovec) == sizeof(tagwire_span),
               "a run from address zero is a span");

static int describe(pml_layout_t *layout, const pml_buffer_t *buffer, size_t length) {
    size_t whole = pml_length_of(buffer->type, buffer->count);
    if (whole < length) return MPI_ERR_TRUNCATE;
    if (!pml_describe_regular(layout, buffer->start, buffer->count, buffer->type) ||
        (length && length < whole && layout->data.layout == TAGWIRE_LAYOUT_STRIDED))
        return pml_list_runs(&layout->data, buffer, length);
    if (length < whole) {
        layout->data.layout = TAGWIRE_LAYOUT_CONTIGUOUS;
        layout->data.length = length;
    }
    return MPI_SUCCESS;
}

int osc_describe(pml_layout_t *layout, const pml_buffer_t *buffer, size_t length, bool is_source) {
    if (pml_is_on_accelerator(buffer) && length <= pml_length_of(buffer->type, buffer->count)) {
        /* The layout keeps the packer, as its callbacks' argument. */
        pml_describe(layout, buffer->start, buffer->count, buffer->type, is_source);
        layout->data.length = length;
        return MPI_SUCCESS;
    }
    int error = describe(layout, buffer, length);
    return error || !pml_may_be_mixed(layout, buffer)
               ? error
               : pml_list_runs(&layout->data, buffer, length);
}

int osc_forget(osc_window_t *window, pml_layout_t *layout, int error) {
    free((void *)layout->data.iovec);
    if (OPAL_LIKELY(!layout->data.argument)) return error;
    int flushed = osc_finish(window, 0, TAGWIRE_FLUSH_LOCAL);
    pml_packer_free(layout->data.argument);
    return error ? error : flushed;
}

/* Gives where displacement zero of the datatype is, if all its items are in the target's part. */
static bool is_within(const osc_peer_t *peer, const osc_target_t *target, uint64_t *offset) {
    const opal_datatype_t *type = &target->type->super;
    ptrdiff_t last, first, end;
    if (__builtin_mul_overflow(target->count - 1, type->ub - type->lb, &last) ||
        __builtin_add_overflow(type->true_lb, last < 0 ? last : 0, &first) ||
        __builtin_add_overflow(type->true_ub, last > 0 ? last : 0, &end) ||
        !osc_offset(peer, target->displacement, first, (uint64_t)end - first, offset))
        return false;
    *offset -= first;
    return true;
}

int osc_locate(tagwire_location *location, pml_layout_t *layout, osc_window_t *window,
               const osc_target_t *target, size_t length) {
    const osc_peer_t *peer = &window->peers[target->rank];
    uint64_t offset = 0;
    int error = osc_enter(window, target->rank);
    if (error) return error;
    if (length && target->count && !is_within(peer, target, &offset)) {
        opal_output(
            0,
            "tagwire: an access at displacement %td reaches outside rank %d's window of %" PRIu64
            " bytes",
            target->displacement, target->rank, peer->size);
        return MPI_ERR_RMA_RANGE;
    }
    /* With the offset for an address, every run's address is its place in the region. */
    if ((error = describe(layout, &(pml_buffer_t){(void *)offset, target->count, target->type},
                          length)))
        return error;
    const tagwire_data *data = &layout->data;
    *location = (tagwire_location){sizeof *location,
                                   peer->data,
                                   (uintptr_t)data->start,
                                   data->layout,
                                   data->length,
                                   data->count,
                                   (const tagwire_span *)data->iovec,
                                   data->dimensions};
    return MPI_SUCCESS;
}
