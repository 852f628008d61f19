/* Ends a program that is stuck on purpose, once its test has made the file `done`. */
#ifndef UNTIL_TOLD_H
#define UNTIL_TOLD_H

#include <pthread.h>
#include <unistd.h>

static void *await_done(void *unused) {
    for (int turn = 0; turn < 6000 && access("done", F_OK); turn++) usleep(100 * 1000);
    _exit(0);
    return unused;
}

static inline void run_until_told(void) { pthread_create(&(pthread_t){0}, NULL, await_done, NULL); }

#endif
