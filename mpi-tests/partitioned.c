/* Partitioned sends and receives, which Open MPI builds from the PML's persistent requests. */
#include "check.h"

enum { PARTS = 8, ROUNDS = 3, TAG = 3 };

static uint64_t seed_of(int rank, int round) { return rank * ROUNDS + round; }

/* Round the ring, with the parts made ready in each of the three ways. */
static void ring(int part_size, int parts_received) {
    describe("%d parts of %d bytes, received as %d", PARTS, part_size, parts_received);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    int size = PARTS * part_size;
    Buffer out = blank(size), in = blank(size);
    MPI_Request requests[2];
    MPI_Precv_init(in.data, parts_received, size / parts_received, MPI_BYTE, previous, TAG,
                   MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Psend_init(out.data, PARTS, part_size, MPI_BYTE, next, TAG, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &requests[1]);
    for (int round = 0; round < ROUNDS; round++) {
        wipe(in);
        MPI_Start(&requests[0]);
        MPI_Start(&requests[1]);
        fill(out.data, size, seed_of(world_rank, round));
        MPI_Pready_list(3, (int[]){7, 0, 5}, requests[1]);
        MPI_Pready_range(1, 4, requests[1]);
        MPI_Pready(6, requests[1]);
        MPI_Status statuses[2];
        CHECK_EQ(MPI_Waitall(2, requests, statuses), MPI_SUCCESS);
        CHECK_STATUS(statuses[0], previous, TAG, size);
        VERIFY(in, size, seed_of(previous, round));
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    release(in);
    release(out);
}

/* Each part arrives, last first, before the next is ready. The sender waits for word of that in
 * MPI_Recv, which so has to move the partitioned send too. */
static void part_by_part(int part_size) {
    describe("parts of %d bytes, one by one", part_size);
    if (world_rank > 1) return;
    Buffer data = blank(PARTS * part_size);
    MPI_Request request;
    if (world_rank == 0)
        MPI_Psend_init(data.data, PARTS, part_size, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, MPI_INFO_NULL,
                       &request);
    else
        MPI_Precv_init(data.data, PARTS, part_size, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, MPI_INFO_NULL,
                       &request);
    MPI_Start(&request);
    for (int part = PARTS - 1; part >= 0; part--) {
        unsigned char *start = data.data + part * part_size;
        if (world_rank == 0) {
            fill(start, part_size, part);
            MPI_Pready(part, request);
            receive_pattern(8, part, 1, TAG + 1, MPI_COMM_WORLD);
            continue;
        }
        int arrived;
        POLL_UNTIL(arrived, MPI_Parrived(request, part, &arrived));
        CHECK_EQ(first_mismatch(start, part_size, part), -1);
        CHECK(untouched(data.data, start));
        if (part > 0) {
            MPI_Parrived(request, part - 1, &arrived);
            CHECK(!arrived);
        }
        send_pattern(8, part, 0, TAG + 1, MPI_COMM_WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    CHECK(guards_intact(data));
    release(data);
}

int main(void) {
    start_test();
    for (int i = 1; i < CLASSES; i++) {
        ring(SIZE_CLASSES[i], PARTS);
        ring(SIZE_CLASSES[i], 2);
        part_by_part(SIZE_CLASSES[i]);
    }
    return finish_test();
}
