/* Sends and receives: their traffic, and their events. */
#ifndef TAGWIRE_REPORT_MESSAGES_H
#define TAGWIRE_REPORT_MESSAGES_H

#include "events.h"
#include "groups.h"

/* A message, as one of its ranks names it. */
typedef struct {
    group_t *group;
    int rank, tag;
    uint64_t bytes;
    bool is_synchronous;
} envelope_t;

static inline envelope_t incoming(word rank, word tag, word comm) {
    return (envelope_t){find_group(comm, false), rank, tag, 0, false};
}

static inline envelope_t outgoing(const span_t *span, word count, word type, word rank, word tag,
                                  word comm, bool is_synchronous) {
    group_t *group = find_group(comm, false);
    uint64_t bytes = has_rank(group, rank) ? bytes_of(count_of(span, count), type) : 0;
    return (envelope_t){group, rank, tag, bytes, is_synchronous};
}

static inline bool has_wildcard(int source, int tag) {
    return source == abi.any_source || tag == ANY_TAG;
}

/* No MPI makes a shorter standard send wait for its receive. A call that waits for several things
 * therefore does not blame such a message's receiver. */
static inline bool may_wait_for_receiver(const envelope_t *envelope) {
    return envelope->is_synchronous || envelope->bytes >= 4096;
}

static inline operation_t operation_of(role_t role, const envelope_t *envelope, ticks_t posted) {
    uint32_t lane = (envelope->group->id + (uint32_t)envelope->tag) % LANES;
    return (operation_t){role, envelope->group->members[envelope->rank], lane, 0, posted, 0};
}

/* Counts a send that `span` has started. The result has the number zero if it leads to no rank of
 * this job. */
static inline operation_t count_send(span_t *span, const envelope_t *envelope, bool has_waited) {
    if (!has_rank(envelope->group, envelope->rank)) return (operation_t){0};
    operation_t send = operation_of(SEND, envelope, span->began);
    add_to(&envelope->group->use, envelope->bytes);
    count_size(span, MESSAGES, envelope->bytes);
    count_traffic(send.peer, MESSAGES, envelope->bytes);
    if (send.peer < 0) return send;
    number_operation(&send, &recorder.peers[send.peer].sends[send.channel]);
    offer_event(&send, has_waited ? span : NULL);
    return send;
}

/* Counts a receive that is done, or a probe. `status` is needed only where it had a wildcard. */
static inline void count_receive(role_t role, envelope_t envelope, const char *status,
                                 ticks_t posted, span_t *wait) {
    if (status && has_wildcard(envelope.rank, envelope.tag)) {
        const int *found = (const int *)(status + abi.source_offset);
        envelope.rank = found[0];
        envelope.tag = found[1];
    }
    if (!has_rank(envelope.group, envelope.rank) || envelope.tag == ANY_TAG) return;
    operation_t receive = operation_of(role, &envelope, posted);
    envelope.group->use.count++;
    if (receive.peer < 0) return;
    sequence_t *sequence = &recorder.peers[receive.peer].receives[receive.channel];
    /* A probe leaves the message, and so its number, to the receive. */
    number_operation(&receive, role == PROBE ? (sequence_t[]){*sequence} : sequence);
    offer_event(&receive, wait);
}

#endif
