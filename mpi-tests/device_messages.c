/* Device buffers in sends, receives and the collectives that the manual lists. */
#include "device.h"

typedef int (*Send)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void every_mode(MPI_Comm comm) {
    const Send sends[] = {MPI_Isend, MPI_Issend, MPI_Ibsend};
    for (int i = 0; i < CLASSES * LENGTH(sends) * PLACES * PLACES; i++) {
        int size = SIZE_CLASSES[i % CLASSES], mode = i / CLASSES % LENGTH(sends);
        Place from = i / CLASSES / LENGTH(sends) % PLACES,
              to = i / CLASSES / LENGTH(sends) / PLACES;
        describe("%d bytes, mode %d, from place %d to %d", size, mode, from, to);
        Placed out = placed(patterned(size, i), from), in = placed(blank(size + 5), to);
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Status status;
        if (is_sender(comm))
            sends[mode](out.data, size, MPI_BYTE, receiver_of(comm), i, comm, &request);
        if (is_receiver(comm)) {
            MPI_Recv(in.data, size + 5, MPI_BYTE, 0, i, comm, &status);
            CHECK_STATUS(status, 0, i, size);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_and_free(out, size, i);
        check_and_free(in, is_receiver(comm) ? size : 0, i);
        MPI_Barrier(comm);
    }
}

/* Both ranks send first, as programs that count on short sends being buffered do. */
static void blocking_persistent_and_probed(MPI_Comm comm) {
    describe("blocking, persistent and probed");
    int other = 1 - rank_in(comm);
    Placed out = placed(patterned(MIB, 1), ON_DEVICE), in[3];
    for (int i = 0; i < LENGTH(in); i++) in[i] = placed(blank(MIB), ON_DEVICE);
    MPI_Send(out.data, 4 * KIB, MPI_BYTE, other, 0, comm);
    MPI_Recv(in[0].data, MIB, MPI_BYTE, other, 0, comm, MPI_STATUS_IGNORE);
    MPI_Request send;
    MPI_Message message;
    MPI_Send_init(out.data, MIB, MPI_BYTE, other, 1, comm, &send);
    for (int i = 1; i < LENGTH(in); i++) {
        MPI_Start(&send);
        MPI_Mprobe(other, 1, comm, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in[i].data, MIB, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&send);
    for (int i = 0; i < LENGTH(in); i++) check_and_free(in[i], i ? MIB : 4 * KIB, 1);
    check_and_free(out, MIB, 1);
}

enum { ITEM = 48, EXTENT = 128, ITEMS = 3000, SPAN = ITEMS * EXTENT };

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Datatype resized;
    MPI_Type_create_resized(type, 0, EXTENT, &resized);
    MPI_Type_commit(&resized);
    return resized;
}

static void datatypes(MPI_Comm comm) {
    MPI_Datatype types[4], reversed;
    MPI_Type_contiguous(ITEM, MPI_BYTE, &types[0]);
    MPI_Type_vector(3, 2, 4, MPI_DOUBLE, &types[1]);
    MPI_Type_create_struct(3, (int[]){3, 4, 4}, (MPI_Aint[]){60, 8, 100},
                           (MPI_Datatype[]){MPI_INT, MPI_DOUBLE, MPI_CHAR}, &types[2]);
    MPI_Type_vector(6, 1, -2, MPI_DOUBLE, &reversed);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){80}, reversed, &types[3]);
    for (int i = 0; i < LENGTH(types); i++) types[i] = committed(types[i]);
    for (int i = 0; i < 64; i++) {
        MPI_Datatype from = types[i % 4], to = types[i / 4 % 4];
        int count = i / 16 % 2 ? ITEMS : 7;
        describe("%d items, from type %d to %d, round %d", count, i % 4, i / 4 % 4, i);
        Buffer source = patterned(SPAN, i), expected = blank(SPAN);
        MPI_Sendrecv(source.data, count, from, 0, 0, expected.data, count, to, 0, 0, MPI_COMM_SELF,
                     MPI_STATUS_IGNORE);
        Placed out = placed(source, ON_DEVICE), in = placed(blank(SPAN), ON_DEVICE);
        long copies = standin ? standin->async_copies : 0;
        MPI_Request request;
        (i < 32 ? MPI_Isend : MPI_Ibsend)(out.data, count, from, 1 - rank_in(comm), 0, comm,
                                          &request);
        MPI_Recv(in.data, count, to, 1 - rank_in(comm), 0, comm, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(!standin || standin->async_copies - copies < 100);
        Buffer found = fetched(in);
        CHECK(guards_intact(found) && memcmp(found.data, expected.data, SPAN) == 0);
        check_and_free(out, SPAN, i);
        release(found);
        release(expected);
        MPI_Barrier(comm);
    }
}

