/* A program written for release 0.2. It uses that release's settings, groups and queues. */
#include <stdio.h>
#include <stdlib.h>
#include <tagwire.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, tagwire_last_error()), exit(1)))
#define OK(call) CHECK((call) == TAGWIRE_OK)
#define SIZED(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

enum { RANKS = 2, MOST_TURNS = 20000 };

static tagwire_worker *workers[RANKS];
static tagwire_queue queues[RANKS];
static double values[RANKS] = {3, 4}, sums[RANKS];

static void start_sum(int rank) {
    tagwire_worker *worker = workers[rank];
    tagwire_endpoint members[RANKS];
    tagwire_group group;
    tagwire_request *request;
    for (int other = 0; other < RANKS; other++) {
        const void *address;
        uint64_t length;
        OK(tagwire_worker_address(workers[other], &address, &length));
        OK(tagwire_endpoint_open(worker, address, length, &members[other]));
    }
    OK(tagwire_group_create(worker, members, RANKS, (tagwire_key){0, 1}, &group));
    OK(tagwire_queue_create(worker, &queues[rank]));
    OK(tagwire_queue_request(worker, queues[rank], 10 + rank, &request));
    CHECK(tagwire_allreduce(worker, group, &values[rank], &sums[rank], 1,
                            SIZED(tagwire_reduction, .op = TAGWIRE_OP_ADD, .type = TAGWIRE_TYPE_FLOAT64),
                            request) >= 0);
}

static int take_sum(int rank) {
    tagwire_queue_entry entry;
    uint64_t count = 0;
    tagwire_status status = tagwire_queue_take(workers[rank], queues[rank], &entry, 1, 1000000, &count);
    CHECK(status == TAGWIRE_OK || status == TAGWIRE_ERROR_TIMED_OUT);
    CHECK(!count || (entry.argument == 10u + rank && entry.result.status == TAGWIRE_OK && sums[rank] == 7));
    return count;
}

int main(void) {
    const char *const settings[] = {"TRANSPORTS=^verbs,ofi", "DEVICES=lo", "COLLECTIVES=on", "WORKERS=2",
                                    "USERFAULTFD=off"};
    tagwire_context *context;
    int done = 0;
    CHECK(tagwire_version_number() >= TAGWIRE_VERSION_NUMBER);
    OK(tagwire_context_create(SIZED(tagwire_context_options, .settings = settings,
                                    .setting_count = sizeof settings / sizeof *settings), &context));
    for (int rank = 0; rank < RANKS; rank++) OK(tagwire_worker_create(context, NULL, &workers[rank]));
    for (int rank = 0; rank < RANKS; rank++) start_sum(rank);
    for (int turn = 0; turn < MOST_TURNS && done < RANKS; turn++) done += take_sum(turn % RANKS);
    CHECK(done == RANKS);
    for (int rank = 0; rank < RANKS; rank++) tagwire_worker_destroy(workers[rank]);
    tagwire_context_destroy(context);
    return 0;
}
