/* Sessions before, beside and after MPI_Init and one another. The argument names the order. */
#include "departed.h"
#include "session.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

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

static bool will_restart;
static int kept_connections;

/* A rank that will start again keeps its old connections to the launcher open until it exits, since
 * no time is safe to close them. A PMIx 5.0 server acknowledges a finalize before it records it. If
 * it sees the close in between, it takes the rank for dead and counts one too few in every later
 * fence. If it sees the close during the next start's fence, it does so in that one. */
int shutdown(int descriptor, int how) {
    Dl_info caller;
    if (!will_restart || !dladdr(__builtin_return_address(0), &caller) ||
        !strstr(caller.dli_fname, "libpmix"))
        return syscall(SYS_shutdown, descriptor, how);
    CHECK(dup(descriptor) >= 0);
    kept_connections++;
    return 0;
}

/* On any PML, Open MPI fails a start that overlaps another rank's end. MPI is gone by now, so the
 * ranks meet by files in the job's folder. */
static void wait_until_all_ended(int round) {
    char name[40];
    CHECK_EQ(kept_connections, round + 1);
    snprintf(name, sizeof name, "ended.%d.%d", round, world_rank);
    CHECK_EQ(mkdir(name, 0700), 0);
    for (int rank = 0; rank < world_size; rank++) {
        snprintf(name, sizeof name, "ended.%d.%d", round, rank);
        POLL_UNTIL(access(name, F_OK) == 0, sleep_ms(1));
    }
}

static void again(void) {
    will_restart = true;
    for (int round = 0; round < 3; round++) {
        describe("session %d", round);
        use_and_end(open_session(false), current_case);
        wait_until_all_ended(round);
    }
}

static void after(void) {
    will_restart = true;
    start_test();
    exercise(MPI_COMM_WORLD);
    finish_test();
    wait_until_all_ended(0);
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

/* Rank 0 probes and posts for ranks that end meanwhile. */
static void outliving(void) {
    MPI_Session session = open_session(false);
    MPI_Comm comm = comm_of_all(session, "outliving"), alone;
    MPI_Comm_split(comm, world_rank, 0, &alone);
    if (world_rank != 0) take_leave(comm, 0);
    for (int peer = 1; world_rank == 0 && peer < world_size; peer++) outlive(comm, peer, alone);
    MPI_Comm_free(&alone);
    MPI_Comm_free(&comm);
    CHECK_EQ(MPI_Session_finalize(&session), MPI_SUCCESS);
}

static void *cancel_later(void *request) {
    sleep_ms(500);
    MPI_Cancel(request);
    return NULL;
}

/* A thread waits on ranks that end without ever having talked to it, until another cancels. */
static void listening(void) {
    MPI_Session session = open_session(true);
    MPI_Comm comm = comm_of_all(session, "listening");
    for (int peer = 1; world_rank == 0 && peer < world_size; peer++) {
        pthread_t canceller;
        MPI_Request request;
        MPI_Status status;
        int is_cancelled;
        MPI_Irecv(NULL, 0, MPI_INT, peer, 0, comm, &request);
        MPI_Request copy = request;
        CHECK_EQ(pthread_create(&canceller, NULL, cancel_later, &copy), 0);
        MPI_Wait(&request, &status);
        pthread_join(canceller, NULL);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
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
    for (int i = 0; i < THREADS; i++) pthread_join(ids[i], NULL);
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
    } ORDERS[] = {{"inside", inside},       {"around", around},   {"again", again},
                  {"after", after},         {"leaving", leaving}, {"outliving", outliving},
                  {"listening", listening}, {"threads", threads}, {"late-threads", late_threads}};
    CHECK_EQ(argc, 2);
    for (int i = 0; i < LENGTH(ORDERS); i++) {
        if (strcmp(argv[1], ORDERS[i].name) == 0) {
            ORDERS[i].run();
            return 0;
        }
    }
    FAIL("there is no order named %s", argv[1]);
}
