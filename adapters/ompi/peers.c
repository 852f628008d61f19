/* Addresses and endpoints. A process's endpoint is opened on first use, and each communicator
 * keeps an array of those it has used. */
#include "pml.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/proc/proc.h"
#include "opal/class/opal_hash_table.h"
#include "opal/util/output.h"

_Static_assert(sizeof(void *) == sizeof(tagwire_endpoint), "an endpoint fits a table's value");

/* Endpoints by process name. ompi_proc_t has a slot for the PML only where Open MPI was configured
 * with one that wants it, and at a place that depends on the others. */
static opal_hash_table_t *opened;
static pthread_mutex_t opened_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t name_of(const ompi_proc_t *proc)
{
    return (uint64_t)proc->super.proc_name.jobid << 32 | proc->super.proc_name.vpid;
}

static tagwire_endpoint find(const ompi_proc_t *proc)
{
    void *endpoint = NULL;
    opal_hash_table_get_value_uint64(opened, name_of(proc), &endpoint);
    return (uintptr_t)endpoint;
}

int pml_peers_open(void)
{
    opened = OBJ_NEW(opal_hash_table_t);
    if (!opened || opal_hash_table_init(opened, 16) != OPAL_SUCCESS)
        return OMPI_ERR_OUT_OF_RESOURCE;
    const void *address;
    uint64_t length;
    int error;
    tagwire_worker_address(pml.worker, &address, &length);
    OPAL_MODEX_SEND(error, PML_GLOBAL_SCOPE, &mca_pml_tagwire_component.pmlm_version, address,
                    length);
    return error;
}

void pml_peers_close(void)
{
    if (opened) OBJ_RELEASE(opened);
    opened = NULL;
}

int pml_add_procs(ompi_proc_t **procs, size_t count)
{
    return mca_pml_base_pml_check_selected("tagwire", procs, count);
}

int pml_del_procs(ompi_proc_t **procs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        pthread_mutex_lock(&opened_lock);
        tagwire_endpoint endpoint = find(procs[i]);
        if (endpoint) opal_hash_table_remove_value_uint64(opened, name_of(procs[i]));
        pthread_mutex_unlock(&opened_lock);
        if (endpoint) tagwire_endpoint_close(pml.worker, endpoint);
    }
    return OMPI_SUCCESS;
}

int pml_add_comm(ompi_communicator_t *comm)
{
    /* A session may have asked for threads since. It can do nothing without a communicator. */
    if (!pml.threads && opal_using_threads()) pml.threads = true;
    tagwire_key context;
    if (!pml_encode_context(comm, &context)) return OMPI_ERR_NOT_SUPPORTED;
    size_t ranks = ompi_group_size(comm->c_remote_group);
    pml_comm_t *own = calloc(1, sizeof *own + ranks * sizeof *own->endpoints);
    if (!own) return OMPI_ERR_OUT_OF_RESOURCE;
    own->context = context;
    comm->c_pml_comm = (void *)own->endpoints;
    return OMPI_SUCCESS;
}

int pml_del_comm(ompi_communicator_t *comm)
{
    if (!comm->c_pml_comm) return OMPI_SUCCESS;
    if (!pml_is_ending()) pml_discard_messages(comm);
    free(pml_comm(comm));
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

static tagwire_endpoint open_process(ompi_proc_t *proc)
{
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
    if (error != OPAL_SUCCESS) {
        opal_output(0,
                    "tagwire: rank %u published no address; every process must run under "
                    "`tagwire run`",
                    (unsigned)proc->super.proc_name.vpid);
        return 0;
    }
    tagwire_endpoint endpoint = 0;
    tagwire_status status = tagwire_endpoint_open(pml.worker, address, length, &endpoint);
    free(address);
    if (status != TAGWIRE_OK) {
        pml_error(status);
        return 0;
    }
    /* Another thread may have opened the same endpoint meanwhile. Without memory to note it, it
     * stays open until the worker goes. */
    pthread_mutex_lock(&opened_lock);
    bool is_second = find(proc);
    if (!is_second)
        opal_hash_table_set_value_uint64(opened, name_of(proc), (void *)(uintptr_t)endpoint);
    pthread_mutex_unlock(&opened_lock);
    if (is_second) tagwire_endpoint_close(pml.worker, endpoint);
    return endpoint;
}

tagwire_endpoint pml_process_endpoint(ompi_proc_t *proc)
{
    pthread_mutex_lock(&opened_lock);
    tagwire_endpoint endpoint = find(proc);
    pthread_mutex_unlock(&opened_lock);
    return endpoint ? endpoint : open_process(proc);
}

__attribute__((cold, noinline)) tagwire_endpoint pml_open_endpoint(ompi_communicator_t *comm,
                                                                   int rank)
{
    tagwire_endpoint endpoint = pml_process_endpoint(ompi_comm_peer_lookup(comm, rank));
    __atomic_store_n((tagwire_endpoint *)comm->c_pml_comm + rank, endpoint, __ATOMIC_RELAXED);
    return endpoint;
}
