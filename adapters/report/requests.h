/* What each request stands for, so that the call which completes it knows whom it waited for. */
#ifndef TAGWIRE_REPORT_REQUESTS_H
#define TAGWIRE_REPORT_REQUESTS_H

#include "messages.h"

/* Each `handle` here points to a request's handle. */

/* The operation has its number already. */
void track_operation(word handle, operation_t operation);
void track_send(span_t *span, envelope_t envelope, word handle);
void track_receive(const span_t *span, envelope_t envelope, word handle);
void track_persistent(role_t role, envelope_t envelope, word handle);
void start_requests(span_t *span, int count, word handles);

/* These two take the handle itself. */
void note_cancel(word request);
void forget_request(word request);

enum { FEW_REQUESTS = 32 };

/* A call that completes requests overwrites their handles, so they are copied first. */
typedef struct {
    int count;
    word handles;
    /* It is null where neither the program nor the recorder wants them. */
    char *statuses;
    void *allocated;
    /* It is set only where there are threads. */
    ticks_t began;
    word few_handles[FEW_REQUESTS];
    _Alignas(8) char few_statuses[FEW_REQUESTS * STATUS_BYTES];
} completion_t;

/* It puts the recorder's own statuses in the place of ignored ones, where a request needs them. */
void begin_completion(completion_t *completion, int count, word handles, word *statuses);
/* Counts the `count` requests at `indices`, or with none the first. `wait` is null for a test. */
void complete_requests(const completion_t *completion, int count, const int *indices, span_t *wait);

static inline void end_completion(completion_t *completion) {
    if (UNLIKELY(completion->allocated)) free(completion->allocated);
}

#endif
