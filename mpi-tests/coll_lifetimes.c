/* Collectives beside each other and beside other traffic, and the communicators that they need. */
#include "coll.h"

#include <dirent.h>

static int sum_of_ranks(int offset) { return ranks * offset + ranks * (ranks - 1) / 2; }

static void sum_on(MPI_Comm on, int offset) {
    double value = rank + offset;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, on);
    CHECK_EQ(value, sum_of_ranks(offset));
}

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)right)[i] += ((int *)left)[i];
}

static void pending_ones_outlive_their_handles(void) {
    enum { PENDING = 100 };
    describe("pending collectives");
    MPI_Comm copy;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Request requests[PENDING];
    int values[PENDING];
    MPI_Comm_dup(comm, &copy);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Op_create(add, true, &op);
    if (rank == 0) sleep_ms(5);
    for (int i = 0; i < PENDING; i++) {
        values[i] = rank + i;
        MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, i % 2 ? type : MPI_INT, i % 2 ? op : MPI_SUM,
                       copy, &requests[i]);
    }
    sum_on(copy, 7);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    MPI_Comm_free(&copy);
    for (int i = PENDING - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(values[i], sum_of_ranks(i));
    }
}

static void persistent_ones_start_in_any_order(void) {
    describe("persistent collectives");
    MPI_Request requests[2];
    int values[2], sums[2];
    for (int i = 0; i < 2; i++)
        PERSISTENT_FORM(Allreduce)(&values[i], &sums[i], 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL,
                                   &requests[i]);
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 2; i++) values[i] = rank + round + 100 * i;
        MPI_Start(&requests[rank % 2]);
        MPI_Start(&requests[1 - rank % 2]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 2; i++) CHECK_EQ(sums[i], sum_of_ranks(round + 100 * i));
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

/* Open MPI runs collectives of its own for a copy, whenever each rank makes progress. */
static void copies_are_made_meanwhile(void) {
    describe("MPI_Comm_idup");
    for (int round = 0; round < 10; round++) {
        MPI_Comm copy;
        MPI_Request requests[2];
        int value = rank;
        MPI_Comm_idup(comm, &copy, &requests[0]);
        if (rank == round % ranks) sleep_ms(1);
        sum_on(comm, round);
        MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(value, sum_of_ranks(0));
        sum_on(copy, round);
        MPI_Comm_free(&copy);
    }
}

static void many_copies_are_made_at_once(void) {
    enum { COPIES = 6 };
    describe("several calls of MPI_Comm_idup");
    for (int round = 0; round < 10; round++) {
        MPI_Comm copies[COPIES];
        MPI_Request requests[COPIES];
        for (int i = 0; i < COPIES; i++) MPI_Comm_idup(comm, &copies[i], &requests[i]);
        MPI_Waitall(COPIES, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < COPIES; i++) {
            sum_on(copies[i], i);
            MPI_Comm_free(&copies[i]);
        }
    }
}

/* Rank 0 comes to the barrier only after the others, asleep in it, have taken its messages. */
static void a_waiting_rank_moves_other_traffic(void) {
    describe("messages during a barrier");
    Buffer in = blank(MIB);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank > 0) MPI_Irecv(in.data, MIB, MPI_BYTE, 0, 1, comm, &request);
    if (rank == 0) sleep_ms(50);
    for (int to = 1; rank == 0 && to < ranks; to++) send_pattern(MIB, to, to, 1, comm);
    if (rank == 0) sleep_ms(50);
    MPI_Barrier(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    VERIFY_AND_RELEASE(in, rank > 0 ? MIB : 0, rank);
}

/* MPI does not promise it, but it holds between two ranks on stock Open MPI, and programs rely on
 * it. */
static void a_barrier_follows_earlier_messages(MPI_Comm pair) {
    describe("a message before a barrier");
    for (int round = 0; round < 40; round++) {
        MPI_Request request = MPI_REQUEST_NULL;
        int has_come;
        if (is_receiver(pair)) MPI_Irecv(NULL, 0, MPI_BYTE, 0, 1, pair, &request);
        if (is_receiver(pair)) sleep_ms(1);
        if (is_sender(pair)) MPI_Send(NULL, 0, MPI_BYTE, 1, 1, pair);
        MPI_Barrier(pair);
        MPI_Testall(1, &request, &has_come, MPI_STATUSES_IGNORE);
        CHECK(has_come);
    }
}

static int descriptors(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void communicators_are_cheap(int count) {
    describe("%d communicators", count);
    MPI_Comm *copies = allocate(count, sizeof *copies);
    Buffer data = blank(256 * KIB);
    pass_round(comm, 2);
    long resident = peak_resident_mib(), before = descriptors();
    for (int i = 0; i < 2 * count; i++) {
        MPI_Comm *copy = &copies[i % count];
        MPI_Comm_dup(comm, copy);
        sum_on(*copy, i);
        if (i % 4 == 0) MPI_Bcast(data.data, data.size, MPI_BYTE, i / 4 % ranks, *copy);
        if (i < count) MPI_Comm_free(copy);
    }
    /* Each pair of ranks may have been connected meanwhile. */
    CHECK(descriptors() <= before + 2 * ranks);
    CHECK(peak_resident_mib() - resident < 20 * ranks + count / 20);
    for (int i = 0; i < count; i++) {
        sum_on(copies[i], i);
        MPI_Comm_free(&copies[i]);
    }
    release(data);
    free(copies);
}

int main(int argc, char **argv) {
    start_test();
    test_on(MPI_COMM_WORLD);
    /* Stock Open MPI crashes in the first, and can mix up the collectives of the next two. */
    if (!on_ob1()) pending_ones_outlive_their_handles();
    if (!on_ob1()) copies_are_made_meanwhile();
    if (!on_ob1()) many_copies_are_made_at_once();
    persistent_ones_start_in_any_order();
    a_waiting_rank_moves_other_traffic();
    in_pairs(a_barrier_follows_earlier_messages);
    communicators_are_cheap(argc > 1 ? atoi(argv[1]) : 20);
    return finish_test();
}
