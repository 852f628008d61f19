/* An all-to-all as an ordinary user with 1,024 descriptors, and the shared memory it leaves held.
 * Usage: footprint MAX_MIB_A_RANK */
#include "check.h"

#include <linux/capability.h>
#include <sys/syscall.h>

enum { DESCRIPTORS = 1024 };

static void limit_descriptors(void) {
    struct rlimit limit;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (limit.rlim_max > DESCRIPTORS) limit.rlim_max = DESCRIPTORS;
    limit.rlim_cur = limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

/* MPI_Alltoall may relay small blocks, so the direct form is what makes every pair connect. */
static void exchange_directly(Buffer out, Buffer in, int size) {
    MPI_Request *requests = allocate(2 * world_size, sizeof(MPI_Request));
    for (int i = 0; i < world_size; i++)
        MPI_Isend(out.data + i * size, size, MPI_BYTE, i, 1, MPI_COMM_WORLD, &requests[i]);
    for (int i = 0; i < world_size; i++)
        MPI_Irecv(in.data + i * size, size, MPI_BYTE, i, 1, MPI_COMM_WORLD,
                  &requests[world_size + i]);
    MPI_Waitall(2 * world_size, requests, MPI_STATUSES_IGNORE);
    free(requests);
}

static void all_to_all(int size, bool direct) {
    describe("%d bytes, direct %d", size, direct);
    Buffer out = blank(size * world_size), in = blank(size * world_size);
    for (int i = 0; i < world_size; i++)
        fill(out.data + i * size, size, world_rank * world_size + i);
    if (direct)
        exchange_directly(out, in, size);
    else
        MPI_Alltoall(out.data, size, MPI_BYTE, in.data, size, MPI_BYTE, MPI_COMM_WORLD);
    for (int i = 0; i < world_size; i++)
        CHECK_EQ(first_mismatch(in.data + i * size, size, i * world_size + world_rank), -1);
    CHECK(guards_intact(in));
    release(in);
    release(out);
}

/* This process's proportional share of Tagwire's segments. */
static long segment_kib(void) {
    FILE *smaps = fopen("/proc/self/smaps", "r");
    CHECK(smaps != NULL);
    char line[4352];
    bool in_segment = false;
    long total = 0, kib;
    unsigned long start, end;
    while (fgets(line, sizeof line, smaps)) {
        if (sscanf(line, "%lx-%lx", &start, &end) == 2)
            in_segment = strstr(line, "memfd:tagwire") != NULL;
        else if (in_segment && sscanf(line, "Pss: %ld", &kib) == 1)
            total += kib;
    }
    fclose(smaps);
    return total;
}

/* Either capability lifts the limit on descriptors in flight. */
static bool is_exempt(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    CHECK_EQ(syscall(SYS_capget, &header, sets), 0);
    return sets[0].effective & (CAP_TO_MASK(CAP_SYS_RESOURCE) | CAP_TO_MASK(CAP_SYS_ADMIN));
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    CHECK(!is_exempt());
    limit_descriptors();
    start_test();
    for (int direct = 1; direct >= 0; direct--) {
        all_to_all(8, direct);
        all_to_all(64 * KIB, direct);
    }
    describe("shared memory");
    MPI_Barrier(MPI_COMM_WORLD);
    long total = segment_kib();
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (world_rank == 0 && total == 0) FAIL("no mapping is named memfd:tagwire");
    if (world_rank == 0 && total > atol(argv[1]) * KIB * world_size)
        FAIL("%ld KiB a rank is over %s MiB", total / world_size, argv[1]);
    return finish_test();
}
