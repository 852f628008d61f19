/* Device buffers in the calls that Open MPI's own code carries out. Each call is made on host
 * buffers too, and must leave the same bytes. */
#include "device.h"

#include <dlfcn.h>
#include <mpi-ext.h>

enum { ITEMS = 5000, SPAN = ITEMS * 3 * sizeof(int) * 2 };

static MPI_Datatype gapped, other_gapped;
static MPI_Comm ring;

/* With an argument, some functions are looked up in that libmpi, past the preloaded library. */
static void *libmpi;
#define FOUND(name) (libmpi ? (__typeof__(&name))dlsym(libmpi, #name) : name)

typedef void Call(void *from, void *to, int variant);

static void compare(const char *name, Call *call, int variants) {
    for (int i = 0; i < variants * 4; i++) {
        /* Both on the device, one of each, and ranks that differ. */
        const Place places[][2] = {{ON_DEVICE, ON_DEVICE},
                                   {ON_DEVICE, ON_HOST},
                                   {ON_HOST, ON_DEVICE},
                                   {world_rank % PLACES, (world_rank + 2) % PLACES}};
        describe("%s, variant %d, places %d", name, i / 4, i % 4);
        Buffer source = patterned(SPAN, world_rank), expected = patterned(SPAN, 99 + world_rank);
        Placed from = placed(patterned(SPAN, world_rank), places[i % 4][0]);
        Placed to = placed(patterned(SPAN, 99 + world_rank), places[i % 4][1]);
        call(source.data, expected.data, i / 4);
        call(from.data, to.data, i / 4);
        Buffer found = fetched(to);
        CHECK(guards_intact(found) && !memcmp(found.data, expected.data, SPAN));
        CHECK(first_mismatch(found.data, SPAN, 99 + world_rank) >= 0);
        check_and_free(from, SPAN, world_rank);
        release(found), release(source), release(expected);
    }
}

#define COMPARE(call, variants) compare(#call, call, variants)

static void packing(void *from, void *to, int variant) {
    MPI_Datatype type = variant % 2 ? gapped : MPI_INT;
    int at = 3, size;
    MPI_Aint external = 3;
    if (variant / 2 == 0) MPI_Pack(from, ITEMS, type, to, SPAN, &at, MPI_COMM_WORLD);
    if (variant / 2 == 1) MPI_Unpack(from, SPAN, &at, to, ITEMS, type, MPI_COMM_WORLD);
    if (variant / 2 == 2) MPI_Pack_external("external32", from, ITEMS, type, to, SPAN, &external);
    if (variant / 2 == 3) MPI_Unpack_external("external32", from, SPAN, &external, to, ITEMS, type);
    MPI_Type_size(type, &size);
    CHECK_EQ(variant < 4 ? at : external, 3 + ITEMS * size);
}

/* Each item lies before the last one. */
static void packing_backwards(void *from, void *to, int variant) {
    MPI_Datatype backwards;
    MPI_Type_create_resized(MPI_INT, 0, -(MPI_Aint)sizeof(int), &backwards);
    MPI_Type_commit(&backwards);
    MPI_Pack_external("external32", (int *)from + ITEMS, variant ? ITEMS : 4, backwards, to, SPAN,
                      &(MPI_Aint){0});
    MPI_Type_free(&backwards);
}

