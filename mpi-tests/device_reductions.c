/* Every reduction in its three forms on device buffers, whoever carries it out: Tagwire on the host
 * or on the GPUs, or Open MPI. Each is made on host buffers too, and must leave the same bytes. */
#include "device.h"

#include <fenv.h>
#include <mpi-ext.h>

#if MPI_VERSION < 4 && OMPI_MAJOR_VERSION < 5
#define INIT(name) MPIX_##name##_init
#else
#define INIT(name) MPI_##name##_init
#endif

enum { REDUCE, ALLREDUCE, SCATTER_BLOCK, SCATTER, SCAN, EXSCAN, KINDS };
enum { BLOCKING, NON_BLOCKING, PERSISTENT, FORMS };

typedef struct {
    MPI_Comm comm;
    MPI_Op op;
    int kind, form, block;
    bool is_in_place;
} Case;

static void add(void *from, void *to, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((unsigned *)to)[i] += ((unsigned *)from)[i];
}

static bool is_inter(MPI_Comm comm) {
    int flag;
    MPI_Comm_test_inter(comm, &flag);
    return flag;
}

#define IN_FORM(name, non_blocking, ...)                                            \
    (it.form == BLOCKING       ? MPI_##name(__VA_ARGS__, it.comm)                   \
     : it.form == NON_BLOCKING ? MPI_##non_blocking(__VA_ARGS__, it.comm, &request) \
                               : INIT(name)(__VA_ARGS__, it.comm, MPI_INFO_NULL, &request))

static void call(Case it, const void *from, void *to) {
    int ranks = size_of(it.comm), total = ranks * it.block, counts[ranks], root = ranks - 1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype type = MPI_UNSIGNED;
    /* The first rank gets nothing, and the last the more. */
    for (int rank = 0; rank < ranks; rank++) counts[rank] = rank ? it.block : 0;
    counts[ranks - 1] += it.block;
    if (is_inter(it.comm) && world_rank % 2)
        root = rank_in(it.comm) == root ? MPI_ROOT : MPI_PROC_NULL;
    if (it.is_in_place && (it.kind != REDUCE || rank_in(it.comm) == root)) from = MPI_IN_PLACE;
    switch (it.kind) {
    case REDUCE: IN_FORM(Reduce, Ireduce, from, to, total, type, it.op, root); break;
    case ALLREDUCE: IN_FORM(Allreduce, Iallreduce, from, to, total, type, it.op); break;
    case SCATTER_BLOCK:
        IN_FORM(Reduce_scatter_block, Ireduce_scatter_block, from, to, it.block, type, it.op);
        break;
    case SCATTER: IN_FORM(Reduce_scatter, Ireduce_scatter, from, to, counts, type, it.op); break;
    case SCAN: IN_FORM(Scan, Iscan, from, to, total, type, it.op); break;
    default: IN_FORM(Exscan, Iexscan, from, to, total, type, it.op);
    }
    /* In place, the second start reads what the first has written. */
    bool repeats = it.kind != SCATTER_BLOCK && it.kind != SCATTER;
    for (int start = 0; it.form == PERSISTENT && start < 1 + repeats; start++) {
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (it.form == PERSISTENT) MPI_Request_free(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void compare(Case it, Place from_place, Place to_place) {
    describe("kind %d, form %d, block %d, %d ranks, in place %d, places %d and %d", it.kind,
             it.form, it.block, size_of(it.comm), it.is_in_place, from_place, to_place);
    size_t size = sizeof(unsigned) * size_of(it.comm) * it.block;
    Buffer source = patterned(size, world_rank), expected = patterned(size, 50 + world_rank);
    Placed from = placed(patterned(size, world_rank), from_place);
    Placed to = placed(patterned(size, 50 + world_rank), to_place);
    call(it, source.data, expected.data);
    call(it, from.data, to.data);
    Buffer found = fetched(to);
    CHECK(guards_intact(found) && !memcmp(found.data, expected.data, size));
    check_and_free(from, size, world_rank);
    release(found), release(source), release(expected);
}

static void every_form(MPI_Comm comm, MPI_Op op) {
    for (int i = 0; i < FORMS * (is_inter(comm) ? SCAN : KINDS) * 2; i++) {
        Case it = {comm, op, i / 2 / FORMS, i / 2 % FORMS, 700, i % 2 && !is_inter(comm)};
        compare(it, i % 2 ? (world_rank + i / 2) % PLACES : ON_DEVICE,
                i % 2 ? (world_rank + 1) % PLACES : ON_DEVICE);
    }
}

/* A kernel's proof combines less than this. */
enum { LONG_BLOCK = 70001 };

static void long_ones(bool has_kernels) {
    for (int i = 0; i < SCAN * 2; i++) {
        Case it = {MPI_COMM_WORLD, MPI_SUM, i / 2, BLOCKING, LONG_BLOCK, i % 2};
        long before = standin ? standin->combined_bytes : 0;
        compare(it, ON_DEVICE, ON_DEVICE);
        bool is_on_gpus = has_kernels && (!it.is_in_place || it.kind <= ALLREDUCE);
        if (standin && world_rank == world_size - 1)
            CHECK_EQ(standin->combined_bytes - before > LONG_BLOCK, is_on_gpus);
        compare(it, world_rank ? ON_DEVICE : ON_HOST, world_rank ? MANAGED : ON_HOST);
    }
}

static void a_program_may_trap_floating_point_exceptions(void) {
    describe("trapped exceptions");
    Buffer zeros = blank(MIB);
    memset(zeros.data, 0, MIB);
    Placed data = placed(zeros, ON_DEVICE);
    feenableexcept(FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW | FE_DIVBYZERO);
    for (int i = 0; i < 6; i++)
        MPI_Allreduce(MPI_IN_PLACE, data.data, MIB / 8, i % 2 ? MPI_DOUBLE : MPI_FLOAT,
                      (MPI_Op[]){MPI_SUM, MPI_PROD, MPI_MAX}[i / 2], MPI_COMM_WORLD);
    CHECK(!fetestexcept(FE_INVALID | FE_OVERFLOW));
    fedisableexcept(FE_ALL_EXCEPT);
    release(fetched(data));
}

int main(int argc, char **argv) {
    start_device_test();
    CHECK_EQ(argc, 2);
    /* One rank's kernels fail their proof, and then no rank uses any. */
    if (!strcmp(argv[1], "wrong") && world_rank == world_size - 1)
        standin->kernel_fault = WRONG_RESULT;
    long_ones(!strcmp(argv[1], "kernels"));
    feclearexcept(FE_ALL_EXCEPT);
    a_program_may_trap_floating_point_exceptions();
    MPI_Op own;
    MPI_Comm half, inter;
    MPI_Op_create(add, true, &own);
    every_form(MPI_COMM_WORLD, MPI_SUM);
    every_form(MPI_COMM_WORLD, own);
    every_form(MPI_COMM_SELF, MPI_SUM);
    if (world_size % 2 == 0) {
        MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, 0, &half);
        MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - world_rank % 2, 0, &inter);
        every_form(inter, MPI_SUM);
        MPI_Comm_free(&inter);
        MPI_Comm_free(&half);
    }
    MPI_Op_free(&own);
    return finish_device_test();
}
