/* Every way to open, complete and close a one-sided epoch, on every kind of window. */
#include "rma.h"

#include <sched.h>

enum { SLOT = 72 * KIB, ROUNDS = 6, INCREMENTS = 15, LATE_MS = 3 };

static int size_in_round(int round) { return SIZE_CLASSES[1 + round % (CLASSES - 2)]; }

/* In each round one rank is late, and still stores to its window while the others are ready. */
static void overwrite_late(Window w, int round) {
    if (round % w.ranks == w.rank) sleep_ms(LATE_MS);
    memset(w.base, GUARD_BYTE, SLOT);
}

static void fences(Window w) {
    for (int round = 0; round < ROUNDS; round++) {
        describe("%s, fence round %d", w.name, round);
        int size = size_in_round(round), asserted = round % 2 ? ~0 : 0;
        Buffer out = patterned(size, round + w.rank), in = blank(size);
        overwrite_late(w, round);
        MPI_Win_fence(asserted & MPI_MODE_NOPRECEDE, w.win);
        put_bytes(w, out.data, size, w.next, 0);
        MPI_Win_fence(asserted & (MPI_MODE_NOSTORE | MPI_MODE_NOPUT), w.win);
        wipe(out);
        CHECK_EQ(first_mismatch(w.base, size, round + w.previous), -1);
        get_bytes(w, in.data, size, w.next, 0);
        MPI_Win_fence(asserted & (MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED), w.win);
        VERIFY_AND_RELEASE(in, size, round + w.rank);
        release(out);
    }
    MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED, w.win);
}

static MPI_Group group_of(Window w, int count, const int *ranks) {
    MPI_Group all, some;
    MPI_Win_get_group(w.win, &all);
    MPI_Group_incl(all, count, ranks, &some);
    MPI_Group_free(&all);
    return some;
}

static void end_exposure(Window w, bool by_test) {
    int done;
    if (by_test)
        POLL_UNTIL(done, MPI_Win_test(w.win, &done));
    else
        MPI_Win_wait(w.win);
}

static void post_in_a_ring(Window w) {
    MPI_Group origin = group_of(w, 1, &w.previous), target = group_of(w, 1, &w.next);
    for (int round = 0; round < ROUNDS; round++) {
        describe("%s, post round %d", w.name, round);
        int size = size_in_round(round), mode = round % 3 == 2 ? MPI_MODE_NOCHECK : 0;
        if (on_ob1() && (w.kind == ALLOCATED || w.kind == SHARED))
            mode = 0; /* After such a post, osc/sm's MPI_Win_wait returns too early. */
        Buffer out = patterned(size, round + w.rank), in = blank(100);
        overwrite_late(w, round);
        fill(w.base + SLOT, in.size, round + w.rank);
        MPI_Win_post(origin, mode, w.win);
        if (mode == MPI_MODE_NOCHECK) MPI_Barrier(w.comm);
        MPI_Win_start(target, mode, w.win);
        put_bytes(w, out.data, size, w.next, 0);
        get_bytes(w, in.data, in.size, w.next, SLOT);
        MPI_Win_complete(w.win);
        wipe(out);
        VERIFY_AND_RELEASE(in, in.size, round + w.next);
        end_exposure(w, round % 2);
        CHECK_EQ(first_mismatch(w.base, size, round + w.previous), -1);
        release(out);
    }
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

/* The group includes this rank, and runs against the window's order. One origin stays silent. */
static void post_to_all(Window w) {
    int ranks[w.ranks];
    for (int i = 0; i < w.ranks; i++) ranks[i] = w.ranks - 1 - i;
    MPI_Group all = group_of(w, w.ranks, ranks);
    long addend = 1L << w.rank;
    for (int silent = 0; silent < w.ranks; silent++) {
        describe("%s, post to all, rank %d silent", w.name, silent);
        memset(w.base, 0, sizeof(long));
        MPI_Win_post(all, 0, w.win);
        MPI_Win_start(all, 0, w.win);
        for (int target = 0; target < w.ranks && w.rank != silent; target++)
            MPI_Accumulate(&addend, 1, MPI_LONG, target, at(w, target, 0), 1, MPI_LONG, MPI_SUM,
                           w.win);
        MPI_Win_complete(w.win);
        end_exposure(w, silent % 2);
        CHECK_EQ(long_at(w, 0), (1L << w.ranks) - 1 - (1L << silent));
    }
    MPI_Group_free(&all);
}

static void post_to_nobody(Window w) {
    describe("%s, empty groups", w.name);
    int done;
    MPI_Win_post(MPI_GROUP_EMPTY, 0, w.win);
    MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win);
    MPI_Win_complete(w.win);
    MPI_Win_wait(w.win);
    MPI_Win_post(MPI_GROUP_EMPTY, 0, w.win);
    MPI_Win_test(w.win, &done);
    CHECK(done);
}

