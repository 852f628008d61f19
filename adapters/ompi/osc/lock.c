/* A lock that is one word at the target, changed by atomics alone.
 *
 * A reader adds itself to the holders, and keeps that place while a writer has the lock, so that it
 * is next. A writer swaps a word of zero for the exclusive bit and its rank. Readers that overlap
 * would keep it out for ever, so after some tries it becomes the first in line and closes a gate.
 * Readers then queue at the gate, the holders drain, and the writer opens the gate as it takes the
 * lock. No writer closes it again before all that queued have gone through.
 *
 * A holder may itself be waiting for a reader that is at the gate: for its message, or behind
 * another lock's gate. So the writer keeps the gate closed only for a time, then open for as long,
 * and doubles that time until the holders drain within it. */
#include "osc.h"

#include <time.h>

static const uint64_t HOLDER = 1, HOLDERS = (UINT64_C(1) << 22) - 1;
static const uint64_t QUEUER = UINT64_C(1) << 22, QUEUERS = ((UINT64_C(1) << 22) - 1) << 22;
/* The writer that holds the lock has its rank plus one here, if that fits. It is only shown. */
enum { WRITER_SHIFT = 44, WRITERS = (1 << 17) - 1 };
/* Only the writer that has set FIRST_IN_LINE changes GATE. */
static const uint64_t GATE = UINT64_C(1) << 61, FIRST_IN_LINE = UINT64_C(1) << 62;
static const uint64_t EXCLUSIVE = UINT64_C(1) << 63;

enum { SHORTEST_PAUSE_NS = 500, LONGEST_PAUSE_NS = 200000, FIRST_CLOSURE_NS = 2000000 };

/* One attempt to take a lock. After an error, its steps do nothing. */
typedef struct {
    osc_window_t *window;
    const osc_peer_t *peer;
    uint64_t lock;
    /* The word before the last step. */
    uint64_t seen;
    uint64_t pause;
    int error;
} attempt_t;

/* It is the attempt of this thread's that has found the lock taken, if there is one. */
static __thread struct {
    const attempt_t *attempt;
    osc_hold_t hold;
    uint64_t since_ns;
} waiting;

uint64_t osc_exclusive_word(int rank) {
    return EXCLUSIVE | (uint64_t)(rank < WRITERS ? rank + 1 : 0) << WRITER_SHIFT;
}

osc_lock_wait_t osc_awaited_lock(void) {
    const attempt_t *attempt = waiting.attempt;
    if (!attempt) return (osc_lock_wait_t){0};
    return (osc_lock_wait_t){
        .window = attempt->window,
        .target = attempt->peer - attempt->window->peers,
        .holder = (int)(attempt->seen >> WRITER_SHIFT & WRITERS) - 1,
        .hold = waiting.hold,
        .is_held =
            attempt->seen & (waiting.hold == OSC_EXCLUSIVE ? EXCLUSIVE | HOLDERS : EXCLUSIVE),
        .since_ns = waiting.since_ns,
    };
}

/* Updates the word, and waits for its old value. */
static inline void step(attempt_t *attempt, tagwire_op op, uint64_t operand, uint64_t expected) {
    if (attempt->error) return;
    tagwire_worker *worker = attempt->window->worker;
    tagwire_request native;
    native.callback = NULL;
    tagwire_status status = tagwire_atomic(
        worker, attempt->peer->control, attempt->peer->control_offset + attempt->lock, op,
        TAGWIRE_TYPE_UINT64, &operand, &expected, &attempt->seen, &native);
    attempt->error =
        osc_error(status == TAGWIRE_PENDING ? pml_wait_native(worker, &native) : status);
}

static int32_t never(void *unused) {
    (void)unused;
    return false;
}

static void pause_and_step(attempt_t *attempt, tagwire_op op, uint64_t operand) {
    tagwire_worker_wait(attempt->window->worker, never, NULL, attempt->pause);
    if (attempt->pause < LONGEST_PAUSE_NS) attempt->pause *= 2;
    step(attempt, op, operand, 0);
}

static void wait_until_clear(attempt_t *attempt, uint64_t bit) {
    while (!attempt->error && attempt->seen & bit) pause_and_step(attempt, TAGWIRE_OP_READ, 0);
}

