/* Open MPI's way into Tagwire, whatever its series. This is a component of `if`, the first
 * framework that Open MPI opens. It selects the PML and the OSC that were built for this Open MPI,
 * or else pml/ucx on Tagwire's libucp, or leaves a choice of the user's alone. Then it is unloaded.
 */
#include "mca.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* Naming the others keeps components such as `monitoring` wherever this Open MPI has them. */
#define OTHER_PMLS "^ob1,ucx,cm,yalla"
#define OTHER_OSCS "^sm,rdma,pt2pt,ucx,portals4"

typedef struct {
    void *library;
    int major, minor;
    /* The installed tree's lib/tagwire. */
    char tree[PATH_MAX];
    /* Whether the job was started by `tagwire run` or `tagwire env`, and not by a parameter file.
     */
    bool is_asked_for;
    typeof(tagwire_note_obstacle) *note_obstacle;
} host_t;

/* False in a process without MPI, such as mpirun. */
static bool find_host(host_t *host) {
    /* Python and other hosts load libmpi outside the global scope. */
    host->library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD) ?: dlopen(NULL, RTLD_LAZY);
    int (*get_version)(char *, int *) = dlsym(host->library, "PMPI_Get_library_version");
    char version[VERSION_BYTES] = "", path[PATH_MAX + 64];
    Dl_info self;
    if (!get_version || !dladdr(find_host, &self)) return false;
    get_version(version, &(int){0});
    sscanf(version, "%*[^0-9]%d.%d", &host->major, &host->minor);
    snprintf(path, sizeof path, "%s", self.dli_fname);
    snprintf(host->tree, sizeof host->tree, "%s", dirname(dirname(path)));
    host->is_asked_for = getenv(PATH_VARIABLE);
    /* It is loaded already, and libucp with it, unless LD_PRELOAD was lost on the way here. */
    snprintf(path, sizeof path, "%s/ucx/libtagwire-preload.so", host->tree);
    void *preload = host->is_asked_for ? dlopen(path, RTLD_LAZY | RTLD_GLOBAL) : NULL;
    host->note_obstacle = preload ? dlsym(preload, "tagwire_note_obstacle") : NULL;
    return true;
}

/* Makes this series' components known to Open MPI, or else writes why they cannot be used. */
static bool add_components(const host_t *host, char *why, size_t size) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/openmpi-%d.%d/mca_pml_tagwire.so", host->tree, host->major,
             host->minor);
    if (access(path, F_OK)) {
        snprintf(why, size, "there is no component for Open MPI %d.%d", host->major, host->minor);
        return false;
    }
    void *file = dlopen(path, RTLD_NOW);
    const char *(*find_misfit)(void) = file ? dlsym(file, "tagwire_pml_misfit") : NULL;
    const char *misfit = find_misfit ? find_misfit() : dlerror();
    if (misfit)
        snprintf(why, size, "%s", misfit);
    else
        mca_add_folders(dirname(path));
    if (file) dlclose(file);
    return !misfit;
}

/* What `tagwire run` was asked for outranks a site's default, but not the user's or a forced
 * choice. */
static selection_t binding_selection(const host_t *host, const char *project,
                                     const char *framework) {
    selection_t selection = mca_selection(project, framework);
    if (host->is_asked_for && !selection.is_users && !selection.is_forced) selection.list[0] = '\0';
    return selection;
}

/* Open MPI 4.1 starts its own CUDA support only from a BTL or from pml/ucx. */
static bool needs_btls_for_cuda(const host_t *host) {
    const bool *has_cuda = dlsym(host->library, "opal_built_with_cuda_support");
    return host->major < 5 && has_cuda && *has_cuda;
}

static void select_tagwire_osc(const host_t *host) {
    selection_t osc = binding_selection(host, "ompi", "osc");
    if (osc.is_forced || !selection_allows(&osc, "tagwire")) return;
    if (!selection_names(&osc, "tagwire") && mca_is_monitoring()) {
        /* osc/monitoring counts only for the components that it knows by name. */
        char list[sizeof osc.list + 16];
        osc = mca_selection("ompi", "osc");
        snprintf(list, sizeof list, "%s,tagwire", osc.list);
        if (!osc.list[0] || osc.list[0] == '^') mca_select("osc", osc.list[0] ? list : "^tagwire");
        return;
    }
    mca_select("osc", OTHER_OSCS);
    /* Nothing uses a BTL then, yet each would start, take room in /dev/shm and warn of its lack. */
    selection_t btl = binding_selection(host, "opal", "btl");
    if (!btl.is_forced && (!btl.list[0] || btl.list[0] == '^') && !needs_btls_for_cuda(host))
        mca_select("btl", "self");
}

/* These only lift a site's exclusions and set priorities, so an Open MPI without UCX still runs. */
static void prefer_ucx(const host_t *host, const selection_t *pml) {
    if (!pml->is_forced &&
        (!selection_names(pml, "ucx") || selection_names(pml, "tagwire") || pml->list[0] == '^'))
        mca_select("pml", "");
    selection_t osc = binding_selection(host, "ompi", "osc");
    if (!osc.is_forced &&
        (!osc.list[0] || osc.list[0] == '^' || selection_names(&osc, "tagwire"))) {
        mca_select("osc", "");
        setenv("OMPI_MCA_osc_rdma_priority", "20", false);
    }
}

static void log_choice(bool is_fallback, const char *way, const char *why) {
    const char *level = getenv("OMPI_MCA_pml_tagwire_log") ?: "";
    if (is_first_rank() && (!strcmp(level, "info") || (is_fallback && !strcmp(level, "warn"))))
        dprintf(STDERR_FILENO, "tagwire: the job gets %s%s\n", way, why);
}

static void choose(const host_t *host) {
    char why[512] = "", note[sizeof why + 64];
    selection_t pml = binding_selection(host, "ompi", "pml");
    bool is_allowed = selection_allows(&pml, "tagwire");
    if (is_allowed && add_components(host, why, sizeof why)) {
        if (!pml.is_forced) mca_select("pml", OTHER_PMLS);
        select_tagwire_osc(host);
        snprintf(note, sizeof note, "%d.%d", host->major, host->minor);
        log_choice(false, "the component for Open MPI ", note);
    } else if (!host->note_obstacle) {
        if (is_allowed && is_first_rank()) dprintf(STDERR_FILENO, "tagwire: %s\n", why);
    } else if (is_allowed) {
        prefer_ucx(host, &pml);
        log_choice(true, "Tagwire's libucp, since ", why);
        snprintf(note, sizeof note, "Open MPI did not take pml/ucx, and %s", why);
        host->note_obstacle(note);
    } else {
        if (pml.list[0] != '^' && selection_names(&pml, "ucx")) prefer_ucx(host, &pml);
        snprintf(note, sizeof note, "Open MPI was given `pml %s`%s", pml.list,
                 pml.is_forced ? " by the site's override file" : "");
        host->note_obstacle(note);
    }
}

static int enter(void) {
    host_t host;
    if (!mca_bind()) return OPAL_ERR_NOT_AVAILABLE;
    mca_add_hidden_folders();
    if (find_host(&host)) choose(&host);
    dlclose(host.library);
    return OPAL_ERR_NOT_AVAILABLE;
}

EXPORTED mca_component_t mca_if_tagwire_component = {
    .mca_version = {2, 1, 0},
    .project = "opal",
    .framework = "if",
    .framework_version = {2, 0, 0},
    .name = "tagwire",
    .register_parameters = enter,
};
