/* Sessions, and communicators made from their groups. */
#ifndef MPI_TESTS_SESSION_H
#define MPI_TESTS_SESSION_H

#include "check.h"

static inline MPI_Session open_session(bool threads) {
    MPI_Info info;
    MPI_Session session;
    MPI_Group all;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", threads ? "MPI_THREAD_MULTIPLE" : "MPI_THREAD_SINGLE");
    CHECK_EQ(MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session), MPI_SUCCESS);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Group_rank(all, &world_rank);
    MPI_Group_size(all, &world_size);
    MPI_Group_free(&all);
    return session;
}

/* The job's ranks from `first` to `last`, `step` apart. */
static inline MPI_Group group_of(MPI_Session session, int first, int last, int step) {
    MPI_Group all, some;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Group_range_incl(all, 1, (int[][3]){{first, last, step}}, &some);
    MPI_Group_free(&all);
    return some;
}

/* It frees the group. */
static inline MPI_Comm comm_from(MPI_Group group, const char *name) {
    MPI_Comm comm;
    MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

static inline MPI_Comm comm_of_all(MPI_Session session, const char *name) {
    return comm_from(group_of(session, 0, world_size - 1, 1), name);
}

static inline void exercise(MPI_Comm comm) {
    int rank = rank_in(comm), ranks = size_of(comm), total;
    pass_round(comm, 0);
    MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(total, ranks * (ranks - 1) / 2);

    int *slot;
    MPI_Win window;
    MPI_Win_allocate(sizeof *slot, sizeof *slot, MPI_INFO_NULL, comm, &slot, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK_EQ(*slot, (rank + ranks - 1) % ranks);
    MPI_Win_free(&window);

    /* No processor adds these atomically, so they take another way than the others. */
    long double *sum, one = 1;
    MPI_Win_allocate(sizeof *sum, sizeof *sum, MPI_INFO_NULL, comm, &sum, &window);
    *sum = 0;
    MPI_Win_fence(0, window);
    MPI_Accumulate(&one, 1, MPI_LONG_DOUBLE, 0, 0, 1, MPI_LONG_DOUBLE, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK_EQ((int)*sum, rank ? 0 : ranks);
    MPI_Win_free(&window);
}

static inline void exercise_and_free(MPI_Comm comm) {
    exercise(comm);
    MPI_Comm_free(&comm);
}

#endif