static void wait_as_reader(attempt_t *attempt) {
    if (attempt->seen & GATE) {
        step(attempt, TAGWIRE_OP_ADD, QUEUER - HOLDER, 0);
        wait_until_clear(attempt, GATE);
        step(attempt, TAGWIRE_OP_ADD, HOLDER - QUEUER, 0);
    }
    wait_until_clear(attempt, EXCLUSIVE);
}

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void wait_first_in_line(attempt_t *attempt) {
    uint64_t closure = FIRST_CLOSURE_NS, next_change = 0;
    for (; !attempt->error; pause_and_step(attempt, TAGWIRE_OP_READ, 0)) {
        uint64_t word = attempt->seen | FIRST_IN_LINE;
        /* Readers that queued for the writer before have their turn first. */
        bool is_due = word & GATE || !(word & QUEUERS);
        if (is_due && !(word & (HOLDERS | EXCLUSIVE))) {
            step(attempt, TAGWIRE_OP_COMPARE_SWAP, (word & QUEUERS) | attempt->window->exclusive,
                 word);
            if (attempt->seen == word) return;
        } else if (is_due && now_ns() >= next_change) {
            step(attempt, TAGWIRE_OP_XOR, GATE, 0);
            next_change = now_ns() + closure;
            if (word & GATE) closure *= 2;
            attempt->pause = SHORTEST_PAUSE_NS;
        }
    }
}

static void wait_as_writer(attempt_t *attempt) {
    while (!attempt->error && attempt->seen) {
        if (attempt->pause >= LONGEST_PAUSE_NS && !(attempt->seen & FIRST_IN_LINE)) {
            step(attempt, TAGWIRE_OP_OR, FIRST_IN_LINE, 0);
            if (!(attempt->seen & FIRST_IN_LINE)) {
                wait_first_in_line(attempt);
                break;
            }
        }
        pause_and_step(attempt, TAGWIRE_OP_COMPARE_SWAP, attempt->window->exclusive);
    }
}

static __attribute__((noinline)) int wait_for_lock(attempt_t *attempt, osc_hold_t hold) {
    waiting = (typeof(waiting)){attempt, hold, now_ns()};
    (hold == OSC_EXCLUSIVE ? wait_as_writer : wait_as_reader)(attempt);
    waiting.attempt = NULL;
    return attempt->error;
}

int osc_acquire(osc_window_t *window, const osc_peer_t *peer, uint64_t lock, osc_hold_t hold) {
    attempt_t attempt = {window, peer, lock, .pause = SHORTEST_PAUSE_NS};
    if (hold == OSC_EXCLUSIVE) {
        step(&attempt, TAGWIRE_OP_COMPARE_SWAP, window->exclusive, 0);
        return OPAL_LIKELY(!attempt.seen) ? attempt.error : wait_for_lock(&attempt, hold);
    }
    step(&attempt, TAGWIRE_OP_ADD, HOLDER, 0);
    return OPAL_LIKELY(!(attempt.seen & (GATE | EXCLUSIVE))) ? attempt.error
                                                             : wait_for_lock(&attempt, hold);
}

int osc_try_lock(osc_window_t *window, const osc_peer_t *peer, uint64_t lock, uint64_t *word) {
    tagwire_status status = tagwire_atomic(
        window->worker, peer->control, peer->control_offset + lock, TAGWIRE_OP_COMPARE_SWAP,
        TAGWIRE_TYPE_UINT64, &window->exclusive, &(uint64_t){0}, word, NULL);
    return osc_error(status < TAGWIRE_OK ? status
                                         : tagwire_endpoint_fence(window->worker, peer->endpoint));
}

int osc_start_giving_back(osc_window_t *window, const osc_peer_t *peer, uint64_t lock,
                          osc_hold_t hold) {
    if (hold != OSC_SHARED && hold != OSC_EXCLUSIVE) return MPI_SUCCESS;
    uint64_t change = hold == OSC_EXCLUSIVE ? -window->exclusive : -HOLDER;
    tagwire_status status = tagwire_endpoint_fence(window->worker, peer->endpoint);
    if (status == TAGWIRE_OK)
        status = tagwire_atomic(window->worker, peer->control, peer->control_offset + lock,
                                TAGWIRE_OP_ADD, TAGWIRE_TYPE_UINT64, &change, NULL, NULL, NULL);
    return osc_error(status);
}

int osc_give_back(osc_window_t *window, const osc_peer_t *peer, uint64_t lock, osc_hold_t hold,
                  uint64_t flags) {
    int error = osc_start_giving_back(window, peer, lock, hold),
        flushed = osc_finish(window, peer->endpoint, flags);
    return error ? error : flushed;
}
