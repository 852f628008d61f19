/* Communicators of a session, in a program that never calls MPI_Init. */
#include "intercomm.h"
#include "session.h"

enum { COMMS = 12, TAG = 7 };

static void derived(MPI_Session session) {
    MPI_Comm all = comm_of_all(session, "derived"), other;
    MPI_Request request;
    describe("from a group");
    exercise(all);
    describe("duplicated");
    MPI_Comm_dup(all, &other);
    exercise_and_free(other);
    describe("duplicated without blocking");
    MPI_Comm_idup(all, &other, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    exercise_and_free(other);
    describe("split");
    MPI_Comm_split(all, world_rank % 2, -world_rank, &other);
    exercise_and_free(other);
    MPI_Comm_free(&all);
    describe("from a reversed group");
    exercise_and_free(comm_from(group_of(session, world_size - 1, 0, -1), "reversed"));
}

static void between_groups(MPI_Session session) {
    bool odd = world_rank % 2;
    MPI_Group own = group_of(session, odd, world_size - 1, 2);
    MPI_Group other = group_of(session, !odd, world_size - 1, 2);
    MPI_Comm inter, copy;
    describe("between groups");
    MPI_Intercomm_create_from_groups(own, 0, other, 0, "between", MPI_INFO_NULL,
                                     MPI_ERRORS_ARE_FATAL, &inter);
    exercise_intercomm(inter, odd);
    describe("between groups, duplicated");
    MPI_Comm_dup(inter, &copy);
    exercise_intercomm(copy, !odd);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&inter);
    MPI_Group_free(&other);
    MPI_Group_free(&own);
}

/* Messages that differ only in their communicator are taken in the opposite order, by each kind of
 * wildcard. One more communicator is freed while they wait, which must leave them alone. */
static void kept_apart(MPI_Session session) {
    describe("kept apart");
    MPI_Comm comms[COMMS];
    for (int i = 0; i < COMMS; i++) {
        char name[20];
        snprintf(name, sizeof name, "apart %d", i);
        if (i % 3 == 2)
            MPI_Comm_dup(comms[i - 1], &comms[i]);
        else
            comms[i] = comm_of_all(session, name);
    }
    MPI_Comm bystander = comm_of_all(session, "bystander");
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    int values[COMMS];
    MPI_Request sends[COMMS];
    for (int i = 0; i < COMMS; i++) {
        values[i] = i;
        MPI_Isend(&values[i], 1, MPI_INT, next, TAG, comms[i], &sends[i]);
    }
    MPI_Probe(previous, TAG, comms[COMMS - 1], MPI_STATUS_IGNORE);
    MPI_Comm_free(&bystander);
    for (int i = COMMS - 1; i >= 0; i--) {
        int value;
        MPI_Status status;
        MPI_Recv(&value, 1, MPI_INT, i & 1 ? MPI_ANY_SOURCE : previous, i & 2 ? MPI_ANY_TAG : TAG,
                 comms[i], &status);
        CHECK_STATUS(status, previous, TAG, sizeof value);
        CHECK_EQ(value, i);
    }
    MPI_Waitall(COMMS, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&comms[i]);
}

/* Nothing of a freed communicator reaches the next, which takes its place in Open MPI's table. */
static void left_unread(MPI_Session session) {
    describe("left unread");
    for (int round = 0; round < 2; round++) {
        MPI_Comm comm = comm_of_all(session, round ? "read" : "unread");
        int found;
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        MPI_Barrier(comm);
        MPI_Send(&round, 1, MPI_INT, (world_rank + 1) % world_size, TAG, comm);
        MPI_Probe(MPI_ANY_SOURCE, TAG, comm, MPI_STATUS_IGNORE);
        MPI_Comm_free(&comm);
    }
}

int main(void) {
    MPI_Session session = open_session(false);
    /* From here on, a communicator's place in Open MPI's table differs between the ranks. */
    MPI_Comm own = MPI_COMM_NULL;
    if (world_rank == 0) own = comm_from(group_of(session, 0, 0, 1), "own");
    derived(session);
    between_groups(session);
    kept_apart(session);
    left_unread(session);
    if (own != MPI_COMM_NULL) exercise_and_free(own);
    return MPI_Session_finalize(&session);
}
