/* Every wait and test call, over point-to-point, generalized and collective requests. */
#include "check.h"

typedef enum {
    WAIT,
    TEST,
    GET_STATUS,
    WAITALL,
    TESTALL,
    WAITANY,
    TESTANY,
    WAITSOME,
    TESTSOME
} Call;
enum { CALLS = TESTSOME + 1, GENERALIZED_TAG = 77 };

/* Where each kind of request sits in the array. Receives come first, then sends. */
enum { SENDS = CLASSES, NULLED = 2 * CLASSES, INACTIVE, GENERALIZED, COLLECTIVE, REQUESTS };

static int query_generalized(void *state, MPI_Status *status) {
    (void)state;
    status->MPI_SOURCE = MPI_UNDEFINED;
    status->MPI_TAG = GENERALIZED_TAG;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_BYTE, 3);
}

static int free_generalized(void *frees) {
    ++*(int *)frees;
    return MPI_SUCCESS;
}

static int cancel_generalized(void *state, int complete) {
    (void)state, (void)complete;
    return MPI_SUCCESS;
}

/* One call of the any or some kind. Returns how many finished, or MPI_UNDEFINED. */
static int complete_some(Call call, MPI_Request *requests, int *indices, MPI_Status *statuses) {
    int count = 1;
    if (call == WAITSOME || call == TESTSOME) {
        (call == WAITSOME ? MPI_Waitsome : MPI_Testsome)(REQUESTS, requests, &count, indices,
                                                         statuses);
        CHECK(call == TESTSOME || count != 0);
        return count;
    }
    if (call == WAITANY)
        MPI_Waitany(REQUESTS, requests, indices, statuses);
    else
        MPI_Testany(REQUESTS, requests, indices, &count, statuses);
    return count && indices[0] == MPI_UNDEFINED ? MPI_UNDEFINED : count != 0;
}

static void complete_piecemeal(Call call, MPI_Request *requests, MPI_Status *statuses) {
    int indices[REQUESTS], times[REQUESTS] = {0}, count;
    MPI_Status some[REQUESTS];
    for (int left = REQUESTS - 2; left > 0; left -= count) {
        POLL_UNTIL(count != 0, count = complete_some(call, requests, indices, some));
        CHECK(count != MPI_UNDEFINED);
        for (int i = 0; i < count; i++) {
            times[indices[i]]++;
            statuses[indices[i]] = some[i];
        }
    }
    CHECK_EQ(complete_some(call, requests, indices, some), MPI_UNDEFINED);
    for (int i = 0; i < REQUESTS; i++) CHECK_EQ(times[i], i != NULLED && i != INACTIVE);
}

