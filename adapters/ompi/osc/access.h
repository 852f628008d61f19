/* What puts, gets and accumulates share: their layouts and their requests. */
#ifndef OSC_TAGWIRE_ACCESS_H
#define OSC_TAGWIRE_ACCESS_H

#include "osc.h"

/* Items of a datatype at a displacement of a target. */
typedef struct {
    int rank;
    ptrdiff_t displacement;
    int count;
    ompi_datatype_t *type;
} osc_target_t;

/* Where `length` bytes at a displacement are in the target's region, if they are in its part. */
static inline bool osc_offset(const osc_peer_t *peer, ptrdiff_t displacement, ptrdiff_t first,
                              uint64_t length, uint64_t *offset) {
    int64_t start;
    if (__builtin_mul_overflow(displacement, (int64_t)peer->unit, &start) ||
        __builtin_add_overflow(start, first, &start) || (uint64_t)start > peer->size ||
        length > peer->size - start)
        return false;
    *offset = peer->data_offset + start;
    return true;
}

/* layout.c */

/* These describe the first `length` bytes. Once the access has started, or after an error, the
 * layout is given to osc_forget. The location also makes the target ready, and checks its range. */
int osc_describe(pml_layout_t *layout, const pml_buffer_t *buffer, size_t length, bool is_source);
int osc_locate(tagwire_location *location, pml_layout_t *layout, osc_window_t *window,
               const osc_target_t *target, size_t length);
/* Waits for an access that packs an accelerator's memory. Returns `error`, or else that wait's. */
int osc_forget(osc_window_t *window, pml_layout_t *layout, int error);

/* request.c */

/* The record for an access that is about to start, or null without memory. */
tagwire_request *osc_request_new(ompi_win_t *win);
/* Takes how the start went, and gives the MPI request unless there is an error. */
int osc_request_started(tagwire_request *native, int error, bool is_pending,
                        ompi_request_t **handle);

/* transfer.c */

/* With a null `native` the access is left to a flush. `is_pending` is set where it is. */
int osc_transfer(osc_window_t *window, bool is_put, const pml_buffer_t *origin,
                 const osc_target_t *target, tagwire_request *native, bool *is_pending);

#define OSC_ORIGIN(qualifier) qualifier void *origin, int origin_count, ompi_datatype_t *origin_type
#define OSC_RESULT void *result, int result_count, ompi_datatype_t *result_type
#define OSC_TARGET int rank, ptrdiff_t displacement, int count, ompi_datatype_t *type

int osc_put(OSC_ORIGIN(const), OSC_TARGET, ompi_win_t *win);
int osc_get(OSC_ORIGIN(), OSC_TARGET, ompi_win_t *win);
int osc_rput(OSC_ORIGIN(const), OSC_TARGET, ompi_win_t *win, ompi_request_t **handle);
int osc_rget(OSC_ORIGIN(), OSC_TARGET, ompi_win_t *win, ompi_request_t **handle);

/* accumulate.c */

int osc_accumulate(OSC_ORIGIN(const), OSC_TARGET, MPI_Op op, ompi_win_t *win);
int osc_get_accumulate(OSC_ORIGIN(const), OSC_RESULT, OSC_TARGET, MPI_Op op, ompi_win_t *win);
int osc_raccumulate(OSC_ORIGIN(const), OSC_TARGET, MPI_Op op, ompi_win_t *win,
                    ompi_request_t **handle);
int osc_rget_accumulate(OSC_ORIGIN(const), OSC_RESULT, OSC_TARGET, MPI_Op op, ompi_win_t *win,
                        ompi_request_t **handle);
int osc_fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
                     ptrdiff_t displacement, MPI_Op op, ompi_win_t *win);
int osc_compare_and_swap(const void *origin, const void *expected, void *result,
                         ompi_datatype_t *type, int rank, ptrdiff_t displacement, ompi_win_t *win);

#endif
