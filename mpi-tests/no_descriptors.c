/* Rank 0 has used up its descriptors when rank 1 first accesses its window, or first sends to it.
 * Either that works, or it fails and the cause is printed. Usage: no_descriptors access|message */
#include "rma.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

enum { LIMIT = 128 };
static const long VALUE = 7;

/* MPI would make a connection, so the ranks tell each other by files in the job's folder. */
static void announce(const char *name) { CHECK_EQ(mkdir(name, 0700), 0); }
static bool exists(const char *name) { return access(name, F_OK) == 0; }
static void await(const char *name) { POLL_UNTIL(exists(name), sleep_ms(1)); }

static struct rlimit use_up_descriptors(void) {
    struct rlimit before;
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, before.rlim_max}), 0);
    while (open("/dev/null", O_RDONLY) >= 0);
    CHECK_EQ(errno, EMFILE);
    return before;
}

static int first_access(Window w) {
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    int error = MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
    if (!error) error = MPI_Put(&VALUE, 1, MPI_LONG, 0, 0, 1, MPI_LONG, w.win);
    return error ? error : MPI_Win_unlock(0, w.win);
}

/* Rank 1 may fail and send nothing, so this never blocks. */
static long receive_until_over(void) {
    long value = 0;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_LONG, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &request);
    POLL_UNTIL(exists("over"), MPI_Request_get_status(request, &(int){0}, MPI_STATUS_IGNORE));
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return value;
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    bool by_access = strcmp(argv[1], "access") == 0;
    start_rma_test();
    Window w = by_access ? open_window(CREATED, MPI_COMM_WORLD, sizeof VALUE) : (Window){0};
    if (world_rank == 0) {
        struct rlimit before = use_up_descriptors();
        announce("full");
        long value = by_access ? (await("over"), long_at(w, 0)) : receive_until_over();
        CHECK_EQ(setrlimit(RLIMIT_NOFILE, &before), 0);
        CHECK(exists("failed") || value == VALUE);
        puts(exists("failed") ? "failed" : "worked");
    } else {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        await("full");
        if (by_access ? first_access(w) : MPI_Ssend(&VALUE, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD))
            announce("failed");
        announce("over");
    }
    /* A window cannot be freed between ranks that have lost each other. MPI_Finalize drops it. */
    return finish_test();
}