/* Rank 0 posts to one origin after another, while all of them have started or try to. */
static void post_in_turn(Window w) {
    describe("%s, one origin at a time", w.name);
    for (int origin = 1; origin < w.ranks; origin++) {
        long value = 100 + origin;
        MPI_Group peer = group_of(w, 1, &(int){w.rank == 0 ? origin : 0});
        if (w.rank == 0) {
            MPI_Win_post(peer, 0, w.win);
            MPI_Win_wait(w.win);
            CHECK_EQ(long_at(w, 0), value);
        } else if (w.rank == origin) {
            MPI_Win_start(peer, 0, w.win);
            put_bytes(w, &value, sizeof value, 0, 0);
            MPI_Win_complete(w.win);
        }
        MPI_Group_free(&peer);
    }
}

static void test_before_completion(Window w) {
    describe("%s, MPI_Win_test before the origin completes", w.name);
    MPI_Group origin = group_of(w, 1, &w.previous), target = group_of(w, 1, &w.next);
    int done;
    MPI_Win_post(origin, 0, w.win);
    MPI_Win_start(target, 0, w.win);
    MPI_Win_test(w.win, &done);
    CHECK(!done);
    MPI_Barrier(w.comm);
    MPI_Win_complete(w.win);
    end_exposure(w, true);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

/* Two copies of a counter differ only while a writer holds the lock. */
static void increment_both(Window w, int target) {
    long value;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
    load(w, &value, sizeof value, target, 0);
    value++;
    store(w, &value, sizeof value, target, 0);
    put_bytes(w, &value, sizeof value, target, SLOT);
    MPI_Win_unlock(target, w.win);
}

static long read_both(Window w, int target, bool by_lock_all) {
    long first, second;
    by_lock_all ? MPI_Win_lock_all(0, w.win) : MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w.win);
    load(w, &first, sizeof first, target, 0);
    get_bytes(w, &second, sizeof second, target, SLOT);
    by_lock_all ? MPI_Win_unlock_all(w.win) : MPI_Win_unlock(target, w.win);
    CHECK_EQ(second, first);
    return first;
}

static void writers_and_readers(Window w) {
    describe("%s, exclusive locks against shared ones", w.name);
    int target = w.ranks - 1;
    for (int i = 0; i < INCREMENTS; i++) {
        increment_both(w, target);
        CHECK(read_both(w, target, (i + w.rank) % 3 == 0) > i);
    }
    MPI_Barrier(w.comm);
    CHECK_EQ(read_both(w, target, false), INCREMENTS * w.ranks);
}

/* The others ask for the lock while the counters differ, so none may get it early. */
static void wait_for_a_writer(Window w) {
    for (long round = 1; round <= 2; round++) {
        describe("%s, waiting for a writer, round %ld", w.name, round);
        bool writes = w.rank == round % w.ranks;
        if (writes) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
            store(w, &round, sizeof round, 0, 0);
        }
        MPI_Barrier(w.comm);
        if (writes) {
            sleep_ms(LATE_MS);
            put_bytes(w, &round, sizeof round, 0, SLOT);
            MPI_Win_unlock(0, w.win);
        }
        CHECK_EQ(read_both(w, 0, round == 1), round);
        MPI_Barrier(w.comm);
    }
}

/* All but the last rank hold rank 0's lock at once, and the last one's writes wait for them. */
static void wait_for_readers(Window w) {
    describe("%s, waiting for readers", w.name);
    long value;
    bool writes = w.rank == w.ranks - 1, by_lock_all = w.rank % 2 == 0;
    if (!writes) {
        by_lock_all ? MPI_Win_lock_all(0, w.win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        load(w, &value, sizeof value, 0, 0);
    }
    MPI_Barrier(w.comm);
    if (writes) {
        increment_both(w, 0);
    } else {
        sleep_ms(LATE_MS);
        load(w, &value, sizeof value, 0, 0);
        CHECK_EQ(value, 0);
        by_lock_all ? MPI_Win_unlock_all(w.win) : MPI_Win_unlock(0, w.win);
    }
    MPI_Barrier(w.comm);
    CHECK_EQ(read_both(w, 0, false), 1);
}

static void several_locks_at_once(Window w) {
    for (int round = 0; round < 2; round++) {
        describe("%s, a lock on each rank, round %d", w.name, round);
        for (int target = 0; target < w.ranks; target++)
            MPI_Win_lock(MPI_LOCK_SHARED, target, round ? MPI_MODE_NOCHECK : 0, w.win);
        for (int target = 0; target < w.ranks; target++) {
            fetch_and_add(w, 1, target, 0);
            MPI_Win_unlock(target, w.win);
        }
        MPI_Barrier(w.comm);
    }
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.rank, 0, w.win);
    CHECK_EQ(long_at(w, 0), 2 * w.ranks);
    MPI_Win_unlock(w.rank, w.win);
}

