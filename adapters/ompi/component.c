/* Loading, selection and shut-down. */
#include "request.h"

#include "../loader/loader.h"

#include "ompi/mca/pml/base/base.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/output.h"

#include <limits.h>
#include <string.h>

/* It is there under `tagwire run` alone. */
#pragma weak tagwire_note_use

pml_state_t pml;

static int enable(bool on) {
    if (on) pml_install_waits();
    return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose) {
    (void)verbose;
    for (int rank = 0; rank < ompi_group_size(comm->c_remote_group); rank++) {
        char path[256];
        tagwire_endpoint endpoint = pml_known_endpoint(comm, rank);
        if (!endpoint) continue;
        bool alive = tagwire_endpoint_path(pml_comm(comm)->worker, endpoint, path, sizeof path) ==
                     TAGWIRE_OK;
        opal_output(0, "tagwire: %s rank %d: %s", comm->c_name, rank,
                    alive ? path : tagwire_last_error());
    }
    return OMPI_SUCCESS;
}

/* A rank with several workers has these in place of the four fast paths. */

static int attending_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
                          int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    pml_attend(pml_comm(comm)->home);
    return pml_send(buffer, count, type, rank, tag, mode, comm);
}

static int attending_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
                           int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                           ompi_request_t **request) {
    pml_attend(pml_comm(comm)->home);
    return pml_isend(buffer, count, type, rank, tag, mode, comm, request);
}

static int attending_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                          ompi_communicator_t *comm, ompi_status_public_t *status) {
    pml_attend(pml_comm(comm)->home);
    return pml_recv(buffer, count, type, rank, tag, comm, status);
}

static int attending_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                           ompi_communicator_t *comm, ompi_request_t **request) {
    pml_attend(pml_comm(comm)->home);
    return pml_irecv(buffer, count, type, rank, tag, comm, request);
}

static mca_pml_base_module_t module = {
    .pml_add_procs = pml_add_procs,
    .pml_del_procs = pml_del_procs,
    .pml_enable = enable,
    .pml_progress = pml_progress,
    .pml_add_comm = pml_add_comm,
    .pml_del_comm = pml_del_comm,
    .pml_irecv_init = pml_irecv_init,
    .pml_isend_init = pml_isend_init,
    .pml_iprobe = pml_iprobe,
    .pml_probe = pml_probe,
    .pml_start = pml_start,
    .pml_improbe = pml_improbe,
    .pml_mprobe = pml_mprobe,
    .pml_imrecv = pml_imrecv,
    .pml_mrecv = pml_mrecv,
    .pml_dump = dump,
    .pml_max_contextid = INT_MAX,
    .pml_max_tag = INT_MAX,
    PML_SERIES_SLOTS,
};

static int register_parameters(void) {
    if (!pml_fits_this_open_mpi()) return OMPI_ERR_NOT_AVAILABLE;
    pml_register_settings();
    return OMPI_SUCCESS;
}

/* Open MPI considers only the PMLs in this list, which has its own unless `pml` names another. */
static int open_component(void) {
    return opal_pointer_array_add(&mca_pml_base_pml, strdup("tagwire")) < 0 ? OMPI_ERROR
                                                                            : OMPI_SUCCESS;
}

/* pml/monitoring calls this without a check for null. */
static int close_component(void) { return OMPI_SUCCESS; }

static int finalize(void) {
    if (!pml.worker) return OMPI_SUCCESS;
    opal_progress_unregister(pml_progress);
    pml_remove_waits();
    pml_requests_close();
    pml_workers_close();
    pml_remove_hooks();
    pml_peers_close();
    pml_typemaps_close();
    pml_allow_restart();
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads) {
    if (!pml_serves_this_job()) return NULL;
    pml = (pml_state_t){.threads = mpi_threads || progress_threads};
    if (pml_requests_open() != OMPI_SUCCESS) return NULL;
    tagwire_status status = pml_workers_open();
    if (status != TAGWIRE_OK) {
        pml_error(status);
        pml_requests_close();
        return NULL;
    }
    pml_find_devices();
    pml_start_btls_for_stock_osc(progress_threads, mpi_threads);
    if (pml_peers_open() != OMPI_SUCCESS) {
        finalize();
        return NULL;
    }
    pml_install_hooks();
    bool has_several = pml.worker_count > 1;
    module.pml_send = has_several ? attending_send : pml_send;
    module.pml_isend = has_several ? attending_isend : pml_isend;
    module.pml_recv = has_several ? attending_recv : pml_recv;
    module.pml_irecv = has_several ? attending_irecv : pml_irecv;
    if (tagwire_note_use) tagwire_note_use(USE_TRAFFIC);
    *priority = 100;
    return &module;
}

__attribute__((visibility("default"))) mca_pml_base_component_t mca_pml_tagwire_component = {
    .pmlm_version =
        {
            PML_INTERFACE_VERSION,
            .mca_component_name = "tagwire",
            MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                  OMPI_RELEASE_VERSION),
            .mca_open_component = open_component,
            .mca_close_component = close_component,
            .mca_register_component_params = register_parameters,
        },
    .pmlm_init = init,
    .pmlm_finalize = finalize,
};
