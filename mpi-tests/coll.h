/* What the tests of collectives share: a communicator under test, and the three forms of a call. */
#ifndef MPI_TESTS_COLL_H
#define MPI_TESTS_COLL_H

#include "check.h"

#include <mpi-ext.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT_FORM(name) MPI_##name##_init
#else
#define PERSISTENT_FORM(name) MPIX_##name##_init
#endif

enum { BLOCKING, NON_BLOCKING, PERSISTENT, FORMS };

/* More ranks than this leave out the long cases. */
enum { FEW_RANKS = 5 };

static MPI_Comm comm;
static int rank, ranks;
__attribute__((unused)) static int form;

static inline void test_on(MPI_Comm on) {
    comm = on;
    rank = rank_in(comm);
    ranks = size_of(comm);
}

/* Calls the current form on `comm`. The arguments before the communicator follow the two names. */
#define COLLECTIVE(name, non_blocking_name, ...)                                         \
    do {                                                                                 \
        MPI_Request request_ = MPI_REQUEST_NULL;                                         \
        if (form == BLOCKING) MPI_##name(__VA_ARGS__, comm);                             \
        if (form == NON_BLOCKING) MPI_##non_blocking_name(__VA_ARGS__, comm, &request_); \
        if (form == PERSISTENT) {                                                        \
            PERSISTENT_FORM(name)(__VA_ARGS__, comm, MPI_INFO_NULL, &request_);          \
            MPI_Start(&request_);                                                        \
        }                                                                                \
        MPI_Wait(&request_, MPI_STATUS_IGNORE);                                          \
        if (form == PERSISTENT) MPI_Request_free(&request_);                             \
    } while (0)

#endif
