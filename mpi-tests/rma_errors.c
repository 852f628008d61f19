/* Accesses outside a window or an epoch return an error, change nothing and break nothing. */
#include "rma.h"

enum { UNIT = 8, LARGE = 128 * KIB };

typedef enum {
    PUT,
    GET,
    ACCUMULATE,
    GET_ACCUMULATE,
    FETCH_AND_OP,
    COMPARE_AND_SWAP,
    RPUT,
    RGET,
    RACCUMULATE,
    RGET_ACCUMULATE,
    CALLS
} Call;

/* `count` longs, laid out at the target as `items` of `type`. */
typedef struct {
    const char *name;
    MPI_Aint where;
    int count, items;
    MPI_Datatype type;
} Place;

#define CHECK_CLASS(call, class) CHECK_EQ(error_class(call), class)

static long out[LARGE / sizeof(long) + 1], in[LENGTH(out)];

static int attempt(Window w, Call call, int to, Place p) {
    MPI_Request request;
    MPI_Datatype t = MPI_LONG;
    int n = p.count;
    switch (call) {
    case PUT: return MPI_Put(out, n, t, to, p.where, p.items, p.type, w.win);
    case GET: return MPI_Get(in, n, t, to, p.where, p.items, p.type, w.win);
    case ACCUMULATE:
        return MPI_Accumulate(out, n, t, to, p.where, p.items, p.type, MPI_BAND, w.win);
    case GET_ACCUMULATE:
        return MPI_Get_accumulate(out, n, t, in, n, t, to, p.where, p.items, p.type, MPI_BAND,
                                  w.win);
    case FETCH_AND_OP: return MPI_Fetch_and_op(out, in, t, to, p.where, MPI_REPLACE, w.win);
    case COMPARE_AND_SWAP: return MPI_Compare_and_swap(out, w.own.block, in, t, to, p.where, w.win);
    case RPUT: return MPI_Rput(out, n, t, to, p.where, p.items, p.type, w.win, &request);
    case RGET: return MPI_Rget(in, n, t, to, p.where, p.items, p.type, w.win, &request);
    case RACCUMULATE:
        return MPI_Raccumulate(out, n, t, to, p.where, p.items, p.type, MPI_BAND, w.win, &request);
    default:
        return MPI_Rget_accumulate(out, n, t, in, n, t, to, p.where, p.items, p.type, MPI_BAND,
                                   w.win, &request);
    }
}

/* Only the target knows what is attached to a dynamic window, so the error may come later. */
static void refused(Window w, int target, Place place) {
    for (Call call = 0; call < (w.kind == DYNAMIC ? RPUT : CALLS); call++) {
        if (place.count > 1 && (call == FETCH_AND_OP || call == COMPARE_AND_SWAP)) continue;
        describe("%s, call %d to rank %d, %s", w.name, call, target, place.name);
        CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win), MPI_SUCCESS);
        int code = attempt(w, call, target, place);
        bool pending = w.kind == DYNAMIC && code == MPI_SUCCESS, by_unlock = call % 2;
        if (pending) code = (by_unlock ? MPI_Win_unlock : MPI_Win_flush)(target, w.win);
        CHECK_CLASS(code, MPI_ERR_RMA_RANGE);
        if (!pending || !by_unlock) CHECK_CLASS(MPI_Win_unlock(target, w.win), MPI_SUCCESS);
    }
}

/* Sizes fall with the rank, so a check against the origin's own size would pass some of these.
 * Each part ends in half a long. */
static int longs_of(int rank) { return LARGE / sizeof(long) - 8 * rank; }

static void outside_the_window(Window w, int target) {
    MPI_Aint step = w.kind == DYNAMIC ? UNIT : 1, start = at(w, target, 0);
    MPI_Aint end = start + longs_of(target) * step;
    MPI_Datatype forward, backward;
    MPI_Type_vector(2, 1, 4, MPI_LONG, &forward);
    MPI_Type_vector(2, 1, -4, MPI_LONG, &backward);
    MPI_Type_commit(&forward);
    MPI_Type_commit(&backward);
    int all = longs_of(target) + 1;
    const Place places[] = {
        {"half outside", end, 1, 1, MPI_LONG},
        {"past the end", end + step, 1, 1, MPI_LONG},
        {"across the end", end - step, 2, 2, MPI_LONG},
        {"longer than the window", start, all, all, MPI_LONG},
        {"a stride past the end", end - 3 * step, 2, 1, forward},
        {"a stride before the start", start + 3 * step, 2, 1, backward},
        {"wraps when scaled", (MPI_Aint)1 << 61, 1, 1, MPI_LONG},
        {"wraps when the length is added", INT64_MAX / UNIT * step, 2, 2, MPI_LONG},
    };
    for (int i = 0; i < LENGTH(places); i++) refused(w, target, places[i]);
    MPI_Type_free(&forward);
    MPI_Type_free(&backward);
}

