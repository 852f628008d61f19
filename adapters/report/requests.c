#include "requests.h"

typedef struct {
    bool is_active, is_persistent;
    /* Only its status tells whom it received from, or whether it was cancelled. */
    bool needs_status, may_be_cancelled;
    /* A receive gets its number as it completes. */
    operation_t operation;
    /* A receive and a persistent send have one, and hold its group. */
    envelope_t envelope;
} request_t;

static table_t requests;
/* How many active requests need their status. It is read without the lock. */
static int statuses_needed;

static void need_status(request_t *request, bool is_needed) {
    if (LIKELY(request->needs_status == is_needed)) return;
    request->needs_status = is_needed;
    __atomic_add_fetch(&statuses_needed, is_needed ? 1 : -1, __ATOMIC_RELAXED);
}

static inline void drop_envelope(request_t *request) {
    if (request->envelope.group) release_group(request->envelope.group);
    request->envelope.group = NULL;
    request->is_persistent = false;
}

static inline void complete(request_t *request, const char *status, span_t *wait) {
    int is_cancelled = request->may_be_cancelled;
    if (UNLIKELY(is_cancelled) && status) abi.Test_cancelled(status, &is_cancelled);
    if (!is_cancelled && request->operation.role == RECEIVE)
        count_receive(RECEIVE, request->envelope, status, request->operation.posted, wait);
    else if (!is_cancelled && wait)
        offer_event(&request->operation, wait);
    need_status(request, false);
    request->is_active = request->may_be_cancelled = false;
    if (!request->is_persistent) drop_envelope(request);
}

static __attribute__((noinline)) void abandon(request_t *request) {
    if (request->is_active) complete(request, NULL, NULL);
    drop_envelope(request);
}

static __attribute__((noinline)) request_t *add_request(word handle) {
    slot_t *slot = table_insert(&requests, handle);
    return slot ? slot->value = allocate(1, sizeof(request_t)) : NULL;
}

/* Gives the record of a new request. Its handle may have been another's, whose end was not seen. */
static inline request_t *new_request(word place) {
    word handle = handle_at(place, 0);
    request_t *request = table_find(&requests, handle) ?: add_request(handle);
    if (UNLIKELY(request && (request->is_active || request->is_persistent))) abandon(request);
    return request;
}

static inline void hold_envelope(request_t *request, envelope_t envelope) {
    request->envelope = envelope;
    envelope.group->holders++;
}

static inline void post_receive(request_t *request, const span_t *span) {
    request->is_active = true;
    request->operation.role = RECEIVE;
    request->operation.posted = span->began;
    need_status(request, has_wildcard(request->envelope.rank, request->envelope.tag));
}

static void post_operation(request_t *request, operation_t operation) {
    request->is_active = true;
    request->operation = operation;
    /* Its start is in the log already, if that matters. */
    request->operation.gap = 0;
}

void track_operation(word handle, operation_t operation) {
    request_t *request = operation.number ? new_request(handle) : NULL;
    if (request) post_operation(request, operation);
}

void track_send(span_t *span, envelope_t envelope, word handle) {
    operation_t send = count_send(span, &envelope, false);
    if (may_wait_for_receiver(&envelope)) track_operation(handle, send);
}

inline void track_receive(const span_t *span, envelope_t envelope, word handle) {
    request_t *request = envelope.group ? new_request(handle) : NULL;
    if (!request) return;
    hold_envelope(request, envelope);
    post_receive(request, span);
}

void track_persistent(role_t role, envelope_t envelope, word handle) {
    request_t *request = envelope.group ? new_request(handle) : NULL;
    if (!request) return;
    hold_envelope(request, envelope);
    request->is_persistent = true;
    request->operation.role = role;
}

__attribute__((noinline)) void start_requests(span_t *span, int count, word handles) {
    for (int i = 0; i < count; i++) {
        request_t *request = table_find(&requests, handle_at(handles, i));
        if (!request || !request->is_persistent) {
            recorder.unknown_starts++;
            continue;
        }
        if (request->is_active) complete(request, NULL, NULL);
        if (request->operation.role == RECEIVE) {
            post_receive(request, span);
            continue;
        }
        operation_t send = count_send(span, &request->envelope, false);
        if (send.number && may_wait_for_receiver(&request->envelope)) post_operation(request, send);
    }
}

void note_cancel(word handle) {
    request_t *request = table_find(&requests, handle);
    if (!request || !request->is_active) return;
    request->may_be_cancelled = true;
    need_status(request, true);
}

void forget_request(word handle) {
    request_t *request = table_find(&requests, handle);
    if (request) abandon(request);
}

inline void begin_completion(completion_t *it, int count, word handles, word *statuses) {
    bool is_ignored = *statuses == abi.status_ignore;
    bool needs_own = is_ignored && __atomic_load_n(&statuses_needed, __ATOMIC_RELAXED);
    char *own = it->few_statuses;
    it->count = handles && count > 0 ? count : 0;
    it->handles = (word)it->few_handles;
    it->allocated = NULL;
    it->began = recorder.has_threads ? now() : 0;
    if (UNLIKELY(it->count > FEW_REQUESTS)) {
        it->allocated = malloc(count * (sizeof(word) + (needs_own ? STATUS_BYTES : 0)));
        if (!it->allocated) it->count = 0;
        it->handles = (word)it->allocated;
        own = (char *)(it->handles + count * sizeof(word));
    }
    if (it->count == 1)
        it->few_handles[0] = handle_at(handles, 0);
    else if (it->count)
        memcpy((void *)it->handles, (void *)handles,
               it->count * (abi.handle_mask == UINT32_MAX ? sizeof(int) : sizeof(word)));
    if (needs_own && it->count) *statuses = (word)own;
    it->statuses = *statuses == abi.status_ignore ? NULL : (char *)*statuses;
}

inline void complete_requests(const completion_t *it, int count, const int *indices, span_t *wait) {
    for (int i = 0; i < count; i++) {
        int index = indices ? indices[i] : i;
        if (index < 0 || index >= it->count) continue;
        word handle = it->count == 1 ? it->few_handles[0] : handle_at(it->handles, index);
        request_t *request = table_find(&requests, handle);
        if (!request || !request->is_active) continue;
        /* Another thread may have got the same handle for a new request since this one ended. */
        if (recorder.has_threads && request->operation.posted > it->began) continue;
        complete(request, it->statuses ? it->statuses + i * abi.status_bytes : NULL, wait);
    }
}
