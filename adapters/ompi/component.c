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
        bool alive = tagwire_endpoint_path(pml.worker, endpoint, path, sizeof path) == TAGWIRE_OK;
        opal_output(0, "tagwire: %s rank %d: %s", comm->c_name, rank,
                    alive ? path : tagwire_last_error());
    }
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t module = {
    .pml_add_procs = pml_add_procs,
    .pml_del_procs = pml_del_procs,
    .pml_enable = enable,
    .pml_progress = pml_progress,
    .pml_add_comm = pml_add_comm,
    .pml_del_comm = pml_del_comm,
    .pml_irecv_init = pml_irecv_init,
    .pml_irecv = pml_irecv,
    .pml_recv = pml_recv,
    .pml_isend_init = pml_isend_init,
    .pml_isend = pml_isend,
    .pml_send = pml_send,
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

/* Each setting is an MCA parameter too, which launchers carry to remote ranks. */
static struct {
    const char *name;
    char *value;
} parameters[] = {
    {"transports", NULL},  {"devices", NULL},       {"tcp_ports", NULL},
    {"keepalive", NULL},   {"log", NULL},           {"unexpected_budget", NULL},
    {"single_copy", NULL}, {"cuda", NULL},          {"gid_index", NULL},
    {"pkey", NULL},        {"service_level", NULL}, {"traffic_class", NULL},
    {"ptracer", NULL},     {"socket_dir", NULL},    {"summary", NULL},
    {"userfaultfd", NULL}, {"collectives", NULL},
};

enum { PARAMETERS = sizeof parameters / sizeof *parameters };

static int register_parameters(void) {
    if (!pml_fits_this_open_mpi()) return OMPI_ERR_NOT_AVAILABLE;
    for (int i = 0; i < PARAMETERS; i++)
        mca_base_component_var_register(&mca_pml_tagwire_component.pmlm_version, parameters[i].name,
                                        "As the TAGWIRE_ variable of this name, which overrides it",
                                        MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_3,
                                        MCA_BASE_VAR_SCOPE_READONLY, &parameters[i].value);
    return OMPI_SUCCESS;
}

/* Open MPI considers only the PMLs in this list, which has its own unless `pml` names another. */
static int open_component(void) {
    return opal_pointer_array_add(&mca_pml_base_pml, strdup("tagwire")) < 0 ? OMPI_ERROR
                                                                            : OMPI_SUCCESS;
}

/* pml/monitoring calls this without a check for null. */
static int close_component(void) { return OMPI_SUCCESS; }

static bool is_in_environment(const char *parameter) {
    char variable[64];
    snprintf(variable, sizeof variable, "TAGWIRE_%s", parameter);
    for (char *letter = variable; *letter; letter++)
        if (*letter >= 'a' && *letter <= 'z') *letter += 'A' - 'a';
    return getenv(variable);
}

static tagwire_status create_context(const char *override, tagwire_context **context) {
    char *settings[PARAMETERS + 1];
    tagwire_context_options options = {.size = sizeof options,
                                       .settings = (const char *const *)settings};
    for (int i = 0; i < PARAMETERS; i++) {
        if (!parameters[i].value || is_in_environment(parameters[i].name)) continue;
        char **setting = &settings[options.setting_count++];
        if (asprintf(setting, "%s=%s", parameters[i].name, parameters[i].value) < 0)
            *setting = NULL;
    }
    if (override) settings[options.setting_count++] = strdup(override);
    tagwire_status status = tagwire_context_create(&options, context);
    while (options.setting_count) free(settings[--options.setting_count]);
    return status;
}

tagwire_status pml_create_worker(const char *setting, tagwire_worker **worker) {
    tagwire_context *context;
    tagwire_status status = create_context(setting, &context);
    if (status != TAGWIRE_OK) return status;
    char name[33], collectives[4] = "";
    tagwire_context_setting(context, "collectives", collectives, sizeof collectives);
    pml.has_collectives = !strcmp(collectives, "on");
    snprintf(name, sizeof name, "rank %u (pid %d)", (unsigned)OMPI_PROC_MY_NAME->vpid,
             (int)getpid());
    /* Any later session may ask for threads. */
    tagwire_worker_options options = {
        .size = sizeof options,
        .flags = pml.threads || PML_HAS_SESSIONS ? TAGWIRE_WORKER_THREAD_SAFE : 0,
        .name = name,
        .host_progress = pml_host_progress,
    };
    status = tagwire_worker_create(context, &options, worker);
    tagwire_context_destroy(context);
    return status;
}

static int finalize(void) {
    if (!pml.worker) return OMPI_SUCCESS;
    opal_progress_unregister(pml_progress);
    pml_remove_waits();
    pml_requests_close();
    tagwire_worker_destroy(pml.worker);
    pml.worker = NULL;
    pml_peers_close();
    pml_allow_restart();
    return OMPI_SUCCESS;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads) {
    if (!pml_serves_this_job()) return NULL;
    pml = (pml_state_t){.threads = mpi_threads || progress_threads};
    if (pml_requests_open() != OMPI_SUCCESS) return NULL;
    tagwire_status status = pml_create_worker(NULL, &pml.worker);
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
