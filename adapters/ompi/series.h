/* What differs between Open MPI 4.1 and 5.0. */
#ifndef PML_TAGWIRE_SERIES_H
#define PML_TAGWIRE_SERIES_H

#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/runtime/mpiruntime.h"
#include "ompi/runtime/params.h"

#include <sys/queue.h>
#include <tagwire.h>

/* Each branch makes weak what only its series exports. The other series can then load the file as
 * far as fit.c, where it would otherwise drop it without a word. */

#if OMPI_MAJOR_VERSION == 4 && OMPI_MINOR_VERSION == 1

#include "opal/mca/pmix/pmix.h"

#pragma weak ompi_group_get_proc_ptr_raw
#pragma weak opal_pmix
#pragma weak opal_value_t_class
#pragma weak orte_process_info

#define PML_HAS_SESSIONS 0
#define PML_INTERFACE_VERSION MCA_PML_BASE_VERSION_2_0_0
#define COLL_INTERFACE_VERSION MCA_COLL_BASE_VERSION_2_0_0
#define PML_COLLECTIVE_WORDS 6
#define PML_GLOBAL_SCOPE OPAL_PMIX_GLOBAL
#define PML_SERIES_SLOTS .pml_ft_event = pml_checkpoint

typedef char *pml_info_text_t;

int pml_checkpoint(int state);

/* Whether the ranks are leaving, so that none may be waited for. */
static inline bool pml_is_ending(void) {
    return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

static inline bool pml_has_sessions(void) { return false; }

#elif OMPI_MAJOR_VERSION == 5 && OMPI_MINOR_VERSION == 0

#include "ompi/instance/instance.h"
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/if/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"

#pragma weak PMIx_Get
#pragma weak PMIx_Put
#pragma weak PMIx_Value_destruct
#pragma weak PMIx_Value_free
#pragma weak ompi_ftmpi_enabled
#pragma weak ompi_instance_count
#pragma weak opal_accelerator
#pragma weak opal_accelerator_base_selected_component
#pragma weak opal_pmix_convert_jobid

#define PML_HAS_SESSIONS 1
#define PML_INTERFACE_VERSION MCA_PML_BASE_VERSION_2_1_0
#define COLL_INTERFACE_VERSION MCA_COLL_BASE_VERSION_2_4_0
#define PML_COLLECTIVE_WORDS 14
#define PML_GLOBAL_SCOPE PMIX_GLOBAL
#define PML_SERIES_SLOTS                                                     \
    .pml_revoke_comm = pml_revoke, .pml_get_transports = pml_get_transports, \
    .pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID

typedef const char *pml_info_text_t;

int pml_revoke(ompi_communicator_t *comm, bool only_collectives);
mca_pml_transports_t *pml_get_transports(ompi_communicator_t *comm, int rank);

/* A session can outlast MPI_Finalize, and needs no MPI_Init. */
static inline bool pml_is_ending(void) { return ompi_instance_count == 0; }

/* Whether the program has a session besides the one of MPI_Init. */
static inline bool pml_has_sessions(void) {
    int state = ompi_mpi_state;
    bool has_world =
        state >= OMPI_MPI_STATE_INIT_COMPLETED && state < OMPI_MPI_STATE_FINALIZE_COMPLETED;
    return ompi_instance_count > has_world;
}

#else
#error "Tagwire's components build for Open MPI 4.1 and 5.0"
#endif

/* Gives the bits that a communicator has in each of its keys: the upper half of both words. They
 * are the same on all of its ranks. False, with a message, where its id does not fit there. */
bool pml_encode_context(const ompi_communicator_t *comm, tagwire_key *context);

/* False, with a message, where the job asks for something of this series that Tagwire lacks. */
bool pml_serves_this_job(void);

/* At the end of the last session: sees that the next one, if any, finds these components again. */
void pml_allow_restart(void);

/* Starts the BTLs if the job has asked for osc/rdma, which in Open MPI 5.0.7 leaves that to the
 * PML. */
void pml_start_btls_for_stock_osc(bool progress_threads, bool mpi_threads);

/* Whether Open MPI has found an accelerator other than CUDA's, and whether memory is that one's. */
bool pml_accelerator_exists(void);
bool pml_accelerator_owns(const void *pointer);

/* The number that an info key has; zero where it has none. */
long long pml_info_number(opal_info_t *info, const char *key);

/* c_pml_comm points to the endpoints, which saves each call an addition. */
typedef struct pml_comm {
    /* These two are describer.c's. */
    LIST_ENTRY(pml_comm) others;
    const ompi_communicator_t *comm;
    struct pml_worker *home;
    /* It is the home's. */
    tagwire_worker *worker;
    tagwire_key context;
    tagwire_endpoint endpoints[];
} pml_comm_t;

static inline pml_comm_t *pml_comm(const ompi_communicator_t *comm) {
    return (pml_comm_t *)((char *)comm->c_pml_comm - offsetof(pml_comm_t, endpoints));
}

static inline tagwire_key pml_context(const ompi_communicator_t *comm) {
#if PML_HAS_SESSIONS
    return pml_comm(comm)->context;
#else
    return (tagwire_key){(uint64_t)comm->c_contextid << 32, 0};
#endif
}

#endif
