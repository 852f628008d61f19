/* MPI_Wait and its kin. Open MPI's own spin for good; these wait in Tagwire, which can sleep, and
 * leave all but the commonest endings to Open MPI's once there is nothing more to wait for. */
#include "completion.h"
#include "describer.h"

#include "ompi/request/grequest.h"
#include "opal/runtime/opal_progress.h"

#include <string.h>

ompi_request_fns_t pml_stock_requests;

tagwire_status pml_wait_native(tagwire_worker *worker, tagwire_request *native) {
    tagwire_status status = tagwire_request_wait(worker, native, TAGWIRE_FOREVER);
    if (status != TAGWIRE_OK && tagwire_request_status(native) == TAGWIRE_PENDING) pml_abort();
    return status;
}

static void wait_until(pml_worker_t *home, tagwire_predicate done, void *argument) {
    pml_attend(home);
    if (tagwire_worker_wait(home->worker, done, argument, TAGWIRE_FOREVER) != TAGWIRE_OK)
        pml_abort();
}

/* The worker on which to wait for some requests: that of the first which is pending on one. */
static inline pml_worker_t *home_for(size_t count, ompi_request_t *const *handles) {
    for (size_t i = 0; pml.worker_count > 1 && i < count; i++)
        if (is_pending_here(handles[i])) return pml_home_of(handles[i]);
    return pml_workers;
}

/* Polls the worker of a pending request, unless it is in the set of those that have been polled. */
static inline bool poll_elsewhere(const ompi_request_t *request, uint32_t *polled) {
    pml_worker_t *home = pml_home_of(request);
    if (OPAL_LIKELY(*polled & worker_bit(home))) return false;
    *polled |= worker_bit(home);
    pml_attend(home);
    pml_progress_worker(home);
    pml_stay_awake();
    return true;
}

static inline bool has_failed(const ompi_request_t *request) {
    return is_active(request) && is_complete(request) && request->req_status.MPI_ERROR;
}

/* Open MPI calls back before it marks a request complete, which is too early to wake a waiter. So
 * this marks it, and tells Open MPI that it has. */
static int complete_and_wake(ompi_request_t *request) {
    ompi_request_complete(request, true);
    pml_wake_all();
    return 1;
}

/* coll/libnbc is a plugin, so its class is known only by name. */
bool pml_is_made_of_messages(const ompi_request_t *request) {
    static const opal_class_t *libnbc;
    const opal_class_t *class = ((const opal_object_t *)request)->obj_class;
    if (class == __atomic_load_n(&libnbc, __ATOMIC_RELAXED)) return true;
    if (strcmp(class->cls_name, "ompi_coll_libnbc_request_t")) return false;
    __atomic_store_n(&libnbc, class, __ATOMIC_RELAXED);
    return true;
}

/* Has the end of another component's request wake this rank. False where only polling finds it, as
 * with file I/O and the collectives of a library with a network of its own. */
static bool arrange_wake_up(ompi_request_t *request) {
    switch (request->req_type) {
    case OMPI_REQUEST_GEN:
#if OMPI_ENABLE_GREQUEST_EXTENSIONS
        if (((ompi_grequest_t *)request)->greq_poll.c_poll) return false;
#endif
        if (!request->req_complete_cb) request->req_complete_cb = complete_and_wake;
        return true;
    case OMPI_REQUEST_COLL: return pml.worker_count == 1 && pml_is_made_of_messages(request);
    default: return request->req_type != OMPI_REQUEST_IO;
    }
}

static void watch_foreign(ompi_request_t *request) {
    if (!arrange_wake_up(request)) pml_stay_awake();
}

/* For a pending request that the worker will not complete: a stranded one, or another component's,
 * which moves only in opal_progress. */
static __attribute__((noinline)) bool help(ompi_request_t *request) {
    if (pml_is_own(request)) {
        pml_wait_for_stranded((pml_request_t *)request);
    } else {
        watch_foreign(request);
        opal_progress();
    }
    return is_complete(request);
}

static inline int32_t one_is_done(void *argument) {
    ompi_request_t *request = argument;
    return is_complete(request) || (!pml_has_own_type(request) && help(request));
}

static __attribute__((flatten)) int wait_one(ompi_request_t **handle,
                                             ompi_status_public_t *status) {
    ompi_request_t *request = *handle;
    if (!is_complete(request)) wait_until(home_for(1, handle), one_is_done, request);
    if (!needs_only_release(request)) return pml_stock_requests.req_wait(handle, status);
    return end_request(handle, status);
}

/* Requests that need only a release are freed as they complete, while the later ones are still
 * coming. */
typedef struct {
    ompi_request_t **handles;
    size_t count, next;
    ompi_status_public_t *statuses;
    unsigned failures_seen;
    /* The bit of the worker that is waited on. */
    uint32_t waited;
} all_t;

static __attribute__((noinline)) bool any_has_failed(const all_t *all) {
    for (size_t i = all->next; i < all->count; i++)
        if (has_failed(all->handles[i])) return true;
    return false;
}

static inline void release_leading(all_t *all) {
    ompi_request_t **const handles = all->handles;
    ompi_status_public_t *const statuses = all->statuses;
    size_t next = all->next;
    for (const size_t count = all->count; next < count; next++) {
        ompi_request_t *request = handles[next];
        if (!is_complete(request) || !needs_only_release(request)) break;
        if (statuses != MPI_STATUSES_IGNORE) statuses[next] = request->req_status;
        release_completed(request);
        handles[next] = MPI_REQUEST_NULL;
    }
    all->next = next;
}

