/* The loops that pack and unpack by a type map. Each decides how to copy before it starts, so that
 * a short run costs a load and a store. */
#include "typemap.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Patterns of up to so many runs are copied one run at a time, for as many patterns as fit so many
 * packed bytes. Those stay in the first cache between the passes. */
enum { FEW_RUNS = 16, FEWEST_PATTERNS = 4, PASS_BYTES = 4096 };

/* Copies `size` bytes, of which there are from `part` to twice as many. Zero stands for any size.
 */
INLINE void copy(bool packing, char *place, char *packed, size_t size, size_t part) {
    char *to = packing ? packed : place, *from = packing ? place : packed;
    memcpy(to, from, part ? part : size);
    if (part && size != part) memcpy(to + size - part, from + size - part, part);
}

/* Runs a statement in which `SIZE` and `PART` are constants as far as that gains. */
#define WITH_SIZE(size, ...)         \
    do {                             \
        const size_t any = size;     \
        if (any == 8)                \
            AS(8, 8, __VA_ARGS__)    \
        else if (any == 4)           \
            AS(4, 4, __VA_ARGS__)    \
        else if (any == 16)          \
            AS(16, 16, __VA_ARGS__)  \
        else if (any > 128)          \
            AS(any, 0, __VA_ARGS__)  \
        else if (any > 64)           \
            AS(any, 64, __VA_ARGS__) \
        else if (any > 32)           \
            AS(any, 32, __VA_ARGS__) \
        else if (any > 16)           \
            AS(any, 16, __VA_ARGS__) \
        else if (any > 8)            \
            AS(any, 8, __VA_ARGS__)  \
        else if (any > 4)            \
            AS(any, 4, __VA_ARGS__)  \
        else if (any > 1)            \
            AS(any, 2, __VA_ARGS__)  \
        else                         \
            AS(1, 1, __VA_ARGS__)    \
    } while (0)
#define AS(size, part, ...)                    \
    {                                          \
        const size_t SIZE = size, PART = part; \
        __VA_ARGS__;                           \
    }
/* Runs a statement so many times, of which four share one test. */
#define REPEAT(count, ...)                                         \
    do {                                                           \
        for (size_t fours = (count) / 4; fours; fours--) {         \
            __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__;    \
        }                                                          \
        for (size_t rest = (count) % 4; rest; rest--) __VA_ARGS__; \
    } while (0)

INLINE size_t least(size_t one, size_t other) { return one < other ? one : other; }

INLINE size_t length_of(const pml_typemap_t *map, uint32_t run) {
    return map->unit ? map->unit : map->lengths[run];
}

/* Moves whole patterns, which lie `stride` apart. */
INLINE void move_patterns(bool packing, const pml_typemap_t *map, char *pattern, ptrdiff_t stride,
                          char *packed, size_t count) {
    const size_t step = map->pattern_length;
    for (uint32_t run = 0; run < map->runs; packed += length_of(map, run++)) {
        char *place = pattern + map->offsets[run], *next = packed;
        WITH_SIZE(length_of(map, run), REPEAT(count, copy(packing, place, next, SIZE, PART),
                                              place += stride, next += step));
    }
}

/* Moves the whole runs of one pattern that fit `length`, from the cursor on. Returns their bytes.
 */
INLINE size_t move_runs(bool packing, pml_cursor_t *cursor, char *packed, size_t length) {
    const uint32_t *offsets = cursor->map->offsets + cursor->run, unit = cursor->map->unit;
    char *const pattern = cursor->pattern;
    size_t count = cursor->map->runs - cursor->run, moved = 0;
    if (unit) {
        count = least(count, length / unit);
        WITH_SIZE(unit, REPEAT(count, copy(packing, pattern + *offsets++, packed, SIZE, PART),
                               packed += SIZE));
        cursor->run += count;
        return count * unit;
    }
    const uint32_t *lengths = cursor->map->lengths + cursor->run;
    size_t i = 0;
    for (; i < count && lengths[i] <= length - moved; moved += lengths[i++])
        WITH_SIZE(lengths[i], copy(packing, pattern + offsets[i], packed + moved, SIZE, PART));
    cursor->run += i;
    return moved;
}

INLINE void pass_patterns(pml_cursor_t *cursor, size_t count) {
    cursor->run = 0;
    cursor->pattern += (ptrdiff_t)count * cursor->stride;
    if ((cursor->repeats -= count)) return;
    cursor->pattern = cursor->item += cursor->map->item_stride;
    cursor->repeats = cursor->map->repeats;
}

INLINE void move(bool packing, pml_cursor_t *cursor, char *packed, size_t length) {
    const pml_typemap_t *map = cursor->map;
    for (size_t moved; length; packed += moved, length -= moved) {
        size_t run_length = length_of(map, cursor->run);
        if (cursor->skip || length < run_length) {
            moved = least(length, run_length - cursor->skip);
            copy(packing, cursor->pattern + map->offsets[cursor->run] + cursor->skip, packed, moved,
                 0);
            cursor->skip = cursor->skip + moved < run_length ? cursor->skip + moved : 0;
            cursor->run += !cursor->skip;
        } else if (!cursor->run && map->runs <= FEW_RUNS && cursor->repeats >= FEWEST_PATTERNS &&
                   length >= FEWEST_PATTERNS * map->pattern_length) {
            size_t bytes = least(length, PASS_BYTES + map->pattern_length);
            size_t count = least(cursor->repeats, bytes / map->pattern_length);
            move_patterns(packing, map, cursor->pattern, cursor->stride, packed, count);
            moved = count * map->pattern_length;
            pass_patterns(cursor, count);
        } else {
            moved = move_runs(packing, cursor, packed, length);
        }
        if (cursor->run == map->runs) pass_patterns(cursor, 1);
    }
}

pml_cursor_t pml_cursor_at(pml_typemap_t *map, const void *buffer) {
    char *origin = (char *)((uintptr_t)buffer + map->origin);
    ptrdiff_t stride = map->repeats == 1 ? map->item_stride : map->pattern_stride;
    /* Where the next item goes on as the patterns do, the first item need never end. */
    bool is_even = stride * (ptrdiff_t)map->repeats == map->item_stride;
    return (pml_cursor_t){map, origin, origin, stride, is_even ? SIZE_MAX : map->repeats, 0, 0};
}

void pml_gather(pml_cursor_t *cursor, void *packed, size_t length) {
    move(true, cursor, packed, length);
}

void pml_scatter(pml_cursor_t *cursor, const void *packed, size_t length) {
    move(false, cursor, (char *)packed, length);
}
