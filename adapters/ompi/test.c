/* MPI_Test and its kin. Open MPI's own issue fences and run every component's progress each time,
 * which costs more than the poll. These answer for the PML's pending requests themselves. */
#include "completion.h"

static __attribute__((flatten)) int test_one(ompi_request_t **handle, int *is_done,
                                             ompi_status_public_t *status) {
    ompi_request_t *request = *handle;
    if (is_pending_here(request)) {
        pml_poll(pml_home_of(request));
        if (!is_complete(request)) {
            *is_done = false;
            return OMPI_SUCCESS;
        }
    }
    if (!is_complete(request) || !needs_only_release(request))
        return pml_stock_requests.req_test(handle, is_done, status);
    *is_done = true;
    return end_request(handle, status);
}

/* Polls each worker of a set. False means that no request has completed. */
static inline bool poll_each(uint32_t workers) {
    bool has_worked = false;
    for (; workers; workers &= workers - 1)
        has_worked |= pml_poll(&pml_workers[__builtin_ctz(workers)]);
    return has_worked;
}

/* Gives the index of the first request that is active and not pending here, or else `count`. It
 * adds the workers of those before it to a set. */
static inline size_t first_other(size_t count, ompi_request_t **handles, uint32_t *workers) {
    for (size_t i = 0; i < count; i++) {
        if (is_pending_here(handles[i]))
            *workers |= worker_bit(pml_home_of(handles[i]));
        else if (is_active(handles[i]))
            return i;
    }
    return count;
}

/* Does the same after a poll, if there was no such request. It gives SIZE_MAX where there still is
 * none, and some are pending. */
static inline size_t poll_for_other(size_t count, ompi_request_t **handles) {
    uint32_t workers = 0;
    size_t first = first_other(count, handles, &workers);
    if (first < count || !workers) return first;
    if (poll_each(workers)) first = first_other(count, handles, &workers);
    return first < count ? first : SIZE_MAX;
}

static __attribute__((flatten)) int test_any(size_t count, ompi_request_t **handles, int *index,
                                             int *is_done, ompi_status_public_t *status) {
    size_t first = poll_for_other(count, handles);
    *is_done = first != SIZE_MAX;
    *index = *is_done ? (int)first : MPI_UNDEFINED;
    if (!*is_done) return OMPI_SUCCESS;
    if (first == count || !is_complete(handles[first]) || !needs_only_release(handles[first]))
        return pml_stock_requests.req_test_any(count, handles, index, is_done, status);
    return end_request(&handles[first], status);
}

static int test_some(size_t count, ompi_request_t **handles, int *done, int *indices,
                     ompi_status_public_t *statuses) {
    *done = 0;
    if (poll_for_other(count, handles) == SIZE_MAX) return OMPI_SUCCESS;
    return pml_stock_requests.req_test_some(count, handles, done, indices, statuses);
}

static int test_all(size_t count, ompi_request_t **handles, int *is_done,
                    ompi_status_public_t *statuses) {
    uint32_t workers = 0;
    bool has_foreign = false;
    for (size_t i = 0; i < count; i++) {
        if (is_pending_here(handles[i])) workers |= worker_bit(pml_home_of(handles[i]));
        has_foreign |= !pml_has_own_type(handles[i]) && !is_complete(handles[i]);
    }
    *is_done = false;
    if (workers && !poll_each(workers) && !has_foreign) return OMPI_SUCCESS;
    return pml_stock_requests.req_test_all(count, handles, is_done, statuses);
}

void pml_install_tests(void) {
    ompi_request_functions.req_test = test_one;
    ompi_request_functions.req_test_any = test_any;
    ompi_request_functions.req_test_some = test_some;
    ompi_request_functions.req_test_all = test_all;
}
