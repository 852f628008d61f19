/* Bounces messages between two MPI ranks, checks them, and prints latency and bandwidth.
 *
 *   mpicc -O2 mpi_pingpong.c -o mpi_pingpong
 *   tagwire run mpirun -n 2 ./mpi_pingpong
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

enum { MOST_WORDS = 2 << 20 };
static const double ENOUGH_SECONDS = 0.05;

static uint64_t buffer[MOST_WORDS];
static int rank;

static void round_trip(int words) {
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender)
            MPI_Send(buffer, words, MPI_UINT64_T, 1 - rank, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(buffer, words, MPI_UINT64_T, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 0's words bounce `trips` times and both ranks check them. Returns rank 0's seconds. */
static double bounce(int words, int trips) {
    uint64_t first = (uint64_t)trips << 32;
    for (int i = 0; i < words; i++) buffer[i] = rank == 0 ? first + i : 0;

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int trip = 0; trip < trips; trip++) round_trip(words);
    double seconds = MPI_Wtime() - start;

    for (int i = 0; i < words; i++) {
        if (buffer[i] == first + i) continue;
        fprintf(stderr, "rank %d: word %d of %d is wrong\n", rank, i, words);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) {
        if (rank == 0) fprintf(stderr, "needs 2 ranks, not %d\n", ranks);
        MPI_Finalize();
        return 2;
    }

    if (rank == 0) printf("%10s %14s %18s\n", "bytes", "latency (us)", "bandwidth (MB/s)");
    for (int words = 1; words <= MOST_WORDS; words *= 8) {
        int trips = 1, bytes = words * (int)sizeof *buffer;
        while (bounce(words, trips) < ENOUGH_SECONDS) trips *= 2;
        double one_way = bounce(words, 2 * trips) * 1e6 / (4.0 * trips);
        if (rank == 0) printf("%10d %14.2f %18.1f\n", bytes, one_way, bytes / one_way);
    }
    if (rank == 0) printf("The data arrived intact.\n");
    return MPI_Finalize();
}
