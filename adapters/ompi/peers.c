/* Addresses and endpoints. An endpoint leads from one of this rank's workers to one of a process's.
 * It is opened on first use, and each communicator keeps an array of those it has used. */
#include "describer.h"
#include "elements.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/proc/proc.h"
#include "opal/class/opal_hash_table.h"
#include "opal/util/output.h"

#include <string.h>

/* What a rank publishes. Each worker's address follows, behind its length. */
typedef struct {
    uint8_t has_threads, worker_count;
} entry_t;

typedef uint16_t length_t;

typedef struct {
    entry_t *entry;
    size_t length;
    /* There is a row for each worker here, with a column for each of the process's. */
    tagwire_endpoint endpoints[];
} process_t;

/* Each process_t by its name. ompi_proc_t has a slot for the PML only where Open MPI was configured
 * with one that wants it, and at a place that depends on the others. */
static opal_hash_table_t *opened;
/* For each process of another job, how many communicators reach it. Its endpoint is closed with the
 * last: a server meets ever more clients, and Tagwire forgets a peer only once nothing names it. */
static opal_hash_table_t *reached;
/* Guards both tables, and what they lead to. */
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
    if (!make_table(&opened) || !make_table(&reached)) return OMPI_ERR_OUT_OF_RESOURCE;
    char *entry = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&entry, &size);
    if (!stream) return OMPI_ERR_OUT_OF_RESOURCE;
    fwrite(&(entry_t){pml.threads, pml.worker_count}, sizeof(entry_t), 1, stream);
    for (int number = 0; number < pml.worker_count; number++) {
        const void *address;
        uint64_t length;
        tagwire_worker_address(pml_workers[number].worker, &address, &length);
        fwrite(&(length_t){length}, sizeof(length_t), 1, stream);
        fwrite(address, length, 1, stream);
    }
    int error = fclose(stream) ? OMPI_ERR_OUT_OF_RESOURCE : OMPI_SUCCESS;
    if (!error)
        OPAL_MODEX_SEND(error, PML_GLOBAL_SCOPE, &mca_pml_tagwire_component.pmlm_version, entry,
                        size);
    free(entry);
    return error;
}

static void free_process(process_t *process) {
    free(process->entry);
    free(process);
}

void pml_peers_close(void) {
    uint64_t key;
    process_t *process;
    if (opened) {
        OPAL_HASH_TABLE_FOREACH(key, uint64, process, opened) free_process(process);
        OBJ_RELEASE(opened);
    }
    if (reached) OBJ_RELEASE(reached);
    opened = reached = NULL;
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
    process_t *process = (process_t *)get(opened, name);
    if (!process) return;
    set(opened, name, 0);
    for (int columns = process->entry->worker_count, i = 0; i < pml.worker_count * columns; i++)
        if (process->endpoints[i])
            tagwire_endpoint_close(pml_workers[i / columns].worker, process->endpoints[i]);
    free_process(process);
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

bool pml_reaches_other_jobs(void) { return reached && opal_hash_table_get_size(reached); }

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
    own->home = &pml_workers[pml_worker_number(comm, pml.worker_count)];
    own->worker = own->home->worker;
    __atomic_store_n(&own->home->is_in_use, true, __ATOMIC_RELAXED);
    count_other_jobs(comm, 1);
    pml_list_comm(comm);
    return OMPI_SUCCESS;
}

