/* Without fault tolerance, MPIX_Comm_revoke closes a communicator on the calling rank alone. */
#include "check.h"

#include <mpi-ext.h>

int main(void) {
    start_test();
    MPI_Comm comm;
    int revoked;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    MPIX_Comm_is_revoked(comm, &revoked);
    CHECK(!revoked);
    CHECK_EQ(MPIX_Comm_revoke(comm), MPI_SUCCESS);
    MPIX_Comm_is_revoked(comm, &revoked);
    CHECK(revoked);
    CHECK_EQ(error_class(MPI_Send(NULL, 0, MPI_BYTE, 0, 0, comm)), MPIX_ERR_REVOKED);
    CHECK_EQ(error_class(MPI_Barrier(comm)), MPIX_ERR_REVOKED);
    MPI_Comm_free(&comm);
    CHECK_EQ(MPI_Barrier(MPI_COMM_WORLD), MPI_SUCCESS);
    return finish_test();
}
