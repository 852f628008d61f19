/* The workers, and their settings.
 *
 * A worker has one lock. So a rank with MPI_THREAD_MULTIPLE and cores to spare has several workers,
 * and each communicator belongs to one of them. A sender works out from a communicator's context
 * which of the receiver's workers that is, so ranks need not have equally many. */
#include "describer.h"

#include <sched.h>
#include <string.h>

/* More would take memory and descriptors from the many programs that ask for threads and use none.
 */
enum { MOST_UNASKED = 8 };

pml_worker_t pml_workers[PML_MOST_WORKERS];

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
    {"userfaultfd", NULL}, {"collectives", NULL},   {"workers", NULL},
};

enum { PARAMETERS = sizeof parameters / sizeof *parameters };

void pml_register_settings(void) {
    for (int i = 0; i < PARAMETERS; i++)
        mca_base_component_var_register(&mca_pml_tagwire_component.pmlm_version, parameters[i].name,
                                        "As the TAGWIRE_ variable of this name, which overrides it",
                                        MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_3,
                                        MCA_BASE_VAR_SCOPE_READONLY, &parameters[i].value);
}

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

static tagwire_status create_worker(const tagwire_context *context, pml_worker_t *home,
                                    tagwire_worker **worker) {
    char name[33];
    int number = home - pml_workers;
    snprintf(name, sizeof name, number ? "rank %u (pid %d) #%d" : "rank %u (pid %d)",
             (unsigned)OMPI_PROC_MY_NAME->vpid, (int)getpid(), number + 1);
    /* Any later session may ask for threads. */
    tagwire_worker_options options = {
        .size = sizeof options,
        .flags = pml.threads || PML_HAS_SESSIONS ? TAGWIRE_WORKER_THREAD_SAFE : 0,
        .name = name,
        .host_progress = pml_host_progress,
        .host_argument = home,
    };
    return tagwire_worker_create(context, &options, worker);
}

tagwire_status pml_create_worker(const char *setting, tagwire_worker **worker) {
    tagwire_context *context;
    tagwire_status status = create_context(setting, &context);
    if (status != TAGWIRE_OK) return status;
    status = create_worker(context, pml_workers, worker);
    tagwire_context_destroy(context);
    return status;
}

static bool is_set_to(const tagwire_context *context, const char *name, const char *value) {
    char text[16] = "";
    tagwire_context_setting(context, name, text, sizeof text);
    return !strcmp(text, value);
}

/* Unless the user says, there is a worker for each core that is this rank's. A site that has chosen
 * the TCP ports may have counted one for each rank. */
static int count_workers(const tagwire_context *context) {
    char asked[16] = "";
    cpu_set_t cores;
    tagwire_context_setting(context, "workers", asked, sizeof asked);
    if (!pml.threads) return 1;
    if (atoi(asked) > 0) return atoi(asked);
    if (!is_set_to(context, "tcp_ports", "any")) return 1;
    int count = sysconf(_SC_NPROCESSORS_ONLN) / (opal_process_info.num_local_peers + 1);
    if (!sched_getaffinity(0, sizeof cores, &cores) && CPU_COUNT(&cores) < count)
        count = CPU_COUNT(&cores);
    return count < 1 ? 1 : count < MOST_UNASKED ? count : MOST_UNASKED;
}

/* A rank that cannot have all its workers does with fewer. */
tagwire_status pml_workers_open(void) {
    tagwire_context *context;
    tagwire_status status = create_context(NULL, &context);
    if (status != TAGWIRE_OK) return status;
    pml.has_collectives = is_set_to(context, "collectives", "on");
    for (int wanted = count_workers(context); status == TAGWIRE_OK && pml.worker_count < wanted;) {
        pml_worker_t *home = &pml_workers[pml.worker_count];
        *home = (pml_worker_t){.is_in_use = !pml.worker_count};
        status = create_worker(context, home, &home->worker);
        if (status == TAGWIRE_OK) pml_set_describer(home);
        pml.worker_count += status == TAGWIRE_OK;
    }
    tagwire_context_destroy(context);
    pml.worker = pml_workers[0].worker;
    return pml.worker_count ? TAGWIRE_OK : status;
}

void pml_workers_close(void) {
    for (; pml.worker_count; pml.worker_count--)
        tagwire_worker_destroy(pml_workers[pml.worker_count - 1].worker);
    pml.worker = NULL;
}

void pml_wake_all(void) {
    for (int number = 0; number < pml.worker_count; number++)
        tagwire_worker_wake(pml_workers[number].worker);
}

/* The predefined communicators share the first worker, and the next ones that a program makes each
 * get another. */
int pml_worker_number(const ompi_communicator_t *comm, int count) {
    tagwire_key context = pml_context(comm);
    uint32_t id = (context.high >> 32) + (context.low >> 32), predefined = 2;
    return id <= predefined ? 0 : (id - predefined) % count;
}
