/* The log from which the collector works out who waited for whom.
 *
 * An event is one rank's part in a message or a collective. The log has a fixed size, so it keeps a
 * sample: an event stays if its weight is at least the threshold times a fraction that depends only
 * on its number. All parts of one operation have the same number, so they tend to stay together.
 * The threshold starts at zero and doubles when the log is full. An event's weight is the longer of
 * its own wait and the time since the previous one was posted, which bounds the wait that it can
 * have caused. So a long wait is always kept, together with its cause. */
#ifndef TAGWIRE_REPORT_EVENTS_H
#define TAGWIRE_REPORT_EVENTS_H

#include "recorder.h"

/* The collector has the same numbers. */
typedef enum { SEND, RECEIVE, PROBE, COLLECTIVE } role_t;

typedef struct {
    role_t role;
    /* A collective has a peer only if it needs that rank's data alone. */
    int peer;
    /* It is a message's lane, or the id of a collective's group. */
    uint32_t channel;
    uint32_t number;
    ticks_t posted, gap;
} operation_t;

bool events_open(void);

/* Gives an operation the next number of its sequence. */
static inline void number_operation(operation_t *operation, sequence_t *sequence) {
    ticks_t last = sequence->last_posted ?: recorder.began;
    operation->number = ++sequence->number;
    operation->gap = operation->posted > last ? operation->posted - last : 0;
    sequence->last_posted = operation->posted;
}

/* `wait` is the call that blocked until the operation was done, or null. */
void offer_event(const operation_t *operation, span_t *wait);

/* Writes the fields `threshold` and `events`. Times count from the recorder's start. */
void write_events(FILE *out);

#endif
