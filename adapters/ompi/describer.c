/* Names communicators and tags for `tagwire status`, and says what a rank waits for. */
#include "describer.h"

#include "completion.h"

/* Another thread may free a communicator while this one is asked, so the lock guards both the list
 * and its communicators. Nothing under it makes progress. */
static LIST_HEAD(, pml_comm) comms;
static pthread_mutex_t comms_lock = PTHREAD_MUTEX_INITIALIZER;
/* It is the one that was found last, since a queue has many messages of one. */
static pml_comm_t *last_found;

void pml_list_comm(ompi_communicator_t *comm) {
    pthread_mutex_lock(&comms_lock);
    pml_comm(comm)->comm = comm;
    LIST_INSERT_HEAD(&comms, pml_comm(comm), others);
    pthread_mutex_unlock(&comms_lock);
}

void pml_unlist_comm(ompi_communicator_t *comm) {
    pthread_mutex_lock(&comms_lock);
    LIST_REMOVE(pml_comm(comm), others);
    last_found = NULL;
    pthread_mutex_unlock(&comms_lock);
}

static uint64_t context_of(tagwire_key key) { return key.high >> 32 | key.low >> 32 << 32; }

uint64_t pml_context_number(const ompi_communicator_t *comm) {
    return context_of(pml_context(comm));
}

/* The caller holds the lock. */
static const ompi_communicator_t *find_comm(tagwire_key key) {
    if (!last_found || context_of(last_found->context) != context_of(key))
        LIST_FOREACH(last_found, &comms, others) {
            if (context_of(last_found->context) == context_of(key)) break;
        }
    return last_found ? last_found->comm : NULL;
}

int64_t pml_world_rank(const ompi_communicator_t *comm, int rank) {
    opal_process_name_t name = ompi_group_get_proc_name(comm->c_local_group, rank);
    return name.jobid == OMPI_PROC_MY_NAME->jobid ? (int64_t)name.vpid : -1;
}

static int32_t name_key(void *unused, tagwire_key key, tagwire_key mask, tagwire_key_name *name) {
    (void)unused;
    char *text = name->communicator;
    size_t size = sizeof name->communicator;
    name->context = context_of(key);
    name->tag = (int32_t)key.low;
    name->flags = !(mask.low & 1) ? TAGWIRE_KEY_ANY_TAG : name->tag < 0 ? TAGWIRE_KEY_INTERNAL : 0;
    pthread_mutex_lock(&comms_lock);
    const ompi_communicator_t *comm = find_comm(key);
    if (comm && !OMPI_COMM_IS_INTER(comm)) name->ranks = ompi_group_size(comm->c_local_group);
    if (comm && osc_name_window(comm, text, size))
        name->flags = TAGWIRE_KEY_INTERNAL;
    else if (comm && comm->c_name[0])
        snprintf(text, size, "%s", comm->c_name);
    else
        snprintf(text, size, "communicator %llu", (unsigned long long)name->context);
    pthread_mutex_unlock(&comms_lock);
    return true;
}

static int64_t member_rank(void *unused, tagwire_key id, uint64_t member) {
    (void)unused;
    pthread_mutex_lock(&comms_lock);
    const ompi_communicator_t *comm = find_comm(id);
    bool is_member = comm && member < (uint64_t)ompi_group_size(comm->c_local_group);
    int64_t rank = is_member ? pml_world_rank(comm, member) : -1;
    pthread_mutex_unlock(&comms_lock);
    return rank;
}

/* Whether the rank waits in MPI_Finalize until all others are there. Before that it waits for its
 * buffered sends. */
static bool is_finalizing(void) {
    return ompi_mpi_state == OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT &&
           !ompi_async_mpi_finalize && !__atomic_load_n(&pml_tally.buffered, __ATOMIC_RELAXED);
}

/* Open MPI locks for every thread level above the first, but only the last lets a thread call MPI
 * while another waits. A session's level is not known here. */
static bool may_have_other_callers(void) {
    return ompi_mpi_thread_multiple || pml.worker_count > 1 || (pml.threads && pml_has_sessions());
}

static uint64_t describe_wait(void *unused, tagwire_predicate done, void *argument,
                              tagwire_description *description) {
    (void)unused;
    pml_awaited_t awaited = pml_awaited_requests(done, &argument);
    bool is_on_ranks = osc_describe_awaited_lock(description) && !may_have_other_callers() &&
                       !pml_reaches_other_jobs() && !pml_has_stock_windows();
    for (size_t i = 0; i < awaited.count; i++) {
        const ompi_request_t *request = awaited.handles[i];
        if (!is_active(request)) continue;
        if (is_complete(request))
            is_on_ranks &= !awaited.is_for_any;
        else if (pml_is_own(request) && !pml_is_stranded(request))
            tagwire_description_add_request(description, &((pml_request_t *)request)->native);
        else
            is_on_ranks &= pml_is_made_of_messages(request);
    }
    return (is_on_ranks ? TAGWIRE_WAIT_ON_RANKS : 0) |
           (awaited.is_for_any ? TAGWIRE_WAIT_FOR_ANY : 0) |
           (is_finalizing() ? TAGWIRE_WAIT_FOR_END : 0);
}

static tagwire_endpoint open_rank(void *unused, uint32_t rank) {
    (void)unused;
    opal_process_name_t name = {OMPI_PROC_MY_NAME->jobid, rank};
    ompi_proc_t *proc = (ompi_proc_t *)ompi_proc_for_name(name);
    return proc ? pml_process_endpoint(proc) : 0;
}

void pml_set_describer(pml_worker_t *home) {
    tagwire_describer describer = {
        .size = sizeof describer,
        .name_key = name_key,
        .member_rank = member_rank,
        .describe_wait = describe_wait,
    };
    /* The first worker has the windows, and is the only one of a rank without threads. */
    if (home == pml_workers) {
        describer.describe_locks = osc_describe_held_locks;
        describer.open_rank = open_rank;
        describer.rank = OMPI_PROC_MY_NAME->vpid;
        describer.ranks = ompi_process_info.num_procs;
    }
    tagwire_worker_set_describer(home->worker, &describer);
}