static void complete_all(Call call, MPI_Request *requests, MPI_Status *statuses) {
    int done;
    if (call >= WAITANY) {
        complete_piecemeal(call, requests, statuses);
        return;
    }
    if (call == WAITALL) MPI_Waitall(REQUESTS, requests, statuses);
    if (call == TESTALL) POLL_UNTIL(done, MPI_Testall(REQUESTS, requests, &done, statuses));
    for (int i = REQUESTS - 1; i >= 0; i--) {
        if (call == WAIT) MPI_Wait(&requests[i], &statuses[i]);
        if (call == TEST) POLL_UNTIL(done, MPI_Test(&requests[i], &done, &statuses[i]));
        if (call == GET_STATUS) {
            POLL_UNTIL(done, MPI_Request_get_status(requests[i], &done, &statuses[i]));
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        }
    }
    CHECK_STATUS(statuses[NULLED], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    CHECK_STATUS(statuses[INACTIVE], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
}

static void mixed_requests(Call call) {
    describe("completion call %d", call);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    int frees = 0, one = 1, ranks = 0, done;
    Buffer out[CLASSES], in[CLASSES];
    MPI_Request requests[REQUESTS];
    MPI_Status statuses[REQUESTS];
    for (int i = 0; i < CLASSES; i++) {
        in[i] = blank(SIZE_CLASSES[i]);
        out[i] = patterned(SIZE_CLASSES[i], world_rank + call);
        MPI_Irecv(in[i].data, in[i].size, MPI_BYTE, previous, i, MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(out[i].data, out[i].size, MPI_BYTE, next, i, MPI_COMM_WORLD,
                  &requests[SENDS + i]);
    }
    requests[NULLED] = MPI_REQUEST_NULL;
    MPI_Recv_init(NULL, 0, MPI_BYTE, previous, 0, MPI_COMM_WORLD, &requests[INACTIVE]);
    MPI_Grequest_start(query_generalized, free_generalized, cancel_generalized, &frees,
                       &requests[GENERALIZED]);
    MPI_Iallreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[COLLECTIVE]);

    /* With one request unfinished, MPI_Testall must leave all of them in place. */
    MPI_Testall(REQUESTS, requests, &done, statuses);
    CHECK(!done);
    MPI_Grequest_complete(requests[GENERALIZED]);
    complete_all(call, requests, statuses);

    for (int i = 0; i < REQUESTS; i++) CHECK_EQ(requests[i] == MPI_REQUEST_NULL, i != INACTIVE);
    for (int i = 0; i < CLASSES; i++) {
        CHECK_STATUS(statuses[i], previous, i, SIZE_CLASSES[i]);
        VERIFY_AND_RELEASE(in[i], in[i].size, previous + call);
        release(out[i]);
    }
    CHECK_STATUS(statuses[GENERALIZED], MPI_UNDEFINED, GENERALIZED_TAG, 3);
    CHECK_EQ(frees, 1);
    CHECK_EQ(ranks, world_size);
    MPI_Request_free(&requests[INACTIVE]);
}

static void waitany_passes_over_a_pending_request(MPI_Comm pair) {
    describe("MPI_Waitany and MPI_Waitsome beside a pending request");
    MPI_Request requests[3];
    int indices[3], count;
    if (is_sender(pair)) {
        for (int tag = 2; tag >= 0; tag--) {
            sleep_ms(5);
            send_pattern(0, 0, 1, tag, pair);
            MPI_Barrier(pair);
        }
        return;
    }
    for (int tag = 0; tag < 3; tag++) MPI_Irecv(NULL, 0, MPI_BYTE, 0, tag, pair, &requests[tag]);
    for (int tag = 2; tag >= 0; tag--) {
        count = 1;
        if (tag == 1)
            MPI_Waitsome(3, requests, &count, indices, MPI_STATUSES_IGNORE);
        else
            MPI_Waitany(3, requests, indices, MPI_STATUS_IGNORE);
        CHECK_EQ(count, 1);
        CHECK_EQ(indices[0], tag);
        MPI_Barrier(pair);
    }
}

typedef enum { IN_RECV, IN_WAIT, IN_PROBE, IN_SSEND, BLOCKERS } Blocker;

/* Rank 0 is released only after rank 1 finishes a collective that needs rank 0's later rounds. */
static void collective_progresses_while_blocked(Blocker blocker) {
    describe("collective while blocked in call %d", blocker);
    enum { COUNT = 40000 };
    static int values[COUNT];
    MPI_Request collective, request;
    for (int i = 0; i < COUNT; i++) values[i] = i;
    if (world_rank == 1) sleep_ms(20);
    MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &collective);
    if (world_rank == 0 && blocker == IN_SSEND) {
        MPI_Ssend(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else if (world_rank == 0 && blocker == IN_WAIT) {
        MPI_Irecv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (world_rank == 0) {
        if (blocker == IN_PROBE) MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        receive_pattern(0, 0, 1, 0, MPI_COMM_WORLD);
    }
    MPI_Wait(&collective, MPI_STATUS_IGNORE);
    if (world_rank == 1)
        (blocker == IN_SSEND ? receive_pattern : send_pattern)(0, 0, 0, 0, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(values[i], i * world_size);
}

int main(void) {
    start_test();
    for (int call = 0; call < CALLS; call++) mixed_requests(call);
    in_pairs(waitany_passes_over_a_pending_request);
    for (Blocker blocker = 0; blocker < BLOCKERS; blocker++)
        collective_progresses_while_blocked(blocker);
    return finish_test();
}
