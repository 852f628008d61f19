/* Device memory as a window, and as the origin's buffer in any access. */
#include "device.h"

#include <stddef.h>

enum { SIZE = MIB + 8, ALLOCATED = PLACES };

static int right;

static void puts_and_gets(int window_place, Place origin_place, int size) {
    describe("%d bytes, window in place %d, origin in %d", size, window_place, origin_place);
    MPI_Win window;
    Placed exposed = placed(blank(SIZE), window_place == ALLOCATED ? ON_HOST : window_place);
    if (window_place == ALLOCATED)
        MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &(void *){NULL}, &window);
    else
        MPI_Win_create(exposed.data, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    Placed out = placed(patterned(size, 1), origin_place);
    MPI_Win_fence(0, window);
    MPI_Put(out.data, size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int is_own = 0; is_own < 2; is_own++) {
        Placed in = placed(blank(size), origin_place);
        int target = is_own ? world_rank : right;
        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
        MPI_Get(in.data, size, MPI_BYTE, target, 0, size, MPI_BYTE, window);
        MPI_Win_unlock(target, window);
        check_and_free(in, size, 1);
    }
    MPI_Win_free(&window);
    check_and_free(out, size, 1);
    check_and_free(exposed, window_place == ALLOCATED ? 0 : size, 1);
}

typedef struct {
    long double wide;
    long sums[3000], tickets, winner;
} Totals;

static Placed placed_copy(const Totals *totals, Place place) {
    Buffer mirror = blank(sizeof *totals);
    memcpy(mirror.data, totals, sizeof *totals);
    return placed(mirror, place);
}

#define AT(buffer, field) ((buffer).data + offsetof(Totals, field))

static void updates(Place window_place, Place origin_place) {
    describe("updates, window in place %d, origin in %d", window_place, origin_place);
    enum { ROUNDS = 5 };
    Totals given = {.wide = 0.5L, .tickets = 1, .winner = world_rank + 1};
    int count = LENGTH(given.sums);
    for (int i = 0; i < count; i++) given.sums[i] = i;
    Placed exposed = placed_copy(&(Totals){0}, window_place);
    Placed operands = placed_copy(&given, origin_place), old = placed_copy(&given, origin_place);
    MPI_Win window;
    MPI_Win_create(exposed.data, sizeof given, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(AT(operands, sums), count, MPI_LONG, 0, offsetof(Totals, sums), count,
                       MPI_LONG, MPI_SUM, window);
        MPI_Accumulate(AT(operands, wide), 1, MPI_LONG_DOUBLE, 0, 0, 1, MPI_LONG_DOUBLE, MPI_SUM,
                       window);
        MPI_Fetch_and_op(AT(operands, tickets), AT(old, tickets), MPI_LONG, 0,
                         offsetof(Totals, tickets), MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    MPI_Compare_and_swap(AT(operands, winner), AT(operands, sums), AT(old, winner), MPI_LONG, 0,
                         offsetof(Totals, winner), window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    Buffer buffers[] = {fetched(exposed), fetched(old), fetched(operands)};
    const Totals *totals = (Totals *)buffers[0].data, *seen = (Totals *)buffers[1].data;
    long winner = totals->winner, rounds = ROUNDS * world_size;
    MPI_Bcast(&winner, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    CHECK(winner > 0 && seen->winner == (winner == world_rank + 1 ? 0 : winner));
    CHECK(seen->tickets >= ROUNDS - 1 && seen->tickets < rounds);
    if (world_rank == 0) {
        CHECK(totals->tickets == rounds && totals->wide == rounds * 0.5L);
        for (int i = 0; i < count; i++) CHECK_EQ(totals->sums[i], rounds * i);
    }
    for (int i = 0; i < LENGTH(buffers); i++) {
        CHECK(guards_intact(buffers[i]));
        release(buffers[i]);
    }
}

/* The owner's own accesses to a window on its device take another way than its locks do. */
static void count_under_lock(void) {
    describe("a counter under an exclusive lock");
    enum { ROUNDS = 25 };
    Placed exposed = placed_copy(&(Totals){0}, ON_DEVICE);
    MPI_Win window;
    MPI_Win_create(exposed.data, sizeof(Totals), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0; round < ROUNDS; round++) {
        long count;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&count, 1, MPI_LONG, 0, offsetof(Totals, tickets), 1, MPI_LONG, window);
        MPI_Win_flush(0, window);
        count++;
        MPI_Put(&count, 1, MPI_LONG, 0, offsetof(Totals, tickets), 1, MPI_LONG, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Win_free(&window);
    Buffer found = fetched(exposed);
    CHECK_EQ(((Totals *)found.data)->tickets, world_rank ? 0 : ROUNDS * world_size);
    release(found);
}

/* Every rank counts in rank 0's memory of each place. The host's is also used with none other
 * attached. */
static void attached_memory(void) {
    describe("attached memory");
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    Placed exposed[PLACES], one = placed_copy(&(Totals){.tickets = 1}, ON_DEVICE);
    MPI_Aint tickets[PLACES];
    MPI_Win_lock_all(0, window);
    for (Place last = 0; last < PLACES; last++) {
        exposed[last] = placed_copy(&(Totals){0}, last);
        MPI_Win_attach(window, exposed[last].data, sizeof(Totals));
        MPI_Get_address(AT(exposed[last], tickets), &tickets[last]);
        MPI_Bcast(&tickets[last], 1, MPI_AINT, 0, MPI_COMM_WORLD);
        for (Place place = 0; place <= last; place++) {
            long old, seen;
            MPI_Accumulate(AT(one, tickets), 1, MPI_LONG, 0, tickets[place], 1, MPI_LONG, MPI_SUM,
                           window);
            MPI_Fetch_and_op(&(long){1}, &old, MPI_LONG, 0, tickets[place], MPI_SUM, window);
            MPI_Win_flush(0, window);
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Get(&seen, 1, MPI_LONG, 0, tickets[place], 1, MPI_LONG, window);
            MPI_Win_flush(0, window);
            CHECK(old > 0 && old < seen && seen == 2L * world_size * (last - place + 1));
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (Place place = 0; place < PLACES; place++) {
        MPI_Win_detach(window, exposed[place].data);
        release(fetched(exposed[place]));
    }
    MPI_Win_free(&window);
    release(fetched(one));
}

int main(void) {
    start_device_test();
    right = (world_rank + 1) % world_size;
    count_under_lock();
    attached_memory();
    for (int window = 0; window <= ALLOCATED; window++)
        for (Place origin = 0; origin < PLACES; origin++) {
            puts_and_gets(window, origin, 100);
            puts_and_gets(window, origin, MIB + 3);
            if (window != ALLOCATED) updates(window, origin);
        }
    return finish_device_test();
}
