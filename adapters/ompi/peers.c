/* Addresses and endpoints. A process's endpoint is opened on first use, and each communicator
 * keeps an array of those it has used. */
#include "pml.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/proc/proc.h"
#include "ompi/runtime/mpiruntime.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/util/output.h"

#define PROC_ENDPOINT(proc) ((proc)->proc_endpoints[OMPI_PROC_ENDPOINT_TAG_PML])

_Static_assert(sizeof(void *) == sizeof(tagwire_endpoint), "an endpoint fits a process's slot");

int pml_publish_address(void)
{
    const void *address;
    uint64_t length;
    int error;
    tagwire_worker_address(pml.worker, &address, &length);
    OPAL_MODEX_SEND(error, OPAL_PMIX_GLOBAL, &mca_pml_tagwire_component.pmlm_version, address,
                    length);
    return error;
}

int pml_add_procs(ompi_proc_t **procs, size_t count)
{
    return mca_pml_base_pml_check_selected("tagwire", procs, count);
}

int pml_del_procs(ompi_proc_t **procs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (PROC_ENDPOINT(procs[i]))
            tagwire_endpoint_close(pml.worker, (uintptr_t)PROC_ENDPOINT(procs[i]));
        PROC_ENDPOINT(procs[i]) = NULL;
    }
    return OMPI_SUCCESS;
}

int pml_add_comm(ompi_communicator_t *comm)
{
    comm->c_pml_comm = calloc(ompi_group_size(comm->c_remote_group), sizeof(tagwire_endpoint));
    return comm->c_pml_comm ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

int pml_del_comm(ompi_communicator_t *comm)
{
    if (ompi_mpi_state < OMPI_MPI_STATE_FINALIZE_STARTED) pml_discard_messages(comm);
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}

static tagwire_endpoint open_process(ompi_proc_t *proc, int rank)
{
    void *address = NULL;
    size_t length = 0;
    int error;
    OPAL_MODEX_RECV(error, &mca_pml_tagwire_component.pmlm_version, &proc->super.proc_name,
                    &address, &length);
    if (error != OPAL_SUCCESS) {
        opal_output(0, "tagwire: rank %d published no address (%s); every process must run under "
                       "`tagwire run`", rank, opal_strerror(error));
        return 0;
    }
    tagwire_endpoint endpoint = 0;
    tagwire_status status = tagwire_endpoint_open(pml.worker, address, length, &endpoint);
    free(address);
    if (status != TAGWIRE_OK) {
        pml_error(status);
        return 0;
    }
    /* Another thread may have opened the same endpoint meanwhile. */
    if (__atomic_exchange_n(&PROC_ENDPOINT(proc), (void *)(uintptr_t)endpoint, __ATOMIC_RELAXED))
        tagwire_endpoint_close(pml.worker, endpoint);
    return endpoint;
}

__attribute__((cold, noinline)) tagwire_endpoint pml_open_endpoint(ompi_communicator_t *comm,
                                                                   int rank)
{
    ompi_proc_t *proc = ompi_comm_peer_lookup(comm, rank);
    tagwire_endpoint endpoint = (uintptr_t)__atomic_load_n(&PROC_ENDPOINT(proc), __ATOMIC_RELAXED);
    if (!endpoint) endpoint = open_process(proc, rank);
    __atomic_store_n((tagwire_endpoint *)comm->c_pml_comm + rank, endpoint, __ATOMIC_RELAXED);
    return endpoint;
}
