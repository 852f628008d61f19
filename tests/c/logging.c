/* Tagwire's lines go to standard error, and do no harm where that is broken or gone. */
#include "harness.h"
#include <fcntl.h>

/* The end of a worker prints its summary. */
static void make_it_print(void) {
    setenv("TAGWIRE_SUMMARY", "on", 1);
    tagwire_worker_destroy(new_worker("speaker"));
}

static void a_broken_pipe_raises_no_signal(bool has_one_pending) {
    int ends[2];
    sigset_t signals;
    CHECK(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0 && close(ends[0]) == 0);
    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigprocmask(has_one_pending ? SIG_BLOCK : SIG_UNBLOCK, &signals, NULL);
    if (has_one_pending) raise(SIGPIPE);
    make_it_print();
    CHECK(sigpending(&signals) == 0 && sigismember(&signals, SIGPIPE) == has_one_pending);
    sigprocmask(SIG_BLOCK, NULL, &signals);
    CHECK(sigismember(&signals, SIGPIPE) == has_one_pending);
}

static void only_an_inheritable_stream_is_written(int flags, bool is_written) {
    FILE *file = tmpfile();
    CHECK(file && dup3(fileno(file), STDERR_FILENO, flags) >= 0);
    make_it_print();
    CHECK((lseek(STDERR_FILENO, 0, SEEK_END) > 0) == is_written);
}

int main(void) {
    RUN(a_broken_pipe_raises_no_signal(false));
    RUN(a_broken_pipe_raises_no_signal(true));
    RUN(only_an_inheritable_stream_is_written(0, true));
    RUN(only_an_inheritable_stream_is_written(O_CLOEXEC, false));
    return failures != 0;
}
