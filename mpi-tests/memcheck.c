/* Under valgrind, what a receive or an access has written is defined, whichever process copied it.
 */
#include "rma.h"

#include <valgrind/memcheck.h>

enum { LARGE = 2 * MIB, ROUNDS = 8 };

static const int SIZES[] = {8, 12 * KIB, 100 * KIB, LARGE};

static void check_defined(const void *data, int size, uint64_t seed) {
    CHECK_EQ(VALGRIND_CHECK_MEM_IS_DEFINED(data, size), 0);
    CHECK_EQ(first_mismatch(data, size, seed), -1);
}

static void message(int size, int round) {
    describe("a message of %d bytes, round %d", size, round);
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 1) return send_pattern(size, round, 0, 0, MPI_COMM_WORLD);
    unsigned char *in = malloc(size + 1), bits;
    MPI_Recv(in, size + 1, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_defined(in, size, round);
    /* The rest of the buffer is still not defined, so memcheck can find the program's own faults.
     */
    CHECK(VALGRIND_GET_VBITS(in + size, &bits, 1) == 1 && bits == 0xFF);
    free(in);
}

/* Rank 1 writes rank 0's window and reads it back. */
static void accesses(Window w, int size, bool by_accumulate) {
    describe("%d bytes of a %s window, by accumulate %d", size, w.name, by_accumulate);
    Buffer out = patterned(size, size + by_accumulate);
    unsigned char *in = malloc(size);
    if (w.kind == CREATED || w.kind == DYNAMIC) VALGRIND_MAKE_MEM_UNDEFINED(w.base, w.size);
    MPI_Win_fence(0, w.win);
    if (w.rank == 1 && by_accumulate)
        MPI_Accumulate(out.data, size, MPI_BYTE, 0, at(w, 0, 0), size, MPI_BYTE, MPI_REPLACE,
                       w.win);
    else if (w.rank == 1)
        put_bytes(w, out.data, size, 0, 0);
    MPI_Win_fence(0, w.win);
    if (w.rank == 1 && by_accumulate)
        MPI_Get_accumulate(NULL, 0, MPI_BYTE, in, size, MPI_BYTE, 0, at(w, 0, 0), size, MPI_BYTE,
                           MPI_NO_OP, w.win);
    else if (w.rank == 1)
        get_bytes(w, in, size, 0, 0);
    MPI_Win_fence(0, w.win);
    check_defined(w.rank == 1 ? in : w.base, size, size + by_accumulate);
    free(in);
    release(out);
}

int main(int argc, char **argv) {
    (void)argc;
    /* Open MPI has reports of its own, so they are not counted. */
    if (!RUNNING_ON_VALGRIND) {
        execlp("valgrind", "valgrind", "--quiet", "--log-file=/dev/null", argv[0], NULL);
        FAIL("valgrind cannot be run");
    }
    start_rma_test();
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < LENGTH(SIZES); i++) message(SIZES[i], round);
    for (Kind kind = 0; kind < SHARED; kind++) {
        Window w = open_window(kind, MPI_COMM_WORLD, LARGE);
        for (int i = 0; i < LENGTH(SIZES); i++) {
            accesses(w, SIZES[i], false);
            if (SIZES[i] < LARGE) accesses(w, SIZES[i], true);
        }
        close_window(w);
    }
    return finish_test();
}