typedef enum { FLUSH, FLUSH_ALL, FLUSH_LOCAL, FLUSH_LOCAL_ALL, FLUSHES } Flush;

static void flush_by(Flush form, Window w) {
    if (form == FLUSH || form == FLUSH_LOCAL)
        (form == FLUSH ? MPI_Win_flush : MPI_Win_flush_local)(w.next, w.win);
    else
        (form == FLUSH_ALL ? MPI_Win_flush_all : MPI_Win_flush_local_all)(w.win);
}

/* After any flush the buffers are free. After a full one, the target sees the data. */
static void flush_once(Window w, Flush form, int size) {
    describe("%s, flush form %d, %d bytes", w.name, form, size);
    int seed = size + form;
    Buffer out = patterned(size, seed + w.rank), in = blank(size);
    put_bytes(w, out.data, size, w.next, 0);
    flush_by(form, w);
    wipe(out);
    if (form >= FLUSH_LOCAL) MPI_Win_flush(w.next, w.win);
    meet(w);
    CHECK_EQ(first_mismatch(w.base, size, seed + w.previous), -1);
    get_bytes(w, in.data, size, w.next, 0);
    flush_by(form, w);
    VERIFY_AND_RELEASE(in, size, seed + w.rank);
    release(out);
    meet(w);
}

static void flushes(Window w) {
    MPI_Win_lock_all(0, w.win);
    for (Flush form = 0; form < FLUSHES; form++) {
        flush_once(w, form, 8);
        flush_once(w, form, SLOT);
    }
    MPI_Win_unlock_all(w.win);
}

/* A token goes round the ring, and each rank polls its own memory for it. */
static void poll_with_sync(Window w) {
    describe("%s, polling with MPI_Win_sync", w.name);
    char token = 1;
    int ignored;
    MPI_Win_lock_all(0, w.win);
    if (w.rank == 0) store(w, &token, 1, w.next, 0);
    POLL_UNTIL(*(volatile unsigned char *)w.base == 1, {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, w.comm, &ignored, MPI_STATUS_IGNORE);
        sched_yield();
        MPI_Win_sync(w.win);
    });
    if (w.rank != 0) store(w, &token, 1, w.next, 0);
    MPI_Win_unlock_all(w.win);
}

enum { RECEIVE, PUT, GET, ACCUMULATE, GET_ACCUMULATE, SEND, TO_NOBODY, EMPTY, REQUESTS };
typedef enum { WAIT, TEST, WAIT_ALL, WAIT_ANY, TEST_ALL, AFTER_FLUSH, WAYS } Way;

/* Returns a request that is now complete, a different one for each `step`. */
static int complete_one(Window w, Way way, MPI_Request *requests, int step) {
    int index = step, done;
    if (way == AFTER_FLUSH && step == 0) MPI_Win_flush_all(w.win);
    if (way == WAIT || way == AFTER_FLUSH)
        MPI_Wait(&requests[step], MPI_STATUS_IGNORE);
    else if (way == TEST)
        POLL_UNTIL(done, MPI_Test(&requests[step], &done, MPI_STATUS_IGNORE));
    else if (way == WAIT_ALL)
        MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
    else if (way == WAIT_ANY)
        MPI_Waitany(REQUESTS, requests, &index, MPI_STATUS_IGNORE);
    else
        POLL_UNTIL(done, MPI_Testall(REQUESTS, requests, &done, MPI_STATUSES_IGNORE));
    CHECK(index >= 0 && index < REQUESTS && requests[index] == MPI_REQUEST_NULL);
    return index;
}

static void start_requests(Window w, int size, Buffer *out, Buffer *in, MPI_Request *r) {
    int to = w.next;
    MPI_Irecv(in[RECEIVE].data, size, MPI_BYTE, w.previous, 1, w.comm, &r[RECEIVE]);
    MPI_Rput(out[PUT].data, size, MPI_BYTE, to, at(w, to, PUT * SLOT), size, MPI_BYTE, w.win,
             &r[PUT]);
    MPI_Rget(in[GET].data, size, MPI_BYTE, to, at(w, to, GET * SLOT), size, MPI_BYTE, w.win,
             &r[GET]);
    MPI_Raccumulate(out[ACCUMULATE].data, size, MPI_BYTE, to, at(w, to, ACCUMULATE * SLOT), size,
                    MPI_BYTE, MPI_BXOR, w.win, &r[ACCUMULATE]);
    MPI_Rget_accumulate(out[GET_ACCUMULATE].data, size, MPI_BYTE, in[GET_ACCUMULATE].data, size,
                        MPI_BYTE, to, at(w, to, GET_ACCUMULATE * SLOT), size, MPI_BYTE, MPI_REPLACE,
                        w.win, &r[GET_ACCUMULATE]);
    MPI_Isend(out[SEND].data, size, MPI_BYTE, to, 1, w.comm, &r[SEND]);
    MPI_Rget(in[TO_NOBODY].data, size, MPI_BYTE, MPI_PROC_NULL, 0, size, MPI_BYTE, w.win,
             &r[TO_NOBODY]);
    MPI_Rput(out[EMPTY].data, 0, MPI_BYTE, to, at(w, to, 0), 0, MPI_BYTE, w.win, &r[EMPTY]);
}

