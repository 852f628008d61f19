/* Layouts of a given number of bytes, and the images that they should leave in memory. */
#ifndef SHAPES_H
#define SHAPES_H

#include "buffers.h"

/* The length of every form is a multiple of this. */
#define SHAPE_UNIT (12 * KIB)

/* The pitch of ODD_ROWS is one that a driver may refuse within a device. PERIODIC and IRREGULAR
 * are lists. */
enum form { FLAT, ROWS, ODD_ROWS, BACKWARDS, PERIODIC, PLANES, FOUR_DIMENSIONS, IRREGULAR, FORMS };

struct shape {
    uint64_t layout, block, rank;
    tagwire_dimension dimensions[4];
    /* Of the first block, and of the end of the last, from the start of the buffer. */
    size_t offset, extent;
    size_t length, count;
    tagwire_span *runs;
};

static inline void list_blocks(struct shape *it) {
    it->count = it->length / it->block;
    it->runs = (tagwire_span *)blank(it->count * sizeof *it->runs);
    for (size_t i = 0; i < it->count; i++) {
        it->runs[i].length = it->block;
        for (size_t level = 0, rest = i; level < it->rank; rest /= it->dimensions[level++].count)
            it->runs[i].offset +=
                (int64_t)(rest % it->dimensions[level].count) * it->dimensions[level].stride;
    }
}

static inline void list_irregular_runs(struct shape *it) {
    enum { RUNS = 37 };
    it->count = RUNS;
    it->runs = (tagwire_span *)blank(RUNS * sizeof *it->runs);
    for (size_t i = 0, at = 0, left = it->length; i < RUNS; i++) {
        size_t length = i == RUNS - 1 ? left : byte_at(0, i) * (it->length / RUNS) / 256 * (i != 5);
        it->runs[i] = (tagwire_span){at, length};
        at += length + i % 7;
        left -= length;
    }
}

static inline struct shape shape_of(enum form form, size_t length) {
    enum { STRIDED = TAGWIRE_LAYOUT_STRIDED, IOVEC = TAGWIRE_LAYOUT_IOVEC };
#define SHAPE(kind, bytes, levels, ...)                                               \
    {                                                                                 \
        .layout = kind, .block = bytes, .rank = levels, .dimensions = { __VA_ARGS__ } \
    }
    struct shape it = (struct shape[]){
        [FLAT] = {.layout = TAGWIRE_LAYOUT_CONTIGUOUS, .block = length},
        [ROWS] = SHAPE(STRIDED, 64, 1, {length / 64, 96}),
        [ODD_ROWS] = SHAPE(STRIDED, 24, 1, {length / 24, 35}),
        [BACKWARDS] = SHAPE(STRIDED, 64, 1, {length / 64, -80}),
        [PERIODIC] = SHAPE(IOVEC, 96, 1, {length / 96, 112}),
        [PLANES] = SHAPE(STRIDED, 32, 2, {128, 48}, {length / 4096, 6400}),
        [FOUR_DIMENSIONS] =
            SHAPE(STRIDED, 16, 4, {64, 32}, {3, 2080}, {4, 6400}, {length / SHAPE_UNIT, 25616}),
        [IRREGULAR] = {.layout = IOVEC},
    }[form];
    it.length = length;
    it.offset = form == BACKWARDS ? (length / 64 - 1) * 80 : 0;
    (form == IRREGULAR ? list_irregular_runs : list_blocks)(&it);
    it.extent = it.offset + (form == BACKWARDS ? 0 : it.runs[it.count - 1].offset) +
                it.runs[it.count - 1].length;
    return it;
}

/* A pattern laid out in the shape, with `gap` between the runs. */
static inline unsigned char *image_of(const struct shape *it, uint64_t tag, int gap) {
    unsigned char *image = memset(blank(it->extent), gap, it->extent);
    unsigned char *bytes = pattern(tag, it->length);
    for (size_t i = 0, at = 0; i < it->count; at += it->runs[i++].length)
        memcpy(image + it->offset + it->runs[i].offset, bytes + at, it->runs[i].length);
    free(bytes);
    return image;
}

static inline struct buffer source_for(const struct shape *it, enum kind kind, uint64_t tag) {
    unsigned char *image = image_of(it, tag, 0xee);
    struct buffer source = holding(kind, image, it->extent);
    free(image);
    return source;
}

static inline void check_shape(struct buffer buffer, const struct shape *it, uint64_t tag) {
    unsigned char *image = image_of(it, tag, 0);
    check_bytes(buffer, image);
    free(image);
}

static inline tagwire_data data_of(const struct shape *it, struct buffer buffer) {
    unsigned char *start = buffer.start + it->offset;
    if (it->layout != TAGWIRE_LAYOUT_IOVEC)
        return *DATA(.layout = it->layout, .start = start, .length = it->block, .count = it->rank,
                     .dimensions = it->dimensions);
    tagwire_iovec *iovec = (tagwire_iovec *)blank(it->count * sizeof *iovec);
    for (size_t i = 0; i < it->count; i++)
        iovec[i] = (tagwire_iovec){start + it->runs[i].offset, it->runs[i].length};
    return *DATA(.layout = it->layout, .count = it->count, .iovec = iovec);
}

static inline tagwire_location location_of(const struct shape *it, tagwire_remote remote) {
    return *AT(.remote = remote, .offset = it->offset, .layout = it->layout, .block = it->block,
               .count = it->layout == TAGWIRE_LAYOUT_IOVEC ? it->count : it->rank,
               .spans = it->runs, .dimensions = it->dimensions);
}

#endif
