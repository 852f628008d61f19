/* Runs in a launcher, so that the ranks on other hosts get the kept lists as the local ones do.
 * A job in which only some ranks have libucp could not communicate. */
#include "../opal.h"
#include "keep.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* Open MPI's parameter that does the work of -x, as in A=1;B=2. */
#define ENV_LIST "mca_base_env_list"

static bool is_launcher(const char *program) {
    static const char *const names[] = {"mpirun", "mpiexec",  "orterun", "prterun",
                                        "oshrun", "shmemrun", "srun",    "sbatch"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (starts_with(program, names[i])) return true;
    return false;
}

static bool is_option(const char *word, const char *name) {
    return word[0] == '-' && !strcmp(word + strspn(word, "-"), name);
}

/* Hydra's options that set a variable for the ranks take NAME VALUE as well as NAME=VALUE. */
static bool is_hydra_option(const char *word) {
    return is_option(word, "genv") || is_option(word, "env");
}

static const char *find_in_list(const kept_t *kept, const char *list, char separator) {
    while (!assigned_value(kept, list) && strchr(list, separator))
        list = strchr(list, separator) + 1;
    return assigned_value(kept, list);
}

/* Where in argv[at] an option gives the list a value for the ranks, or null. */
static const char *find_value(const kept_t *kept, char **argv, int at) {
    const char *word = argv[at], *before = argv[at - 1];
    if (is_option(before, "x") || is_hydra_option(before)) return assigned_value(kept, word);
    if (at > 2 && is_hydra_option(argv[at - 2]) && strlen(before) == kept->name_length &&
        !strncmp(before, kept->name, kept->name_length))
        return word;
    if (!strcmp(before, ENV_LIST)) return find_in_list(kept, word, ';');
    /* srun takes --export=ALL,NAME=VALUE. */
    if (starts_with(word, "--export="))
        word += strlen("--export=");
    else if (!is_option(before, "export"))
        return NULL;
    return find_in_list(kept, word, ',');
}

/* A copy of `text` with the kept items in front of the value at `own`. Null where it has them. */
static char *with_items(const kept_t *kept, const char *text, const char *own) {
    char *mended;
    if (!own || strstr(own, kept->items)) return NULL;
    int length =
        asprintf(&mended, "%.*s%s%s%s", (int)(own - text), text, kept->items, *own ? ":" : "", own);
    return length < 0 ? NULL : mended;
}

/* With --export=ALL, srun's own environment outranks the option. A list that is there only for
 * Tagwire's sake must not hide the user's value. */
static void adopt_for_srun(const kept_t *kept, const char *assignment) {
    char *entry = strndup(assignment, strcspn(assignment, ","));
    for (char **list = environ; entry && *list; list++) {
        const char *value = assigned_value(kept, *list);
        if (!value || strcmp(value, kept->items)) continue;
        *list = entry;
        return;
    }
    free(entry);
}

/* Open MPI 5.0.7 applies what it forwards after -x, so a variable that is forwarded only for
 * Tagwire's sake would hide the user's value. PMIx renamed the parameter within 4.2. */
static void stop_forwarding(const char *assignment) {
    static const char *const parameters[] = {"PMIX_MCA_pmdl_ompi_exclude_envars",
                                             "PMIX_MCA_pmdl_ompi5_exclude_envars"};
    int length = strcspn(assignment, "=;");
    char keeper[64], *list;
    snprintf(keeper, sizeof keeper, KEEP_PREFIX "%.*s", length, assignment);
    bool is_tagwires = getenv(keeper) || starts_with(assignment, "TAGWIRE_") ||
                       starts_with(assignment, "OMPI_MCA_pml_tagwire_") ||
                       starts_with(assignment, "OMPI_MCA_pml_ucx_");
    if (assignment[length] != '=' || !is_tagwires) return;
    for (size_t i = 0; i < sizeof parameters / sizeof *parameters; i++) {
        const char *own = getenv(parameters[i]) ?: "";
        if (asprintf(&list, "%s%s%.*s", own, *own ? "," : "", length, assignment) < 0) continue;
        setenv(parameters[i], list, true);
        free(list);
    }
}

static void stop_forwarding_each(const char *list) {
    for (; list; list = strchr(list, ';')) stop_forwarding(list += strspn(list, ";"));
}

/* glibc gives a constructor the same array that main gets afterwards. */
__attribute__((constructor)) static void mend_options(int argc, char **argv) {
    kept_t kept;
    if (!is_launcher(program_invocation_short_name)) return;
    stop_forwarding_each(getenv("OMPI_MCA_" ENV_LIST));
    for (int at = 1; at < argc; at++) {
        if (is_option(argv[at - 1], "x")) stop_forwarding(argv[at]);
        if (!strcmp(argv[at - 1], ENV_LIST)) stop_forwarding_each(argv[at]);
    }
    for (size_t i = 0; environ && environ[i]; i++) {
        if (!parse_kept(environ[i], &kept)) continue;
        const char *list = getenv("OMPI_MCA_" ENV_LIST) ?: "";
        char *mended = with_items(&kept, list, find_in_list(&kept, list, ';'));
        if (mended) setenv("OMPI_MCA_" ENV_LIST, mended, true);
        free(mended);
        for (int at = 1; at < argc; at++) {
            const char *own = find_value(&kept, argv, at);
            char *word = with_items(&kept, argv[at], own);
            if (!word) continue;
            int start = own - argv[at];
            argv[at] = word;
            if (!strcmp(program_invocation_short_name, "srun") && start)
                adopt_for_srun(&kept, word + start - kept.name_length - 1);
        }
    }
}

/* Up to Open MPI 4.1, mpirun forwards only OMPI_* unasked, and each way of asking for more is
 * refused beside one that the user or the site may take. So the variables join the results of the
 * two functions that read such requests. Open MPI 5 has a PMIx parameter for this, and Hydra and
 * srun forward everything. */

/* Appends this process's `entry`, or mends the request for the same list that is there already. */
static void forward(char ***requests, const char *entry, const kept_t *kept) {
    int (*append)(char ***, const char *) = find_in_opal(RTLD_NEXT, "opal_argv_append_nosize");
    for (char **request = *requests; request && *request; request++) {
        if (strncmp(*request, entry, strcspn(entry, "=") + 1)) continue;
        char *mended;
        if (kept && !strstr(*request, kept->items) &&
            asprintf(&mended, "%s:%s", kept->name, assigned_value(kept, *request)) >= 0) {
            free(*request);
            *request = mended;
        }
        return;
    }
    if (append) append(requests, entry);
}

static void forward_all(char ***requests) {
    kept_t kept;
    for (char **entry = environ; *entry; entry++) {
        if (starts_with(*entry, "TAGWIRE_") && strchr(*entry, '=')) forward(requests, *entry, NULL);
        if (!parse_kept(*entry, &kept)) continue;
        for (char **list = environ; *list; list++)
            if (assigned_value(&kept, *list)) forward(requests, *list, &kept);
    }
}

EXPORTED int mca_base_var_process_env_list(char *list, char ***requests) {
    int (*next)(char *, char ***) = find_in_opal(RTLD_NEXT, __func__);
    int status = next ? next(list, requests) : 0;
    forward_all(requests);
    return status;
}

EXPORTED int mca_base_var_process_env_list_from_file(char ***requests) {
    int (*next)(char ***) = find_in_opal(RTLD_NEXT, __func__);
    int status = next ? next(requests) : 0;
    /* mpirun refuses requests from a file beside a list. */
    if (!getenv("OMPI_MCA_" ENV_LIST)) forward_all(requests);
    return status;
}
