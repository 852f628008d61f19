/* A sum over all ranks in bare shared memory: the limit for any library's allreduce. It knows one
 * type and one operator, checks no argument, moves no other traffic and notices no death.
 *
 * In each round a rank copies a piece of its array to its own slot, and adds up all the ranks'
 * slots. The next piece is written before this one is read, so that the copy and the sum overlap.
 */
#ifndef BARE_H
#define BARE_H

#include "cases.h"

enum { BARE_DEPTH = 4, BARE_INLINE = 7, BARE_PIECE = 4096 };

/* A few terms travel in the line of the round's number. */
typedef struct {
    _Alignas(128) _Atomic uint64_t round;
    double few[BARE_INLINE];
    _Alignas(PAGE) double many[BARE_PIECE];
} bare_slot_t;

static bare_slot_t *bare_slots;
static uint64_t bare_rounds;

static void bare_open(void) { bare_slots = share(sizeof *bare_slots * BARE_DEPTH * size); }

static bare_slot_t *bare_slot(int owner, uint64_t round) {
    return &bare_slots[owner * BARE_DEPTH + round % BARE_DEPTH];
}

static void bare_write(uint64_t round, const double *terms, long count) {
    bare_slot_t *slot = bare_slot(rank, round);
    memcpy(count > BARE_INLINE ? slot->many : slot->few, terms, count * sizeof *terms);
    atomic_store_explicit(&slot->round, round, memory_order_release);
}

static const double *bare_read(int owner, uint64_t round, const double *own, long count) {
    if (owner == rank) return own;
    bare_slot_t *slot = bare_slot(owner, round);
    while (atomic_load_explicit(&slot->round, memory_order_acquire) != round) {
    }
    return count > BARE_INLINE ? slot->many : slot->few;
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void bare_add(double *sums, const double *left, const double *right, long count) {
    for (long i = 0; i < count; i++) sums[i] = left[i] + right[i];
}

static long bare_piece(long left) { return left < BARE_PIECE ? left : BARE_PIECE; }

static void bare_sum(const double *terms, double *sums, long count) {
    bare_write(bare_rounds + 1, terms, bare_piece(count));
    for (long at = 0, next; at < count; at = next) {
        long piece = bare_piece(count - at);
        uint64_t round = ++bare_rounds;
        if ((next = at + piece) < count)
            bare_write(round + 1, terms + next, bare_piece(count - next));
        const double *left = bare_read(0, round, terms + at, piece);
        for (int owner = 1; owner < size; owner++, left = sums + at)
            bare_add(sums + at, left, bare_read(owner, round, terms + at, piece), piece);
    }
}

#endif
