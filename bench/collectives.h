/* The cases that all ranks take part in. */
#include "bare.h"
#include "cases.h"

static int is_bare;

static long allreduce(long bytes) {
    stamp += size;
    mark(out, bytes / 8, 1, stamp + rank);
    MPI_Allreduce(out, in, (int)(bytes / 8), MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
    expect(in, bytes / 8, 1, stamp + size - 1, "an allreduce");
    return 1;
}

/* The collectives below write every word that they send, each time. Sizes are of one block. */
static void write_all(uint64_t *restrict buffer, long words, uint64_t value) {
    for (long i = 0; i < words; i++) buffer[i] = value + i;
}

static void write_terms(long count) {
    double *restrict terms = (double *)out, first = (double)(++stamp % 1000 + rank);
    for (int i = 0; i < count; i++) terms[i] = first + i;
}

static void expect_sums(long count, long offset, const char *what) {
    for (long i = 0; i < count; i += step(count))
        check(((double *)in)[i] == size * (stamp % 1000 + offset + i + (size - 1) / 2.0), what);
}

static long sum(long bytes) {
    write_terms(bytes / 8);
    if (is_bare)
        bare_sum((double *)out, (double *)in, bytes / 8);
    else
        MPI_Allreduce(out, in, (int)(bytes / 8), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    expect_sums(bytes / 8, 0, "a sum");
    return 1;
}

static long nonblocking_sum(long bytes) {
    write_terms(bytes / 8);
    MPI_Request request;
    MPI_Iallreduce(out, in, (int)(bytes / 8), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_sums(bytes / 8, 0, "a non-blocking sum");
    return 1;
}

static long reduce_scatter(long bytes) {
    write_terms(size * bytes / 8);
    MPI_Reduce_scatter_block(out, in, (int)(bytes / 8), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    expect_sums(bytes / 8, rank * bytes / 8, "a reduce-scatter");
    return 1;
}

/* The root moves on each time, so that one broadcast cannot hide behind the next. */
static long bcast(long bytes) {
    int root = (int)(++stamp % size);
    if (rank == root) write_all(in, bytes / 8, stamp);
    MPI_Bcast(in, (int)bytes, MPI_BYTE, root, MPI_COMM_WORLD);
    expect(in, bytes / 8, 1, stamp, "a broadcast");
    return 1;
}

static long allgather(long bytes) {
    long words = bytes / 8;
    write_all(out, words, ++stamp + rank * words);
    MPI_Allgather(out, (int)bytes, MPI_BYTE, in, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < size; from++)
        expect(in + from * words, words, 1, stamp + from * words, "an allgather");
    return 1;
}

static long alltoall(long bytes) {
    long words = bytes / 8;
    write_all(out, size * words, ++stamp + rank);
    MPI_Alltoall(out, (int)bytes, MPI_BYTE, in, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
    for (int from = 0; from < size; from++)
        expect(in + from * words, words, 1, stamp + from + rank * words, "an all-to-all");
    return 1;
}

static long barrier(long unused) {
    (void)unused;
    MPI_Barrier(MPI_COMM_WORLD);
    return 1;
}
