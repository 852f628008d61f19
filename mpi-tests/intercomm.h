/* Traffic over an inter-communicator, however it was made. */
#ifndef MPI_TESTS_INTERCOMM_H
#define MPI_TESTS_INTERCOMM_H

#include "check.h"

/* Every rank sends to every remote rank, and receives from any source. */
static inline void trade_with_all(MPI_Comm inter, bool high, int remotes, int size) {
    Buffer out = patterned(size, 2 * rank_in(inter) + high);
    MPI_Request sends[remotes];
    bool *heard = allocate(remotes, sizeof *heard);
    for (int i = 0; i < remotes; i++)
        MPI_Isend(out.data, size, MPI_BYTE, i, size, inter, &sends[i]);
    for (int i = 0; i < remotes; i++) {
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, size, inter, &status);
        int source = status.MPI_SOURCE;
        CHECK(source >= 0 && source < remotes && !heard[source]);
        heard[source] = true;
        receive_pattern(size, 2 * source + !high, source, size, inter);
    }
    MPI_Waitall(remotes, sends, MPI_STATUSES_IGNORE);
    free(heard);
    release(out);
}

/* `high` is true in one group and false in the other. */
static inline void exercise_intercomm(MPI_Comm inter, bool high) {
    int remotes, one = 1, total;
    MPI_Comm_remote_size(inter, &remotes);
    for (int i = 0; i < CLASSES; i++) trade_with_all(inter, high, remotes, SIZE_CLASSES[i]);

    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, inter);
    CHECK_EQ(total, remotes);
    Buffer data = high ? blank(100 * KIB) : patterned(100 * KIB, 7);
    int root = high ? 0 : rank_in(inter) == 0 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Bcast(data.data, data.size, MPI_BYTE, root, inter);
    VERIFY_AND_RELEASE(data, data.size, 7);

    MPI_Comm merged;
    MPI_Intercomm_merge(inter, high, &merged);
    CHECK_EQ(rank_in(merged), rank_in(inter) + (high ? remotes : 0));
    MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, merged);
    CHECK_EQ(total, size_of(inter) + remotes);
    MPI_Comm_free(&merged);
}

#endif
