/* Long reductions, which run on the GPUs if all ranks are on one host and have their buffers there.
 *
 * The ranks vote on that with a short allreduce. Each then owns a slice of the result. It receives
 * that slice of every other rank's operands, and its GPU combines each as it reads it over CUDA
 * IPC. An allreduce then sends the slices round.
 *
 * A job is a series of stages. A stage starts operations, and the thread that sees the last of them
 * complete runs the next. A group's jobs run one at a time, so all ranks give it the same
 * collectives in the same order, however late each learns the result of a vote. */
#include "coll.h"

#include "../selector.h"

#include "opal/util/output.h"

#include <limits.h>

/* Slices are multiples of this, which keeps a GPU's loads aligned. */
enum { SLICE_UNIT = 512 };
/* Open MPI's collectives share out every other negative tag, and MPI_ANY_TAG matches none. */
enum { TAG = INT_MIN };
/* The least vote wins. A rank that has no driver, or has a peer on another host, votes NEVER. */
enum { NEVER, NO, YES };

typedef struct {
    tagwire_request native;
    coll_job_t *job;
} operation_t;

/* A stage names its successor in `next_stage`, and returns its job. The last stage returns the
 * queue's next job, or null. */
typedef coll_job_t *stage_t(coll_job_t *job);

struct coll_job {
    pml_request_t *request;
    coll_packed_t *packed;
    const coll_call_t *call;
    ompi_communicator_t *comm;
    tagwire_worker *worker;
    int rank, ranks;
    tagwire_group group;
    /* The key of all its messages. The group's number takes the place of the sender's rank, and so
     * keeps the jobs of different groups apart. A receive picks the sender by its endpoint. */
    tagwire_key key;
    coll_queue_t *queue;
    coll_job_t *next_queued;

    stage_t *next_stage;
    /* It counts the pending operations, and one more while a thread may start others. */
    int holds;
    /* It is the first error's MPI class. */
    int error;
    int32_t vote;
    operation_t voting, reducing;

    /* Only a job that may run on the GPUs has the rest. */
    tagwire_reduction reduction;
    /* Each rank's slice of the operands starts at its offset, and ends at the next. */
    size_t *offsets;
    operation_t *transfers;
    int transfer_count;
    /* The operands of so many other ranks have been asked for. */
    int combined_count;
    /* A result passes through this host memory if its move overlaps itself. */
    void *bounce_buffer;
};

/* It guards every queue's links. Nothing is called under it. */
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;

/* The caller has a hold already, so this needs no ordering. */
static void hold(coll_job_t *job) { __atomic_add_fetch(&job->holds, 1, __ATOMIC_RELAXED); }

/* The decrements pair with each other, so a stage sees all that was written under earlier holds. */
static void release(coll_job_t *job) {
    while (job && !__atomic_sub_fetch(&job->holds, 1, __ATOMIC_ACQ_REL)) {
        hold(job);
        job = job->next_stage(job);
    }
}

