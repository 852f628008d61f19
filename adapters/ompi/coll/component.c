/* Selection, and a communicator's groups. This component is in the PML's file, to which
 * mca_coll_tagwire.so is a link. */
#include "coll.h"

#include "opal/util/output.h"

#include <dlfcn.h>
#include <link.h>

OBJ_CLASS_DECLARATION(ompi_coll_base_nbc_request_t);

/* Above tuned, han and inter. Below sync, which calls the module beneath it, and below a vendor's
 * library, which a site has turned on for its network's sake. */
enum { PRIORITY = 45 };
/* A module that only stages device buffers is above self too. */
enum { STAGING_PRIORITY = 76 };

coll_entry_t coll_entries[COLL_ALLREDUCE + 1];

static void construct(coll_module_t *module) {
    for (int number = 0; number < COLL_FIRST_PERSISTENT; number++) module->groups[number] = 0;
    module->persistent_count = 0;
    module->has_threads = -1;
    module->blocking_queue = module->non_blocking_queue = (coll_queue_t){0};
#define FORGET(name) module->name = NULL, module->name##_module = NULL;
    COLL_EACH_PREVIOUS(FORGET)
}

static void destruct(coll_module_t *module) {
    for (int number = 0; pml.worker && number < COLL_FIRST_PERSISTENT; number++)
        if (module->groups[number])
            tagwire_group_destroy(module->home->worker, module->groups[number]);
#define RELEASE(name) \
    if (module->name##_module) OBJ_RELEASE(module->name##_module);
    COLL_EACH_PREVIOUS(RELEASE)
}

static OBJ_CLASS_INSTANCE(coll_module_t, mca_coll_base_module_t, construct, destruct);

tagwire_group coll_create_group(ompi_communicator_t *comm, uint32_t number) {
    int ranks = ompi_comm_size(comm), known = 0;
    tagwire_endpoint *members = malloc(ranks * sizeof *members);
    while (members && known < ranks && (members[known] = pml_endpoint(comm, known))) known++;
    tagwire_key id = pml_context(comm);
    id.low |= number;
    tagwire_group group = 0;
    tagwire_status status =
        known == ranks ? tagwire_group_create(pml_comm(comm)->worker, members, ranks, id, &group)
                       : TAGWIRE_OK;
    if (status != TAGWIRE_OK) pml_error(status);
    free(members);
    return group;
}

tagwire_group coll_open_group(coll_module_t *module, ompi_communicator_t *comm, int number) {
    /* One thread's progress may start Open MPI's own collective while another starts the program's.
     */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    tagwire_group group = __atomic_load_n(&module->groups[number], __ATOMIC_RELAXED);
    if (group) return group;
    /* A look-up of an address makes progress, so the endpoints are opened outside the lock. */
    for (int rank = 0; rank < ompi_comm_size(comm); rank++)
        if (!pml_endpoint(comm, rank)) return 0;
    pthread_mutex_lock(&lock);
    if (!(group = module->groups[number])) group = coll_create_group(comm, number);
    module->home = pml_comm(comm)->home;
    __atomic_store_n(&module->groups[number], group, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
    return group;
}

static int enable(mca_coll_base_module_t *base, ompi_communicator_t *comm) {
    coll_module_t *module = (coll_module_t *)base;
#define KEEP(name)                                                    \
    module->name = comm->c_coll->coll_##name;                         \
    if ((module->name##_module = comm->c_coll->coll_##name##_module)) \
        OBJ_RETAIN(module->name##_module);
    COLL_EACH_PREVIOUS(KEEP)
    return OMPI_SUCCESS;
}

/* All that decides on the algorithms is the same on every rank. */
static mca_coll_base_module_t *query(ompi_communicator_t *comm, int *priority) {
    bool is_own = pml.has_collectives && !OMPI_COMM_IS_INTER(comm) && ompi_comm_size(comm) > 1;
    coll_module_t *module = pml.worker && (is_own || pml.has_cuda) ? OBJ_NEW(coll_module_t) : NULL;
    if (!module) return NULL;
    module->base.coll_module_enable = enable;
    (is_own ? coll_fill_module : coll_fill_staging_module)(&module->base);
    *priority = is_own ? PRIORITY : STAGING_PRIORITY;
    return &module->base;
}

/* A preloaded tool may define the function too, as the recorder of a report does. The code that
 * calls this component is in Open MPI's own library, so that is asked first. */
static coll_entry_t find_entry(const char *name, const void *function) {
    Dl_info found;
    const ElfW(Sym) *symbol = NULL;
    void *library =
        dladdr(ompi_comm_free, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (library) {
        function = dlsym(library, name) ?: function;
        dlclose(library);
    }
    dladdr1(function, &found, (void **)&symbol, RTLD_DL_SYMENT);
    return (coll_entry_t){(uintptr_t)function, symbol ? symbol->st_size : 0};
}

/* A CUDA-aware build's coll/cuda would copy every reduction to the host before this component saw
 * it. It runs no algorithm of its own, so ranks need not agree on its place. */
static void put_coll_cuda_beneath(void) {
    int *priority, index = mca_base_var_find("ompi", "coll", "cuda", "priority");
    if (index >= 0 && mca_base_var_get_value(index, &priority, NULL, NULL) == OPAL_SUCCESS &&
        *priority >= PRIORITY)
        *priority = PRIORITY - 1;
}

static int init(bool progress_threads, bool mpi_threads) {
    (void)progress_threads, (void)mpi_threads;
    if (pml.has_cuda) put_coll_cuda_beneath();
    coll_entries[COLL_BROADCAST] = find_entry("PMPI_Ibcast", PMPI_Ibcast);
    coll_entries[COLL_REDUCE] = find_entry("PMPI_Ireduce", PMPI_Ireduce);
    coll_entries[COLL_ALLREDUCE] = find_entry("PMPI_Iallreduce", PMPI_Iallreduce);
    return OMPI_SUCCESS;
}

static int check_fit(void) {
    if (!pml_fits_this_open_mpi()) return OMPI_ERR_NOT_AVAILABLE;
    if ((OBJ_CLASS(mca_coll_base_module_t))->cls_sizeof <= offsetof(coll_module_t, groups) &&
        (OBJ_CLASS(ompi_coll_base_nbc_request_t))->cls_sizeof <= offsetof(pml_request_t, native))
        return OMPI_SUCCESS;
    if (OMPI_PROC_MY_NAME->vpid == 0)
        opal_output(
            0, "tagwire: collectives stay Open MPI's, as its structs have grown since the build");
    return OMPI_ERR_NOT_AVAILABLE;
}

__attribute__((visibility("default"))) mca_coll_base_component_t mca_coll_tagwire_component = {
    .collm_version =
        {
            COLL_INTERFACE_VERSION,
            .mca_component_name = "tagwire",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_close_component = coll_end_turns,
            .mca_register_component_params = check_fit,
        },
    .collm_init_query = init,
    .collm_comm_query = query,
};
