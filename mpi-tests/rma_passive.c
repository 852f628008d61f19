/* Passive-target accesses finish while the target spins on its memory and makes no MPI call. */
#include "rma.h"

/* Each origin has a slot of its own: a flag, a counter and data. */
enum { FLAG = 0, COUNTER = 8, DATA = 16, SMALL = 64, LARGE = 300 * KIB, SLOT = DATA + LARGE };

typedef enum { PUT, GET, ACCUMULATE, FETCH_AND_OP, LOCK_ONLY, ACCESSES } Access;

static void access_once(Window w, Access access, int target, int size) {
    Buffer out = patterned(size, w.rank), in = blank(size);
    MPI_Aint slot = w.rank * SLOT, counter = at(w, target, slot + COUNTER);
    long one = 1, before = -1;
    MPI_Win_lock(access % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, w.win);
    if (access == PUT)
        put_bytes(w, out.data, size, target, slot + DATA);
    else if (access == GET)
        get_bytes(w, in.data, size, target, w.ranks * SLOT);
    else if (access == ACCUMULATE)
        MPI_Accumulate(&one, 1, MPI_LONG, target, counter, 1, MPI_LONG, MPI_SUM, w.win);
    else if (access == FETCH_AND_OP)
        MPI_Fetch_and_op(&one, &before, MPI_LONG, target, counter, MPI_SUM, w.win);
    MPI_Win_unlock(target, w.win);
    CHECK(access != FETCH_AND_OP || before == 0 || before == 1);
    VERIFY_AND_RELEASE(in, access == GET ? size : 0, 99);
    release(out);
}

static void access_and_signal(Window w, Access first, int target, int size) {
    sleep_ms(3); /* By now the target has left the barrier. */
    for (int i = 0; i < ACCESSES; i++) access_once(w, (first + i) % ACCESSES, target, size);
    MPI_Win_lock_all(0, w.win);
    store(w, &(char){1}, 1, target, w.rank * SLOT + FLAG);
    MPI_Win_unlock_all(w.win);
}

static void spin(Window w, int size) {
    for (int origin = 0; origin < w.ranks; origin++) {
        unsigned char *slot = w.base + origin * SLOT;
        if (origin == w.rank) continue;
        POLL_UNTIL(__atomic_load_n(slot + FLAG, __ATOMIC_ACQUIRE) == 1, (void)0);
        CHECK_EQ(long_at(w, origin * SLOT + COUNTER), 2);
        CHECK_EQ(first_mismatch(slot + DATA, size, origin), -1);
    }
}

/* A new window, on which `first` is each origin's first access. */
static void one_round(Kind kind, Access first, int round) {
    Window w = open_window(kind, MPI_COMM_WORLD, world_size * SLOT + LARGE);
    int target = w.ranks - 1 - round % w.ranks, size = round % 2 ? LARGE : SMALL;
    describe("%s, access %d first, %d bytes to rank %d", w.name, first, size, target);
    for (int origin = 0; origin < w.ranks; origin++) memset(w.base + origin * SLOT, 0, DATA);
    fill(w.base + w.ranks * SLOT, size, 99);
    MPI_Barrier(w.comm);
    if (w.rank == target)
        spin(w, size);
    else
        access_and_signal(w, first, target, size);
    close_window(w);
}

int main(void) {
    start_rma_test();
    int round = 0;
    for (Access first = 0; first < ACCESSES; first++)
        for (Kind kind = 0; kind < SHARED; kind++) one_round(kind, first, round++);
    one_round(SHARED, PUT, round);
    return finish_test();
}
