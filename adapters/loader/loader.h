/* What `tagwire run` loads into a job, to find the way into whichever MPI the job has. The
 * preloaded library and Open MPI's entry component use no MPI's headers, so one build serves every
 * MPI. */
#ifndef TAGWIRE_LOADER_H
#define TAGWIRE_LOADER_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

/* MPICH's MPI_MAX_LIBRARY_VERSION_STRING, which is the largest. */
enum { VERSION_BYTES = 8192 };

/* NIXL ignores a preloaded libucp where this variable is on. */
#define NIXL_DEEPBIND "NIXL_UCX_DEEPBIND"

/* How far this process has come to use Tagwire. libucp passes the same numbers. */
typedef enum { USE_NONE, USE_WORKER, USE_TRAFFIC } use_t;

/* The preloaded library takes these notes, from which it explains a job that did not use Tagwire.
 */
EXPORTED void tagwire_note_use(use_t use);
EXPORTED void tagwire_note_obstacle(const char *why);

static inline bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

/* Whether this process speaks for its job: it is a singleton, or rank 0 of ranks not spawned. */
static inline bool is_first_rank(void) {
    static const char *const ranks[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK",
                                        "SLURM_PROCID"};
    const char *spawned = getenv("PMI_SPAWNED");
    if (getenv("OMPI_PARENT_PORT") || (spawned && strcmp(spawned, "0"))) return false;
    for (size_t i = 0; i < sizeof ranks / sizeof *ranks; i++)
        if (getenv(ranks[i])) return !strcmp(getenv(ranks[i]), "0");
    return true;
}

#endif