/* Each request's result is checked, and its source wiped, as soon as it completes. */
static void requests_once(Window w, Way way, int size) {
    describe("%s, requests completed in way %d, %d bytes", w.name, way, size);
    int sent = size + way, held = sent + 100;
    Buffer out[REQUESTS], in[REQUESTS];
    MPI_Request requests[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) out[i] = patterned(size, sent), in[i] = blank(size);
    fill(w.base + GET * SLOT, size, held);
    fill(w.base + GET_ACCUMULATE * SLOT, size, held);
    memset(w.base + ACCUMULATE * SLOT, 0, size);
    meet(w);
    start_requests(w, size, out, in, requests);
    for (int step = 0; step < REQUESTS; step++) {
        int i = complete_one(w, way, requests, step);
        bool fetches = i == GET || i == GET_ACCUMULATE;
        VERIFY(in[i], fetches || i == RECEIVE ? size : 0, fetches ? held : sent);
        wipe(out[i]);
    }
    settle(w);
    CHECK_EQ(first_mismatch(w.base + PUT * SLOT, size, sent), -1);
    CHECK_EQ(first_mismatch(w.base + ACCUMULATE * SLOT, size, sent), -1);
    CHECK_EQ(first_mismatch(w.base + GET_ACCUMULATE * SLOT, size, sent), -1);
    for (int i = 0; i < REQUESTS; i++) release(out[i]), release(in[i]);
}

static void requests(Window w) {
    MPI_Win_lock_all(0, w.win);
    for (Way way = 0; way < WAYS; way++) {
        requests_once(w, way, 8);
        requests_once(w, way, (way + w.kind) % 2 ? SLOT : 1500);
    }
    Buffer in = blank(8);
    MPI_Request late;
    MPI_Rget(in.data, 8, MPI_BYTE, w.next, at(w, w.next, 0), 8, MPI_BYTE, w.win, &late);
    MPI_Win_unlock_all(w.win);
    MPI_Wait(&late, MPI_STATUS_IGNORE);
    CHECK(memcmp(in.data, &(long){0}, 8) == 0);
    release(in);
}

/* Rank 0 polls its own memory with requests. The flag comes only after its message has arrived, and
 * a message with gaps moves only while its sender makes progress. */
static void poll_with_requests(Window w) {
    if (on_ob1() || w.ranks < 2) /* The stock components make no progress there. */
        return;
    describe("%s, polling with requests", w.name);
    Buffer data = blank(2 * MIB);
    MPI_Datatype gaps;
    MPI_Type_vector(MIB / 8, 8, 16, MPI_BYTE, &gaps);
    MPI_Type_commit(&gaps);
    MPI_Win_lock_all(0, w.win);
    long flag = 1;
    if (w.rank == 0) {
        MPI_Request send, get;
        MPI_Isend(data.data, 1, gaps, 1, 0, w.comm, &send);
        POLL_UNTIL(flag, (MPI_Rget(&flag, 1, MPI_LONG, 0, at(w, 0, 0), 1, MPI_LONG, w.win, &get),
                          MPI_Wait(&get, MPI_STATUS_IGNORE)));
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    } else if (w.rank == 1) {
        MPI_Recv(data.data, 1, gaps, 0, 0, w.comm, MPI_STATUS_IGNORE);
        store(w, &flag, sizeof flag, 0, 0);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Type_free(&gaps);
    release(data);
}

static void (*const CASES[])(Window) = {
    fences,
    post_in_a_ring,
    post_to_all,
    post_to_nobody,
    post_in_turn,
    test_before_completion,
    writers_and_readers,
    wait_for_a_writer,
    wait_for_readers,
    several_locks_at_once,
    flushes,
    poll_with_sync,
    requests,
    poll_with_requests,
    fences,
};

int main(void) {
    start_rma_test();
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &reversed);
    for (Kind kind = 0; kind < KINDS; kind++) {
        Window w = open_window(kind, reversed, (GET_ACCUMULATE + 1) * SLOT);
        for (int i = 0; i < LENGTH(CASES); i++) {
            reset_window(w, 0);
            CASES[i](w);
        }
        close_window(w);
    }
    MPI_Comm_free(&reversed);
    return finish_test();
}
