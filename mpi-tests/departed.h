/* What a rank may do about a peer that has left MPI, or is about to. */
#ifndef MPI_TESTS_DEPARTED_H
#define MPI_TESTS_DEPARTED_H

#include "check.h"

#include <signal.h>

enum { UNUSED_TAG = 77 };

static inline void check_pending(MPI_Request *request) {
    for (double end = now() + 0.02; now() < end;) {
        int is_done;
        MPI_Test(request, &is_done, MPI_STATUS_IGNORE);
        CHECK(!is_done);
    }
}

static inline void check_cancelled(MPI_Request *request) {
    MPI_Status status;
    int is_cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(is_cancelled);
}

/* The other side of `outlive`. The caller then frees the communicator and ends. */
static inline void take_leave(MPI_Comm comm, int survivor) {
    int pid = getpid();
    MPI_Ssend(&pid, 1, MPI_INT, survivor, 0, comm);
}

/* A wait for any of a live and a dead receive ends with the live one. */
static inline void wait_beside(MPI_Request dead, MPI_Comm alone) {
    int index;
    MPI_Request requests[2] = {dead}, send;
    MPI_Irecv(NULL, 0, MPI_INT, 0, 0, alone, &requests[1]);
    MPI_Issend(NULL, 0, MPI_INT, 0, 0, alone, &send);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    CHECK_EQ(index, 1);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

/* Stock Open MPI would wait for ever. */
static inline void hopeless_waits_fail(MPI_Comm comm, int peer) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(NULL, 0, MPI_INT, peer, UNUSED_TAG, comm, &request);
    CHECK_EQ(error_class(MPI_Wait(&request, &status)), MPI_ERR_OTHER);
    MPI_Irecv(NULL, 0, MPI_INT, peer, UNUSED_TAG, comm, &request);
    CHECK_EQ(error_class(MPI_Waitany(1, &request, &(int){0}, &status)), MPI_ERR_OTHER);
    MPI_Irecv(NULL, 0, MPI_INT, peer, UNUSED_TAG, comm, &request);
    CHECK(MPI_Waitall(1, &request, &status) != MPI_SUCCESS);
    CHECK_EQ(error_class(status.MPI_ERROR), MPI_ERR_OTHER);
    CHECK_EQ(error_class(MPI_Recv(NULL, 0, MPI_INT, peer, UNUSED_TAG, comm, &status)),
             MPI_ERR_OTHER);
    CHECK_EQ(error_class(MPI_Probe(peer, UNUSED_TAG, comm, &status)), MPI_ERR_OTHER);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
}

/* Probes and posts for a peer on this host, before and after it has ended. `alone` has only this
 * rank. */
static inline void outlive(MPI_Comm comm, int peer, MPI_Comm alone) {
    describe("outliving rank %d", peer);
    int pid, found, word;
    MPI_Message message;
    MPI_Request early, late;
    MPI_Irecv(&word, 1, MPI_INT, peer, UNUSED_TAG, comm, &early);
    MPI_Recv(&pid, 1, MPI_INT, peer, 0, comm, MPI_STATUS_IGNORE);
    POLL_UNTIL(kill(pid, 0) != 0, check_pending(&early));
    for (double end = now() + 0.3; now() < end;) {
        MPI_Iprobe(peer, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        MPI_Improbe(peer, UNUSED_TAG, comm, &found, &message, MPI_STATUS_IGNORE);
        CHECK(!found);
    }
    check_pending(&early);
    wait_beside(early, alone);
    check_cancelled(&early);

    MPI_Recv_init(&word, 1, MPI_INT, peer, MPI_ANY_TAG, comm, &late);
    for (int round = 0; round < 2; round++) {
        MPI_Start(&late);
        check_pending(&late);
        check_cancelled(&late);
    }
    MPI_Request_free(&late);
    MPI_Irecv(&word, 1, MPI_INT, peer, UNUSED_TAG, comm, &late);
    check_pending(&late);
    MPI_Cancel(&late);
    MPI_Request_free(&late);
    if (!on_ob1()) hopeless_waits_fail(comm, peer);
}

#endif
