/* Fences, and post, start, complete and wait. They are empty messages on the window's communicator.
 */
#include "osc.h"

#include "ompi/mca/coll/coll.h"

enum { POSTED = 1, COMPLETED };

int osc_fence(int assertion, ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (window->is_all_locked || window->locks || window->targets) return MPI_ERR_RMA_SYNC;
    int flushed = osc_finish(window, 0, 0);
    int error =
        window->comm->c_coll->coll_barrier(window->comm, window->comm->c_coll->coll_barrier_module);
    window->is_open = !(assertion & MPI_MODE_NOSUCCEED);
    return flushed ? flushed : error;
}

/* The window's ranks of a group's members. The array is the caller's, even after an error. */
static int translate(const osc_window_t *window, ompi_group_t *group, int **ranks) {
    int count = ompi_group_size(group);
    if (!(*ranks = calloc(2 * count + 1, sizeof **ranks))) return MPI_ERR_NO_MEM;
    int *members = *ranks + count;
    for (int i = 0; i < count; i++) members[i] = i;
    int error =
        ompi_group_translate_ranks(group, count, members, window->comm->c_local_group, *ranks);
    for (int i = 0; !error && i < count; i++)
        if ((*ranks)[i] == MPI_UNDEFINED) error = MPI_ERR_GROUP;
    return error;
}

int osc_start(ompi_group_t *group, int assertion, ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (window->is_all_locked || window->locks || window->targets) return MPI_ERR_RMA_SYNC;
    int *ranks, count = ompi_group_size(group), error = translate(window, group, &ranks);
    for (int i = 0; !error && !(assertion & MPI_MODE_NOCHECK) && i < count; i++)
        error = pml_recv(NULL, 0, MPI_BYTE, ranks[i], POSTED, window->comm, MPI_STATUS_IGNORE);
    if (error) {
        free(ranks);
        return error;
    }
    for (int i = 0; i < count; i++) window->peers[ranks[i]].hold = OSC_STARTED;
    window->targets = ranks;
    window->target_count = count;
    window->is_open = false;
    return MPI_SUCCESS;
}

int osc_complete(ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (!window->targets) return MPI_ERR_RMA_SYNC;
    int error = osc_finish(window, 0, 0);
    for (int i = 0; i < window->target_count; i++) {
        int rank = window->targets[i];
        int sent =
            pml_send(NULL, 0, MPI_BYTE, rank, COMPLETED, MCA_PML_BASE_SEND_STANDARD, window->comm);
        window->peers[rank].hold = OSC_NOT_HELD;
        error = error ? error : sent;
    }
    free(window->targets);
    window->targets = NULL;
    return error;
}

int osc_post(ompi_group_t *group, int assertion, ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (window->exposure) return MPI_ERR_RMA_SYNC;
    int *ranks, count = ompi_group_size(group), error = translate(window, group, &ranks);
    if (!error && !(window->exposure = calloc(2 * count + 1, sizeof *window->exposure)))
        error = MPI_ERR_NO_MEM;
    ompi_request_t **next = window->exposure;
    for (int i = 0; !error && i < count; i++) {
        next += !(error = pml_irecv(NULL, 0, MPI_BYTE, ranks[i], COMPLETED, window->comm, next));
        if (!error && !(assertion & MPI_MODE_NOCHECK))
            next += !(error = pml_isend(NULL, 0, MPI_BYTE, ranks[i], POSTED,
                                        MCA_PML_BASE_SEND_STANDARD, window->comm, next));
    }
    window->exposure_count = next - window->exposure;
    free(ranks);
    return error;
}

static int end_exposure(osc_window_t *window, int error) {
    free(window->exposure);
    window->exposure = NULL;
    return error ? MPI_ERR_OTHER : MPI_SUCCESS;
}

int osc_wait(ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (!window->exposure) return MPI_ERR_RMA_SYNC;
    return end_exposure(window, ompi_request_wait_all(window->exposure_count, window->exposure,
                                                      MPI_STATUSES_IGNORE));
}

int osc_test(ompi_win_t *win, int *is_over) {
    osc_window_t *window = osc_window(win);
    if (!window->exposure) return MPI_ERR_RMA_SYNC;
    int error = ompi_request_test_all(window->exposure_count, window->exposure, is_over,
                                      MPI_STATUSES_IGNORE);
    return *is_over ? end_exposure(window, error) : error;
}
