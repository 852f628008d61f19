/* Rank 0 prints how many ranks share its host, having read each one's cell of a shared window. With
 * the argument `listen` or `put`, it prints the 2 that rank 1 sends or puts. With `aside`, only
 * ranks 1 and 2 talk. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

/* The MPIs leak, and a program's own options must not undo Tagwire's. */
const char *__asan_default_options(void) { return "detect_leaks=0"; }

static int count_neighbours(int rank) {
    MPI_Comm host;
    MPI_Win window;
    int members, seen = 0, *cell;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &members);
    MPI_Win_allocate_shared(sizeof *cell, sizeof *cell, MPI_INFO_NULL, host, &cell, &window);
    MPI_Win_fence(0, window);
    *cell = rank + 100;
    MPI_Win_fence(0, window);
    for (int other = 0; other < members; other++) {
        MPI_Win_shared_query(window, other, &(MPI_Aint){0}, &(int){0}, &cell);
        seen += *cell == other + 100;
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
    return seen;
}

static int put_to_rank_0(int rank) {
    MPI_Win window;
    int *cell, two = 2;
    MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, MPI_COMM_WORLD, &cell, &window);
    MPI_Win_fence(0, window);
    if (rank == 1) MPI_Put(&two, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    int value = rank == 0 ? *cell : 0;
    MPI_Win_free(&window);
    return value;
}

int main(int argc, char **argv) {
    int rank, count = 0, receiver = argc > 1 && !strcmp(argv[1], "aside") ? 2 : 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc == 1)
        count = count_neighbours(rank);
    else if (!strcmp(argv[1], "put"))
        count = put_to_rank_0(rank);
    else if (rank == receiver)
        MPI_Recv(&count, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else if (rank == 1)
        MPI_Send(&(int){2}, 1, MPI_INT, receiver, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks\n", count);
    return MPI_Finalize();
}
