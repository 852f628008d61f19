/* A hash table from an MPI's handles to the recorder's records. A key stays once it is in, since an
 * MPI uses its handles again. No handle is zero. */
#ifndef TAGWIRE_REPORT_TABLE_H
#define TAGWIRE_REPORT_TABLE_H

#include "recorder.h"

typedef struct {
    word key;
    void *value;
} slot_t;

typedef struct {
    slot_t *slots;
    /* The capacity is zero or a power of two. */
    size_t capacity, used;
} table_t;

/* This is 2^64 divided by the golden ratio. Its multiples spread evenly. */
#define GOLDEN 0x9e3779b97f4a7c15ull

static inline slot_t *table_probe(const table_t *table, word key) {
    for (size_t at = key * GOLDEN >> 32;; at++) {
        slot_t *slot = &table->slots[at & (table->capacity - 1)];
        if (slot->key == key || !slot->key) return slot;
    }
}

static inline void *table_find(const table_t *table, word key) {
    return table->capacity ? table_probe(table, key)->value : NULL;
}

/* Gives the key's slot, whose value is null if it is new. Without memory it gives null. */
static inline slot_t *table_insert(table_t *table, word key) {
    if (2 * table->used >= table->capacity) {
        table_t larger = {NULL, table->capacity ? 2 * table->capacity : 64, table->used};
        if (!(larger.slots = allocate(larger.capacity, sizeof(slot_t)))) return NULL;
        for (slot_t *old = table->slots; table->capacity--; old++)
            if (old->key) *table_probe(&larger, old->key) = *old;
        free(table->slots);
        *table = larger;
    }
    slot_t *slot = table_probe(table, key);
    table->used += !slot->key;
    slot->key = key;
    return slot;
}

#endif
