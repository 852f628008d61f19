/* Every reduction in its three forms on device buffers, whoever carries it out: Tagwire on the host
 * or on the GPUs, or Open MPI. Each is made on host buffers too, and must leave the same bytes. */
#include "device.h"

#include <fenv.h>
#include <mpi-ext.h>
#include <pthread.h>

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

/* In MPI_Reduce_scatter the first rank gets nothing, and the last the more. */
static int scattered_count(Case it, int rank) {
    if (it.kind == SCATTER_BLOCK) return it.block;
    return ((rank > 0) + (rank == size_of(it.comm) - 1)) * it.block;
}

static void call(Case it, const void *from, void *to) {
    int ranks = size_of(it.comm), total = ranks * it.block, counts[ranks], root = ranks - 1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype type = MPI_UNSIGNED;
    for (int rank = 0; rank < ranks; rank++) counts[rank] = scattered_count(it, rank);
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
    /* In place, a reduce-scatter may overwrite the operands behind its result. */
    size_t defined = it.is_in_place && (it.kind == SCATTER_BLOCK || it.kind == SCATTER)
                         ? sizeof(unsigned) * scattered_count(it, rank_in(it.comm))
                         : size;
    CHECK(guards_intact(found) && !memcmp(found.data, expected.data, defined));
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

static bool has_kernels;

static long combined_bytes(void) { return standin ? standin->combined_bytes : 0; }

/* The last rank owns a slice in every kind of reduction. */
static void check_kernels_ran(long before, bool is_expected) {
    if (standin && world_rank == world_size - 1)
        CHECK_EQ(combined_bytes() - before > LONG_BLOCK, is_expected);
}

static void long_ones(void) {
    for (int i = 0; i < SCAN * FORMS * 2; i++) {
        Case it = {MPI_COMM_WORLD, MPI_SUM, i / 2 / FORMS, i / 2 % FORMS, LONG_BLOCK, i % 2};
        long before = combined_bytes();
        compare(it, ON_DEVICE, ON_DEVICE);
        check_kernels_ran(before, has_kernels);
        if (it.form != BLOCKING && it.is_in_place) continue;
        before = combined_bytes();
        compare(it, world_rank ? ON_DEVICE : ON_HOST, world_rank ? MANAGED : ON_HOST);
        check_kernels_ran(before, false);
    }
}

/* Its result tells it from any other, since the seed is in each element. */
typedef struct {
    Placed data;
    unsigned seed;
} Sum;

enum { SUMS = 6 };

/* It is ON_HOST in a rank for which Tagwire has no driver. */
static Place on_gpu = ON_DEVICE;

/* Every other sum is on all ranks' GPUs. The rest are on the host in one rank, or in all. */
static Place place_of_sum(int index) {
    if (index % 2 == 0) return on_gpu;
    return index == 3 || world_rank == index / 4 ? ON_HOST : on_gpu;
}

static Sum new_sum(unsigned seed, Place place) {
    Buffer operands = blank(LONG_BLOCK * sizeof(unsigned));
    for (unsigned i = 0; i < LONG_BLOCK; i++)
        ((unsigned *)operands.data)[i] = seed * i + world_rank;
    return (Sum){placed(operands, place), seed};
}

#define SUM_OF(sum) MPI_IN_PLACE, (sum).data.data, LONG_BLOCK, MPI_UNSIGNED, MPI_SUM

/* Each round after the first has added up the ranks' equal results. */
static void check_sum(Sum sum, int rounds) {
    Buffer found = fetched(sum.data);
    unsigned ranks = world_size, factor = 1;
    while (--rounds) factor *= ranks;
    for (unsigned i = 0; i < LONG_BLOCK; i++)
        CHECK_EQ(((unsigned *)found.data)[i],
                 factor * (ranks * sum.seed * i + ranks * (ranks - 1) / 2));
    CHECK(guards_intact(found));
    release(found);
}

/* Takes a communicator, and frees it while its sums are pending. */
static void *outstanding_sums(void *argument) {
    MPI_Comm comm = argument;
    cuda_use_device(0);
    Sum sums[SUMS], blocking = new_sum(99, on_gpu);
    MPI_Request requests[2 * SUMS];
    int counts[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = new_sum(i + 1, place_of_sum(i));
    /* The first rank starts them all before any other starts one. */
    if (world_rank) MPI_Barrier(comm);
    for (int i = 0; i < SUMS; i++) {
        counts[i] = i;
        MPI_Iallreduce(SUM_OF(sums[i]), comm, &requests[i]);
        MPI_Iallreduce(MPI_IN_PLACE, &counts[i], 1, MPI_INT, MPI_SUM, comm, &requests[SUMS + i]);
    }
    if (!world_rank) MPI_Barrier(comm);
    MPI_Allreduce(SUM_OF(blocking), comm);
    MPI_Comm_free(&comm);
    for (int i = 0; i < 2 * SUMS; i++)
        MPI_Wait(&requests[world_rank % 2 ? i : 2 * SUMS - 1 - i], MPI_STATUS_IGNORE);
    for (int i = 0; i < SUMS; i++) {
        check_sum(sums[i], 1);
        CHECK_EQ(counts[i], i * world_size);
    }
    check_sum(blocking, 1);
    return NULL;
}

static void several_may_be_outstanding(void) {
    describe("outstanding sums");
    enum { THREADS = 3 };
    int level;
    MPI_Query_thread(&level);
    int count = level == MPI_THREAD_MULTIPLE ? THREADS : 1;
    MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];
    long before = combined_bytes();
    for (int i = 0; i < count; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 1; i < count; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, outstanding_sums, comms[i]), 0);
    outstanding_sums(comms[0]);
    for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
    check_kernels_ran(before, has_kernels);
}

