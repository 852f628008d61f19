/* The four kinds of window: their attributes, their addressing, and puts and gets of every size. */
#include "rma.h"

enum { LARGEST = 3 * MIB + 5, REGIONS = 300, REGION_STRIDE = 96, WINDOWS = 12 };

static void *attribute(MPI_Win win, int key) {
    void *value;
    int found;
    MPI_Win_get_attr(win, key, &value, &found);
    CHECK(found);
    return value;
}

static void check_attributes(Window w, int unit) {
    static const int FLAVORS[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE,
                                  MPI_WIN_FLAVOR_DYNAMIC, MPI_WIN_FLAVOR_SHARED};
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_CREATE_FLAVOR), FLAVORS[w.kind]);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_MODEL), MPI_WIN_UNIFIED);
    CHECK_EQ(*(int *)attribute(w.win, MPI_WIN_DISP_UNIT), unit);
    CHECK_EQ(*(MPI_Aint *)attribute(w.win, MPI_WIN_SIZE), w.kind == DYNAMIC ? 0 : w.size);
    if (w.size > 0)
        CHECK(attribute(w.win, MPI_WIN_BASE) == (w.kind == DYNAMIC ? MPI_BOTTOM : w.base));
    MPI_Group of_window, of_comm;
    int relation;
    MPI_Win_get_group(w.win, &of_window);
    MPI_Comm_group(w.comm, &of_comm);
    MPI_Group_compare(of_window, of_comm, &relation);
    CHECK_EQ(relation, MPI_IDENT);
    MPI_Group_free(&of_window);
    MPI_Group_free(&of_comm);
}

static void put_and_get(Window w, int size, int offset, bool to_self) {
    describe("%s, %d bytes at %d%s", w.name, size, offset, to_self ? " to self" : "");
    int target = to_self ? w.rank : w.next, source = to_self ? w.rank : w.previous;
    unsigned char *start = w.base + offset, *end = start + size;
    Buffer out = patterned(size, size + w.rank), in = blank_at(size, 3);
    put_bytes(w, out.data, size, target, offset);
    settle(w);
    CHECK_EQ(first_mismatch(start, size, size + source), -1);
    CHECK(untouched(w.base, start) && untouched(end, end + GUARD_SIZE));
    get_bytes(w, in.data, size, target, offset);
    settle(w);
    VERIFY_AND_RELEASE(in, size, size + w.rank);
    release(out);
    memset(start, GUARD_BYTE, size);
    meet(w);
}

static void every_size(Kind kind, MPI_Comm comm) {
    Window w = open_window_at(kind, comm, LARGEST + 2 * GUARD_SIZE, 1, 2 * world_rank + 1);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < CLASSES; i++) {
        put_and_get(w, SIZE_CLASSES[i], i, false);
        put_and_get(w, SIZE_CLASSES[i], 8 * i, true);
    }
    for (int size = 1; size < 8; size++) put_and_get(w, size, 8 - size / 2, false);
    put_and_get(w, LARGEST, 0, false);
    MPI_Win_unlock_all(w.win);
    close_window(w);
}

static int unit_of(Kind kind, int rank) {
    static const int UNITS[] = {8, 3, 1, 4, 4104};
    return kind == DYNAMIC ? 1 : UNITS[rank % LENGTH(UNITS)];
}

static int units_of(int rank, int ranks) { return rank == 2 ? 0 : ranks + 1000 * rank; }

/* Each origin owns one unit at the very end of each target. */
static void uneven_ranks(Kind kind, MPI_Comm comm) {
    describe("%s, sizes and units that differ", KIND_NAMES[kind]);
    MPI_Comm members = kind == SHARED ? same_host_as(comm) : comm;
    int rank = rank_in(members), ranks = size_of(members), unit = unit_of(kind, rank);
    Window w = open_window_at(kind, members, units_of(rank, ranks) * unit, unit, 7 * rank + 1);
    check_attributes(w, unit);
    MPI_Win_lock_all(0, w.win);
    for (int target = 0; target < ranks; target++) {
        int units = units_of(target, ranks), size = units ? unit_of(kind, target) : 0;
        Buffer out = patterned(size, rank), in = blank(size);
        store(w, out.data, size, target, units ? units - 1 - rank : 0);
        load(w, in.data, size, target, units ? units - 1 - rank : 0);
        VERIFY_AND_RELEASE(in, size, rank);
        release(out);
    }
    meet(w);
    for (int origin = 0; origin < ranks && w.size > 0; origin++)
        CHECK_EQ(first_mismatch(w.base + w.size - (origin + 1) * unit, unit, origin), -1);
    CHECK(w.size == 0 || untouched(w.base, w.base + w.size - ranks * unit));
    MPI_Win_unlock_all(w.win);
    close_window(w);
    if (kind == SHARED) MPI_Comm_free(&members);
}

