/* MPI datatypes as Tagwire's layouts. */
#ifndef PML_TAGWIRE_DATATYPE_H
#define PML_TAGWIRE_DATATYPE_H

#include "typemap.h"

enum { PML_MOST_DIMENSIONS = 4 };

/* What packs or unpacks one message. The program may free the datatype meanwhile. */
typedef struct pml_packer pml_packer_t;

typedef struct {
    const void *start;
    size_t count;
    ompi_datatype_t *type;
} pml_buffer_t;

typedef struct {
    tagwire_data data;
    tagwire_dimension dimensions[PML_MOST_DIMENSIONS];
} pml_layout_t;

enum { PML_GAPLESS = OPAL_DATATYPE_FLAG_CONTIGUOUS | OPAL_DATATYPE_FLAG_NO_GAPS };

static inline bool pml_flags_give_one_run(uint16_t flags, size_t count) {
    return OPAL_LIKELY(flags == PML_GAPLESS) ||
           (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS && count == 1);
}

/* Whether a buffer can go to Tagwire as one run of bytes, with no look at where it is. */
static inline bool pml_is_contiguous(const ompi_datatype_t *type, size_t count) {
    return pml_flags_give_one_run(type->super.flags & pml.fast_flags, count);
}

static inline void *pml_start_of(const void *buffer, const ompi_datatype_t *type) {
    return (void *)((uintptr_t)buffer + type->super.true_lb);
}

static inline size_t pml_length_of(const ompi_datatype_t *type, size_t count) {
    return type->super.size * count;
}

/* Allocates memory in which so many items can lie as their type says, and gives in `start` what
 * stands for their buffer. It keeps the alignment that the type's offsets have from malloc's. */
void *pml_allocate_items(const ompi_datatype_t *type, size_t count, void **start);

/* Describes a buffer if it is contiguous or strided, and returns whether it is. */
bool pml_describe_regular(pml_layout_t *layout, const void *buffer, size_t count,
                          const ompi_datatype_t *type);
/* Describes a buffer, and returns the packer that the operation needs, if any. Without memory for
 * one, the description is one that Tagwire refuses. */
pml_packer_t *pml_describe(pml_layout_t *layout, const void *buffer, size_t count,
                           ompi_datatype_t *type, bool sending);
void pml_packer_free(pml_packer_t *packer);

/* Describes the first `length` bytes as an iovec, which the caller frees, after an error too. */
int pml_list_runs(tagwire_data *data, const pml_buffer_t *buffer, size_t length);

/* These pack or unpack a whole buffer, and return whether that worked. */
bool pml_pack_all(void *into, const void *buffer, size_t count, ompi_datatype_t *type);
bool pml_unpack_all(void *from, const pml_buffer_t *into);
/* The same for a buffer that is on no GPU. It never calls the worker. */
bool pml_convert_on_host(void *packed, const void *buffer, size_t count, ompi_datatype_t *type,
                         bool packing);

/* device/memory.c */

/* On a GPU or an accelerator. */
bool pml_is_on_device(const void *pointer);
int pml_copy_by_message(const pml_buffer_t *from, const pml_buffer_t *to);

/* Such a buffer goes through Open MPI's convertor, which copies with the accelerator's own calls.
 */
static inline bool pml_is_on_accelerator(const pml_buffer_t *buffer) {
    return OPAL_UNLIKELY(pml.has_accelerator) && pml_accelerator_owns(buffer->start);
}

static inline bool pml_may_be_on_device(const pml_buffer_t *buffer) {
    return pml.has_cuda && (buffer->start == MPI_BOTTOM ||
                            pml_is_on_device(pml_start_of(buffer->start, buffer->type)));
}

/* Up to this length, setting a layout up costs more than packing on the stack and copying again. */
enum { PML_SHORT_PACKED = 4096 };

/* Gives a map, to be released, if a buffer is short host memory that needs packing. */
static inline pml_typemap_t *pml_short_typemap(const pml_buffer_t *buffer) {
    size_t length = pml_length_of(buffer->type, buffer->count);
    return length && length <= PML_SHORT_PACKED &&
                   !pml_is_contiguous(buffer->type, buffer->count) &&
                   !pml_may_be_on_device(buffer) && !pml_is_on_accelerator(buffer)
               ? pml_typemap_of(buffer->type)
               : NULL;
}

/* Absolute addresses on the host and on a device can make a type that looks strided. */
static inline bool pml_may_be_mixed(const pml_layout_t *layout, const pml_buffer_t *buffer) {
    return pml.has_cuda && buffer->start == MPI_BOTTOM &&
           layout->data.layout == TAGWIRE_LAYOUT_STRIDED &&
           (pml_is_on_device((void *)buffer->type->super.true_lb) ||
            pml_is_on_device((void *)(buffer->type->super.true_ub - 1)));
}

#endif
