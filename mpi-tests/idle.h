/* The bound on the processor time of a blocked rank, all its threads included. */
#ifndef MPI_TESTS_IDLE_H
#define MPI_TESTS_IDLE_H

#include "check.h"

enum { BLOCKED_MS = 2000 };
static const double MAX_SHARE = 0.05;

typedef struct {
    double wall, cpu;
} Usage;

static inline Usage usage_now(void) {
    struct rusage usage;
    CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
    return (Usage){now(), usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
                              (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6};
}

static inline void check_idle_since(Usage start) {
    Usage end = usage_now();
    double share = (end.cpu - start.cpu) / (end.wall - start.wall);
    if (share >= MAX_SHARE) FAIL("used %.1f%% of a core", 100 * share);
}

#endif
