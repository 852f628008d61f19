/* Addresses and endpoints. A process's endpoint is opened on first use, and each communicator
 * keeps an array of those it has used. */
#include "elements.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/proc/proc.h"
#include "opal/class/opal_hash_table.h"
#include "opal/util/output.h"

#include <string.h>

_Static_assert(sizeof(void *) == sizeof(tagwire_endpoint), "an endpoint fits a table's value");

/* Endpoints by process name. ompi_proc_t has a slot for the PML only where Open MPI was configured
 * with one that wants it, and at a place that depends on the others. */
static opal_hash_table_t *opened;
/* For each process of another job, how many communicators reach it. Its endpoint is closed with the
 * last: a server meets ever more clients, and Tagwire forgets a peer only once nothing names it. */
static opal_hash_table_t *reached;
/* The processes that have asked for MPI_THREAD_MULTIPLE, of those with an endpoint. */
static opal_hash_table_t *threaded;
/* Guards all three tables. */
static pthread_mutex_t opened_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t key_of(opal_process_name_t name) { return (uint64_t)name.jobid << 32 | name.vpid; }

/* Zero where the table has no entry. */
static uint64_t get(opal_hash_table_t *table, opal_process_name_t name) {
    void *value = NULL;
    opal_hash_table_get_value_uint64(table, key_of(name), &value);
    return (uintptr_t)value;
}

static void set(opal_hash_table_t *table, opal_process_name_t name, uint64_t value) {
    if (value)
        opal_hash_table_set_value_uint64(table, key_of(name), (void *)(uintptr_t)value);
    else
        opal_hash_table_remove_value_uint64(table, key_of(name));
}

static bool make_table(opal_hash_table_t **table) {
    return (*table = OBJ_NEW(opal_hash_table_t)) &&
           opal_hash_table_init(*table, 16) == OPAL_SUCCESS;
}

int pml_peers_open(void) {
    if (!make_table(&opened) || !make_table(&reached) || !make_table(&threaded))
        return OMPI_ERR_OUT_OF_RESOURCE;
    const void *address;
    uint64_t length;
    int error;
    tagwire_worker_address(pml.worker, &address, &length);
    /* A last byte says whether this process has threads. */
    char entry[length + 1];
    memcpy(entry, address, length);
    entry[length] = pml.threads;
    OPAL_MODEX_SEND(error, PML_GLOBAL_SCOPE, &mca_pml_tagwire_component.pmlm_version, entry,
                    sizeof entry);
    return error;
}

void pml_peers_close(void) {
    if (opened) OBJ_RELEASE(opened);
    if (reached) OBJ_RELEASE(reached);
    if (threaded) OBJ_RELEASE(threaded);
    opened = reached = threaded = NULL;
}

/* The addresses of this host's ranks are looked up now, as ob1's are. Later each look-up would wait
 * for a turn on a processor among ranks that are already polling. */
int pml_add_procs(ompi_proc_t **procs, size_t count) {
    int error = mca_pml_base_pml_check_selected("tagwire", procs, count);
    for (size_t i = 0; !error && i < count; i++) {
        bool is_of_this_job = procs[i]->super.proc_name.jobid == OMPI_PROC_MY_NAME->jobid;
        if (!PML_HAS_SESSIONS && is_of_this_job &&
            OPAL_PROC_ON_LOCAL_NODE(procs[i]->super.proc_flags))
            pml_process_endpoint(procs[i]);
    }
    return error;
}

/* The caller holds the lock. */
static void close_process(opal_process_name_t name) {
    tagwire_endpoint endpoint = get(opened, name);
    set(opened, name, 0);
    set(threaded, name, 0);
    if (endpoint) tagwire_endpoint_close(pml.worker, endpoint);
}

int pml_del_procs(ompi_proc_t **procs, size_t count) {
    pthread_mutex_lock(&opened_lock);
    for (size_t i = 0; i < count; i++) close_process(procs[i]->super.proc_name);
    pthread_mutex_unlock(&opened_lock);
    return OMPI_SUCCESS;
}

bool pml_is_of_another_job(const ompi_communicator_t *comm, int rank) {
    return ompi_group_get_proc_name(comm->c_remote_group, rank).jobid != OMPI_PROC_MY_NAME->jobid;
}

