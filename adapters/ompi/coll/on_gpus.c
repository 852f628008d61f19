/* Long blocking reductions among ranks of one host, whose buffers are all on GPUs.
 *
 * Each rank owns a slice of the result. It receives that slice of every other rank's operands, and
 * its GPU combines each as it reads it over CUDA IPC. An allreduce then sends the slices round. */
#include "coll.h"

#include "ompi/mca/coll/base/coll_tags.h"
#include "opal/util/output.h"

/* Slices are multiples of this, which keeps a GPU's loads aligned. */
enum { SLICE_UNIT = 512 };
/* A communicator's blocking collectives follow each other, so these can use Open MPI's own tags. */
enum { OPERANDS_TAG = MCA_COLL_BASE_TAG_REDUCE, RESULTS_TAG = MCA_COLL_BASE_TAG_ALLREDUCE };

typedef struct {
    const coll_call_t *call;
    ompi_communicator_t *comm;
    tagwire_worker *worker;
    int rank, ranks;
    tagwire_reduction reduction;
    /* Each rank's slice of the operands starts at its offset, and ends at the next. */
    size_t *offsets;
    tagwire_request *requests;
    int request_count;
    tagwire_status status;
} job_t;

/* Gives every rank the least of their values, or zero after an error. */
static int32_t agree(ompi_communicator_t *comm, tagwire_group group, int32_t value) {
    const tagwire_reduction least = {
        .size = sizeof least, .op = TAGWIRE_OP_MIN, .type = TAGWIRE_TYPE_INT32};
    tagwire_worker *worker = pml_comm(comm)->worker;
    return tagwire_allreduce(worker, group, &value, &value, 1, &least, NULL) ? 0 : value;
}

static size_t slice_length(const job_t *job, int rank) {
    return job->offsets[rank + 1] - job->offsets[rank];
}

static void cut_slices(job_t *job) {
    const coll_call_t *call = job->call;
    size_t even = (call->length / job->ranks / SLICE_UNIT + 1) * SLICE_UNIT;
    for (int rank = 0; rank < job->ranks; rank++) {
        size_t left = call->length - job->offsets[rank], length = even < left ? even : left;
        if (call->kind == COLL_REDUCE) length = rank == call->root ? call->length : 0;
        if (call->kind == COLL_REDUCE_SCATTER_BLOCK) length = call->length / job->ranks;
        if (call->kind == COLL_REDUCE_SCATTER)
            length = pml_length_of(call->send.type, call->send.counts[rank]);
        job->offsets[rank + 1] = job->offsets[rank] + length;
    }
}

static char *operands_of(const job_t *job, int rank) {
    return (char *)job->call->send.start + job->offsets[rank];
}

static char *results_of(const job_t *job, int rank) {
    return (char *)job->call->receive.start +
           (job->call->kind == COLL_ALLREDUCE ? job->offsets[rank] : 0);
}

/* Whether this rank's part can run on its GPU. */
static bool prepare(job_t *job) {
    const coll_call_t *call = job->call;
    /* In place, a reduce-scatter's result would overwrite what another rank has yet to read. */
    bool is_scattered = call->kind != COLL_REDUCE && call->kind != COLL_ALLREDUCE;
    if (!coll_find_reduction(call, &job->reduction) || !pml_is_on_device(call->send.start) ||
        (is_scattered && call->send.start == call->receive.start) ||
        !(job->offsets = calloc(job->ranks + 1, sizeof *job->offsets)) ||
        !(job->requests = calloc(3 * job->ranks, sizeof *job->requests)))
        return false;
    cut_slices(job);
    if (!slice_length(job, job->rank)) return true;
    tagwire_status status = tagwire_combining_prepare(job->worker, operands_of(job, job->rank),
                                                      results_of(job, job->rank), &job->reduction);
    static bool has_told;
    if (status == TAGWIRE_ERROR_DEVICE && !__atomic_exchange_n(&has_told, true, __ATOMIC_RELAXED))
        opal_output(0, "tagwire: a reduction goes through the host: %s", tagwire_last_error());
    return status == TAGWIRE_OK;
}

