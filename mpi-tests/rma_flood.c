/* Many tiny accesses in one epoch, to a target that is stopped at first, take flat memory. */
#include "rma.h"

#include <pthread.h>
#include <signal.h>

enum { ACCESSES = 150000, WIDTH = 5, SLOTS = 1000, MAX_GROWTH_MIB = 16, STOPPED_MS = 200 };

typedef enum { ACCUMULATE, FETCH_AND_OP, GET_ACCUMULATE, GET, PUT, CALLS } Call;

static int ones[WIDTH] = {1, 1, 1, 1, 1}, results[ACCESSES][WIDTH];

static void issue(Window w, Call call, int i) {
    MPI_Aint slot = at(w, 1, i % SLOTS * sizeof ones);
    if (call == ACCUMULATE)
        MPI_Accumulate(ones, WIDTH, MPI_INT, 1, slot, WIDTH, MPI_INT, MPI_SUM, w.win);
    else if (call == FETCH_AND_OP)
        MPI_Fetch_and_op(ones, results[i], MPI_INT, 1, slot, MPI_SUM, w.win);
    else if (call == GET_ACCUMULATE)
        MPI_Get_accumulate(ones, WIDTH, MPI_INT, results[i], WIDTH, MPI_INT, 1, slot, WIDTH,
                           MPI_INT, MPI_SUM, w.win);
    else if (call == GET)
        MPI_Get(results[i], WIDTH, MPI_INT, 1, slot, WIDTH, MPI_INT, w.win);
    else
        MPI_Put(ones, WIDTH, MPI_INT, 1, slot, WIDTH, MPI_INT, w.win);
}

static void *continue_later(void *pid) {
    sleep_ms(STOPPED_MS);
    CHECK_EQ(kill((intptr_t)pid, SIGCONT), 0);
    return NULL;
}

static void flood(Window w, Call call, int target_pid) {
    pthread_t helper;
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
    CHECK_EQ(kill(target_pid, SIGSTOP), 0);
    CHECK_EQ(pthread_create(&helper, NULL, continue_later, (void *)(intptr_t)target_pid), 0);
    for (int i = 0; i < ACCESSES; i++) issue(w, call, i);
    MPI_Win_unlock(1, w.win);
    CHECK_EQ(pthread_join(helper, NULL), 0);
    for (int i = 0; call != ACCUMULATE && call != PUT && i < ACCESSES; i++)
        CHECK_EQ(results[i][0], call == GET ? 0 : i / SLOTS);
}

int main(void) {
    start_rma_test_at(MPI_THREAD_FUNNELED);
    int target_pid = getpid();
    MPI_Bcast(&target_pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
    Window w = open_window(CREATED, MPI_COMM_WORLD, SLOTS * sizeof ones);
    memset(results, 0xFF, sizeof results);
    long before = peak_resident_mib();
    for (Call call = 0; call < CALLS; call++) {
        describe("call %d", call);
        reset_window(w, 0);
        memset(results, 0xFF, sizeof results);
        if (w.rank == 0) flood(w, call, target_pid);
        MPI_Barrier(w.comm);
        for (int slot = 0; w.rank == 1 && slot < SLOTS; slot++)
            CHECK_EQ(((int *)w.base)[slot * WIDTH], call == GET   ? 0
                                                    : call == PUT ? 1
                                                                  : ACCESSES / SLOTS);
        long growth = peak_resident_mib() - before;
        if (growth >= MAX_GROWTH_MIB) FAIL("grew by %ld MiB", growth);
    }
    close_window(w);
    return finish_test();
}