/* Two parts of one size make a type that looks strided. */
static void absolute_addresses(MPI_Comm comm) {
    describe("absolute addresses on the host and the device");
    Placed parts[2];
    MPI_Aint addresses[2];
    for (int i = 0; i < 2; i++) {
        parts[i] = placed(is_sender(comm) ? patterned(KIB, i) : blank(KIB), i);
        MPI_Get_address(parts[i].data, &addresses[i]);
    }
    MPI_Datatype both;
    MPI_Type_create_hindexed_block(2, KIB, addresses, MPI_BYTE, &both);
    MPI_Type_commit(&both);
    if (is_sender(comm))
        MPI_Send(MPI_BOTTOM, 1, both, 1, 0, comm);
    else
        MPI_Recv(MPI_BOTTOM, 1, both, 0, 0, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) check_and_free(parts[i], KIB, i);
}

/* The ranks differ in where their buffers are. The first collectives of a communicator take another
 * path than the later ones. */
static void reductions(int size) {
    for (int turn = 0; turn < 3; turn++) {
        describe("reductions of %d bytes, turn %d", size, turn);
        Buffer zeros = blank(size);
        memset(zeros.data, 0, size);
        if (world_rank == 0) fill(zeros.data, size, 5);
        Placed own = placed(zeros, (world_rank + turn) % PLACES);
        Placed all = placed(blank((size_t)size * world_size), (world_rank + turn + 1) % PLACES);
        MPI_Request request;
        MPI_Allreduce(MPI_IN_PLACE, own.data, size, MPI_BYTE, MPI_BXOR, MPI_COMM_WORLD);
        MPI_Iallgather(own.data, size, MPI_BYTE, all.data, size, MPI_BYTE, MPI_COMM_WORLD,
                       &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, all.data, size, MPI_BYTE, MPI_COMM_WORLD);
        check_and_free(own, size, 5);
        Buffer found = fetched(all);
        for (int rank = 0; rank < world_size; rank++)
            CHECK_EQ(first_mismatch(found.data + rank * size, size, 5), -1);
        CHECK(guards_intact(found));
        release(found);
    }
}

static void collectives(int size) {
    reductions(size);
    describe("collectives of %d bytes", size);
    bool is_root = world_rank == 0;
    MPI_Request request;
    for (int blocks = 0; blocks < 2; blocks++) {
        Placed data = placed(is_root ? patterned(size, 2) : blank(size), ON_DEVICE);
        if (blocks) {
            MPI_Bcast(data.data, size, MPI_BYTE, 0, MPI_COMM_WORLD);
        } else {
            MPI_Ibcast(data.data, size, MPI_BYTE, 0, MPI_COMM_WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        check_and_free(data, size, 2);
    }

    int counts[world_size], starts[world_size], total = size * (world_size - 1);
    for (int rank = 0; rank < world_size; rank++)
        counts[rank] = rank ? size : 0, starts[rank] = rank ? size * (rank - 1) : 0;
    Placed all = placed(patterned(total, 3), ON_DEVICE), again = placed(blank(total), ON_DEVICE);
    Placed own = placed(blank(size), ON_DEVICE);
    void *part = is_root ? MPI_IN_PLACE : own.data;
    MPI_Scatterv(all.data, counts, starts, MPI_BYTE, part, size, MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Gatherv(part, size, MPI_BYTE, again.data, counts, starts, MPI_BYTE, 0, MPI_COMM_WORLD);
    check_and_free(all, total, 3);
    check_and_free(again, is_root ? total : 0, 3);
    release(fetched(own));

    MPI_Comm ring;
    int left = (world_rank + world_size - 1) % world_size, right = (world_rank + 1) % world_size;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &left, (int[]){1}, 1, &right, (int[]){1},
                                   MPI_INFO_NULL, 0, &ring);
    for (int gathers = 0; gathers < 2; gathers++) {
        Placed out = placed(patterned(size, world_rank), ON_DEVICE);
        Placed in = placed(blank(size), ON_DEVICE);
        (gathers ? MPI_Neighbor_allgather : MPI_Neighbor_alltoall)(out.data, size, MPI_BYTE,
                                                                   in.data, size, MPI_BYTE, ring);
        check_and_free(in, size, left);
        check_and_free(out, size, world_rank);
    }
    MPI_Comm_free(&ring);
}

int main(void) {
    start_device_test();
    MPI_Buffer_attach(allocate(4, MIB), 4 * MIB);
    in_pairs(every_mode);
    if (world_rank == 0) every_mode(MPI_COMM_SELF);
    in_pairs(blocking_persistent_and_probed);
    in_pairs(datatypes);
    in_pairs(absolute_addresses);
    for (int i = 1; i < CLASSES; i++) collectives(SIZE_CLASSES[i]);
    return finish_device_test();
}
