/* A rank that holds windows and waits in MPI_Recv uses under 5% of a core, and serves accesses. */
#include "idle.h"
#include "rma.h"

enum { SIZE = 12 * KIB, COUNTER = SIZE };

static void access_sleeper(Window w) {
    Buffer out = patterned(SIZE, w.kind), in = blank(SIZE);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
    store(w, out.data, SIZE, 1, 0);
    load(w, in.data, SIZE, 1, 0);
    CHECK_EQ(fetch_and_add(w, 7, 1, COUNTER), 0);
    MPI_Win_unlock(1, w.win);
    VERIFY_AND_RELEASE(in, SIZE, w.kind);
    release(out);
}

static void sleep_and_serve(MPI_Comm pair, const Window *windows) {
    Usage start = usage_now();
    receive_pattern(8, 1, 0, 1, pair);
    check_idle_since(start);
    for (Kind kind = 0; kind < KINDS; kind++) {
        Window w = windows[kind];
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        CHECK_EQ(first_mismatch(w.base, SIZE, kind), -1);
        CHECK_EQ(long_at(w, COUNTER), 7);
        MPI_Win_unlock(1, w.win);
    }
}

static void hold_windows(MPI_Comm pair) {
    describe("blocked in MPI_Recv with a window of each kind");
    Window windows[KINDS];
    for (Kind kind = 0; kind < KINDS; kind++) {
        windows[kind] = open_window(kind, pair, SIZE + sizeof(long));
        reset_window(windows[kind], 0);
    }
    if (is_sender(pair)) {
        for (Kind kind = 0; kind < KINDS; kind++) {
            sleep_ms(BLOCKED_MS / KINDS);
            access_sleeper(windows[kind]);
        }
        send_pattern(8, 1, 1, 1, pair);
    } else {
        sleep_and_serve(pair, windows);
    }
    for (Kind kind = 0; kind < KINDS; kind++) close_window(windows[kind]);
}

int main(void) {
    start_rma_test();
    in_pairs(hold_windows);
    return finish_test();
}
