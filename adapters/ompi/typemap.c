/* Makes type maps, and keeps the latest.
 *
 * Nothing tells a PML that a type is freed, and a reference to it would delay the program's
 * attribute callbacks. So a type has only a serial number, in the word that Open MPI keeps for the
 * PML and zeroes in each new type. A freed type's map stays until newer ones push it out. */
#include "typemap.h"

#include "opal/datatype/opal_datatype_internal.h"

#include <string.h>

enum { SLOTS = 1024, MOST_KEPT_BYTES = 16 << 20 };
/* An item of up to so many bytes is one pattern, even if it repeats itself. */
enum { LONGEST_UNROLLED = 4096 };
/* A map may have this many runs, and so many more for each step of the type's own description. */
enum { FREE_RUNS = 1 << 16, RUNS_A_STEP = 8 };
/* Runs are cut into equal units if that makes no more than so many times as many. */
enum { MOST_UNITS_A_RUN = 3 };

static pml_typemap_t *kept[SLOTS];
static uint64_t last_serial;
static size_t kept_bytes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
    uint32_t offset, length;
} run_t;

typedef struct {
    run_t *runs;
    size_t count, capacity, most;
} list_t;

static bool add_run(list_t *list, size_t offset, size_t length) {
    if (!length) return true;
    run_t *last = list->count ? &list->runs[list->count - 1] : NULL;
    if (last && last->offset + last->length == offset) {
        last->length += length;
        return true;
    }
    if (list->count == list->capacity) {
        run_t *more =
            list->count < list->most
                ? reallocarray(list->runs, list->capacity = 2 * list->count + 64, sizeof *more)
                : NULL;
        if (!more) return false;
        list->runs = more;
    }
    list->runs[list->count++] = (run_t){offset, length};
    return true;
}

/* Lists the runs of some steps of a description, each `shift` bytes further on. */
static bool add_steps(list_t *list, const dt_elem_desc_t *step, size_t steps, ptrdiff_t shift) {
    for (const dt_elem_desc_t *end = step + steps; step < end; step++) {
        if (step->elem.common.type == OPAL_DATATYPE_LOOP) {
            for (uint32_t turn = 0; turn < step->loop.loops; turn++)
                if (!add_steps(list, step + 1, step->loop.items - 1,
                               shift + turn * step->loop.extent))
                    return false;
            step += step->loop.items;
        } else if (step->elem.common.flags & OPAL_DATATYPE_FLAG_DATA) {
            const ddt_elem_desc_t *blocks = &step->elem;
            size_t length =
                blocks->blocklen * opal_datatype_basicDatatypes[blocks->common.type]->size;
            for (uint32_t block = 0; block < blocks->count; block++)
                if (!add_run(list, shift + blocks->disp + block * blocks->extent, length))
                    return false;
        }
    }
    return true;
}

/* The length of the shortest run, if every run is a few of those; or else zero. */
static uint32_t unit_of(const list_t *list, size_t length) {
    uint32_t unit = UINT32_MAX;
    for (size_t i = 0; i < list->count; i++)
        if (list->runs[i].length < unit) unit = list->runs[i].length;
    for (size_t i = 0; i < list->count; i++)
        if (list->runs[i].length != unit && list->runs[i].length % unit) return 0;
    return length / unit <= MOST_UNITS_A_RUN * list->count ? unit : 0;
}

static size_t bytes_of(const pml_typemap_t *map) {
    return sizeof *map + (map->unit ? 1 : 2) * (size_t)map->runs * sizeof *map->offsets;
}

/* Gives a copy of `head` with the list's runs. */
static pml_typemap_t *with_runs(pml_typemap_t head, const list_t *list) {
    head.unit = list->count ? unit_of(list, head.pattern_length) : 0;
    head.runs = head.unit ? head.pattern_length / head.unit : list->count;
    pml_typemap_t *map = malloc(bytes_of(&head));
    if (!map) return NULL;
    *map = head;
    map->lengths = map->unit ? NULL : map->offsets + map->runs;
    uint32_t *offset = map->offsets;
    for (size_t i = 0; i < list->count; i++) {
        run_t run = list->runs[i];
        if (!map->unit) map->lengths[i] = run.length;
        for (uint32_t at = 0; at < run.length; at += map->unit ? map->unit : run.length)
            *offset++ = run.offset + at;
    }
    return map;
}

/* A map without runs records that the type is left to the convertor. */
static pml_typemap_t *make_map(const ompi_datatype_t *type) {
    const opal_datatype_t *layout = &type->super;
    const dt_elem_desc_t *steps = layout->opt_desc.desc;
    size_t count = layout->opt_desc.used;
    pml_typemap_t head = {.type = type,
                          .users = 1,
                          .origin = layout->true_lb,
                          .repeats = 1,
                          .item_stride = layout->ub - layout->lb};
    bool is_one_loop =
        steps->elem.common.type == OPAL_DATATYPE_LOOP && steps->loop.items + 1 == count;
    if (is_one_loop && layout->size > LONGEST_UNROLLED) {
        head.repeats = steps->loop.loops;
        head.pattern_stride = steps->loop.extent;
        steps += 1;
        count -= 2;
    }
    head.pattern_length = layout->size / head.repeats;
    list_t list = {.most = FREE_RUNS + RUNS_A_STEP * count};
    bool is_listed = layout->true_ub - layout->true_lb <= UINT32_MAX &&
                     head.pattern_length <= UINT32_MAX &&
                     add_steps(&list, steps, count, -head.origin);
    if (!is_listed) list.count = 0;
    pml_typemap_t *map = with_runs(head, &list);
    free(list.runs);
    return map;
}

void pml_typemap_release(pml_typemap_t *map) {
    if (OPAL_THREAD_ADD_FETCH32(&map->users, -1) == 0) free(map);
}

static void forget(uint64_t serial) {
    pml_typemap_t *map = kept[serial % SLOTS];
    if (!map) return;
    kept[serial % SLOTS] = NULL;
    kept_bytes -= bytes_of(map);
    pml_typemap_release(map);
}

static __attribute__((noinline)) pml_typemap_t *keep_new_map(ompi_datatype_t *type) {
    pml_typemap_t *map = make_map(type);
    if (!map) return NULL;
    type->pml_data = map->serial = ++last_serial;
    forget(map->serial);
    for (uint64_t oldest = map->serial + 1; kept_bytes > MOST_KEPT_BYTES; oldest++) forget(oldest);
    kept_bytes += bytes_of(map);
    return kept[map->serial % SLOTS] = map;
}

pml_typemap_t *pml_typemap_of(ompi_datatype_t *type) {
    bool is_locked = pml.threads && !pthread_mutex_lock(&lock);
    pml_typemap_t *map = kept[type->pml_data % SLOTS];
    if (!map || map->serial != type->pml_data || map->type != type) map = keep_new_map(type);
    if (map && !map->runs) map = NULL;
    if (map) OPAL_THREAD_ADD_FETCH32(&map->users, 1);
    if (is_locked) pthread_mutex_unlock(&lock);
    return map;
}

void pml_typemaps_close(void) {
    for (int slot = 0; slot < SLOTS; slot++) forget(slot);
}
