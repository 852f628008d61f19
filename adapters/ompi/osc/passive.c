/* Passive-target epochs, and flushes.
 *
 * A reader waits for a writer that does not hold the lock only for a time, so MPI_Win_lock_all can
 * take each lock on first use, in any order. */
#include "osc.h"

int osc_finish(osc_window_t *window, tagwire_endpoint endpoint, uint64_t flags) {
    tagwire_request native;
    native.callback = NULL;
    tagwire_status status = endpoint
                                ? tagwire_endpoint_flush(window->worker, endpoint, flags, &native)
                                : tagwire_worker_flush(window->worker, flags, &native);
    if (status == TAGWIRE_OK)
        osc_skip_wait(window);
    else if (status == TAGWIRE_PENDING)
        status = pml_wait_native(window->worker, &native);
    return osc_error(status);
}

static inline bool is_member(const osc_window_t *window, int rank) {
    return OPAL_LIKELY((unsigned)rank < (unsigned)window->ranks);
}

/* Open MPI checks no rank for a flush, and none at all without mpi_param_check. */
static int answer_for_stranger(int rank) {
    return rank == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK;
}

static int take_hold(osc_window_t *window, int rank, osc_hold_t hold) {
    osc_peer_t *peer = &window->peers[rank];
    osc_hold_t none = OSC_NOT_HELD;
    int error = osc_open_peer(window, rank);
    if (!error && hold != OSC_UNCHECKED) error = osc_acquire(window, peer, OSC_EPOCH_LOCK, hold);
    /* Under MPI_Win_lock_all, another thread may have come first. */
    if (!error && !__atomic_compare_exchange_n(&peer->hold, &none, hold, false, __ATOMIC_ACQ_REL,
                                               __ATOMIC_ACQUIRE))
        error = osc_start_giving_back(window, peer, OSC_EPOCH_LOCK, hold);
    return error;
}

__attribute__((cold, noinline)) int osc_enter_slowly(osc_window_t *window, int rank) {
    if (window->is_open || window->peers[rank].hold) return osc_open_peer(window, rank);
    return window->is_all_locked ? take_hold(window, rank, OSC_SHARED) : MPI_ERR_RMA_SYNC;
}

int osc_lock(int type, int rank, int assertion, ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (!is_member(window, rank)) return answer_for_stranger(rank);
    if (window->is_all_locked || window->targets || window->peers[rank].hold)
        return MPI_ERR_RMA_SYNC;
    window->is_open = false;
    /* A rank that polls its own memory under the lock leaves others a moment to take it. */
    if (rank == ompi_comm_rank(window->comm)) opal_progress();
    int error = take_hold(window, rank,
                          assertion & MPI_MODE_NOCHECK ? OSC_UNCHECKED
                          : type == MPI_LOCK_SHARED    ? OSC_SHARED
                                                       : OSC_EXCLUSIVE);
    if (!error) __atomic_add_fetch(&window->locks, 1, __ATOMIC_RELAXED);
    return error;
}

int osc_unlock(int rank, ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (!is_member(window, rank)) return answer_for_stranger(rank);
    osc_peer_t *peer = &window->peers[rank];
    if (window->is_all_locked || peer->hold < OSC_UNCHECKED) return MPI_ERR_RMA_SYNC;
    __atomic_sub_fetch(&window->locks, 1, __ATOMIC_RELAXED);
    return osc_give_back(window, peer, OSC_EPOCH_LOCK,
                         __atomic_exchange_n(&peer->hold, OSC_NOT_HELD, __ATOMIC_RELAXED), 0);
}

int osc_lock_all(int assertion, ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (window->is_all_locked || window->targets || window->locks) return MPI_ERR_RMA_SYNC;
    window->is_all_locked = true;
    if ((window->is_open = assertion & MPI_MODE_NOCHECK)) return MPI_SUCCESS;
    /* What loads and stores reach is locked now. */
    if (!window->has_shown_peers)
        return take_hold(window, ompi_comm_rank(window->comm), OSC_SHARED);
    int error = MPI_SUCCESS;
    for (int rank = 0; !error && rank < window->ranks; rank++)
        if (window->peers[rank].memory || rank == ompi_comm_rank(window->comm))
            error = take_hold(window, rank, OSC_SHARED);
    return error;
}

int osc_unlock_all(ompi_win_t *win) {
    osc_window_t *window = osc_window(win);
    if (!window->is_all_locked) return MPI_ERR_RMA_SYNC;
    int error = MPI_SUCCESS;
    for (osc_peer_t *peer = window->peers; peer < window->peers + window->ranks; peer++) {
        int given = osc_start_giving_back(window, peer, OSC_EPOCH_LOCK, peer->hold);
        error = error ? error : given;
        peer->hold = OSC_NOT_HELD;
    }
    window->is_all_locked = window->is_open = false;
    int flushed = osc_finish(window, 0, 0);
    return error ? error : flushed;
}

int osc_sync(ompi_win_t *win) {
    (void)win;
    opal_progress();
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return MPI_SUCCESS;
}

static inline int flush_one(int rank, ompi_win_t *win, uint64_t flags) {
    osc_window_t *window = osc_window(win);
    if (!is_member(window, rank)) return answer_for_stranger(rank);
    const osc_peer_t *peer = &window->peers[rank];
    if (!window->is_all_locked && peer->hold < OSC_UNCHECKED) return MPI_ERR_RMA_SYNC;
    tagwire_endpoint endpoint = __atomic_load_n(&peer->endpoint, __ATOMIC_RELAXED);
    return endpoint ? osc_finish(window, endpoint, flags) : MPI_SUCCESS;
}

static int flush_every(ompi_win_t *win, uint64_t flags) {
    osc_window_t *window = osc_window(win);
    return window->is_all_locked || window->locks ? osc_finish(window, 0, flags) : MPI_ERR_RMA_SYNC;
}

__attribute__((flatten)) int osc_flush(int rank, ompi_win_t *win) {
    return flush_one(rank, win, 0);
}

int osc_flush_local(int rank, ompi_win_t *win) { return flush_one(rank, win, TAGWIRE_FLUSH_LOCAL); }

int osc_flush_all(ompi_win_t *win) { return flush_every(win, 0); }

int osc_flush_local_all(ompi_win_t *win) { return flush_every(win, TAGWIRE_FLUSH_LOCAL); }
