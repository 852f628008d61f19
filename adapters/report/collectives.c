/* The collectives, and the other functions that all members of a group call together.
 *
 * A collective's traffic is what its definition has one rank supply to another, whatever algorithm
 * moves it. So it counts in shared memory as it does on a network. */
#include "requests.h"
#include "wrap.h"

/* Numbers a collective and logs it. `request` points to its handle, or is zero if it has blocked.
 * `source` is the rank that has all of the data, or negative if there is no such one. It gives the
 * group, unless the collective's data has no place in the matrix. */
static group_t *join(span_t *span, group_t *group, int source, word request) {
    if (!group) return NULL;
    group->use.count++;
    if (group->is_inter) return recorder.unplaced_collectives++, NULL;
    int peer = has_rank(group, source) && source != group->rank ? group->members[source] : -1;
    operation_t operation = {COLLECTIVE, peer, group->id, 0, span->began, 0};
    number_operation(&operation, &group->collectives);
    bool is_source_foreign = has_rank(group, source) && group->members[source] < 0;
    offer_event(&operation, request || is_source_foreign ? NULL : span);
    if (request) track_operation(request, operation);
    return group;
}

static void supply(const span_t *span, group_t *group, uint64_t bytes) {
    group->use.bytes += bytes;
    count_size(span, COLLECTIVES, bytes);
}

/* Every member gets the same data. */
static void to_all(const span_t *span, group_t *group, int64_t count, word type) {
    uint64_t bytes = bytes_of(count, type);
    supply(span, group, bytes);
    add_to(&group->to_all, bytes);
}

static void to_later(const span_t *span, group_t *group, int64_t count, word type) {
    uint64_t bytes = bytes_of(count, type);
    supply(span, group, bytes);
    add_to(&group->to_later, bytes);
}

static void to_root(const span_t *span, group_t *group, int64_t count, word type, int root) {
    uint64_t bytes = bytes_of(count, type);
    supply(span, group, bytes);
    if (root != group->rank && has_rank(group, root))
        count_traffic(group->members[root], COLLECTIVES, bytes);
}

/* Each member gets a block of its own, and all blocks have one size. */
static void to_each(const span_t *span, group_t *group, int64_t count, word type) {
    uint64_t bytes = bytes_of(count, type);
    supply(span, group, bytes * group->size);
    add_to(&group->to_all, bytes);
}

/* `types` is an array if `has_many_types`, and otherwise one handle. */
static void to_each_by_counts(const span_t *span, group_t *group, word counts, word types,
                              bool has_many_types) {
    uint64_t total = 0;
    for (int rank = 0; rank < group->size; rank++) {
        uint64_t bytes =
            bytes_of(count_at(span, counts, rank), has_many_types ? handle_at(types, rank) : types);
        total += bytes;
        if (bytes && rank != group->rank) count_traffic(group->members[rank], COLLECTIVES, bytes);
    }
    supply(span, group, total);
}

#define JOINING(comm, source, request, ...)                                 \
    (group_t *group = join(span, find_group(comm, false), source, request); \
     if (group) { __VA_ARGS__; })

