/* Messages and a window between all ranks, which must use shared memory and print nothing.
 * Usage: confined [seccomp] */
#include "check.h"
#include "seccomp.h"

static int count_rings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    char line[4352];
    int count = 0;
    while (fgets(line, sizeof line, maps)) count += strstr(line, "memfd:tagwire-ring") != NULL;
    fclose(maps);
    return count;
}

static void shift(int distance, int size) {
    int to = (world_rank + distance) % world_size;
    int from = (world_rank + world_size - distance) % world_size;
    Buffer out = patterned(size, world_rank), in = blank(size);
    MPI_Sendrecv(out.data, size, MPI_BYTE, to, 1, in.data, size, MPI_BYTE, from, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    VERIFY_AND_RELEASE(in, size, from);
    release(out);
}

static void put_to_next(void) {
    Buffer out = patterned(MIB, world_rank), in = blank(MIB);
    MPI_Win window;
    MPI_Win_create(in.data, MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out.data, MIB, MPI_BYTE, (world_rank + 1) % world_size, 0, MIB, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    VERIFY_AND_RELEASE(in, MIB, (world_rank + world_size - 1) % world_size);
    release(out);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "seccomp") == 0) forbid_cma(EVERY_THREAD);
    start_test();
    for (int distance = 1; distance < world_size; distance++)
        for (int size = 8; size <= 4 * MIB; size *= 8) shift(distance, size);
    CHECK(count_rings() >= 2 * (world_size - 1));
    put_to_next();
    return finish_test();
}
