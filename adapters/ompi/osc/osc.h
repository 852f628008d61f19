/* Open MPI's one-sided layer on Tagwire's public header, with the PML's worker. */
#ifndef OSC_TAGWIRE_H
#define OSC_TAGWIRE_H

#include "../datatype.h"

#include "ompi/mca/osc/osc.h"
#include "ompi/win/win.h"
#include "opal/runtime/opal_progress.h"

/* Each rank has these 64-bit words in every window, in memory that local ranks map. */
enum { OSC_EPOCH_LOCK = 0, OSC_UPDATE_LOCK = 64, OSC_CONTROL_BYTES = 128 };

/* What lets this rank access one target. */
typedef enum { OSC_NOT_HELD, OSC_STARTED, OSC_UNCHECKED, OSC_SHARED, OSC_EXCLUSIVE } osc_hold_t;

typedef struct {
    /* Zero until first use. `data` is set last. */
    tagwire_remote data, control;
    tagwire_endpoint endpoint;
    /* The data's region, where loads and stores reach it. */
    char *memory;
    /* Where its part and its words are in those regions. */
    uint64_t data_offset, control_offset;
    uint64_t size, unit;
    osc_hold_t hold;
} osc_peer_t;

typedef struct osc_window {
    ompi_osc_base_module_t module;
    osc_peer_t *peers;
    int ranks;
    /* The PML's, except in a shared window where that may not use shared memory. */
    tagwire_worker *worker;
    /* Every rank may be accessed with no more ado: after a fence, or an unchecked lock_all. */
    bool is_open;
    bool is_all_locked;
    /* Ranks that MPI_Win_lock holds. */
    int locks;
    /* This many more flushes and requests may be done at once before one makes progress. */
    int instant_waits_left;
    int flavor;
    /* Of a shared window: whether its parts need not follow one another. */
    bool is_apart;
    /* Whether the program may have pointers to other ranks' parts. */
    bool has_shown_peers;
    ompi_communicator_t *comm;
    /* This rank's regions, of which either may be zero. */
    tagwire_region data, control;
    /* An empty array may have any other's address, so those that are attached are only counted. */
    size_t empty_attachments;
    /* Memory that stands in for a region that could not be allocated. */
    void *plain_memory;
    /* Each rank's two keys, `key_length` apart. A shared window has rank 0's alone. */
    char *keys;
    size_t key_length;
    /* Of MPI_Win_start and of MPI_Win_post. Null outside those epochs. */
    int *targets, target_count;
    ompi_request_t **exposure;
    int exposure_count;
    /* What this rank adds to a lock's word to hold it alone. */
    uint64_t exclusive;
    /* These two are describer.c's. */
    LIST_ENTRY(osc_window) others;
    const ompi_win_t *win;
} osc_window_t;

static inline osc_window_t *osc_window(const ompi_win_t *win) {
    return (osc_window_t *)win->w_osc_module;
}

static inline int osc_error(tagwire_status status) {
    return OPAL_LIKELY(status >= TAGWIRE_OK) ? MPI_SUCCESS : pml_error(status);
}

/* For a wait that had nothing to wait for. A rank may poll a window for a change that needs
 * its own messages to move, or its core, so now and then this makes progress. In a window that is
 * not mapped each poll may be a system call, so that is done more often. */
static inline void osc_skip_wait(osc_window_t *window) {
    if (OPAL_UNLIKELY(--window->instant_waits_left < 0)) {
        bool is_mapped =
            window->flavor == MPI_WIN_FLAVOR_ALLOCATE || window->flavor == MPI_WIN_FLAVOR_SHARED;
        window->instant_waits_left = is_mapped ? 255 : 7;
        opal_progress();
    }
}

/* window.c */

int osc_create(osc_window_t *window, void **base, size_t size, int unit, opal_info_t *info);
/* Frees all that the window holds, and the window. It waits for no other rank. */
void osc_release(osc_window_t *window);
int osc_open_peer(osc_window_t *window, int rank);
int osc_free(ompi_win_t *win);
int osc_shared_query(ompi_win_t *win, int rank, size_t *size, int *unit, void *base);
int osc_attach(ompi_win_t *win, void *base, size_t size);
int osc_detach(ompi_win_t *win, const void *base);

/* describer.c */

/* A window can be named between these two calls. */
void osc_list_window(osc_window_t *window, const ompi_win_t *win);
void osc_unlist_window(osc_window_t *window);

/* lock.c */

typedef struct {
    const osc_window_t *window;
    /* These are ranks of the window. The holder is -1 unless there is one alone. */
    int target, holder;
    osc_hold_t hold;
    /* Whether some rank holds the lock in a way that keeps this thread out. */
    bool is_held;
    uint64_t since_ns;
} osc_lock_wait_t;

/* Gives the lock that this thread waits for. It has no window where there is none. */
osc_lock_wait_t osc_awaited_lock(void);
/* Gives the window's `exclusive` for a rank. */
uint64_t osc_exclusive_word(int rank);
/* Takes or gives back one of a target's locks. Giving it back also flushes the target, with
 * `flags`. */
int osc_acquire(osc_window_t *window, const osc_peer_t *peer, uint64_t lock, osc_hold_t hold);
int osc_give_back(osc_window_t *window, const osc_peer_t *peer, uint64_t lock, osc_hold_t hold,
                  uint64_t flags);
/* The lock is free once what came before has taken effect. */
int osc_start_giving_back(osc_window_t *window, const osc_peer_t *peer, uint64_t lock,
                          osc_hold_t hold);
/* Starts one try for an exclusive lock, ahead of later accesses. After a flush, `word` is zero if
 * it won. */
int osc_try_lock(osc_window_t *window, const osc_peer_t *peer, uint64_t lock, uint64_t *word);

/* passive.c */

/* Flushes one endpoint, or with zero all. */
int osc_finish(osc_window_t *window, tagwire_endpoint endpoint, uint64_t flags);
int osc_enter_slowly(osc_window_t *window, int rank);
int osc_lock(int type, int rank, int assertion, ompi_win_t *win);
int osc_unlock(int rank, ompi_win_t *win);
int osc_lock_all(int assertion, ompi_win_t *win);
int osc_unlock_all(ompi_win_t *win);
int osc_sync(ompi_win_t *win);
int osc_flush(int rank, ompi_win_t *win);
int osc_flush_all(ompi_win_t *win);
int osc_flush_local(int rank, ompi_win_t *win);
int osc_flush_local_all(ompi_win_t *win);

static inline bool osc_is_entered(const osc_window_t *window, const osc_peer_t *peer) {
    return __atomic_load_n(&peer->data, __ATOMIC_ACQUIRE) &&
           (__atomic_load_n(&peer->hold, __ATOMIC_ACQUIRE) || window->is_open);
}

/* Makes a target ready for an access, if the epoch allows one. */
static inline int osc_enter(osc_window_t *window, int rank) {
    return OPAL_LIKELY(osc_is_entered(window, &window->peers[rank]))
               ? MPI_SUCCESS
               : osc_enter_slowly(window, rank);
}

/* active.c */

int osc_fence(int assertion, ompi_win_t *win);
int osc_start(ompi_group_t *group, int assertion, ompi_win_t *win);
int osc_complete(ompi_win_t *win);
int osc_post(ompi_group_t *group, int assertion, ompi_win_t *win);
int osc_wait(ompi_win_t *win);
int osc_test(ompi_win_t *win, int *is_over);

#endif