static void no_access_to(Window w, int target, const char *when) {
    for (Call call = 0; call < CALLS; call++) {
        describe("%s, call %d %s", w.name, call, when);
        Place first = {"first", at(w, target, 0), 1, 1, MPI_LONG};
        CHECK_CLASS(attempt(w, call, target, first), MPI_ERR_RMA_SYNC);
    }
    CHECK_CLASS(MPI_Win_flush(target, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock(target, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock_all(w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_complete(w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_wait(w.win), MPI_ERR_RMA_SYNC);
}

static void outside_an_epoch(Window w) {
    no_access_to(w, w.next, "on a new window");
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, w.next, 0, w.win), MPI_SUCCESS);
    no_access_to(w, w.rank, "while another rank is locked");
    describe("%s, locking twice", w.name);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, w.next, 0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.next, 0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock_all(0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock(w.next, w.win), MPI_SUCCESS);
    no_access_to(w, w.next, "after MPI_Win_unlock");
    describe("%s, locking all twice", w.name);
    CHECK_CLASS(MPI_Win_lock_all(0, w.win), MPI_SUCCESS);
    CHECK_CLASS(MPI_Win_lock_all(0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, w.next, 0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock_all(w.win), MPI_SUCCESS);
    no_access_to(w, w.next, "after MPI_Win_unlock_all");
    MPI_Barrier(w.comm);
    CHECK_CLASS(MPI_Win_fence(0, w.win), MPI_SUCCESS);
    CHECK_CLASS(MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win), MPI_SUCCESS);
    no_access_to(w, w.next, "after the last fence");
}

/* Open MPI's own check, where it is on, refuses MPI_PROC_NULL in a lock and an unlock. */
static void ranks_outside_the_group(Window w) {
    const char *setting = getenv("OMPI_MCA_mpi_param_check");
    bool is_checked = !setting || atoi(setting);
    const int ranks[] = {MPI_PROC_NULL, MPI_ANY_SOURCE, w.ranks, INT32_MAX, INT32_MIN};
    for (int i = 0; i < LENGTH(ranks); i++) {
        describe("%s, synchronising with rank %d", w.name, ranks[i]);
        int class = ranks[i] == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK;
        int locked = MPI_Win_lock(MPI_LOCK_EXCLUSIVE, ranks[i], 0, w.win);
        CHECK(error_class(locked) == class || (is_checked && error_class(locked) == MPI_ERR_RANK));
        CHECK_CLASS(MPI_Win_flush(ranks[i], w.win), class);
        CHECK_CLASS(MPI_Win_unlock(ranks[i], w.win), error_class(locked));
        CHECK_CLASS(MPI_Win_lock_all(0, w.win), MPI_SUCCESS);
        CHECK_CLASS(MPI_Win_flush(ranks[i], w.win), class);
        CHECK_CLASS(MPI_Win_flush_local(ranks[i], w.win), class);
        CHECK_CLASS(MPI_Win_unlock_all(w.win), MPI_SUCCESS);
        if (w.kind != DYNAMIC)
            CHECK_CLASS(
                MPI_Win_shared_query(w.win, ranks[i], &(MPI_Aint){0}, &(int){0}, &(void *){0}),
                class);
    }
}

static void after_detaching(Window w) {
    Place first = {"detached", at(w, w.next, 0), 1, 1, MPI_LONG};
    MPI_Barrier(w.comm);
    CHECK_CLASS(MPI_Win_detach(w.win, w.base), MPI_SUCCESS);
    MPI_Barrier(w.comm);
    refused(w, w.next, first);
    MPI_Barrier(w.comm);
    CHECK_CLASS(MPI_Win_attach(w.win, w.base, w.size), MPI_SUCCESS);
}

/* The exclusive lock also shows that no refused call left a lock behind. */
static void untouched_and_working(Window w) {
    describe("%s, after the errors", w.name);
    MPI_Barrier(w.comm);
    CHECK(untouched(w.base, w.base + w.size) && guards_intact(w.own));
    MPI_Barrier(w.comm);
    long value = 1000 + w.rank, back = 0;
    MPI_Aint last = (longs_of(w.next) - 1) * (w.kind == DYNAMIC ? UNIT : 1);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_ARE_FATAL);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.next, 0, w.win);
    store(w, &value, sizeof value, w.next, last);
    get_bytes(w, &back, sizeof back, w.next, last);
    MPI_Win_unlock(w.next, w.win);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK_EQ(back, value);
    MPI_Barrier(w.comm);
    CHECK_EQ(long_at(w, (longs_of(w.rank) - 1) * UNIT), 1000 + w.previous);
    reset_window(w, GUARD_BYTE);
}

static void into_an_empty_window(Kind kind) {
    Window w = open_window(kind, MPI_COMM_WORLD, 0);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    refused(w, w.next, (Place){"no memory", at(w, w.next, 0), 1, 1, MPI_LONG});
    close_window(w);
}

int main(void) {
    start_rma_test();
    for (Kind kind = 0; kind < KINDS; kind++) {
        size_t size = longs_of(world_rank) * UNIT + UNIT / 2;
        Window w = open_window_at(kind, MPI_COMM_WORLD, size, kind == DYNAMIC ? 1 : UNIT, 0);
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        outside_an_epoch(w);
        ranks_outside_the_group(w);
        outside_the_window(w, w.next);
        outside_the_window(w, w.rank);
        untouched_and_working(w);
        if (kind == DYNAMIC) {
            after_detaching(w);
            untouched_and_working(w);
        }
        close_window(w);
        into_an_empty_window(kind);
    }
    return finish_test();
}
