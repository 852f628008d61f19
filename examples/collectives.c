/* A group of three workers finds the mean of their values. Each worker is a thread here, and could
 * as well be a process on any host.
 *
 *     cc collectives.c $(pkg-config --cflags --libs tagwire) -pthread -o mean && ./mean
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tagwire.h>

enum { RANKS = 3 };

static tagwire_worker *workers[RANKS];

static void check(tagwire_status status) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", tagwire_status_text(status), tagwire_last_error());
        exit(1);
    }
}

static void *member(void *place) {
    tagwire_worker *worker = *(tagwire_worker **)place;
    int rank = (int)((tagwire_worker **)place - workers);
    tagwire_endpoint members[RANKS];
    for (int other = 0; other < RANKS; other++) {
        const void *address;
        uint64_t length;
        check(tagwire_worker_address(workers[other], &address, &length));
        check(tagwire_endpoint_open(worker, address, length, &members[other]));
    }

    tagwire_group group;
    check(tagwire_group_create(worker, members, RANKS, (tagwire_key){0, 1}, &group));
    tagwire_reduction sum = {
        .size = sizeof sum, .op = TAGWIRE_OP_ADD, .type = TAGWIRE_TYPE_FLOAT64};
    double value = 10 * rank, total;
    check(tagwire_allreduce(worker, group, &value, &total, 1, &sum, NULL));
    printf("rank %d has the mean: %g\n", rank, total / RANKS);

    check(tagwire_barrier(worker, group, NULL));
    check(tagwire_group_destroy(worker, group));
    return NULL;
}

int main(void) {
    tagwire_context *context;
    pthread_t threads[RANKS];
    check(tagwire_context_create(NULL, &context));
    for (int rank = 0; rank < RANKS; rank++)
        check(tagwire_worker_create(context, NULL, &workers[rank]));
    for (int rank = 0; rank < RANKS; rank++)
        if (pthread_create(&threads[rank], NULL, member, &workers[rank])) return 1;
    for (int rank = 0; rank < RANKS; rank++) pthread_join(threads[rank], NULL);
    for (int rank = 0; rank < RANKS; rank++) tagwire_worker_destroy(workers[rank]);
    tagwire_context_destroy(context);
    return 0;
}