static void empty_everywhere(Kind kind, MPI_Comm comm) {
    describe("%s, no memory on any rank", KIND_NAMES[kind]);
    Window w = open_window(kind, comm, 0);
    Buffer in = blank(8);
    long one = 1;
    check_attributes(w, 1);
    MPI_Win_fence(0, w.win);
    put_bytes(w, &one, 0, w.next, 0);
    get_bytes(w, in.data, 0, w.next, 0);
    MPI_Put(&one, 1, MPI_LONG, MPI_PROC_NULL, 0, 1, MPI_LONG, w.win);
    MPI_Get(in.data, 1, MPI_LONG, MPI_PROC_NULL, 0, 1, MPI_LONG, w.win);
    MPI_Fetch_and_op(&one, in.data, MPI_LONG, MPI_PROC_NULL, 0, MPI_SUM, w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    VERIFY_AND_RELEASE(in, 0, 0);
    close_window(w);
}

static MPI_Aint shared_size(int rank, int empty_parity) {
    return rank % 2 == empty_parity ? 0 : 1001 * (rank + 1);
}

static unsigned char *query(MPI_Win win, int rank, int owner, int empty_parity) {
    unsigned char *base;
    MPI_Aint size;
    int unit;
    MPI_Win_shared_query(win, rank, &size, &unit, &base);
    if (on_ob1() && size % 4096 == 0 && size > shared_size(owner, empty_parity))
        size = shared_size(owner, empty_parity); /* osc/sm reports the padded size. */
    CHECK_EQ(size, shared_size(owner, empty_parity));
    if (size > 0) {
        CHECK_EQ(unit, owner + 1);
        CHECK_EQ(first_mismatch(base, size, owner), -1);
    }
    return base;
}

/* Ranks of `empty_parity` give no memory. With 2, all give some. */
static void shared_queries(MPI_Comm host, bool contiguous, int empty_parity) {
    describe("shared query, contiguous %d, empty parity %d", contiguous, empty_parity);
    Window w = {.comm = host, .rank = rank_in(host), .ranks = size_of(host)};
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", contiguous ? "false" : "true");
    w.size = shared_size(w.rank, empty_parity);
    MPI_Win_allocate_shared(w.size, w.rank + 1, info, host, &w.base, &w.win);
    MPI_Info_free(&info);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    if (w.size > 0) fill(w.base, w.size, w.rank);
    meet(w);
    unsigned char *end = NULL;
    for (int rank = 0; rank < w.ranks; rank++) {
        unsigned char *base = query(w.win, rank, rank, empty_parity);
        if (shared_size(rank, empty_parity) == 0) {
            CHECK(contiguous || base == NULL);
            continue;
        }
        CHECK(rank != w.rank || base == w.base);
        if (end == NULL)
            CHECK(query(w.win, MPI_PROC_NULL, rank, empty_parity) == base);
        else if (contiguous)
            CHECK(base == end);
        end = base + shared_size(rank, empty_parity);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Win_free(&w.win);
}

/* A part that loads and stores do not reach has no size. Those of this host's allocated windows are
 * reached, unless the settings rule out shared memory. */
static void separate_queries(Kind kind, MPI_Comm comm) {
    describe("shared query of a %s window", KIND_NAMES[kind]);
    Window w = open_window(kind, comm, shared_size(rank_in(comm), 0));
    MPI_Comm host = same_host_as(comm);
    MPI_Win_lock_all(0, w.win);
    if (w.size > 0) fill(w.base, w.size, w.rank);
    meet(w);
    unsigned char *base, *first = NULL;
    MPI_Aint size;
    int unit, reached = 0;
    for (int rank = 0; rank < w.ranks; rank++) {
        MPI_Win_shared_query(w.win, rank, &size, &unit, &base);
        CHECK(rank != w.rank || (size == (MPI_Aint)w.size && (!size || base == w.base)));
        if (size == 0) continue;
        CHECK(size == shared_size(rank, 0) && unit == 1 && first_mismatch(base, size, rank) == -1);
        first = reached++ ? first : base;
    }
    if (kind == ALLOCATED && size_of(host) == w.ranks && !getenv("TAGWIRE_DEVICES") &&
        !getenv("TAGWIRE_TRANSPORTS"))
        CHECK_EQ(reached, w.ranks / 2);
    MPI_Win_shared_query(w.win, MPI_PROC_NULL, &size, &unit, &base);
    CHECK(first ? base == first : size == 0);
    MPI_Win_unlock_all(w.win);
    MPI_Comm_free(&host);
    close_window(w);
}

/* Each rank asks for another alignment, and rank 0 gives no memory. In a row of parts, only the
 * first that has some is aligned. */
static void alignments(Kind kind, MPI_Comm comm, bool in_row) {
    describe("alignment of a %s window, in a row %d", KIND_NAMES[kind], in_row);
    Window w = {.comm = comm, .rank = rank_in(comm), .ranks = size_of(comm)};
    int alignment = 16 * MIB >> 4 * (w.rank % 4), next = (w.rank + 1) % w.ranks;
    char text[16];
    MPI_Info info;
    snprintf(text, sizeof text, "%d", alignment);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", text);
    MPI_Info_set(info, "alloc_shared_noncontig", in_row ? "false" : "true");
    w.size = 1001 * w.rank;
    (kind == SHARED ? MPI_Win_allocate_shared : MPI_Win_allocate)(w.size, 1, info, comm, &w.base,
                                                                  &w.win);
    MPI_Info_free(&info);
    if (w.rank == 1 || (w.rank > 1 && !in_row)) CHECK_EQ((uintptr_t)w.base % alignment, 0);
    Buffer out = patterned(1001 * next, next);
    MPI_Win_fence(0, w.win);
    MPI_Put(out.data, out.size, MPI_BYTE, next, 0, out.size, MPI_BYTE, w.win);
    MPI_Win_fence(0, w.win);
    CHECK(w.size == 0 || first_mismatch(w.base, w.size, w.rank) == -1);
    if (in_row && w.rank && next) {
        unsigned char *base;
        MPI_Win_shared_query(w.win, next, &(MPI_Aint){0}, &(int){0}, &base);
        CHECK(base == w.base + w.size);
    }
    MPI_Win_free(&w.win);
    release(out);
}

static void check_hint(MPI_Win win, const char *key, const char *expected) {
    MPI_Info info;
    char value[16] = "";
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, sizeof value - 1, value, &(int){0});
    if (strcmp(value, expected) != 0) FAIL("%s is \"%s\", expected %s", key, value, expected);
    MPI_Info_free(&info);
}

static void hints(MPI_Comm host) {
    describe("hints");
    MPI_Info info;
    MPI_Win win;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(8, 1, info, host, &(void *){0}, &win);
    check_hint(win, "no_locks", "false");
    check_hint(win, "alloc_shared_noncontig", "true");
    MPI_Info_set(info, "no_locks", "true");
    MPI_Win_set_info(win, info);
    check_hint(win, "no_locks", "true");
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

/* Both kinds of window take addresses for displacements. An empty array shares the word's. */
static void by_address(MPI_Comm comm, bool is_dynamic) {
    describe("addresses in a window, dynamic %d", is_dynamic);
    int rank = rank_in(comm), ranks = size_of(comm), word = -1;
    MPI_Aint own, next;
    MPI_Win win;
    MPI_Get_address(&word, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, (rank + ranks - 1) % ranks, 0, &next, 1, MPI_AINT,
                 (rank + 1) % ranks, 0, comm, MPI_STATUS_IGNORE);
    if (is_dynamic) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win);
        MPI_Win_attach(win, &word, 0);
        MPI_Win_attach(win, &word, sizeof word);
    } else {
        MPI_Win_create(MPI_BOTTOM, INT64_MAX, 1, MPI_INFO_NULL, comm, &win);
    }
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % ranks, next, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK_EQ(word, (rank + ranks - 1) % ranks);
    for (int attachments = is_dynamic ? 2 : 0; attachments > 0; attachments--)
        MPI_Win_detach(win, &word);
    MPI_Win_free(&win);
}

