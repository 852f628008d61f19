/* What the timing cases share: the buffers, and the checks of their data. */
#ifndef CASES_H
#define CASES_H

#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };

static int rank, size, thorough;
static uint64_t *out, *in, stamp;

static void check(int ok, const char *what) {
    if (ok) return;
    fprintf(stderr, "rank %d: wrong data in %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 3);
}

/* Timed rounds mark and check a buffer's two ends; a last, untimed round does every word. */
static long step(long words) { return thorough || words < 2 ? 1 : words - 1; }

static void mark(uint64_t *buffer, long words, long stride, uint64_t value) {
    for (long i = 0; i < words; i += step(words)) buffer[i * stride] = value + i;
}

static void expect(const uint64_t *buffer, long words, long stride, uint64_t value,
                   const char *what) {
    for (long i = 0; i < words; i += step(words)) check(buffer[i * stride] == value + i, what);
}

/* Gives zeroed memory that all ranks map. They must be on one host. */
static void *share(size_t bytes) {
    char name[32];
    snprintf(name, sizeof name, "/cases-%ld", (long)getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
    int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    check(file >= 0 && ftruncate(file, (off_t)bytes) == 0, "shared memory");
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    check(memory != MAP_FAILED, "shared memory");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) shm_unlink(name);
    return memory;
}

#endif
