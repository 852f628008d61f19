/* Regular datatypes become strided data, and the rest are packed by a type map or by Open MPI's
 * convertor, or on a device become a list of runs. */
#include "datatype.h"

#include "opal/datatype/opal_convertor.h"
#include "opal/datatype/opal_datatype_internal.h"

#include <string.h>

/* It has one of a map, a list of runs and a type. */
struct pml_packer {
    pml_cursor_t cursor;
    void *runs;
    ompi_datatype_t *type;
    opal_convertor_t convertor;
    /* The convertor packs whole elements, and Tagwire may cut one. This holds the rest of it. */
    unsigned char spill[64];
    size_t spill_start, spill_end;
};

static size_t convert(pml_packer_t *packer, void *packed, size_t length, bool packing) {
    struct iovec run = {packed, length};
    uint32_t runs = 1;
    int32_t result = (packing ? opal_convertor_pack : opal_convertor_unpack)(&packer->convertor,
                                                                             &run, &runs, &length);
    return result < 0 ? 0 : length;
}

static size_t drain_spill(pml_packer_t *packer, unsigned char *into, size_t length) {
    size_t held = packer->spill_end - packer->spill_start, taken = held < length ? held : length;
    memcpy(into, packer->spill + packer->spill_start, taken);
    packer->spill_start += taken;
    return taken;
}

static int32_t pack(void *argument, uint64_t offset, void *packed, uint64_t length) {
    (void)offset;
    pml_packer_t *packer = argument;
    if (packer->cursor.map) {
        pml_gather(&packer->cursor, packed, length);
        return 0;
    }
    unsigned char *into = packed;
    size_t done = drain_spill(packer, into, length);
    if (done < length) done += convert(packer, into + done, length - done, true);
    while (done < length) {
        packer->spill_start = 0;
        packer->spill_end = convert(packer, packer->spill, sizeof packer->spill, true);
        if (packer->spill_end == 0) return 1;
        done += drain_spill(packer, into + done, length - done);
    }
    return 0;
}

static int32_t unpack(void *argument, uint64_t offset, const void *packed, uint64_t length) {
    (void)offset;
    pml_packer_t *packer = argument;
    if (!packer->cursor.map) return convert(packer, (void *)packed, length, false) != length;
    pml_scatter(&packer->cursor, packed, length);
    return 0;
}

/* Only the convertor can touch an accelerator's memory. */
static pml_packer_t *new_packer(const void *buffer, size_t count, ompi_datatype_t *type,
                                bool sending, bool is_on_host) {
    pml_packer_t *packer = malloc(sizeof *packer);
    if (!packer) return NULL;
    pml_typemap_t *map = is_on_host ? pml_typemap_of(type) : NULL;
    packer->cursor = map ? pml_cursor_at(map, buffer) : (pml_cursor_t){0};
    if (map) return packer;
    OBJ_CONSTRUCT(&packer->convertor, opal_convertor_t);
    OMPI_DATATYPE_RETAIN(type);
    packer->type = type;
    packer->spill_start = packer->spill_end = 0;
    (sending ? opal_convertor_copy_and_prepare_for_send : opal_convertor_copy_and_prepare_for_recv)(
        ompi_mpi_local_convertor, &type->super, count, buffer, 0, &packer->convertor);
    return packer;
}

void pml_packer_free(pml_packer_t *packer) {
    if (!packer) return;
    if (packer->cursor.map) {
        pml_typemap_release(packer->cursor.map);
    } else if (packer->type) {
        OBJ_DESTRUCT(&packer->convertor);
        OMPI_DATATYPE_RELEASE(packer->type);
    } else {
        free(packer->runs);
    }
    free(packer);
}

void *pml_allocate_items(const ompi_datatype_t *type, size_t count, void **start) {
    ptrdiff_t last = count ? (ptrdiff_t)(count - 1) * (type->super.ub - type->super.lb) : 0;
    ptrdiff_t low =
        (type->super.true_lb + (last < 0 ? last : 0)) & -(ptrdiff_t)_Alignof(max_align_t);
    void *memory = malloc(type->super.true_ub + (last > 0 ? last : 0) - low);
    *start = (void *)((uintptr_t)memory - low);
    return memory;
}

static bool repeat(pml_layout_t *layout, uint64_t count, int64_t stride) {
    if (count == 1) return true;
    if (layout->data.count == PML_MOST_DIMENSIONS) return false;
    layout->dimensions[layout->data.count++] = (tagwire_dimension){count, stride};
    return true;
}

