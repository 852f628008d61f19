/* Neither readers nor writers keep the others from a lock, and a writer that waits for one stops no
 * program that would end without it. It needs four ranks or more. */
#include "rma.h"

enum { WRITER = 1, HOLD_MS = 3, ROUNDS = 3, EXCHANGES = 200 };

/* Reads rank 0's word under a lock that it then holds for a while. Type 0 is MPI_Win_lock_all. */
static long read_slowly(Window w, int type) {
    long value;
    type ? MPI_Win_lock(type, 0, 0, w.win) : MPI_Win_lock_all(0, w.win);
    load(w, &value, sizeof value, 0, 0);
    sleep_ms(HOLD_MS + w.rank);
    type ? MPI_Win_unlock(0, w.win) : MPI_Win_unlock_all(w.win);
    return value;
}

static void write_word(Window w, int type, int target, long value) {
    MPI_Win_lock(type, target, 0, w.win);
    store(w, &value, sizeof value, target, 0);
    MPI_Win_unlock(target, w.win);
}

/* The crowd's locks overlap or abut, and it goes on until the lone rank has had its turns. */
static void one_against_a_crowd(Window w, int own_type, int crowd_type) {
    describe("%s, lock type %d against %d", w.name, own_type, crowd_type);
    reset_window(w, 0);
    long seen;
    if (w.rank != WRITER) POLL_UNTIL(seen == ROUNDS, seen = read_slowly(w, crowd_type));
    for (int round = 1; w.rank == WRITER && round <= ROUNDS; round++) {
        sleep_ms(5 * HOLD_MS);
        write_word(w, own_type, 0, round);
    }
}

/* Rank 2 keeps its shared lock until rank 3 has taken the same lock many times. */
static void holder_waits_for_a_reader(Window w) {
    describe("%s, a holder that waits for a reader", w.name);
    reset_window(w, 0);
    if (w.rank == 2) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
    MPI_Barrier(w.comm);
    if (w.rank == WRITER) {
        write_word(w, MPI_LOCK_EXCLUSIVE, 0, 1);
    } else if (w.rank == 2) {
        receive_pattern(0, 0, 3, 0, w.comm);
        MPI_Win_unlock(0, w.win);
    } else if (w.rank == 3) {
        sleep_ms(10);
        for (long i = 0, value; i < EXCHANGES; i++) {
            MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
            load(w, &value, sizeof value, 0, 0);
            MPI_Win_unlock(0, w.win);
            CHECK_EQ(value, 0);
        }
        send_pattern(0, 0, 2, 0, w.comm);
    }
}

/* Ranks 2 and 3 each hold one of two shared locks and want the other, and a writer waits for each.
 */
static void crossed_readers(Window w) {
    describe("%s, two shared locks in opposite orders", w.name);
    reset_window(w, 0);
    int first = w.rank % 2;
    if (w.rank == 2 || w.rank == 3) MPI_Win_lock(MPI_LOCK_SHARED, first, 0, w.win);
    MPI_Barrier(w.comm);
    if (w.rank < 2) {
        write_word(w, MPI_LOCK_EXCLUSIVE, w.rank, 1);
    } else if (w.rank < 4) {
        long value;
        sleep_ms(10);
        MPI_Win_lock(MPI_LOCK_SHARED, !first, 0, w.win);
        load(w, &value, sizeof value, first, 0);
        CHECK_EQ(value, 0);
        MPI_Win_unlock(!first, w.win);
        MPI_Win_unlock(first, w.win);
    }
}

int main(void) {
    start_rma_test();
    CHECK(world_size >= 4);
    for (Kind kind = 0; kind < KINDS; kind++) {
        Window w = open_window(kind, MPI_COMM_WORLD, sizeof(long));
        one_against_a_crowd(w, MPI_LOCK_EXCLUSIVE, MPI_LOCK_SHARED);
        one_against_a_crowd(w, MPI_LOCK_EXCLUSIVE, 0);
        one_against_a_crowd(w, MPI_LOCK_SHARED, MPI_LOCK_EXCLUSIVE);
        one_against_a_crowd(w, MPI_LOCK_EXCLUSIVE, MPI_LOCK_EXCLUSIVE);
        holder_waits_for_a_reader(w);
        crossed_readers(w);
        close_window(w);
    }
    return finish_test();
}
