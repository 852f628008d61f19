/* Puts and gets. */
#include "access.h"

#include <string.h>

/* Tagwire can have the target help with a longer one. */
enum { LONGEST_COPY = 64 << 10 };

__attribute__((noinline)) int osc_transfer(osc_window_t *window, bool is_put,
                                           const pml_buffer_t *origin, const osc_target_t *target,
                                           tagwire_request *native, bool *is_pending) {
    size_t length = is_put ? pml_length_of(origin->type, origin->count)
                           : pml_length_of(target->type, target->count);
    pml_layout_t here = {0}, there = {0};
    tagwire_location location;
    int error = osc_locate(&location, &there, window, target, length);
    if (!error && length && !(error = osc_describe(&here, origin, length, is_put))) {
        tagwire_status status =
            is_put ? tagwire_put_data(window->worker, &location, &here.data, NULL, native)
                   : tagwire_get_data(window->worker, &location, &here.data, native);
        *is_pending = status == TAGWIRE_PENDING;
        error = osc_error(status);
    }
    error = osc_forget(window, &here, error);
    return osc_forget(window, &there, error);
}

static __attribute__((noinline)) int transfer_in_full(bool is_put, OSC_ORIGIN(const), OSC_TARGET,
                                                      ompi_win_t *win) {
    return osc_transfer(osc_window(win), is_put, &(pml_buffer_t){origin, origin_count, origin_type},
                        &(osc_target_t){rank, displacement, count, type}, NULL, &(bool){false});
}

/* The fast path is for the same run of bytes on both sides, within a target that is ready. */
static inline __attribute__((always_inline)) int transfer(bool is_put, OSC_ORIGIN(const),
                                                          OSC_TARGET, ompi_win_t *win) {
    const osc_window_t *window = osc_window(win);
    const osc_peer_t *peer = &window->peers[rank];
    size_t length = pml_length_of(type, count);
    uint64_t offset;
    if (OPAL_UNLIKELY(type != origin_type || count != origin_count || !length ||
                      !pml_is_contiguous(type, count) || !osc_is_entered(window, peer) ||
                      !osc_offset(peer, displacement, type->super.true_lb, length, &offset)))
        return transfer_in_full(is_put, origin, origin_count, origin_type, rank, displacement,
                                count, type, win);
    void *here = pml_start_of(origin, type);
    if (!peer->memory || length > LONGEST_COPY || (pml.has_cuda && pml_is_on_device(here)))
        return osc_error(is_put
                             ? tagwire_put(window->worker, peer->data, offset, here, length, NULL)
                             : tagwire_get(window->worker, peer->data, offset, here, length, NULL));
    char *there = peer->memory + offset;
    memcpy(is_put ? there : here, is_put ? here : there, length);
    return MPI_SUCCESS;
}

int osc_put(OSC_ORIGIN(const), OSC_TARGET, ompi_win_t *win) {
    return transfer(true, origin, origin_count, origin_type, rank, displacement, count, type, win);
}

int osc_get(OSC_ORIGIN(), OSC_TARGET, ompi_win_t *win) {
    return transfer(false, origin, origin_count, origin_type, rank, displacement, count, type, win);
}

static int with_request(ompi_win_t *win, bool is_put, pml_buffer_t origin, osc_target_t target,
                        ompi_request_t **handle) {
    tagwire_request *native = osc_request_new(win);
    if (!native) return MPI_ERR_NO_MEM;
    bool is_pending = false;
    int error = osc_transfer(osc_window(win), is_put, &origin, &target, native, &is_pending);
    return osc_request_started(native, error, is_pending, handle);
}

int osc_rput(OSC_ORIGIN(const), OSC_TARGET, ompi_win_t *win, ompi_request_t **handle) {
    return with_request(win, true, (pml_buffer_t){origin, origin_count, origin_type},
                        (osc_target_t){rank, displacement, count, type}, handle);
}

int osc_rget(OSC_ORIGIN(), OSC_TARGET, ompi_win_t *win, ompi_request_t **handle) {
    return with_request(win, false, (pml_buffer_t){origin, origin_count, origin_type},
                        (osc_target_t){rank, displacement, count, type}, handle);
}