/* A failure anywhere ends the wait, as the others may never complete. */
static inline bool failure_is_news(all_t *all) {
    unsigned failures = __atomic_load_n(&pml_tally.failures, __ATOMIC_ACQUIRE);
    if (OPAL_LIKELY(failures == all->failures_seen)) return false;
    all->failures_seen = failures;
    return any_has_failed(all);
}

static __attribute__((flatten)) int32_t leading_are_done(void *argument) {
    all_t *all = argument;
    release_leading(all);
    if (all->next == all->count) return true;
    const ompi_request_t *request = all->handles[all->next];
    if (!pml_has_own_type(request) || is_complete(request)) return true;
    poll_elsewhere(request, &(uint32_t){all->waited});
    return failure_is_news(all);
}

static int32_t the_rest_are_done(void *argument) {
    all_t *all = argument;
    for (; all->next < all->count; all->next++) {
        ompi_request_t *request = all->handles[all->next];
        if (is_active(request) && !is_complete(request) && !one_is_done(request)) {
            if (pml_has_own_type(request)) poll_elsewhere(request, &(uint32_t){all->waited});
            return failure_is_news(all);
        }
        if (has_failed(request)) break;
    }
    return true;
}

/* Open MPI's own function, given a request that has failed already, hangs where there are threads
 * and overlooks the failure of a persistent one. */
static int end_with_failure(size_t count, ompi_request_t **handles,
                            ompi_status_public_t *statuses) {
    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t unwanted,
            *status = statuses == MPI_STATUSES_IGNORE ? &unwanted : &statuses[i];
        if (!is_active(handles[i]))
            *status = ompi_status_empty;
        else
            status->MPI_ERROR = is_complete(handles[i])
                                    ? pml_stock_requests.req_wait(&handles[i], status)
                                    : MPI_ERR_PENDING;
    }
    return MPI_ERR_IN_STATUS;
}

static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    pml_worker_t *home = home_for(count, handles);
    all_t all = {handles, count, 0, statuses, 0, worker_bit(home)};
    if (!leading_are_done(&all)) wait_until(home, leading_are_done, &all);
    size_t ended = all.next;
    if (ended == count) return OMPI_SUCCESS;
    all.failures_seen = 0;
    wait_until(home, the_rest_are_done, &all);
    return (any_has_failed(&all) ? end_with_failure : pml_stock_requests.req_wait_all)(
        count - ended, handles + ended,
        statuses == MPI_STATUSES_IGNORE ? statuses : statuses + ended);
}

typedef struct {
    ompi_request_t **handles;
    size_t count;
    /* The tally at the last look, which is news until there has been one. */
    unsigned completions_seen;
    /* Whether the tally does not tell of all that could end the wait. */
    bool must_look;
    /* The bit of the worker that is waited on. */
    uint32_t waited;
} some_t;

static int32_t some_are_done(void *argument) {
    some_t *some = argument;
    unsigned completions = __atomic_load_n(&pml_tally.completions, __ATOMIC_SEQ_CST);
    if (some->must_look)
        opal_progress();
    else if (completions == some->completions_seen)
        return false;
    some->completions_seen = completions;
    ompi_request_t *stranded = NULL;
    bool can_complete = false;
    uint32_t polled = some->waited;
    for (size_t i = 0; i < some->count; i++) {
        ompi_request_t *request = some->handles[i];
        if (!is_active(request)) continue;
        if (is_complete(request)) return true;
        if (pml_has_own_type(request)) {
            can_complete = true;
            some->must_look |= poll_elsewhere(request, &polled);
        } else if (pml_is_own(request)) {
            stranded = request;
        } else {
            can_complete = some->must_look = true;
            watch_foreign(request);
        }
    }
    if (can_complete) return false;
    some->must_look = true;
    return !stranded || help(stranded);
}

static void wait_for_some(size_t count, ompi_request_t **handles) {
    /* Pairs with pml_request_complete: it sees a watcher, or the first look sees its request. */
    __atomic_add_fetch(&pml_tally.watchers, 1, __ATOMIC_SEQ_CST);
    pml_worker_t *home = home_for(count, handles);
    some_t some = {handles, count, __atomic_load_n(&pml_tally.completions, __ATOMIC_SEQ_CST) - 1,
                   false, worker_bit(home)};
    wait_until(home, some_are_done, &some);
    __atomic_sub_fetch(&pml_tally.watchers, 1, __ATOMIC_RELAXED);
}

static int wait_any(size_t count, ompi_request_t **handles, int *index,
                    ompi_status_public_t *status) {
    wait_for_some(count, handles);
    return pml_stock_requests.req_wait_any(count, handles, index, status);
}

static int wait_some(size_t count, ompi_request_t **handles, int *done, int *indices,
                     ompi_status_public_t *statuses) {
    wait_for_some(count, handles);
    return pml_stock_requests.req_wait_some(count, handles, done, indices, statuses);
}

pml_awaited_t pml_awaited_requests(tagwire_predicate done, void *const *argument) {
    const all_t *all = *argument;
    const some_t *some = *argument;
    if (done == one_is_done) return (pml_awaited_t){(ompi_request_t *const *)argument, 1, false};
    if (done == some_are_done) return (pml_awaited_t){some->handles, some->count, true};
    if (done != leading_are_done && done != the_rest_are_done) return (pml_awaited_t){0};
    return (pml_awaited_t){all->handles + all->next, all->count - all->next, false};
}

void pml_install_waits(void) {
    pml_stock_requests = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_wait_any = wait_any;
    ompi_request_functions.req_wait_some = wait_some;
    pml_install_tests();
}

void pml_remove_waits(void) {
    if (pml_stock_requests.req_wait) ompi_request_functions = pml_stock_requests;
}
