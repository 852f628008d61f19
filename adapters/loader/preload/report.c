/* Has the first rank of an MPI job that did not use Tagwire say why, as it exits, and likewise a
 * process whose NIXL did not. No process watches the job, so its status, signals and terminal are
 * its own, and this works on any host. */
#include "../loader.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static use_t use;
static char obstacle[1024];

/* A forked child does not report, nor does a program that has put a file in standard error's place.
 */
static pid_t pid;
static struct stat standard_error;

void tagwire_note_use(use_t now) {
    if (now > __atomic_load_n(&use, __ATOMIC_RELAXED))
        __atomic_store_n(&use, now, __ATOMIC_RELAXED);
}

void tagwire_note_obstacle(const char *why) { snprintf(obstacle, sizeof obstacle, "%s", why); }

__attribute__((constructor)) static void remember_start(void) {
    if (fstat(STDERR_FILENO, &standard_error) == 0) pid = getpid();
    /* A program that calls Tagwire itself may have MPI only to exchange addresses. */
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        if (strstr(map->l_name, "/libtagwire.so")) tagwire_note_use(USE_TRAFFIC);
}

static bool may_print(void) {
    struct stat now;
    return pid == getpid() && fstat(STDERR_FILENO, &now) == 0 &&
           now.st_dev == standard_error.st_dev && now.st_ino == standard_error.st_ino;
}

typedef struct {
    char version[VERSION_BYTES];
    int is_finalized;
} mpi_t;

/* False unless this library is an MPI that the program has started. The standard allows these three
 * calls at any time. */
static bool ask(const char *path, mpi_t *mpi) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return false;
    int (*initialized)(int *) = dlsym(library, "PMPI_Initialized");
    int (*finalized)(int *) = dlsym(library, "PMPI_Finalized");
    int (*get_version)(char *, int *) = dlsym(library, "PMPI_Get_library_version");
    int is_started = false;
    if (!initialized || !finalized || !get_version) return false;
    initialized(&is_started);
    finalized(&mpi->is_finalized);
    get_version(mpi->version, &(int){0});
    return is_started;
}

/* Python and other hosts load the MPI outside the global scope, so it is found by its file's name.
 */
static bool find_mpi(mpi_t *mpi) {
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        if (strstr(map->l_name, "/libmpi") && ask(map->l_name, mpi)) return true;
    return false;
}

/* The path of a libucp that is not Tagwire's, which lies beside this library. */
static const char *find_other_libucp(void) {
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        if (strstr(map->l_name, "/libucp") && !strstr(map->l_name, "/tagwire/ucx/"))
            return map->l_name;
    return NULL;
}

static int number_in(const char *variable) { return getenv(variable) ? atoi(getenv(variable)) : 0; }

/* Only then does the first rank's silence tell of the whole job. */
static bool is_on_one_host(void) {
    int local_ranks = number_in("MPI_LOCALNRANKS");
    if (local_ranks) return local_ranks > 1 && local_ranks == number_in("PMI_SIZE");
    return number_in("SLURM_STEP_NUM_NODES") == 1 && number_in("SLURM_STEP_NUM_TASKS") > 1;
}

/* Unless it was configured otherwise, an MPICH 4 whose only netmod is UCX's gives that all traffic.
 */
static bool has_own_shared_memory(const char *version) {
    int major = 0;
    sscanf(version, "%*[^0-9]%d", &major);
    if (strstr(version, "--without-ch4-shmmods") || strstr(version, "ch4-shmmods=no")) return false;
    return major >= 5 || !strstr(version, "ch4:ucx\n") || strstr(version, "ch4-shmmods=posix");
}

/* Writes why the job did not use Tagwire, or nothing where it may have. */
static void explain(mpi_t *mpi, char *why, size_t size) {
    const char *netmod = getenv("MPIR_CVAR_CH4_NETMOD"), *other = find_other_libucp();
    const char *device = strstr(mpi->version, "MPICH Device:");
    if (use == USE_WORKER) {
        if (device && mpi->is_finalized && is_on_one_host() && has_own_shared_memory(mpi->version))
            snprintf(why, size,
                     "all its ranks are on one host, where this MPICH uses its own shared memory");
    } else if (*obstacle) {
        snprintf(why, size, "%s", obstacle);
    } else if (other) {
        snprintf(why, size, "it loaded another libucp, %s", other);
    } else if (device) {
        device += strlen("MPICH Device:");
        device += strspn(device, " \t");
        int length = strcspn(device, "\n");
        if (!memmem(device, length, "ucx", 3))
            snprintf(why, size, "its MPICH was built for %.*s, and Tagwire needs ch4:ucx", length,
                     device);
        else if (netmod && *netmod)
            snprintf(why, size,
                     "MPIR_CVAR_CH4_NETMOD=%s chose MPICH's netmod, and Tagwire needs ucx", netmod);
        else
            snprintf(why, size, "MPICH took another netmod; set MPIR_CVAR_CH4_NETMOD=ucx");
    } else if (starts_with(mpi->version, "Open MPI") && getenv("OMPI_MCA_pml")) {
        snprintf(why, size, "Open MPI was given `pml %s`", getenv("OMPI_MCA_pml"));
    } else {
        int length = strcspn(mpi->version, ",\n");
        snprintf(why, size, "%.*s neither loaded Tagwire's component nor chose UCX", length,
                 mpi->version);
    }
}

/* The variable was off as the process started, so the program has set it itself. */
static bool has_bound_nixl_deeply(void) {
    const char *deepbind = getenv(NIXL_DEEPBIND);
    if (use != USE_NONE || !deepbind || !strcmp(deepbind, "0") || !find_other_libucp())
        return false;
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
        if (strstr(map->l_name, "/libnixl")) return true;
    return false;
}

__attribute__((destructor)) static void report(void) {
    static mpi_t mpi;
    char why[sizeof obstacle] = "";
    if (use == USE_TRAFFIC || !may_print()) return;
    if (has_bound_nixl_deeply())
        strcpy(why, "the program set " NIXL_DEEPBIND ", which keeps NIXL on its own UCX");
    else if (is_first_rank() && find_mpi(&mpi))
        explain(&mpi, why, sizeof why);
    if (!*why) return;
    /* A reader that has gone must not change the exit status. The process ends with SIGPIPE
     * blocked. */
    sigset_t sigpipe;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    sigprocmask(SIG_BLOCK, &sigpipe, NULL);
    dprintf(STDERR_FILENO, "tagwire: this job did not use Tagwire: %s\n", why);
}