static int region_size(int region, int round) { return 1 + (region * 7 + round * 40) % 80; }

/* Even regions change size from round to round, and odd ones stay attached. */
static void use_regions(Window w, Buffer pool, int round) {
    Buffer out = patterned(REGION_STRIDE, round), in = blank(pool.size);
    wipe(pool);
    meet(w);
    for (int i = 0; i < REGIONS; i++)
        put_bytes(w, out.data, region_size(i, i % 2 ? 0 : round), w.next, i * REGION_STRIDE);
    settle(w);
    for (int i = 0; i < REGIONS; i++) {
        int size = region_size(i, i % 2 ? 0 : round);
        unsigned char *region = pool.data + i * REGION_STRIDE;
        CHECK_EQ(first_mismatch(region, size, round), -1);
        CHECK(untouched(region + size, region + REGION_STRIDE));
        get_bytes(w, in.data + i * REGION_STRIDE, size, w.next, i * REGION_STRIDE);
    }
    settle(w);
    CHECK(memcmp(in.data, pool.data, pool.size) == 0 && guards_intact(pool));
    release(in);
    release(out);
}

static void many_attachments(MPI_Comm comm) {
    Window w = open_window(DYNAMIC, comm, 0);
    Buffer pool = blank(REGIONS * REGION_STRIDE);
    MPI_Aint start;
    MPI_Get_address(pool.data, &start);
    MPI_Allgather(&start, 1, MPI_AINT, w.starts, 1, MPI_AINT, comm);
    int order[REGIONS];
    uint64_t state = world_rank;
    for (int i = 0; i < REGIONS; i++) order[i] = i;
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < 3; round++) {
        describe("%d attachments, round %d", REGIONS, round);
        shuffle(order, REGIONS, &state);
        for (int i = 0; i < REGIONS; i++) {
            unsigned char *region = pool.data + order[i] * REGION_STRIDE;
            if (round > 0 && order[i] % 2) continue;
            if (round > 0) MPI_Win_detach(w.win, region);
            MPI_Win_attach(w.win, region, region_size(order[i], round));
        }
        use_regions(w, pool, round);
    }
    MPI_Win_unlock_all(w.win);
    for (int i = 0; i < REGIONS; i++) MPI_Win_detach(w.win, pool.data + i * REGION_STRIDE);
    close_window(w);
    release(pool);
}

