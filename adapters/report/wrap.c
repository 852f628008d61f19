#include "wrap.h"

#include "../loader/next.h"

#include <unistd.h>

__thread thread_t thread;

static int fail(void) { return -1; }

/* A program gets here without such a function only through dlsym, or by a weak reference that
 * weak.c has not seen. */
__attribute__((cold, noinline)) void *bind_next(void **found, const char *name,
                                                const void *caller) {
    void *next = find_next(name, caller, true);
    if (next) {
        __atomic_store_n(found, next, __ATOMIC_RELAXED);
        return next;
    }
    dprintf(STDERR_FILENO,
            "tagwire: the program took %s from the recorder of --report, and its MPI lacks that "
            "function; run it without --report\n",
            name);
    return fail;
}

__attribute__((cold, noinline)) void note_first_use(call_t *call) {
    recorder.threads += !thread.is_counted;
    thread.is_counted = true;
    if (call->count) return;
    call->next = recorder.calls;
    call->number = call->next ? call->next->number + 1 : 0;
    recorder.calls = call;
}
