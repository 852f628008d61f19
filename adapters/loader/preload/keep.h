/* A variable TAGWIRE_KEEP_NAME holds items that the colon-separated list NAME must have. Job
 * scripts replace LD_PRELOAD and ASAN_OPTIONS with their own, and the items are then put back in
 * front. */
#ifndef TAGWIRE_KEEP_H
#define TAGWIRE_KEEP_H

#include "../loader.h"

#define KEEP_PREFIX "TAGWIRE_KEEP_"

typedef struct {
    /* The list's name, which is followed by '=' and not by a NUL. */
    const char *name;
    size_t name_length;
    const char *items;
} kept_t;

/* False where the environment's entry is no such variable. */
static inline bool parse_kept(const char *entry, kept_t *kept) {
    if (!starts_with(entry, KEEP_PREFIX) || !strchr(entry, '=')) return false;
    kept->name = entry + strlen(KEEP_PREFIX);
    kept->name_length = strcspn(kept->name, "=");
    kept->items = kept->name + kept->name_length + 1;
    return true;
}

/* The value in `text`, or null unless that starts with the list's NAME=. */
static inline const char *assigned_value(const kept_t *kept, const char *text) {
    return strncmp(text, kept->name, kept->name_length + 1) ? NULL : text + kept->name_length + 1;
}

#endif
