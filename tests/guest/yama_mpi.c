/* Large messages and gets between all ranks, after which no outsider can read a rank. */
#define _GNU_SOURCE
#include "check.h"

#include <errno.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { WORDS = 1 << 17 };
static int own[WORDS], got[WORDS];

static void check_words_of(int rank) {
    for (int i = 0; i < WORDS; i++) CHECK(got[i] == rank * WORDS + i);
    memset(got, -1, sizeof got);
}

/* Both loosen the policy by themselves. Some builds of libmpi link libuct, which alone does not. */
static void check_no_vader_or_ucx(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        CHECK(!strstr(line, "vader") && !strstr(line, "libuct_cma"));
    fclose(maps);
}

/* An orphan has this user, and no ancestor in the job. */
static void check_outsider_is_refused(void) {
    int verdict[2], error = 0;
    pid_t rank = getpid();
    CHECK(pipe(verdict) == 0);
    if (fork() == 0) {
        if (fork() == 0) {
            struct iovec span = {got, sizeof *got};
            alarm(60);
            while (getppid() != 1) usleep(10000);
            error = process_vm_readv(rank, &span, 1, &span, 1, 0) < 0 ? errno : 0;
            CHECK(write(verdict[1], &error, sizeof error) > 0);
        }
        _exit(0);
    }
    close(verdict[1]);
    CHECK(read(verdict[0], &error, sizeof error) > 0 && error == EPERM);
}

int main(void) {
    int rank, size;
    MPI_Win window;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < WORDS; i++) own[i] = rank * WORDS + i;
    MPI_Win_create(own, sizeof own, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int step = 1; step < size; step++) {
        int to = (rank + step) % size, from = (rank + size - step) % size;
        MPI_Sendrecv(own, WORDS, MPI_INT, to, 0, got, WORDS, MPI_INT, from, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        check_words_of(from);
        MPI_Win_lock(MPI_LOCK_SHARED, to, 0, window);
        MPI_Get(got, WORDS, MPI_INT, to, 0, WORDS, MPI_INT, window);
        MPI_Win_unlock(to, window);
        check_words_of(to);
    }
    MPI_Win_free(&window);
    check_no_vader_or_ucx();
    check_outsider_is_refused();
    return MPI_Finalize();
}