/* The immediate form has one more argument, which is its request. */
#define FORMS(blocking, count, immediate, more, comm, source, ...)        \
    WRAP_WIDE(blocking, count, (), JOINING(comm, source, 0, __VA_ARGS__)) \
    WRAP_WIDE(immediate, more, (), JOINING(comm, source, a##more, __VA_ARGS__))

#define COLLECTIVE(blocking, count, immediate, more, comm, supplying) \
    FORMS(blocking, count, immediate, more, comm, -1, supplying)

#define FROM_ROOT(blocking, count, immediate, more, comm, root, supplying) \
    FORMS(blocking, count, immediate, more, comm, root, if (IS_ROOT(root)) supplying)

#define COUNT(argument) count_of(span, argument)
#define OWN_COUNT(array) count_at(span, array, group->rank)
#define IS_ROOT(argument) ((int)argument == group->rank)
#define IS_IN_PLACE (a1 == abi.in_place)

WRAP(Barrier, 1, (), JOINING(a1, -1, 0))
WRAP(Ibarrier, 2, (), JOINING(a1, -1, a2))
FROM_ROOT(Bcast, 5, Ibcast, 6, a5, a4, to_all(span, group, COUNT(a2), a3))
COLLECTIVE(Reduce, 7, Ireduce, 8, a7, to_root(span, group, COUNT(a3), a4, a6))
COLLECTIVE(Allreduce, 6, Iallreduce, 7, a6, to_all(span, group, COUNT(a3), a4))
COLLECTIVE(Scan, 6, Iscan, 7, a6, to_later(span, group, COUNT(a3), a4))
COLLECTIVE(Exscan, 6, Iexscan, 7, a6, to_later(span, group, COUNT(a3), a4))
COLLECTIVE(Reduce_scatter_block, 6, Ireduce_scatter_block, 7, a6,
           to_each(span, group, COUNT(a3), a4))
COLLECTIVE(Reduce_scatter, 6, Ireduce_scatter, 7, a6, to_each_by_counts(span, group, a3, a4, false))
COLLECTIVE(Gather, 8, Igather, 9, a8,
           to_root(span, group, COUNT(IS_ROOT(a7) ? a5 : a2), IS_ROOT(a7) ? a6 : a3, a7))
COLLECTIVE(Gatherv, 9, Igatherv, 10, a9,
           to_root(span, group, IS_ROOT(a8) ? OWN_COUNT(a5) : COUNT(a2), IS_ROOT(a8) ? a7 : a3, a8))
FROM_ROOT(Scatter, 8, Iscatter, 9, a8, a7, to_each(span, group, COUNT(a2), a3))
FROM_ROOT(Scatterv, 9, Iscatterv, 10, a9, a8, to_each_by_counts(span, group, a2, a4, false))
COLLECTIVE(Allgather, 7, Iallgather, 8, a7, to_all(span, group, COUNT(a5), a6))
COLLECTIVE(Allgatherv, 8, Iallgatherv, 9, a8, to_all(span, group, OWN_COUNT(a5), a7))
COLLECTIVE(Alltoall, 7, Ialltoall, 8, a7, to_each(span, group, COUNT(a5), a6))
COLLECTIVE(Alltoallv, 9, Ialltoallv, 10, a9,
           to_each_by_counts(span, group, IS_IN_PLACE ? a6 : a2, IS_IN_PLACE ? a8 : a4, false))
COLLECTIVE(Alltoallw, 9, Ialltoallw, 10, a9,
           to_each_by_counts(span, group, IS_IN_PLACE ? a6 : a2, IS_IN_PLACE ? a8 : a4, true))

/* A rank waits only for its neighbours here, which the recorder does not look up. */
#define NEIGHBOURLY(name, count, more)                                       \
    WRAP_WIDE(Neighbor_##name, count, (), (recorder.unplaced_collectives++)) \
    WRAP_WIDE(Ineighbor_##name, more, (), (recorder.unplaced_collectives++))

NEIGHBOURLY(allgather, 7, 8)
NEIGHBOURLY(allgatherv, 8, 9)
NEIGHBOURLY(alltoall, 7, 8)
NEIGHBOURLY(alltoallv, 9, 10)
NEIGHBOURLY(alltoallw, 9, 10)

static void meet(span_t *span, word handle, bool is_window) {
    group_t *group = find_group(handle, is_window);
    if (group && !group->is_inter) join(span, group, -1, 0);
}

/* These move none of the program's data, and a late rank holds the others up all the same. */
#define MEETING(comm) (meet(span, comm, false))

WRAP(Comm_dup, 2, (), MEETING(a1))
WRAP(Comm_dup_with_info, 3, (), MEETING(a1))
WRAP(Comm_create, 3, (), MEETING(a1))
WRAP(Comm_split, 4, (), MEETING(a1))
WRAP(Comm_split_type, 5, (), MEETING(a1))
WRAP(Cart_create, 6, (), MEETING(a1))
WRAP(Cart_sub, 3, (), MEETING(a1))
WRAP(Graph_create, 6, (), MEETING(a1))
WRAP(Dist_graph_create, 9, (), MEETING(a1))
WRAP(Dist_graph_create_adjacent, 10, (), MEETING(a1))
WRAP(Intercomm_create, 6, (), MEETING(a1))
WRAP(Comm_spawn, 8, (), MEETING(a6))
WRAP(Comm_spawn_multiple, 9, (), MEETING(a7))
WRAP(Comm_accept, 5, (), MEETING(a4))
WRAP(Comm_connect, 5, (), MEETING(a4))
WRAP(File_open, 5, (), MEETING(a1))
WRAP_WIDE(Win_create, 6, (), MEETING(a5))
WRAP_WIDE(Win_allocate, 6, (), MEETING(a4))
WRAP_WIDE(Win_allocate_shared, 6, (), MEETING(a4))
WRAP(Win_create_dynamic, 3, (), MEETING(a2))
WRAP(Win_fence, 2, (), (meet(span, a2, true)))

TIME(Comm_idup, 3)
TIME(Comm_create_group, 4)
TIME(Intercomm_merge, 3)
TIME(File_close, 1)
TIME(File_set_view, 6)
TIME(File_set_size, 2)
TIME(File_sync, 1)
TIME_WIDE(File_read_all, 5)
TIME_WIDE(File_write_all, 5)
TIME_WIDE(File_read_at_all, 6)
TIME_WIDE(File_write_at_all, 6)
TIME_WIDE(File_read_ordered, 5)
TIME_WIDE(File_write_ordered, 5)
