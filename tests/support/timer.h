/* An interval timer, as a profiler sets. */
#ifndef TIMER_H
#define TIMER_H

#include "harness.h"
#include <sys/time.h>

static volatile sig_atomic_t ticks;

static inline void tick(int number) { ticks += number == SIGALRM; }

/* The handler has no SA_RESTART. With more timer slack than the period, a sleep that asks for its
 * remainder after each signal never ends. */
static inline void start_timer(int microseconds) {
    struct timeval period = {0, microseconds};
    prctl(PR_SET_TIMERSLACK, 200000);
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0);
}

#endif
