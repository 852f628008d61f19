/* The functions that start and end MPI, and those that free a handle. */
#include "collector.h"
#include "rank.h"
#include "requests.h"
#include "weak.h"
#include "wrap.h"

#include "../loader/next.h"

/* The recording starts once the outermost call has succeeded. */
#define STARTING(symbol, count)                                   \
    EXPORTED int symbol(LIST_##count(word)) {                     \
        FIND_NEXT(symbol, count);                                 \
        if (thread.is_inside) return next(LIST_##count());        \
        thread.is_inside = true;                                  \
        clear_weak_references();                                  \
        int error = next(LIST_##count());                         \
        if (!error) start_recording(__builtin_return_address(0)); \
        thread.is_inside = false;                                 \
        return error;                                             \
    }

/* The call may wait for a rank that never comes, so the record leaves first. This rank's workers
 * end within the call, and the report waits for those. */
#define FINALIZING(symbol)                                                                 \
    EXPORTED int symbol(void) {                                                            \
        int (*next)(void) = bind_next(&(void *){0}, #symbol, __builtin_return_address(0)); \
        bool has_stopped = stop_recording(true);                                           \
        if (has_stopped) deliver_record("finalizing");                                     \
        int error = next();                                                                \
        if (has_stopped) tell_collector(write_literal, "\"rank_finalized\"", false);       \
        return error;                                                                      \
    }

#define ABORTING(symbol)                                   \
    EXPORTED int symbol(word comm, word code) {            \
        FIND_NEXT(symbol, 2);                              \
        if (stop_recording(true)) deliver_record("abort"); \
        return next(comm, code);                           \
    }

STARTING(MPI_Init, 2)
STARTING(PMPI_Init, 2)
STARTING(MPI_Init_thread, 4)
STARTING(PMPI_Init_thread, 4)
FINALIZING(MPI_Finalize)
FINALIZING(PMPI_Finalize)
ABORTING(MPI_Abort)
ABORTING(PMPI_Abort)

/* A module that is loaded after MPI has started asks this first. */
EXPORTED int MPI_Initialized(int *flag) {
    static void *found;
    int (*next)(int *) = __atomic_load_n(&found, __ATOMIC_RELAXED);
    if (!next) next = find_next(__func__, __builtin_return_address(0), true);
    __atomic_store_n(&found, next, __ATOMIC_RELAXED);
    clear_weak_references();
    return next ? next(flag) : (*flag = false);
}

/* Another object may get the handle at once. A callback may free one from within another call, so
 * this is not only for the outermost. */
static void forget(void (*forget_handle)(word), word place) {
    if (!is_recording() || !place) return;
    lock_recorder();
    forget_handle(handle_at(place, 0));
    if (recorder.has_threads && forget_handle != forget_request) note_freed(handle_at(place, 0));
    unlock_recorder();
}

static int call_and_time(int (*next)(word), word place, call_t *totals) {
    if (!totals || thread.is_inside || !is_recording()) return next(place);
    thread.is_inside = true;
    ticks_t began = now();
    int error = next(place);
    span_t span = {.call = totals, .began = began, .ended = now()};
    lock_recorder();
    count_call(&span);
    unlock_recorder();
    thread.is_inside = false;
    return error;
}

#define FREEING_ENTRY(symbol, forget_handle, totals) \
    EXPORTED int symbol(word place) {                \
        FIND_NEXT(symbol, 1);                        \
        forget(forget_handle, place);                \
        return call_and_time(next, place, totals);   \
    }

#define FREEING(function, forget_handle, communicates)                                     \
    static call_t function##_totals = {.name = "MPI_" #function};                          \
    FREEING_ENTRY(MPI_##function, forget_handle, communicates ? &function##_totals : NULL) \
    FREEING_ENTRY(PMPI_##function, forget_handle, communicates ? &function##_totals : NULL)

FREEING(Type_free, forget_type, false)
FREEING(Request_free, forget_request, false)
FREEING(Comm_free, forget_group, true)
FREEING(Comm_disconnect, forget_group, true)
FREEING(Win_free, forget_group, true)