/* Keeps the first error. Every step is taken all the same, so that no other rank waits for good. */
static void note(job_t *job, tagwire_status status) {
    if (status == TAGWIRE_PENDING)
        job->request_count++;
    else if (status != TAGWIRE_OK && job->status == TAGWIRE_OK)
        pml_error(job->status = status);
}

static tagwire_selector selector_of(const job_t *job, int rank, int tag) {
    return (tagwire_selector){
        pml_key(job->comm, rank, tag), {UINT64_MAX, UINT64_MAX}, pml_endpoint(job->comm, rank)};
}

static void send_to(job_t *job, int rank, int tag, const void *start, size_t length) {
    if (!length) return;
    note(job, tagwire_send(job->worker, pml_endpoint(job->comm, rank),
                           pml_key(job->comm, job->rank, tag), start, length,
                           &job->requests[job->request_count]));
}

/* The ranks start at different peers, so that no GPU is read by all at once. */
static void combine_own_slice(job_t *job) {
    size_t length = slice_length(job, job->rank);
    char *result = results_of(job, job->rank);
    for (int step = 1; length && step < job->ranks; step++) {
        tagwire_request request = {0};
        tagwire_selector from = selector_of(job, (job->rank + step) % job->ranks, OPERANDS_TAG);
        tagwire_status status = tagwire_receive_combining(
            job->worker, &from, step == 1 ? operands_of(job, job->rank) : result, result, length,
            &job->reduction, &request);
        note(job, status == TAGWIRE_PENDING ? pml_wait_native(job->worker, &request) : status);
    }
}

static void exchange_results(job_t *job) {
    for (int step = 1; step < job->ranks; step++) {
        int peer = (job->rank + step) % job->ranks;
        tagwire_selector from = selector_of(job, peer, RESULTS_TAG);
        send_to(job, peer, RESULTS_TAG, results_of(job, job->rank), slice_length(job, job->rank));
        if (slice_length(job, peer))
            note(job, tagwire_receive(job->worker, &from, results_of(job, peer),
                                      slice_length(job, peer), &job->requests[job->request_count]));
    }
}

static void await_requests(job_t *job) {
    while (job->request_count)
        note(job, pml_wait_native(job->worker, &job->requests[--job->request_count]));
}

static void reduce(job_t *job) {
    for (int rank = 0; rank < job->ranks; rank++)
        if (rank != job->rank)
            send_to(job, rank, OPERANDS_TAG, operands_of(job, rank), slice_length(job, rank));
    combine_own_slice(job);
    if (job->call->kind == COLL_ALLREDUCE) exchange_results(job);
    await_requests(job);
}

bool coll_reduce_on_gpus(const coll_call_t *call, ompi_communicator_t *comm, coll_module_t *module,
                         int *error) {
    tagwire_group group = coll_open_group(module, comm, COLL_BLOCKING);
    if (!group) return false;
    if (module->may_use_gpus < 0)
        module->may_use_gpus =
            agree(comm, group, pml.has_cuda && !ompi_group_have_remote_peers(comm->c_local_group));
    if (!module->may_use_gpus) return false;
    job_t job = {.call = call,
                 .comm = comm,
                 .worker = pml_comm(comm)->worker,
                 .rank = ompi_comm_rank(comm),
                 .ranks = ompi_comm_size(comm)};
    pml_attend(pml_comm(comm)->home);
    bool is_taken = agree(comm, group, prepare(&job));
    if (is_taken) {
        reduce(&job);
        /* A rank whose GPU has failed has still sent its slice. */
        *error = agree(comm, group, job.status == TAGWIRE_OK) ? MPI_SUCCESS : MPI_ERR_OTHER;
    }
    free(job.offsets);
    free(job.requests);
    return is_taken;
}
