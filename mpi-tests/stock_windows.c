/* Open MPI's own one-sided components, which must keep working beside the PML. */
#include "check.h"

enum { SIZE = 96 * KIB, COUNTER = SIZE, WINDOW = SIZE + sizeof(long), INCREMENTS = 10 };

static void active_target(MPI_Win window, unsigned char *base) {
    describe("fence");
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    Buffer out = patterned(SIZE, world_rank), in = blank(SIZE);
    MPI_Win_fence(0, window);
    MPI_Put(out.data, SIZE, MPI_BYTE, next, 0, SIZE, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK_EQ(first_mismatch(base, SIZE, previous), -1);
    MPI_Get(in.data, SIZE, MPI_BYTE, next, 0, SIZE, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    VERIFY_AND_RELEASE(in, SIZE, world_rank);
    release(out);
}

static void access_rank_zero(MPI_Win window) {
    Buffer out = patterned(SIZE, 50), in = blank(SIZE);
    long one = 1, before;
    sleep_ms(20);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Put(out.data, SIZE, MPI_BYTE, 0, 0, SIZE, MPI_BYTE, window);
    MPI_Win_flush(0, window);
    MPI_Get(in.data, SIZE, MPI_BYTE, 0, 0, SIZE, MPI_BYTE, window);
    MPI_Win_unlock(0, window);
    VERIFY_AND_RELEASE(in, SIZE, 50);
    release(out);
    for (int i = 0; i < INCREMENTS; i++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, COUNTER, MPI_SUM, window);
        MPI_Win_unlock(0, window);
    }
}

static void passive_target(MPI_Win window, unsigned char *base) {
    describe("passive target blocked in MPI_Recv");
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank != 0) {
        access_rank_zero(window);
        send_pattern(8, 0, 0, 1, MPI_COMM_WORLD);
        return;
    }
    for (int source = 1; source < world_size; source++)
        receive_pattern(8, 0, source, 1, MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    CHECK_EQ(first_mismatch(base, SIZE, 50), -1);
    CHECK_EQ(*(long *)(base + COUNTER), INCREMENTS * (world_size - 1));
    MPI_Win_unlock(0, window);
}

static void use_and_free(MPI_Win window, unsigned char *base) {
    memset(base, 0, WINDOW);
    active_target(window, base);
    passive_target(window, base);
    MPI_Win_free(&window);
}

int main(void) {
    start_test();
    MPI_Win window;
    Buffer own = blank(WINDOW);
    MPI_Win_create(own.data, WINDOW, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    use_and_free(window, own.data);
    CHECK(guards_intact(own));
    release(own);

    unsigned char *base;
    MPI_Win_allocate(WINDOW, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    use_and_free(window, base);
    MPI_Win_allocate_shared(WINDOW, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    use_and_free(window, base);
    return finish_test();
}