/* `change` is 1 for a communicator that is new, and -1 for one that ends. */
static void count_other_jobs(const ompi_communicator_t *comm, int change) {
    for (int rank = 0; rank < ompi_group_size(comm->c_remote_group); rank++) {
        if (!pml_is_of_another_job(comm, rank)) continue;
        opal_process_name_t name = ompi_group_get_proc_name(comm->c_remote_group, rank);
        pthread_mutex_lock(&opened_lock);
        uint64_t count = get(reached, name) + change;
        set(reached, name, count);
        if (!count) close_process(name);
        pthread_mutex_unlock(&opened_lock);
    }
}

int pml_add_comm(ompi_communicator_t *comm) {
    /* A session may have asked for threads since. It can do nothing without a communicator. */
    if (!pml.threads && opal_using_threads()) pml.threads = true;
    static pthread_once_t listed = PTHREAD_ONCE_INIT;
    pthread_once(&listed, pml_list_elements);
    tagwire_key context;
    if (!pml_encode_context(comm, &context)) return OMPI_ERR_NOT_SUPPORTED;
    size_t ranks = ompi_group_size(comm->c_remote_group);
    pml_comm_t *own = calloc(1, sizeof *own + ranks * sizeof *own->endpoints);
    if (!own) return OMPI_ERR_OUT_OF_RESOURCE;
    own->context = context;
    comm->c_pml_comm = (void *)own->endpoints;
    count_other_jobs(comm, 1);
    return OMPI_SUCCESS;
}

int pml_del_comm(ompi_communicator_t *comm) {
    if (!comm->c_pml_comm) return OMPI_SUCCESS;
    if (!pml_is_ending()) {
        pml_discard_messages(comm);
        count_other_jobs(comm, -1);
    }
    free(pml_comm(comm));
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

static tagwire_endpoint open_process(ompi_proc_t *proc) {
    void *address = NULL;
    size_t length = 0;
    int error;
    /* One thread at a time: PMIx 5.0 merges lookups of one rank, and serves the later ones from
     * memory that the first has freed. */
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&asking);
    OPAL_MODEX_RECV(error, &mca_pml_tagwire_component.pmlm_version, &proc->super.proc_name,
                    &address, &length);
    pthread_mutex_unlock(&asking);
    if (error != OPAL_SUCCESS || length == 0) {
        opal_output(0,
                    "tagwire: rank %u published no address; every process must run under "
                    "`tagwire run`",
                    (unsigned)proc->super.proc_name.vpid);
        return 0;
    }
    tagwire_endpoint endpoint = 0;
    bool has_threads = ((char *)address)[length - 1];
    tagwire_status status = tagwire_endpoint_open(pml.worker, address, length - 1, &endpoint);
    free(address);
    if (status != TAGWIRE_OK) {
        pml_error(status);
        return 0;
    }
    /* Another thread may have opened the same endpoint meanwhile. Without memory to note it, it
     * stays open until the worker goes. */
    pthread_mutex_lock(&opened_lock);
    bool is_second = get(opened, proc->super.proc_name);
    if (!is_second) set(opened, proc->super.proc_name, endpoint);
    set(threaded, proc->super.proc_name, has_threads);
    pthread_mutex_unlock(&opened_lock);
    if (is_second) tagwire_endpoint_close(pml.worker, endpoint);
    return endpoint;
}

tagwire_endpoint pml_process_endpoint(ompi_proc_t *proc) {
    pthread_mutex_lock(&opened_lock);
    tagwire_endpoint endpoint = get(opened, proc->super.proc_name);
    pthread_mutex_unlock(&opened_lock);
    return endpoint ? endpoint : open_process(proc);
}

bool pml_has_threads(ompi_communicator_t *comm) {
    bool has_threads = false;
    for (int rank = 0; !has_threads && rank < ompi_comm_size(comm) && pml_endpoint(comm, rank);
         rank++) {
        pthread_mutex_lock(&opened_lock);
        has_threads = get(threaded, ompi_group_get_proc_name(comm->c_remote_group, rank));
        pthread_mutex_unlock(&opened_lock);
    }
    return has_threads;
}

__attribute__((cold, noinline)) tagwire_endpoint pml_open_endpoint(ompi_communicator_t *comm,
                                                                   int rank) {
    tagwire_endpoint endpoint = pml_process_endpoint(ompi_comm_peer_lookup(comm, rank));
    __atomic_store_n((tagwire_endpoint *)comm->c_pml_comm + rank, endpoint, __ATOMIC_RELAXED);
    return endpoint;
}