static void replacing(void *from, void *to, int variant) {
    (void)from;
    MPI_Sendrecv_replace(to, variant / 2 ? ITEMS : 5, variant % 2 ? gapped : MPI_INT,
                         (world_rank + 1) % world_size, 0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void reducing_locally(void *from, void *to, int variant) {
    MPI_Reduce_local(from, to, ITEMS, MPI_UNSIGNED, variant ? MPI_MAX : MPI_SUM);
}

/* The ranks' own blocks are local copies. */
static void moving(void *from, void *to, int variant) {
    int counts[world_size], starts[world_size], count = ITEMS / world_size;
    MPI_Datatype sent[world_size], received[world_size];
    MPI_Request request = MPI_REQUEST_NULL;
    for (int rank = 0; rank < world_size; rank++) {
        counts[rank] = count, starts[rank] = rank * count * 5 * sizeof(int);
        sent[rank] = gapped, received[rank] = other_gapped;
    }
    MPI_Comm world = MPI_COMM_WORLD;
    switch (variant) {
    case 0: MPI_Alltoallw(from, counts, starts, sent, to, counts, starts, received, world); break;
    case 1:
        MPI_Ialltoallw(from, counts, starts, sent, to, counts, starts, received, world, &request);
        break;
    case 2: MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, to, counts, starts, sent, world); break;
    case 3: MPI_Allgather(from, ITEMS, gapped, to, ITEMS, other_gapped, MPI_COMM_SELF); break;
    case 4: MPI_Allgather(from, count, gapped, to, count, gapped, world); break;
    case 5: MPI_Alltoall(from, 3, MPI_INT, to, 3, MPI_INT, world); break;
    case 6: MPI_Ialltoall(MPI_IN_PLACE, 0, MPI_INT, to, count, gapped, world, &request); break;
    default: MPI_Ineighbor_alltoall(from, count, gapped, to, count, other_gapped, ring, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void files(void *from, void *to, int variant) {
    MPI_File file;
    MPI_Status status;
    MPI_Request request;
    MPI_Offset at = (MPI_Offset)world_rank * SPAN;
    int mode = MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE, count;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    FOUND(MPI_File_open)(MPI_COMM_WORLD, "device_calls.data", mode, MPI_INFO_NULL, &file);
    if (variant == 0) {
        MPI_File_write_at(file, at, from, ITEMS, gapped, &status);
        MPI_File_read_at(file, at, to, ITEMS, other_gapped, &status);
    } else if (variant == 1) {
        MPI_File_seek(file, at, MPI_SEEK_SET);
        MPI_File_write_all(file, from, ITEMS, gapped, &status);
        MPI_File_read_at_all(file, at, to, ITEMS, other_gapped, &status);
    } else if (variant == 2) {
        MPI_File_iwrite_at(file, at, from, ITEMS, gapped, &request);
        MPI_Wait(&request, &status);
        MPI_File_iread_at(file, at, to, ITEMS, other_gapped, &request);
        int done = false;
        POLL_UNTIL(done, MPI_Test(&request, &done, &status));
    } else {
        MPI_File_write_at_all_begin(file, at, from, ITEMS, gapped);
        MPI_File_write_at_all_end(file, from, &status);
        MPI_File_read_at_all_begin(file, at, to, ITEMS, other_gapped);
        MPI_File_read_at_all_end(file, to, &status);
    }
    MPI_Get_count(&status, gapped, &count);
    CHECK_EQ(count, ITEMS);
    MPI_File_close(&file);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void buffered(void *from, void *to, int variant) {
    void *space = cuda_allocate(2 * SPAN), *returned;
    int size;
    FOUND(MPI_Buffer_attach)(space, 2 * SPAN);
    MPI_Bsend(from, ITEMS, variant ? gapped : MPI_INT, (world_rank + 1) % world_size, 0,
              MPI_COMM_WORLD);
    MPI_Recv(to, ITEMS, gapped, (world_rank + world_size - 1) % world_size, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    FOUND(MPI_Buffer_detach)(&returned, &size);
    CHECK(returned == space && size == 2 * SPAN);
    CU(cu.MemFree(space));
}

/* The addresses are too far apart for any copy that keeps their distance. */
static void absolute_addresses(bool has_device) {
    describe("packing absolute addresses");
    int on_stack = 7, packed[2], at = 0;
    Placed other = placed(patterned(sizeof(int), 1), has_device ? ON_DEVICE : ON_HOST);
    MPI_Aint addresses[2];
    MPI_Datatype both;
    MPI_Get_address(&on_stack, &addresses[0]);
    MPI_Get_address(other.data, &addresses[1]);
    MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &both);
    MPI_Type_commit(&both);
    MPI_Pack(MPI_BOTTOM, 1, both, packed, sizeof packed, &at, MPI_COMM_WORLD);
    CHECK(packed[0] == 7 && first_mismatch(&packed[1], sizeof(int), 1) == -1);
    MPI_Type_free(&both);
    release(fetched(other));
}

int main(int count, char **arguments) {
    start_device_test();
    if (count > 1) CHECK((libmpi = dlopen(arguments[1], RTLD_LAZY | RTLD_NOLOAD)));
    CHECK_EQ(MPIX_Query_cuda_support(), 1);
    MPI_Type_vector(2, 1, 2, MPI_INT, &gapped);
    MPI_Type_indexed(2, (int[]){1, 1}, (int[]){3, 0}, MPI_INT, &other_gapped);
    MPI_Type_commit(&gapped);
    MPI_Type_commit(&other_gapped);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &world_size, (int[]){true}, false, &ring);
    COMPARE(packing, 8);
    COMPARE(packing_backwards, 2);
    COMPARE(replacing, 4);
    COMPARE(reducing_locally, 2);
    COMPARE(moving, 8);
    COMPARE(files, 4);
    COMPARE(buffered, 2);
    absolute_addresses(false);
    absolute_addresses(true);
    return finish_device_test();
}
