/* The code that only one series of Open MPI needs. */
#include "pml.h"

#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/osc/base/base.h"
#include "opal/util/output.h"

#include <inttypes.h>
#include <string.h>

#if !PML_HAS_SESSIONS

bool pml_encode_context(const ompi_communicator_t *comm, tagwire_key *context) {
    *context = pml_context(comm);
    return true;
}

bool pml_serves_this_job(void) { return true; }

void pml_allow_restart(void) {}

/* This series always starts them. */
void pml_start_btls_for_stock_osc(bool progress_threads, bool mpi_threads) {
    (void)progress_threads, (void)mpi_threads;
}

bool pml_accelerator_exists(void) { return false; }

bool pml_accelerator_owns(const void *pointer) {
    (void)pointer;
    return false;
}

long long pml_info_number(opal_info_t *info, const char *key) {
    char text[32];
    int found;
    opal_info_get(info, key, sizeof text - 1, text, &found);
    return found ? atoll(text) : 0;
}

int pml_checkpoint(int state) {
    (void)state;
    return OMPI_ERR_NOT_SUPPORTED;
}

#else

/* Most communicators have an index below 2^31 that their ranks agreed on. One that was made from a
 * group has instead two 64-bit numbers: a base that the launcher gives out, counting down from
 * 2^32-1, and a subdivision of it, which is nearly always zero. Both go into the key whole, so no
 * two communicators can share one and no message waits for a handshake. The context of all ones is
 * device.c's. */
bool pml_encode_context(const ompi_communicator_t *comm, tagwire_key *context) {
    const uint64_t from_group = UINT64_C(1) << 31;
    uint64_t base = comm->c_contextid.cid_base, part = comm->c_contextid.cid_sub.u64;
    if (OMPI_COMM_IS_GLOBAL_INDEX(comm)) {
        *context = (tagwire_key){(uint64_t)comm->c_index << 32, 0};
    } else if (base <= UINT32_MAX && part < from_group - 1) {
        *context = (tagwire_key){(from_group | part) << 32, base << 32};
    } else {
        opal_output(0,
                    "tagwire: the launcher gave a communicator the id %#" PRIx64 ".%#" PRIx64
                    ", which is too long for a key; start the job with Open MPI's mpirun",
                    base, part);
        return false;
    }
    return true;
}

/* With fault tolerance on, Open MPI reads every PML's requests as if they were its own PMLs'. */
bool pml_serves_this_job(void) {
#if OPAL_ENABLE_FT_MPI
    if (ompi_ftmpi_enabled) {
        opal_output(0, "tagwire: Open MPI's fault tolerance does not work on Tagwire; run without "
                       "--with-ft, or on another PML");
        return false;
    }
#endif
    return true;
}

/* Open MPI forgets the folder of these components when it ends, and the entry component of the `if`
 * framework must add it again. But Open MPI opens that framework twice and closes it once, so it
 * would never be opened anew. This is the missing close. */
void pml_allow_restart(void) {
    if (opal_if_base_framework.framework_refcnt > 1)
        mca_base_framework_close(&opal_if_base_framework);
}

bool pml_accelerator_exists(void) {
    const char *name = opal_accelerator_base_selected_component.base_version.mca_component_name;
    return opal_accelerator.check_addr && strcmp(name, "null") && strcmp(name, "cuda");
}

bool pml_accelerator_owns(const void *pointer) {
    return opal_accelerator.check_addr(pointer, &(int){0}, &(uint64_t){0}) > 0;
}

long long pml_info_number(opal_info_t *info, const char *key) {
    opal_cstring_t *text;
    int found;
    opal_info_get(info, key, &text, &found);
    if (!found) return 0;
    long long number = atoll(text->string);
    OBJ_RELEASE(text);
    return number;
}

/* Without fault tolerance nobody else is told, and pending requests go on. Open MPI's bindings
 * refuse new calls on a communicator that is marked. */
int pml_revoke(ompi_communicator_t *comm, bool only_collectives) {
#if OPAL_ENABLE_FT_MPI
    comm->coll_revoked = true;
    comm->comm_revoked |= !only_collectives;
    return OMPI_SUCCESS;
#else
    (void)comm, (void)only_collectives;
    return OMPI_ERR_NOT_SUPPORTED;
#endif
}

/* The caller frees the list and its entries, but not their names, which so lie in the entry. */
mca_pml_transports_t *pml_get_transports(ompi_communicator_t *comm, int rank) {
    tagwire_endpoint endpoint = pml_endpoint(comm, rank);
    mca_pml_transports_t *list = malloc(sizeof *list);
    struct {
        mca_pml_transport_entry_t entry;
        char path[64];
    } *only = malloc(sizeof *only);
    if (endpoint && list && only &&
        tagwire_endpoint_path(pml_comm(comm)->worker, endpoint, only->path, sizeof only->path) ==
            TAGWIRE_OK) {
        /* A connected peer's path reads "NAME (why)". */
        char *why = strstr(only->path, " (");
        if (why) {
            *why = '\0';
            only->entry = (mca_pml_transport_entry_t){only->path, "tagwire"};
            *list = (mca_pml_transports_t){1, &only->entry};
            return list;
        }
    }
    free(list);
    free(only);
    return NULL;
}

void pml_start_btls_for_stock_osc(bool progress_threads, bool mpi_threads) {
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH (item, &ompi_osc_base_framework.framework_components,
                       mca_base_component_list_item_t)
        if (!strcmp(item->cli_component->mca_component_name, "rdma"))
            mca_bml_base_init(progress_threads, mpi_threads);
}

#endif
