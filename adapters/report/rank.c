#include "rank.h"

#include "collector.h"
#include "events.h"
#include "groups.h"

#include <inttypes.h>
#include <limits.h>
#include <sys/socket.h>
#include <unistd.h>

/* The lock is recursive, since an MPI's error handler may abort while the recorder asks it. */
recorder_t recorder = {.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};

/* One moment on both clocks. Two of them give the length of a tick. */
typedef struct {
    ticks_t ticks;
    uint64_t nanoseconds;
} moment_t;

static moment_t first, last;
/* A forked child has a copy of the record, and must not deliver it. */
static pid_t owner;

/* The thread may lose its processor between two readings, so it takes the closest of several. */
static moment_t read_both_clocks(void) {
    moment_t best = {0};
    ticks_t shortest = UINT64_MAX;
    for (int attempt = 0; attempt < 5; attempt++) {
        ticks_t before = now();
        uint64_t time = nanoseconds();
        ticks_t spread = now() - before;
        if (spread < shortest) shortest = spread, best = (moment_t){before + spread / 2, time};
    }
    return best;
}

/* The kernel keeps time by the counter only if that is steady, and the same on all cores. */
static bool is_cycle_counter_sound(void) {
    char name[16];
    read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource", name,
              sizeof name);
    return !strcmp(name, "tsc");
}

/* MPICH's mpiexec names a job in no variable. Its proxy, at the other end of PMI_FD, has the
 * address of that mpiexec for its second argument. */
static void write_hydra_key(FILE *out) {
    struct ucred proxy = {0};
    char path[32], words[PATH_MAX] = "";
    getsockopt(atoi(getenv("PMI_FD") ?: "-1"), SOL_SOCKET, SO_PEERCRED, &proxy,
               &(socklen_t){sizeof proxy});
    snprintf(path, sizeof path, "/proc/%d/cmdline", proxy.pid);
    read_line(path, words, sizeof words - 2);
    const char *option = words + strlen(words) + 1;
    write_text(out, strcmp(option, "--control-port") ? "" : option + strlen(option) + 1);
}

/* Launchers give all ranks of one MPI_COMM_WORLD the same values of these. */
static void write_job_key(FILE *out) {
    static const char *const names[] = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid",
                                        "PMI_KVSNAME",    "PMI_SPAWNED",
                                        "SLURM_JOB_ID",   "SLURM_STEP_ID"};
    fputs("\"job\":[", out);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        write_text(out, getenv(names[i]) ?: "");
        fputc(',', out);
    }
    write_hydra_key(out);
    fputc(']', out);
}

static void write_start(FILE *out, const void *unused) {
    (void)unused;
    abi.version[strcspn(abi.version, ",\n")] = '\0';
    fprintf(out, "{\"rank_began\":{\"rank\":%d,\"size\":%d,\"mpi\":", recorder.rank, recorder.size);
    write_text(out, abi.version);
    fputc(',', out);
    write_job_key(out);
    fputs("}}", out);
}

void start_recording(const void *caller) {
    if (owner || !has_collector()) return;
    owner = getpid();
    if (!abi_bind(caller)) {
        tell_collector(write_literal, "\"unknown_mpi\"", false);
        return;
    }
    int level = 0;
    abi.Query_thread(&level);
    abi.Comm_rank(abi.world, &recorder.rank);
    abi.Comm_size(abi.world, &recorder.size);
    recorder.has_threads = level == THREAD_MULTIPLE;
    recorder.has_cycle_counter = is_cycle_counter_sound();
    if (!tell_collector(write_start, NULL, true)) return;
    if (!(recorder.peers = allocate(recorder.size, sizeof(peer_t))) || !events_open()) return;
    first = read_both_clocks();
    recorder.began = first.ticks;
    __atomic_store_n(&recorder.is_on, true, __ATOMIC_RELEASE);
}

bool stop_recording(bool may_call_mpi) {
    if (owner != getpid() || !__atomic_exchange_n(&recorder.is_on, false, __ATOMIC_ACQ_REL))
        return false;
    last = read_both_clocks();
    lock_recorder();
    forget_groups(may_call_mpi);
    unlock_recorder();
    return true;
}

static void write_calls(FILE *out) {
    fputs("\"calls\":[", out);
    for (const call_t *it = recorder.calls; it; it = it->next)
        fprintf(out,
                "{\"name\":\"%s\",\"number\":%u,\"count\":%" PRIu64 ",\"bytes\":%" PRIu64
                ",\"time\":%" PRIu64 ",\"longest\":%" PRIu64 ",\"offered\":%" PRIu64 "}%s",
                it->name, it->number, it->count, it->bytes, it->time, it->longest, it->offered,
                it->next ? "," : "");
    fputc(']', out);
}

static void write_sizes(FILE *out) {
    const char *comma = "";
    fputs("\"sizes\":[", out);
    for (int layer = 0; layer < FETCHED; layer++) {
        for (int bits = 0; bits < SIZE_CLASSES; bits++) {
            tally_t it = recorder.sizes[layer][bits];
            if (!it.count) continue;
            fprintf(out, "%s[%d,%d,%" PRIu64 ",%" PRIu64 "]", comma, layer, bits, it.count,
                    it.bytes);
            comma = ",";
        }
    }
    fputc(']', out);
}

/* Neighbouring ranks with equal traffic share an entry, which keeps a large job's records short. */
static void write_traffic(FILE *out) {
    const char *comma = "";
    fputs("\"traffic\":[", out);
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int from = 0, to = 0; from < recorder.size; from = to) {
            tally_t it = recorder.peers[from].traffic[layer];
            while (to < recorder.size &&
                   !memcmp(&it, &recorder.peers[to].traffic[layer], sizeof it))
                to++;
            if (!it.count) continue;
            fprintf(out, "%s[%d,%d,%d,%" PRIu64 ",%" PRIu64 "]", comma, layer, from, to, it.count,
                    it.bytes);
            comma = ",";
        }
    }
    fputc(']', out);
}

static void write_record(FILE *out, const void *ending) {
    void (*const parts[])(FILE *) = {write_calls, write_sizes, write_traffic, write_groups,
                                     write_events};
    lock_recorder();
    fprintf(out,
            "{\"rank_ended\":{\"ending\":\"%s\",\"began\":%" PRIu64 ",\"ended\":%" PRIu64
            ",\"ticks\":%" PRIu64 ",\"threads\":%d,\"bytes_to_other_jobs\":%" PRIu64
            ",\"unplaced_collectives\":%" PRIu64 ",\"unknown_starts\":%" PRIu64
            ",\"lacks_memory\":%s",
            (const char *)ending, first.nanoseconds, last.nanoseconds, last.ticks - first.ticks,
            recorder.threads, recorder.to_other_jobs.bytes, recorder.unplaced_collectives,
            recorder.unknown_starts, recorder.lacks_memory ? "true" : "false");
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        fputc(',', out);
        parts[i](out);
    }
    fputs("}}", out);
    unlock_recorder();
}

void deliver_record(const char *ending) { tell_collector(write_record, ending, true); }
