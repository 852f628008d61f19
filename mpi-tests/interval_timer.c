/* A profiler's interval timer interrupts system calls from before the first message on, and every
 * connection is still made. Usage: interval_timer MICROSECONDS */
#include "rma.h"

#include <signal.h>
#include <sys/time.h>

static volatile sig_atomic_t has_ticked;

static void tick(int signal) {
    (void)signal;
    has_ticked = true;
}

static void set_timer(int microseconds) {
    struct timeval period = {0, microseconds};
    CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL), 0);
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    start_test();
    /* There is no SA_RESTART, so each blocking call can fail with EINTR. */
    CHECK_EQ(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL), 0);
    set_timer(atoi(argv[1]));
    POLL_UNTIL(has_ticked, sleep_ms(1));
    describe("the first messages");
    pass_round(MPI_COMM_WORLD, 0);
    for (Kind kind = 0; kind < KINDS; kind++) put_round(kind, MPI_COMM_WORLD);
    set_timer(0);
    return finish_test();
}
