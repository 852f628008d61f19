/* Collectives on several threads of each rank. */
#include "coll.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 3 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_over;

static void sum_many(MPI_Comm on, MPI_Op op) {
    for (int i = 0; i < 50; i++) {
        double value = rank + i;
        MPI_Request request = MPI_REQUEST_NULL;
        if (i % 2)
            MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, op, on, &request);
        else
            MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, op, on);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(value, ranks * i + ranks * (ranks - 1) / 2);
    }
}

static void *sum_on_own(void *own) {
    sum_many(*(MPI_Comm *)own, MPI_SUM);
    return NULL;
}

static void threads_use_separate_communicators(void) {
    MPI_Comm copies[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(comm, &copies[i]);
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, sum_on_own, &copies[i]), 0);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&copies[i]);
    }
}

static void add_under_lock(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < *count; i++) ((double *)right)[i] += ((double *)left)[i];
    pthread_mutex_unlock(&lock);
}

/* It makes no progress, which could run the operator on this thread. */
static void *send_under_lock(void *unused) {
    while (!is_over) {
        MPI_Request requests[2];
        pthread_mutex_lock(&lock);
        usleep(100);
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &requests[0]);
        MPI_Isend(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &requests[1]);
        pthread_mutex_unlock(&lock);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        usleep(100);
    }
    return unused;
}

/* The lock plays the part of Python's. */
static void an_operator_takes_a_lock_that_another_caller_holds(void) {
    MPI_Op op;
    pthread_t thread;
    MPI_Op_create(add_under_lock, true, &op);
    CHECK_EQ(pthread_create(&thread, NULL, send_under_lock, NULL), 0);
    sleep_ms(1);
    sum_many(comm, op);
    is_over = true;
    pthread_join(thread, NULL);
    MPI_Op_free(&op);
}

int main(void) {
    start_test_at(MPI_THREAD_MULTIPLE);
    test_on(MPI_COMM_WORLD);
    threads_use_separate_communicators();
    an_operator_takes_a_lock_that_another_caller_holds();
    return finish_test();
}
