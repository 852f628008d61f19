/* Transfers that finish while the sender computes and makes no MPI call.
 *
 * A small message always must. A large one needs the receiver to read the sender's memory, so it
 * must only under `overlap single-copy`, and only where the kernel allows that read. */
#include "check.h"

#include <stdatomic.h>
#include <sys/uio.h>

static bool single_copy;

static bool receiver_may_read_sender(MPI_Comm pair) {
    static char source, copy;
    struct {
        pid_t pid;
        void *address;
    } sender = {getpid(), &source};
    MPI_Bcast(&sender, sizeof sender, MPI_BYTE, 0, pair);
    struct iovec local = {&copy, 1}, remote = {sender.address, 1};
    int allowed = process_vm_readv(sender.pid, &local, 1, &remote, 1, 0) == 1;
    MPI_Bcast(&allowed, 1, MPI_INT, 1, pair);
    return allowed;
}

/* `received` is in memory that both ranks map, and takes the size of each finished message. */
static void transfer(MPI_Comm pair, atomic_int *received, int size, bool must_finish) {
    describe("%d bytes while the sender computes", size);
    MPI_Barrier(pair);
    if (is_receiver(pair)) {
        receive_pattern(size, size, 0, 1, pair);
        atomic_store(received, size);
        return;
    }
    Buffer out = patterned(size, size);
    MPI_Request request;
    MPI_Isend(out.data, size, MPI_BYTE, 1, 1, pair, &request);
    if (must_finish)
        POLL_UNTIL(atomic_load(received) == size, sleep_ms(1));
    else
        sleep_ms(20);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    VERIFY_AND_RELEASE(out, size, size);
}

static void every_size(MPI_Comm pair) {
    bool readable = single_copy && receiver_may_read_sender(pair);
    atomic_int *received;
    MPI_Win window;
    MPI_Aint size;
    int unit;
    MPI_Win_allocate_shared(sizeof *received, 1, MPI_INFO_NULL, pair, &received, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &received);
    atomic_store(received, 0);
    transfer(pair, received, 8, true);
    transfer(pair, received, 1000, true);
    transfer(pair, received, MIB, readable);
    transfer(pair, received, 8 * MIB + 1, readable);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    start_test();
    single_copy = argc > 1 && strcmp(argv[1], "single-copy") == 0;
    in_pairs(every_size);
    return finish_test();
}