/* A committed type is regular where its program is one run of blocks inside nested loops. */
static bool describe_strided(pml_layout_t *layout, const void *buffer, size_t count,
                             const opal_datatype_t *type) {
    const dt_elem_desc_t *program = type->opt_desc.desc;
    size_t loops = type->opt_desc.used / 2;
    if (type->opt_desc.used % 2 == 0 ||
        !(program[loops].elem.common.flags & OPAL_DATATYPE_FLAG_DATA))
        return false;
    const ddt_elem_desc_t *blocks = &program[loops].elem;
    layout->data.start = (void *)((uintptr_t)buffer + blocks->disp);
    layout->data.length =
        blocks->blocklen * opal_datatype_basicDatatypes[blocks->common.type]->size;
    layout->data.dimensions = layout->dimensions;
    if (!repeat(layout, blocks->count, blocks->extent)) return false;
    while (loops--) {
        const ddt_loop_desc_t *loop = &program[loops].loop;
        if (loop->common.type != OPAL_DATATYPE_LOOP || !repeat(layout, loop->loops, loop->extent))
            return false;
    }
    return repeat(layout, count, type->ub - type->lb);
}

bool pml_describe_regular(pml_layout_t *layout, const void *buffer, size_t count,
                          const ompi_datatype_t *type) {
    size_t length = pml_length_of(type, count);
    layout->data = (tagwire_data){.size = sizeof layout->data};
    if (length == 0 || pml_flags_give_one_run(type->super.flags & PML_GAPLESS, count)) {
        layout->data.start = pml_start_of(buffer, type);
        layout->data.length = length;
        return true;
    }
    layout->data.layout = TAGWIRE_LAYOUT_STRIDED;
    return describe_strided(layout, buffer, count, &type->super);
}

int pml_list_runs(tagwire_data *data, const pml_buffer_t *buffer, size_t length) {
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &buffer->type->super,
                                             buffer->count, buffer->start, 0, &convertor);
    struct iovec *runs = NULL, *more;
    size_t count = 0;
    while (length && (more = reallocarray(runs, 2 * count + 64, sizeof *runs))) {
        uint32_t found = count < INT32_MAX ? count + 64 : INT32_MAX;
        runs = more;
        opal_convertor_raw(&convertor, runs + count, &found, &(size_t){0});
        if (!found) break;
        for (; found && length; found--, count++) {
            if (runs[count].iov_len > length) runs[count].iov_len = length;
            length -= runs[count].iov_len;
        }
    }
    OBJ_DESTRUCT(&convertor);
    *data = (tagwire_data){.size = sizeof *data,
                           .layout = TAGWIRE_LAYOUT_IOVEC,
                           .count = count,
                           .iovec = (tagwire_iovec *)runs};
    return length ? MPI_ERR_NO_MEM : MPI_SUCCESS;
}

pml_packer_t *pml_describe(pml_layout_t *layout, const void *buffer, size_t count,
                           ompi_datatype_t *type, bool sending) {
    const pml_buffer_t whole = {buffer, count, type};
    size_t length = pml_length_of(type, count);
    bool is_regular = pml_describe_regular(layout, buffer, count, type);
    pml_packer_t *packer = NULL;
    if (length && pml_is_on_accelerator(&whole)) {
        packer = new_packer(buffer, count, type, sending, false);
    } else if (is_regular ? pml_may_be_mixed(layout, &whole) : pml_may_be_on_device(&whole)) {
        if (pml_list_runs(&layout->data, &whole, length) == MPI_SUCCESS &&
            (packer = calloc(1, sizeof *packer))) {
            packer->runs = (void *)layout->data.iovec;
            return packer;
        }
        free((void *)layout->data.iovec);
    } else if (is_regular) {
        return NULL;
    } else {
        packer = new_packer(buffer, count, type, sending, true);
    }
    layout->data.layout = TAGWIRE_LAYOUT_CALLBACKS;
    layout->data.length = length;
    layout->data.pack = packer ? pack : NULL;
    layout->data.unpack = packer ? unpack : NULL;
    layout->data.argument = packer;
    return packer;
}

bool pml_convert_on_host(void *packed, const void *buffer, size_t count, ompi_datatype_t *type,
                         bool packing) {
    size_t length = pml_length_of(type, count);
    if (!length) return true;
    bool is_on_host = !pml_is_on_accelerator(&(pml_buffer_t){buffer, count, type});
    pml_packer_t *packer = new_packer(buffer, count, type, packing, is_on_host);
    bool is_done =
        packer && !(packing ? pack(packer, 0, packed, length) : unpack(packer, 0, packed, length));
    pml_packer_free(packer);
    return is_done;
}

bool pml_pack_all(void *into, const void *buffer, size_t count, ompi_datatype_t *type) {
    const pml_buffer_t from = {buffer, count, type};
    if (!pml_may_be_on_device(&from)) return pml_convert_on_host(into, buffer, count, type, true);
    return !pml_copy_by_message(&from,
                                &(pml_buffer_t){into, pml_length_of(type, count), MPI_PACKED});
}

bool pml_unpack_all(void *from, const pml_buffer_t *into) {
    if (!pml_may_be_on_device(into))
        return pml_convert_on_host(from, into->start, into->count, into->type, false);
    return !pml_copy_by_message(
        &(pml_buffer_t){from, pml_length_of(into->type, into->count), MPI_PACKED}, into);
}
