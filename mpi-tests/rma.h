/* Windows of every kind behind one interface, for the one-sided tests. */
#ifndef MPI_TESTS_RMA_H
#define MPI_TESTS_RMA_H

#include "check.h"

typedef enum { CREATED, ALLOCATED, DYNAMIC, SHARED, KINDS } Kind;
static const char *const KIND_NAMES[] = {"created", "allocated", "dynamic", "shared"};

typedef struct {
    MPI_Win win;
    MPI_Comm comm; /* For a shared window, only the ranks on this host. */
    Kind kind;
    const char *name;
    int rank, ranks, next, previous;
    unsigned char *base;
    size_t size;
    Buffer own;       /* The memory of a created or dynamic window. */
    MPI_Aint *starts; /* Each rank's first displacement: 0 unless the window is dynamic. */
} Window;

/* Under the setting "mixed", odd ranks have only TCP, so one window has origins on both paths. */
static inline void start_rma_test_at(int thread_level) {
    if (getenv("MPI_TESTS_ODD_RANKS_ON_TCP")) {
        const char *rank = getenv("OMPI_COMM_WORLD_RANK");
        CHECK(rank != NULL);
        if (atoi(rank) % 2) CHECK_EQ(setenv("TAGWIRE_TRANSPORTS", "tcp,self", 1), 0);
    }
    start_test_at(thread_level);
}

static inline void start_rma_test(void) { start_rma_test_at(MPI_THREAD_SINGLE); }

static inline MPI_Comm same_host_as(MPI_Comm comm) {
    MPI_Comm host;
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    return host;
}

static inline void attach_own(Window *w) {
    MPI_Aint start;
    MPI_Win_create_dynamic(MPI_INFO_NULL, w->comm, &w->win);
    if (w->size > 0) MPI_Win_attach(w->win, w->base, w->size);
    MPI_Get_address(w->base, &start);
    MPI_Allgather(&start, 1, MPI_AINT, w->starts, 1, MPI_AINT, w->comm);
}

/* A window full of guard bytes. `unit` must be 1 if it is dynamic. `misalignment` applies where
 * the test owns the memory. */
static inline Window open_window_at(Kind kind, MPI_Comm comm, size_t size, int unit,
                                    int misalignment) {
    Window w = {.kind = kind, .name = KIND_NAMES[kind], .size = size};
    w.comm = kind == SHARED ? same_host_as(comm) : comm;
    w.rank = rank_in(w.comm), w.ranks = size_of(w.comm);
    w.next = (w.rank + 1) % w.ranks, w.previous = (w.rank + w.ranks - 1) % w.ranks;
    w.starts = allocate(w.ranks, sizeof *w.starts);
    w.own = blank_at(kind == CREATED || kind == DYNAMIC ? size : 0, misalignment);
    w.base = w.own.data;
    if (kind == CREATED)
        MPI_Win_create(w.base, size, unit, MPI_INFO_NULL, w.comm, &w.win);
    else if (kind == ALLOCATED)
        MPI_Win_allocate(size, unit, MPI_INFO_NULL, w.comm, &w.base, &w.win);
    else if (kind == SHARED)
        MPI_Win_allocate_shared(size, unit, MPI_INFO_NULL, w.comm, &w.base, &w.win);
    else
        attach_own(&w);
    if (size > 0) memset(w.base, GUARD_BYTE, size);
    MPI_Barrier(w.comm);
    return w;
}

static inline Window open_window(Kind kind, MPI_Comm comm, size_t size) {
    return open_window_at(kind, comm, size, 1, 0);
}

static inline void close_window(Window w) {
    if (w.kind == DYNAMIC) {
        MPI_Barrier(w.comm);
        if (w.size > 0) MPI_Win_detach(w.win, w.base);
    }
    MPI_Win_free(&w.win);
    CHECK(w.win == MPI_WIN_NULL);
    CHECK(guards_intact(w.own));
    if (w.kind == SHARED) MPI_Comm_free(&w.comm);
    release(w.own);
    free(w.starts);
}

static inline MPI_Aint at(Window w, int target, MPI_Aint offset) {
    return w.starts[target] + offset;
}

static inline void put_bytes(Window w, const void *data, int size, int target, MPI_Aint offset) {
    MPI_Put(data, size, MPI_BYTE, target, at(w, target, offset), size, MPI_BYTE, w.win);
}

static inline void get_bytes(Window w, void *data, int size, int target, MPI_Aint offset) {
    MPI_Get(data, size, MPI_BYTE, target, at(w, target, offset), size, MPI_BYTE, w.win);
}

/* These three need a passive-target epoch, and flush before they return. */
static inline void store(Window w, const void *data, int size, int target, MPI_Aint offset) {
    put_bytes(w, data, size, target, offset);
    MPI_Win_flush(target, w.win);
}

static inline void load(Window w, void *data, int size, int target, MPI_Aint offset) {
    get_bytes(w, data, size, target, offset);
    MPI_Win_flush(target, w.win);
}

static inline long fetch_and_add(Window w, long addend, int target, MPI_Aint offset) {
    long before;
    MPI_Fetch_and_op(&addend, &before, MPI_LONG, target, at(w, target, offset), MPI_SUM, w.win);
    MPI_Win_flush(target, w.win);
    return before;
}

/* Inside MPI_Win_lock_all: orders all ranks' loads, stores and flushed accesses around it. */
static inline void meet(Window w) {
    MPI_Win_sync(w.win);
    MPI_Barrier(w.comm);
    MPI_Win_sync(w.win);
}

static inline void settle(Window w) {
    MPI_Win_flush_all(w.win);
    meet(w);
}

static inline long long_at(Window w, size_t offset) {
    long value;
    memcpy(&value, w.base + offset, sizeof value);
    return value;
}

/* Collective, outside any epoch: sets every byte of every rank's part. */
static inline void reset_window(Window w, int byte) {
    MPI_Barrier(w.comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.rank, 0, w.win);
    memset(w.base, byte, w.size);
    MPI_Win_unlock(w.rank, w.win);
    MPI_Barrier(w.comm);
}

/* Makes a window, in which each rank puts to the next under a lock. */
static inline void put_round(Kind kind, MPI_Comm comm) {
    enum { SIZE = 100 * KIB };
    describe("a put into a %s window", KIND_NAMES[kind]);
    Window w = open_window(kind, comm, SIZE);
    Buffer out = patterned(SIZE, w.rank);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.next, 0, w.win);
    put_bytes(w, out.data, SIZE, w.next, 0);
    MPI_Win_unlock(w.next, w.win);
    MPI_Barrier(w.comm);
    MPI_Win_lock(MPI_LOCK_SHARED, w.rank, 0, w.win);
    CHECK_EQ(first_mismatch(w.base, SIZE, w.previous), -1);
    MPI_Win_unlock(w.rank, w.win);
    release(out);
    close_window(w);
}

#endif
