/* Sessions before, beside and after MPI_Init and one another. The argument names the order. */
#include "session.h"

#include <pthread.h>

enum { THREADS = 3, ROUNDS = 2000 };

static void use_and_end(MPI_Session session, const char *name) {
    exercise_and_free(comm_of_all(session, name));
    CHECK_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
}

static void inside(void) {
    start_test();
    use_and_end(open_session(false), "first");
    exercise(MPI_COMM_WORLD);
    use_and_end(open_session(false), "second");
    finish_test();
}

static void around(void) {
    MPI_Session session = open_session(false);
    MPI_Comm early = comm_of_all(session, "early");
    start_test();
    exercise(MPI_COMM_WORLD);
    exercise(early);
    finish_test();
    exercise_and_free(early);
    use_and_end(session, "late");
}

static void again(void) {
    for (int i = 0; i < 3; i++) {
        describe("session %d", i);
        /* So that each rank in turn is still in the last session when the others begin. */
        MPI_Session session = open_session(false);
        exercise_and_free(comm_of_all(session, (const char *[]){"one", "two", "three"}[i]));
        if (world_rank == i)
            sleep_ms(100);
        CHECK_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
    }
}

static void after(void) {
    start_test();
    exercise(MPI_COMM_WORLD);
    finish_test();
    use_and_end(open_session(false), "after");
}

/* MPI_Session_finalize waits for no other rank, so a sender can be gone before its receive. */
static void leaving(void) {
    MPI_Session session = open_session(false);
    MPI_Comm comm = comm_of_all(session, "leaving");
    if (world_rank != 0) {
        send_pattern(100, world_rank, 0, 1, comm);
    } else {
        sleep_ms(500);
        for (int source = 1; source < world_size; source++)
            receive_pattern(100, source, source, 1, comm);
    }
    MPI_Comm_free(&comm);
    CHECK_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
}

static MPI_Comm shared_comm;

static void *chatter(void *argument) {
    int tag = (intptr_t)argument, next = (world_rank + 1) % world_size;
    for (int round = 0; round < ROUNDS; round++) {
        int out = round * THREADS + tag, in;
        MPI_Request requests[2];
        MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, tag, shared_comm, &requests[0]);
        MPI_Isend(&out, 1, MPI_INT, next, tag, shared_comm, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EQ(in, out);
    }
    pass_round(shared_comm, tag);
    return NULL;
}

static void threads(void) {
    MPI_Session session = open_session(true);
    pthread_t ids[THREADS];
    shared_comm = comm_of_all(session, "threads");
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&ids[i], NULL, chatter, (void *)i), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
    MPI_Comm_free(&shared_comm);
    CHECK_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
}

/* A library's session has threads although the program asked for none. */
static void late_threads(void) {
    start_test();
    exercise(MPI_COMM_WORLD);
    threads();
    finish_test();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } ORDERS[] = {{"inside", inside},
                  {"around", around},
                  {"again", again},
                  {"after", after},
                  {"leaving", leaving},
                  {"threads", threads},
                  {"late-threads", late_threads}};
    CHECK_EQ(argc, 2);
    for (int i = 0; i < LENGTH(ORDERS); i++) {
        if (strcmp(argv[1], ORDERS[i].name) == 0) {
            ORDERS[i].run();
            return 0;
        }
    }
    FAIL("there is no order named %s", argv[1]);
}
