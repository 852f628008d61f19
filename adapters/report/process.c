/* What the recorder does for any process of the job, with or without MPI: it passes on what
 * Tagwire's workers tell it, and holds the job's end back until the report is there. */
#include "collector.h"
#include "rank.h"
#include "weak.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

/* src/runtime/report.rs looks this up by its name, and gives it a JSON value. */
EXPORTED void tagwire_report_worker(const char *json) {
    tell_collector(write_literal, json, false);
}

static void at_exit(int status, void *unused) {
    (void)status, (void)unused;
    if (stop_recording(false)) deliver_record("exit");
    await_report();
}

static void (*next_exit)(int);

/* A handler from on_exit that is this early runs after every destructor, and so after libucp's. */
__attribute__((constructor)) static void start(void) {
    next_exit = dlsym(RTLD_NEXT, "_exit");
    clear_weak_references();
    if (has_collector()) on_exit(at_exit, NULL);
}

/* Shells end this way. */
EXPORTED void _exit(int status) {
    await_report();
    if (next_exit) next_exit(status);
    for (;;) syscall(SYS_exit_group, status);
}
