/* Who may read a rank under Yama. Usage: yama_api SCOPE
 *
 * A case starts a launcher, which starts a hub and its peers. Unlike in the other tests, no rank is
 * another's ancestor. */
#include "rma.h"

#include <sys/mman.h>

enum start { DIRECTLY, IN_WRAPPERS, IN_SESSIONS, UNDER_INIT };
enum reader { NOBODY, SIBLINGS, ANYONE };
enum { MOST_PEERS = 3 };

struct job {
    int peers;
    enum start start;
    /* The hub's program opens it to everyone. */
    bool is_loosened;
    /* Each peer ends before the hub meets the next. */
    bool is_serial;
    /* The peers reach only the hub's service. */
    bool is_one_sided;
    /* How many of the peers get CMA, and what the paths of the others say. */
    int admitted;
    const char *refusal;
    /* Who else can read the hub in the end. */
    enum reader readers;
};

static struct job job;
static int channels[MOST_PEERS][2];
static struct {
    uint64_t pids[1 + MOST_PEERS], is_ready, checks, finished;
} *board;

static void count_up(uint64_t *word) { __atomic_add_fetch(word, 1, __ATOMIC_RELEASE); }

static bool child_can_read_hub(void) {
    pid_t child = fork_bound();
    if (child == 0) {
        struct iovec span = {&failures, sizeof failures};
        _exit(process_vm_readv(board->pids[0], &span, 1, &span, 1, 0) < 0 ? errno : 0);
    }
    int status = wait_status(child, 0);
    CHECK(WIFEXITED(status) && (!WEXITSTATUS(status) || WEXITSTATUS(status) == EPERM));
    return status == 0;
}

static void be_hub(void) {
    if (job.is_loosened) CHECK(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY) == 0);
    for (int i = 0; i < job.peers; i++) {
        struct peer peer = meet(0, channels[i][0]);
        if (job.is_one_sided) {
            offer(peer, expose(MIB).region);
        } else {
            converse(peer);
            CHECK_TEXT(path_to(peer), job.admitted ? "shm+cma" : job.refusal);
        }
        nudge(peer);
        await_nudge(peer);
        for (uint64_t end = now() + PATIENCE; job.is_serial && !kill(board->pids[1 + i], 0); doze())
            CHECK(now() < end);
    }
    count_up(&board->is_ready);
}

static void be_peer(int index) {
    struct peer hub = meet(board->pids[0], channels[index][1]);
    if (job.is_one_sided) {
        tagwire_remote remote = take_offer(hub);
        put_and_get(remote, 0, 1, 8);
        /* Only a direct copy finishes without the hub. */
        CHECK(kill(board->pids[0], SIGSTOP) == 0);
        doze();
        put_and_get(remote, 8, 2, 100 * KIB);
        CHECK(kill(board->pids[0], SIGCONT) == 0);
    } else {
        respond(hub);
        CHECK_TEXT(path_to(hub), index < job.admitted ? "shm+cma" : job.refusal);
    }
    await_nudge(hub);
    nudge(hub);
}

static void be_rank(int rank) {
    board->pids[rank] = getpid();
    worker = new_worker(rank ? "peer" : "hub");
    rank ? be_peer(rank - 1) : be_hub();
    if (!rank || !job.is_serial) await_word(&board->checks, 2);
    tagwire_worker_destroy(worker);
    count_up(&board->finished);
    _exit(0);
}

static void start_rank(int rank) {
    if (fork_bound() != 0) return;
    if (job.start == IN_SESSIONS) CHECK(setsid() > 0);
    for (int depth = 0; job.start == IN_WRAPPERS && depth <= rank; depth++) {
        pid_t wrapped = fork_bound();
        if (wrapped) _exit(wait_status(wrapped, 0) != 0);
    }
    if (job.start == UNDER_INIT) {
        if (fork() != 0) _exit(0);
        alarm(60);
        while (getppid() != 1) doze();
    }
    be_rank(rank);
}

static void be_launcher(void) {
    signal(SIGCHLD, job.is_serial ? SIG_IGN : SIG_DFL);
    for (int rank = 0; rank <= job.peers; rank++) start_rank(rank);
    await_word(&board->is_ready, 1);
    signal(SIGCHLD, SIG_DFL);
    CHECK(child_can_read_hub() == (job.readers >= SIBLINGS));
    count_up(&board->checks);
    await_word(&board->finished, 1 + job.peers);
    _exit(0);
}

static void run_job(struct job wanted) {
    job = wanted;
    set("TAGWIRE_TRANSPORTS", "self,shm,cma");
    set("TAGWIRE_SINGLE_COPY", "always");
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED && geteuid() != 0);
    for (int i = 0; i < job.peers; i++)
        CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channels[i]) == 0);
    pid_t launcher = fork_bound();
    if (launcher == 0) be_launcher();
    await_word(&board->checks, 1);
    CHECK(child_can_read_hub() == (job.readers == ANYONE));
    count_up(&board->checks);
    CHECK(wait_status(launcher, 0) == 0);
}

#define JOB(...) run_job((struct job){__VA_ARGS__})

int main(int argc, char **argv) {
    CHECK(argc == 2);
    if (strcmp(argv[1], "1")) {
        RUN(JOB(.peers = 2, .refusal = "ptrace_scope is above 1"));
        return failures;
    }
    const char *hint = "TAGWIRE_PTRACER";
    RUN(JOB(.peers = 1, .admitted = 1));
    RUN(JOB(.peers = 2, .is_serial = true, .admitted = 2));
    RUN(JOB(.peers = 2, .admitted = 2, .readers = SIBLINGS));
    RUN(JOB(.peers = 3, .start = IN_WRAPPERS, .admitted = 3, .readers = SIBLINGS));
    RUN(JOB(.peers = 2, .is_one_sided = true, .readers = SIBLINGS));
    RUN(JOB(.peers = 2, .is_loosened = true, .admitted = 2, .readers = ANYONE));
    RUN(JOB(.peers = 2, .start = IN_SESSIONS, .admitted = 1, .refusal = hint));
    RUN(JOB(.peers = 2, .start = UNDER_INIT, .admitted = 1, .refusal = hint));
    RUN((set("TAGWIRE_PTRACER", "Off"), JOB(.peers = 2, .refusal = hint)));
    return failures;
}
