/* A buffered send from a device, which takes a message to self, with no MPI_COMM_SELF at hand. */
#include "device.h"
#include "modes.h"
#include "session.h"

enum { SIZE = 12 * KIB };

int main(void) {
    MPI_Session session = open_session(false);
    MPI_Comm comm = comm_of_all(session, "device");
    CHECK(cuda_load());
    cuda_use_device(0);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    Buffer space = attach_buffer(SIZE, 1);
    Placed out = placed(patterned(SIZE, world_rank), ON_DEVICE);
    Placed in = placed(blank(SIZE), ON_DEVICE);
    MPI_Bsend(out.data, SIZE, MPI_BYTE, next, 0, comm);
    MPI_Recv(in.data, SIZE, MPI_BYTE, previous, 0, comm, MPI_STATUS_IGNORE);
    detach_buffer(space);
    check_and_free(in, SIZE, previous);
    check_and_free(out, SIZE, world_rank);
    MPI_Comm_free(&comm);
    return MPI_Session_finalize(&session);
}
