/* A datatype as a flat list of runs, which tight loops pack and unpack. */
#ifndef PML_TAGWIRE_TYPEMAP_H
#define PML_TAGWIRE_TYPEMAP_H

#include "pml.h"

/* An item of the type is `repeats` patterns, each of the same runs. */
typedef struct {
    const ompi_datatype_t *type;
    uint64_t serial;
    int32_t users;
    /* The runs' offsets count from here, in the first pattern of the first item. */
    ptrdiff_t origin;
    ptrdiff_t pattern_stride, item_stride;
    size_t repeats, pattern_length;
    uint32_t runs;
    /* Every run has this length, unless it is zero. Only then are there `lengths`. */
    uint32_t unit;
    uint32_t *lengths;
    uint32_t offsets[];
} pml_typemap_t;

/* How far the packing or unpacking of one buffer has come. */
typedef struct {
    pml_typemap_t *map;
    /* The origin of the item and of the pattern that the next byte is in. */
    char *item, *pattern;
    ptrdiff_t stride;
    /* The patterns of the item that are left, counting this one. */
    size_t repeats;
    /* The run that the next byte is in, and how far. */
    uint32_t run, skip;
} pml_cursor_t;

/* typemap.c */

/* Gives a committed type's map, or null where that would be too large. The map needs
 * no reference to the type, and lasts until it is released. */
pml_typemap_t *pml_typemap_of(ompi_datatype_t *type);
void pml_typemap_release(pml_typemap_t *map);
void pml_typemaps_close(void);

/* gather.c */

pml_cursor_t pml_cursor_at(pml_typemap_t *map, const void *buffer);
/* These move the next `length` bytes, which the buffer must have. */
void pml_gather(pml_cursor_t *cursor, void *packed, size_t length);
void pml_scatter(pml_cursor_t *cursor, const void *packed, size_t length);

#endif