static void persistent_ones_start_in_any_order(void) {
    describe("persistent sums");
    enum { ROUNDS = 2 };
    Sum sums[SUMS], blocking = new_sum(98, on_gpu), non_blocking = new_sum(99, on_gpu);
    MPI_Request requests[SUMS + 1];
    for (int i = 0; i < SUMS; i++) {
        sums[i] = new_sum(i + 1, place_of_sum(i));
        INIT(Allreduce)(SUM_OF(sums[i]), MPI_COMM_WORLD, MPI_INFO_NULL, &requests[i]);
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < SUMS; i++)
            MPI_Start(&requests[((world_rank + round) % 2 ? SUMS - 1 - i : i + world_rank) % SUMS]);
        MPI_Iallreduce(SUM_OF(non_blocking), MPI_COMM_WORLD, &requests[SUMS]);
        MPI_Allreduce(SUM_OF(blocking), MPI_COMM_WORLD);
        MPI_Waitall(SUMS + 1, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < SUMS; i++) {
        MPI_Request_free(&requests[i]);
        check_sum(sums[i], ROUNDS);
    }
    check_sum(blocking, ROUNDS);
    check_sum(non_blocking, ROUNDS);
}

/* Only the first rank starts these, so MPI_Finalize finds one in its vote and one in the queue. */
static void leave_sums_pending(void) {
    static unsigned data[2][LONG_BLOCK];
    for (int i = 0; !world_rank && i < 2; i++)
        MPI_Iallreduce(MPI_IN_PLACE, data[i], LONG_BLOCK, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD,
                       &(MPI_Request){MPI_REQUEST_NULL});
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

/* The fault comes with the last rank's first copy, and its later transfers cannot start. */
static int a_ruined_context_fails_every_rank(void) {
    float *data = (float *)placed(blank(MIB), ON_DEVICE).data;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_EQ(MPI_Allreduce(MPI_IN_PLACE, data, MIB / 4, MPI_INT, MPI_BOR, MPI_COMM_WORLD),
             MPI_SUCCESS);
    standin->fault_next_copy = standin->refuse_queries_after_fault = world_rank == world_size - 1;
    CHECK(MPI_Allreduce(MPI_IN_PLACE, data, MIB / 4, MPI_INT, MPI_BOR, MPI_COMM_WORLD) !=
          MPI_SUCCESS);
    standin->refuse_queries = false;
    return finish_device_test();
}

int main(int argc, char **argv) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    bool lacks_a_driver = argc == 2 && !strcmp(argv[1], "no-driver");
    if (lacks_a_driver && rank && atoi(rank) == 1) {
        setenv("TAGWIRE_CUDA", "off", true);
        on_gpu = ON_HOST;
    }
    start_device_test();
    CHECK_EQ(argc, 2);
    if (!strcmp(argv[1], "fault")) return a_ruined_context_fails_every_rank();
    has_kernels = !strcmp(argv[1], "kernels");
    /* One rank's kernels fail their proof, and then no rank uses any. */
    if (!strcmp(argv[1], "wrong") && world_rank == world_size - 1) {
        CHECK(standin);
        standin->kernel_fault = WRONG_RESULT;
    }
    several_may_be_outstanding();
    persistent_ones_start_in_any_order();
    if (on_gpu == ON_HOST && standin) CHECK_EQ(standin->pointer_queries, 0);
    if (lacks_a_driver) return finish_device_test();
    long_ones();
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
    if (has_kernels) leave_sums_pending();
    return finish_device_test();
}
