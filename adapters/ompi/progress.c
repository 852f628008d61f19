/* The progress of the workers, and of Open MPI's other components.
 *
 * MPI wants every operation to move while any thread waits. But a thread that polls another
 * thread's worker makes the two queue on its lock. So each worker has an attendant, which is the
 * thread that used it last, or else one that has found it unused for a while. An attendant may
 * only send, and never poll, so the thread that chooses it also polls the worker once, unless the
 * attendant has lately done so. */
#include "pml.h"

#include "ompi/win/win.h"
#include "opal/runtime/opal_progress.h"

#include <time.h>

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)

/* Polls that come this often, in nanoseconds, give the other components one turn in so many. */
enum { RAPID_POLL = 500, POLLS_A_TURN = 32 };
/* A worker's attendant is chosen anew after so many nanoseconds. */
enum { REVIEW_PERIOD = 50 * 1000 };
/* An attendant that has polled within so many nanoseconds is left to go on. Another thread's poll
 * would cost it the bias of the worker's lock. */
enum { LATELY = 1000 * 1000 };
/* No wait sleeps so soon after there was work whose end might not wake it. */
enum { BUSY_TIME = 1000 * 1000 };

static bool must_poll;
static uint64_t last_work;

static uint64_t nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

inline bool pml_progress_worker(pml_worker_t *home) {
    int32_t worked = tagwire_worker_progress(home->worker);
    if (OPAL_UNLIKELY(worked < 0)) pml_abort();
    return worked;
}

/* Skips a worker that this thread has polled just before opal_progress. */
static inline bool progress_once(pml_worker_t *home) {
    if (LOAD(home->thread_in_others) != pml_thread()) return pml_progress_worker(home);
    /* Another component may wait in an opal_progress of its own. */
    STORE(home->thread_in_others, NULL);
    return false;
}

static __attribute__((noinline)) bool progress_several(void) {
    uint64_t now = nanoseconds();
    bool worked = false;
    for (pml_worker_t *home = pml_workers; home < pml_workers + pml.worker_count; home++) {
        if (!LOAD(home->is_in_use)) continue;
        bool is_poll_due = false;
        if ((int64_t)(now - LOAD(home->reviewed_at)) > REVIEW_PERIOD) {
            is_poll_due = (int64_t)(now - LOAD(home->polled_at)) > LATELY;
            STORE(home->reviewed_at, now);
            void *user = __atomic_exchange_n(&home->last_user, NULL, __ATOMIC_RELAXED);
            STORE(home->attendant, user ? user : pml_thread());
        }
        if (is_poll_due || LOAD(home->attendant) == pml_thread()) worked |= progress_once(home);
    }
    if (worked) STORE(last_work, now);
    return worked;
}

int pml_progress(void) {
    return pml.worker_count > 1 ? progress_several() : progress_once(pml_workers);
}

/* MPI_WIN_NULL is always in the table. */
bool pml_has_stock_windows(void) {
    return ompi_mpi_windows.size - ompi_mpi_windows.number_free > 1 + pml.windows;
}

static __attribute__((noinline)) void progress_others(pml_worker_t *home) {
    uint64_t now = nanoseconds();
    bool is_rapid = now - LOAD(home->last_turn) < (uint64_t)LOAD(home->polls_planned) * RAPID_POLL;
    /* A job with more ranks than cores yields in opal_progress. */
    int polls =
        is_rapid && !opal_progress_yield_when_idle && !pml_has_stock_windows() ? POLLS_A_TURN : 1;
    STORE(home->last_turn, now);
    STORE(home->polled_at, now);
    STORE(home->polls_planned, polls);
    STORE(home->polls_left, polls);
    pml_attend(home);
    STORE(home->thread_in_others, pml_thread());
    opal_progress();
    STORE(home->thread_in_others, NULL);
}

/* A poll that has worked puts a turn off, since that might yield before the caller has its result.
 */
inline bool pml_poll_others(pml_worker_t *home, bool has_worked) {
    int left = LOAD(home->polls_left) - 1;
    STORE(home->polls_left, left);
    if (OPAL_LIKELY(left > (has_worked ? -POLLS_A_TURN : 0))) return has_worked;
    progress_others(home);
    return true;
}

inline bool pml_poll(pml_worker_t *home) {
    return pml_poll_others(home, pml_progress_worker(home));
}

void pml_stay_awake(void) { STORE(must_poll, true); }

int32_t pml_host_progress(void *argument) {
    pml_worker_t *home = argument;
    pml_attend(home);
    opal_progress();
    /* The time serves every thread, whichever of them has taken the flag. */
    uint64_t now = nanoseconds();
    STORE(home->polled_at, now);
    if (LOAD(must_poll)) {
        STORE(must_poll, false);
        STORE(last_work, now);
        return true;
    }
    return pml_has_stock_windows() || (int64_t)(now - LOAD(last_work)) < BUSY_TIME;
}