int pml_del_comm(ompi_communicator_t *comm) {
    if (!comm->c_pml_comm) return OMPI_SUCCESS;
    if (!pml_is_ending()) {
        pml_discard_messages(comm);
        count_other_jobs(comm, -1);
    }
    pml_unlist_comm(comm);
    free(pml_comm(comm));
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

/* Gives null for a process that has published nothing, which has then been reported. */
static process_t *look_up(ompi_proc_t *proc) {
    entry_t *entry = NULL;
    size_t length = 0;
    int error;
    /* One thread at a time: PMIx 5.0 merges lookups of one rank, and serves the later ones from
     * memory that the first has freed. */
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&asking);
    OPAL_MODEX_RECV(error, &mca_pml_tagwire_component.pmlm_version, &proc->super.proc_name,
                    (void **)&entry, &length);
    pthread_mutex_unlock(&asking);
    if (error != OPAL_SUCCESS || length < sizeof *entry || entry->has_threads > 1 ||
        !entry->worker_count) {
        opal_output(
            0,
            "tagwire: rank %u published no address of this release's; every process must run "
            "under `tagwire run`, of one release",
            (unsigned)proc->super.proc_name.vpid);
        free(entry);
        return NULL;
    }
    process_t *process = calloc(1, sizeof *process + pml.worker_count * entry->worker_count *
                                                         sizeof *process->endpoints);
    if (process)
        *process = (process_t){entry, length};
    else
        free(entry);
    return process;
}

/* Takes the lock, and gives a process's record or null. */
static process_t *lock_process(ompi_proc_t *proc) {
    opal_process_name_t name = proc->super.proc_name;
    pthread_mutex_lock(&opened_lock);
    if (get(opened, name)) return (process_t *)get(opened, name);
    pthread_mutex_unlock(&opened_lock);
    process_t *process = look_up(proc);
    pthread_mutex_lock(&opened_lock);
    /* Another thread may have come first. */
    if (!get(opened, name)) set(opened, name, (uintptr_t)process);
    if (process && get(opened, name) != (uintptr_t)process) free_process(process);
    return (process_t *)get(opened, name);
}

/* An entry that is cut short gives an address that Tagwire refuses. */
static tagwire_status open_address(tagwire_worker *worker, const process_t *process, int number,
                                   tagwire_endpoint *endpoint) {
    const char *address = (char *)(process->entry + 1),
               *end = (char *)process->entry + process->length;
    length_t length = 0;
    for (int i = 0; i <= number && (address += length) + sizeof length <= end; i++) {
        memcpy(&length, address, sizeof length);
        address += sizeof length;
    }
    return tagwire_endpoint_open(worker, address, address + length <= end ? length : 0, endpoint);
}

/* Gives the endpoint that a communicator uses, or with none the one between the first workers. */
static tagwire_endpoint endpoint_of(ompi_proc_t *proc, const ompi_communicator_t *comm) {
    process_t *process = lock_process(proc);
    tagwire_endpoint endpoint = 0;
    if (process) {
        int columns = process->entry->worker_count,
            theirs = comm ? pml_worker_number(comm, columns) : 0;
        int ours = comm ? pml_worker_number(comm, pml.worker_count) : 0;
        tagwire_endpoint *kept = &process->endpoints[ours * columns + theirs];
        tagwire_status status =
            *kept ? TAGWIRE_OK : open_address(pml_workers[ours].worker, process, theirs, kept);
        if (status != TAGWIRE_OK) pml_error(status);
        endpoint = *kept;
    }
    pthread_mutex_unlock(&opened_lock);
    return endpoint;
}

tagwire_endpoint pml_process_endpoint(ompi_proc_t *proc) { return endpoint_of(proc, NULL); }

bool pml_has_threads(ompi_communicator_t *comm) {
    bool has_threads = false;
    for (int rank = 0; !has_threads && rank < ompi_comm_size(comm); rank++) {
        const process_t *process = lock_process(ompi_comm_peer_lookup(comm, rank));
        has_threads = process && process->entry->has_threads;
        pthread_mutex_unlock(&opened_lock);
    }
    return has_threads;
}

__attribute__((cold, noinline)) tagwire_endpoint pml_open_endpoint(ompi_communicator_t *comm,
                                                                   int rank) {
    tagwire_endpoint endpoint = endpoint_of(ompi_comm_peer_lookup(comm, rank), comm);
    __atomic_store_n((tagwire_endpoint *)comm->c_pml_comm + rank, endpoint, __ATOMIC_RELAXED);
    return endpoint;
}