/* Keeps the first error. Every step is taken all the same, so that no other rank waits for good. */
static void note(coll_job_t *job, tagwire_status status) {
    if (status != TAGWIRE_OK && !__atomic_load_n(&job->error, __ATOMIC_RELAXED))
        __atomic_compare_exchange_n(&job->error, &(int){MPI_SUCCESS}, pml_error(status), false,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* Notes an operation's result, and gives its job. It gives null for one that MPI_Finalize has found
 * pending, since the communicator and the worker may be gone. */
static coll_job_t *take_result(tagwire_request *native) {
    if (pml_is_ending() || native->result.status == TAGWIRE_ERROR_CANCELLED) return NULL;
    coll_job_t *job = ((operation_t *)native)->job;
    if (native->result.status != TAGWIRE_OK)
        note(job, tagwire_result_explain(job->worker, &native->result));
    return job;
}

static void on_completion(tagwire_request *native) { release(take_result(native)); }

/* Gives the request for an operation whose status then goes to `started`. */
static tagwire_request *request_for(coll_job_t *job, operation_t *operation) {
    operation->native.callback = on_completion;
    operation->job = job;
    hold(job);
    return &operation->native;
}

static void started(coll_job_t *job, tagwire_status status) {
    if (status == TAGWIRE_PENDING) return;
    note(job, status);
    release(job);
}

static size_t slice_length(const coll_job_t *job, int rank) {
    return job->offsets[rank + 1] - job->offsets[rank];
}

static void cut_slices(coll_job_t *job) {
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

static char *operands_of(const coll_job_t *job, int rank) {
    return (char *)job->call->send.start + job->offsets[rank];
}

/* In place, a reduce-scatter's result would overwrite what another rank has yet to read. So it is
 * combined where the rank's own operands are, and moved to the front afterwards. */
static bool must_move_result(const coll_job_t *job) {
    return job->call->kind != COLL_ALLREDUCE && job->call->send.start == job->call->receive.start &&
           job->offsets[job->rank] && slice_length(job, job->rank);
}

static char *results_of(const coll_job_t *job, int rank) {
    return (char *)job->call->receive.start +
           (job->call->kind == COLL_ALLREDUCE || must_move_result(job) ? job->offsets[rank] : 0);
}

/* Returns whether this rank's part can run on its GPU. */
static bool prepare(coll_job_t *job) {
    const coll_call_t *call = job->call;
    if (!coll_find_reduction(call, &job->reduction) || !pml_is_on_device(call->send.start) ||
        !(job->offsets = calloc(job->ranks + 1, sizeof *job->offsets)) ||
        !(job->transfers = calloc(3 * job->ranks, sizeof *job->transfers)))
        return false;
    cut_slices(job);
    size_t length = slice_length(job, job->rank);
    if (!length) return true;
    if (must_move_result(job) && job->offsets[job->rank] < length &&
        !(job->bounce_buffer = malloc(length)))
        return false;
    tagwire_status status = tagwire_combining_prepare(job->worker, operands_of(job, job->rank),
                                                      results_of(job, job->rank), &job->reduction);
    static bool has_told;
    if (status == TAGWIRE_ERROR_DEVICE && !__atomic_exchange_n(&has_told, true, __ATOMIC_RELAXED))
        opal_output(0, "tagwire: a reduction goes through the host: %s", tagwire_last_error());
    return status == TAGWIRE_OK;
}

/* Making the group has opened every rank's endpoint. */
static tagwire_selector from_rank(const coll_job_t *job, int rank) {
    tagwire_selector selector;
    select_known(&selector, job->comm, rank, TAG);
    selector.key = job->key;
    return selector;
}

/* A GPU that has failed for good lets no transfer start. An empty one then takes its place, so that
 * the other rank's does not wait for good. */
static bool has_not_started(coll_job_t *job, tagwire_status status) {
    bool is_refused = status == TAGWIRE_ERROR_DEVICE || status == TAGWIRE_ERROR_INVALID_ARGUMENT;
    if (is_refused) note(job, status);
    return is_refused;
}

static void send_to(coll_job_t *job, int rank, const void *start, size_t length) {
    if (!length) return;
    tagwire_endpoint to = pml_known_endpoint(job->comm, rank);
    tagwire_request *request = request_for(job, &job->transfers[job->transfer_count++]);
    tagwire_status status = tagwire_send(job->worker, to, job->key, start, length, request);
    started(job, has_not_started(job, status)
                     ? tagwire_send(job->worker, to, job->key, NULL, 0, request)
                     : status);
}

static void receive_from(coll_job_t *job, int rank, void *start, size_t length) {
    if (!length) return;
    tagwire_selector from = from_rank(job, rank);
    tagwire_request *request = request_for(job, &job->transfers[job->transfer_count++]);
    tagwire_status status = tagwire_receive(job->worker, &from, start, length, request);
    started(job, has_not_started(job, status)
                     ? tagwire_receive(job->worker, &from, NULL, 0, request)
                     : status);
}

/* Starts to replace `vote` with the least of all ranks' votes. */
static void start_vote(coll_job_t *job, int32_t vote) {
    const tagwire_reduction least = {
        .size = sizeof least, .op = TAGWIRE_OP_MIN, .type = TAGWIRE_TYPE_INT32};
    job->vote = vote;
    started(job, tagwire_allreduce(job->worker, job->group, &job->vote, &job->vote, 1, &least,
                                   request_for(job, &job->voting)));
}

/* The request's completion may free the job, and the communicator with its queue. */
static coll_job_t *complete(coll_job_t *job, int error) {
    free(job->offsets);
    free(job->transfers);
    free(job->bounce_buffer);
    job->bounce_buffer = job->transfers = NULL;
    job->offsets = NULL;
    pthread_mutex_lock(&queue_lock);
    coll_job_t *next = job->queue->first = job->next_queued;
    pthread_mutex_unlock(&queue_lock);
    pml_request_complete(job->request, error);
    return next;
}

static coll_job_t *end_on_host(coll_job_t *job) {
    if (job->vote == NEVER) job->queue->is_host_only = true;
    return complete(job, coll_unpack(job->packed, job->error));
}

static coll_job_t *reduce_on_host(coll_job_t *job) {
    job->next_stage = end_on_host;
    int error = coll_pack(job->packed);
    if (error)
        __atomic_store_n(&job->error, error, __ATOMIC_RELAXED);
    else
        started(job, coll_launch(pml_comm(job->comm)->home, job->call, &job->packed->data,
                                 job->group, request_for(job, &job->reducing)));
    return job;
}

static coll_job_t *end_on_gpus(coll_job_t *job) {
    return complete(job, job->vote == YES && !job->error ? MPI_SUCCESS : MPI_ERR_OTHER);
}

/* A rank whose GPU has failed has still sent its slice, so the others must be told. */
static coll_job_t *vote_on_success(coll_job_t *job) {
    job->next_stage = end_on_gpus;
    start_vote(job, job->error ? NO : YES);
    return job;
}

/* Copies the result by a message to this rank. No other transfer is pending. */
static void copy_result(coll_job_t *job, void *to, const void *from) {
    job->transfer_count = 0;
    receive_from(job, job->rank, to, slice_length(job, job->rank));
    send_to(job, job->rank, from, slice_length(job, job->rank));
}

static coll_job_t *move_result_to_front(coll_job_t *job) {
    job->next_stage = vote_on_success;
    copy_result(job, (void *)job->call->receive.start,
                job->bounce_buffer ?: results_of(job, job->rank));
    return job;
}

static coll_job_t *move_result_to_host(coll_job_t *job) {
    job->next_stage = move_result_to_front;
    copy_result(job, job->bounce_buffer, results_of(job, job->rank));
    return job;
}

/* Two ranks' messages match in order, and every transfer of operands has been started by now. */
static void exchange_results(coll_job_t *job) {
    for (int step = 1; step < job->ranks; step++) {
        int peer = (job->rank + step) % job->ranks;
        send_to(job, peer, results_of(job, job->rank), slice_length(job, job->rank));
        receive_from(job, peer, results_of(job, peer), slice_length(job, peer));
    }
}

static void on_combined(tagwire_request *native);

/* Combines the other ranks' operands one after another, under one hold, which it releases at the
 * end. The ranks start at different peers, so that no GPU is read by all at once. */
static void combine_own_slice(coll_job_t *job) {
    size_t length = slice_length(job, job->rank);
    char *result = results_of(job, job->rank);
    while (length && job->combined_count < job->ranks - 1) {
        int step = ++job->combined_count;
        tagwire_selector from = from_rank(job, (job->rank + step) % job->ranks);
        job->reducing = (operation_t){.native.callback = on_combined, .job = job};
        tagwire_status status = tagwire_receive_combining(
            job->worker, &from, step == 1 ? operands_of(job, job->rank) : result, result, length,
            &job->reduction, &job->reducing.native);
        if (has_not_started(job, status))
            status = tagwire_receive(job->worker, &from, NULL, 0, &job->reducing.native);
        if (status == TAGWIRE_PENDING) return;
        note(job, status);
    }
    if (job->call->kind == COLL_ALLREDUCE) exchange_results(job);
    release(job);
}

static void on_combined(tagwire_request *native) {
    coll_job_t *job = take_result(native);
    if (job) combine_own_slice(job);
}

static coll_job_t *reduce_on_gpus(coll_job_t *job) {
    job->next_stage = job->bounce_buffer      ? move_result_to_host
                      : must_move_result(job) ? move_result_to_front
                                              : vote_on_success;
    job->transfer_count = job->combined_count = 0;
    for (int rank = 0; rank < job->ranks; rank++)
        if (rank != job->rank) send_to(job, rank, operands_of(job, rank), slice_length(job, rank));
    hold(job);
    combine_own_slice(job);
    return job;
}

static coll_job_t *follow_vote(coll_job_t *job) {
    if (job->error) return complete(job, job->error);
    return job->vote == YES ? reduce_on_gpus(job) : reduce_on_host(job);
}

/* A rank that does not vote YES knows the outcome, so it starts the host's collective at once. */
static coll_job_t *begin(coll_job_t *job) {
    if (job->queue->is_host_only) return reduce_on_host(job);
    bool is_possible = pml.has_cuda && !ompi_group_have_remote_peers(job->comm->c_local_group);
    int32_t vote = !is_possible ? NEVER : prepare(job) ? YES : NO;
    start_vote(job, vote);
    if (vote != YES) return reduce_on_host(job);
    job->next_stage = follow_vote;
    return job;
}

coll_job_t *coll_create_job(pml_request_t *request, coll_packed_t *packed, coll_queue_t *queue,
                            uint32_t number) {
    ompi_communicator_t *comm = request->mpi.req_mpi_object.comm;
    coll_job_t *job = malloc(sizeof *job);
    if (job)
        *job = (coll_job_t){.request = request,
                            .packed = packed,
                            .call = &packed->call,
                            .comm = comm,
                            .worker = pml_comm(comm)->worker,
                            .rank = ompi_comm_rank(comm),
                            .ranks = ompi_comm_size(comm),
                            .key = pml_key(comm, (int)number, TAG),
                            .queue = queue};
    return job;
}

void coll_start_job(coll_job_t *job, tagwire_group group) {
    coll_queue_t *queue = job->queue;
    pml_attend(pml_comm(job->comm)->home);
    job->group = group;
    job->next_queued = NULL;
    job->next_stage = begin;
    job->error = MPI_SUCCESS;
    /* Its predecessor in the queue releases this hold, if it has one. */
    job->holds = 1;
    pthread_mutex_lock(&queue_lock);
    bool is_first = !queue->first;
    *(is_first ? &queue->first : &queue->last->next_queued) = job;
    queue->last = job;
    pthread_mutex_unlock(&queue_lock);
    if (is_first) release(job);
}
