/* Makes one put, and exits with its workers alive. The argument is a thread mode's number. */
#include "../support.h"

#include <sys/wait.h>

int main(int argc, char **argv) {
    CHECK(argc == 2);
    thread_mode = (ucs_thread_mode_t)atoi(argv[1]);
    open_sides();
    struct window window = map(noise(1, 64), 64, 0, 0);
    FINE(done(ucp_put_nbx(left.ep, "8 bytes", 8, window.address, key_for(left.ep, window), PLAIN)));
    FINE(done(ucp_ep_flush_nbx(left.ep, PLAIN)));
    /* The child must not print its parent's lines. */
    pid_t pid = fork();
    if (pid == 0) exit(0);
    CHECK(waitpid(pid, NULL, 0) == pid);
    if (getenv("TIDY")) close_sides();
    return 0;
}
