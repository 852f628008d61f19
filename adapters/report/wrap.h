/* Defines the functions that stand in front of an MPI's.
 *
 * Each has the name MPI_X and the name PMPI_X, which Fortran bindings and profilers call. Only a
 * thread's outermost call is recorded. The arguments are called a1, a2 and so on. */
#ifndef TAGWIRE_REPORT_WRAP_H
#define TAGWIRE_REPORT_WRAP_H

#include "recorder.h"

#define LIST_1(type) type a1
#define LIST_2(type) LIST_1(type), type a2
#define LIST_3(type) LIST_2(type), type a3
#define LIST_4(type) LIST_3(type), type a4
#define LIST_5(type) LIST_4(type), type a5
#define LIST_6(type) LIST_5(type), type a6
#define LIST_7(type) LIST_6(type), type a7
#define LIST_8(type) LIST_7(type), type a8
#define LIST_9(type) LIST_8(type), type a9
#define LIST_10(type) LIST_9(type), type a10
#define LIST_11(type) LIST_10(type), type a11
#define LIST_12(type) LIST_11(type), type a12
#define LIST_13(type) LIST_12(type), type a13

typedef struct {
    bool is_inside, is_counted;
} thread_t;

extern __attribute__((visibility("hidden"), tls_model("initial-exec"))) __thread thread_t thread;

/* Finds the function that a caller would have reached, and stores it. Where there is none it gives
 * one that fails. */
void *bind_next(void **found, const char *name, const void *caller);
void note_first_use(call_t *call);

/* Declares `next`. */
#define FIND_NEXT(symbol, count)                                                 \
    static void *found;                                                          \
    int (*next)(LIST_##count(word)) = __atomic_load_n(&found, __ATOMIC_RELAXED); \
    if (UNLIKELY(!next)) next = bind_next(&found, #symbol, __builtin_return_address(0))

static inline bool is_recording(void) { return __atomic_load_n(&recorder.is_on, __ATOMIC_RELAXED); }

static inline __attribute__((always_inline)) void count_call(span_t *span) {
    call_t *call = span->call;
    /* A thread that has moved to another core may find the counter a little behind. */
    if (UNLIKELY(span->ended < span->began)) span->ended = span->began;
    ticks_t time = span->ended - span->began;
    if (UNLIKELY(!call->count || !thread.is_counted)) note_first_use(call);
    recorder.call_began = span->began;
    call->count++;
    call->time += time;
    if (UNLIKELY(time > call->longest)) call->longest = time;
}

#ifndef ENTRY_ATTRIBUTES
#define ENTRY_ATTRIBUTES
#endif

/* `before` may declare variables and change arguments. `after` runs under the lock if the call has
 * succeeded, and sees it as `span`. */
#define ENTRY(symbol, totals, wide, count, before, after)                               \
    ENTRY_ATTRIBUTES EXPORTED int symbol(LIST_##count(word)) {                          \
        FIND_NEXT(symbol, count);                                                       \
        if (UNLIKELY(thread.is_inside || !is_recording())) return next(LIST_##count()); \
        thread.is_inside = true;                                                        \
        UNWRAP before;                                                                  \
        ticks_t began = now();                                                          \
        int error = next(LIST_##count());                                               \
        span_t *span = &(span_t){&totals, began, now(), wide, false};                   \
        lock_recorder();                                                                \
        count_call(span);                                                               \
        if (LIKELY(!error && is_recording())) {                                         \
            UNWRAP after;                                                               \
        }                                                                               \
        unlock_recorder();                                                              \
        thread.is_inside = false;                                                       \
        return error;                                                                   \
    }

#define UNWRAP(...) __VA_ARGS__

/* The last two arguments are statements in parentheses. */
#define WRAP(function, count, before, after)                              \
    static call_t function##_totals = {.name = "MPI_" #function};         \
    ENTRY(MPI_##function, function##_totals, false, count, before, after) \
    ENTRY(PMPI_##function, function##_totals, false, count, before, after)

/* This adds the forms with large counts, which are recorded under the plain name. */
#define WRAP_WIDE(function, count, before, after)                            \
    WRAP(function, count, before, after)                                     \
    ENTRY(MPI_##function##_c, function##_totals, true, count, before, after) \
    ENTRY(PMPI_##function##_c, function##_totals, true, count, before, after)

#define TIME(function, count) WRAP(function, count, (), ())
#define TIME_WIDE(function, count) WRAP_WIDE(function, count, (), ())

#endif
