/* Lends a call host copies of its device buffers. */
#include "device.h"

#include "../completion.h"

#include "opal/runtime/opal_progress.h"
#include "opal/util/output.h"

/* A staged call that outlives its function. The program has `outer`, and Open MPI `inner`. */
typedef struct pending {
    pml_hook_t hook;
    pml_staging_t staging;
    pml_request_t *outer;
    ompi_request_t *inner;
    struct pending *next;
} pending_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Their inner requests are active. */
static pending_t *active;

static int make_copy(pml_staged_t *staged, pml_buffer_t original) {
    *staged = (pml_staged_t){original, (void *)original.start, NULL};
    if (!pml_is_cuda_buffer(&original)) return MPI_SUCCESS;
    staged->memory = pml_allocate_items(original.type, original.count, &staged->start);
    if (staged->memory) return MPI_SUCCESS;
    opal_output(
        0, "tagwire: this call takes a host copy of its device buffer, from the lowest address "
           "of its datatype to the highest, and there is no memory for that");
    return MPI_ERR_NO_MEM;
}

static pml_buffer_t copy_of(const pml_staged_t *staged) {
    return (pml_buffer_t){staged->start, staged->original.count, staged->original.type};
}

static int fetch_one(const pml_staged_t *staged) {
    pml_buffer_t copy = copy_of(staged);
    return staged->memory ? pml_copy_by_message(&staged->original, &copy) : MPI_SUCCESS;
}

static int fetch(const pml_staging_t *staging) {
    return fetch_one(&staging->input) ?: fetch_one(&staging->output);
}

static int store(const pml_staged_t *staged) {
    pml_buffer_t copy = copy_of(staged);
    return staged->memory ? pml_copy_by_message(&copy, &staged->original) : MPI_SUCCESS;
}

static void free_copies(pml_staging_t *staging) {
    free(staging->input.memory);
    free(staging->output.memory);
}

int pml_stage(pml_staging_t *staging, pml_buffer_t input, pml_buffer_t output) {
    staging->output.memory = NULL;
    int error =
        make_copy(&staging->input, input) ?: make_copy(&staging->output, output) ?: fetch(staging);
    if (error) free_copies(staging);
    return error;
}

int pml_unstage(pml_staging_t *staging, int error) {
    if (!error) error = store(&staging->output);
    free_copies(staging);
    return error;
}

static pending_t *take_completed(void) {
    pthread_mutex_lock(&lock);
    pending_t **link = &active;
    while (*link && !REQUEST_COMPLETE((*link)->inner)) link = &(*link)->next;
    pending_t *completed = *link;
    if (completed) __atomic_store_n(link, completed->next, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
    return completed;
}

/* The inner requests are polled, since a callback that is set after the start can be missed. */
static int progress(void) {
    if (!__atomic_load_n(&active, __ATOMIC_RELAXED)) return 0;
    pml_stay_awake();
    pending_t *pending = take_completed();
    if (!pending) return 0;
    int error = pml_stock_requests.req_wait(&pending->inner, &pending->outer->mpi.req_status);
    pml_request_complete(pending->outer, error ?: store(&pending->staging.output));
    pml_wake_all();
    return 1;
}

static void watch(pending_t *pending) {
    opal_progress_register(progress);
    pthread_mutex_lock(&lock);
    pending->next = active;
    __atomic_store_n(&active, pending, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
}

static void start_persistent(pml_request_t *outer) {
    pending_t *pending = (pending_t *)outer->hook;
    int error = fetch(&pending->staging) ?: pending->inner->req_start(1, &pending->inner);
    if (error)
        pml_request_complete(outer, error);
    else
        watch(pending);
}

static void release(pml_hook_t *hook) {
    pending_t *pending = (pending_t *)hook;
    pml_staging_t *staging = &pending->staging;
    if (pending->inner != MPI_REQUEST_NULL) ompi_request_free(&pending->inner);
    if (staging->input.memory) OMPI_DATATYPE_RELEASE(staging->input.original.type);
    if (staging->output.memory) OMPI_DATATYPE_RELEASE(staging->output.original.type);
    free_copies(staging);
    free(pending);
}

int pml_unstage_later(pml_staging_t *staging, int error, ompi_communicator_t *comm,
                      ompi_request_t **handle) {
    if (error || !(staging->input.memory || staging->output.memory))
        return pml_unstage(staging, error);
    /* Such a persistent request cannot be started, and touches no buffer. */
    if ((*handle)->req_type == OMPI_REQUEST_NOOP) {
        free_copies(staging);
        return MPI_SUCCESS;
    }
    pending_t *pending = malloc(sizeof *pending);
    pml_request_t *outer = pending ? pml_request_new(comm) : NULL;
    if (!outer) {
        /* The copies are not freed, because the call that has begun goes on using them. */
        free(pending);
        return MPI_ERR_NO_MEM;
    }
    *pending = (pending_t){{start_persistent, release}, *staging, outer, *handle, NULL};
    if (staging->input.memory) OMPI_DATATYPE_RETAIN(staging->input.original.type);
    if (staging->output.memory) OMPI_DATATYPE_RETAIN(staging->output.original.type);
    outer->hook = &pending->hook;
    outer->needs_reset = true;
    outer->mpi.req_status = ompi_status_empty;
    *handle = &outer->mpi;
    if (pending->inner->req_persistent) {
        OMPI_REQUEST_INIT(&outer->mpi, true);
    } else {
        watch(pending);
    }
    return MPI_SUCCESS;
}

void pml_staging_close(void) {
    opal_progress_unregister(progress);
    active = NULL;
}