/* A window on MPI_COMM_SELF makes the ranks disagree on how many windows they have made. */
static void many_windows(MPI_Comm comm) {
    describe("%d windows at once", WINDOWS);
    Window windows[WINDOWS];
    for (int i = 0; i < WINDOWS; i++) {
        if (i % world_size == world_rank) close_window(open_window(i % KINDS, MPI_COMM_SELF, 8));
        windows[i] = open_window(i % KINDS, i % 3 ? comm : MPI_COMM_WORLD, sizeof(long));
        MPI_Win_lock_all(0, windows[i].win);
    }
    for (long i = 0; i < WINDOWS; i++) store(windows[i], &i, sizeof i, windows[i].next, 0);
    for (int i = 0; i < WINDOWS; i++) {
        meet(windows[i]);
        CHECK_EQ(long_at(windows[i], 0), i);
        MPI_Win_unlock_all(windows[i].win);
        close_window(windows[i]);
    }
}

int main(void) {
    start_rma_test();
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank, &reversed);
    for (Kind kind = 0; kind < KINDS; kind++) {
        every_size(kind, reversed);
        uneven_ranks(kind, reversed);
        uneven_ranks(kind, MPI_COMM_SELF);
        empty_everywhere(kind, reversed);
    }
    MPI_Comm host = same_host_as(reversed);
    for (int empty_parity = 0; empty_parity <= 2; empty_parity++) {
        shared_queries(host, true, empty_parity);
        shared_queries(host, false, empty_parity);
    }
    if (!on_ob1()) { /* The stock components differ among themselves in these, or lack them. */
        hints(host);
        by_address(reversed, false);
        by_address(reversed, true);
        separate_queries(CREATED, reversed);
        separate_queries(ALLOCATED, reversed);
        alignments(ALLOCATED, reversed, false);
        alignments(SHARED, host, false);
        alignments(SHARED, host, true);
    }
    many_attachments(reversed);
    many_windows(reversed);
    MPI_Comm_free(&host);
    MPI_Comm_free(&reversed);
    return finish_test();
}
