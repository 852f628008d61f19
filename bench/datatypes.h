/* Ping-pongs of the derived datatypes that applications send. With --by-hand, the program packs
 * each with a plain loop and sends bytes. */
#ifndef DATATYPES_H
#define DATATYPES_H

#include "cases.h"

#include <stddef.h>

static int is_by_hand;

/* What the case that is running sends. The data is at `in`, and is packed by hand at `out`. */
static struct {
    MPI_Datatype type;
    /* The number of items of the type, and the case's own number. */
    int count;
    long number;
    /* The index in `in` of each whole word of the data. */
    long *words, word_count;
    /* Packs or unpacks by hand. */
    void (*copy)(int packing);
} derived;

static void add_word(long index) { derived.words[derived.word_count++] = index; }

static void begin_type(long number, long most_words, int count, void (*copy)(int)) {
    derived.number = number;
    derived.words = malloc((size_t)most_words * sizeof *derived.words);
    derived.word_count = 0;
    derived.count = count;
    derived.copy = copy;
}

/* A face of a cube of doubles with a halo of one cell. `across` is the axis that it lies across, of
 * which the last is the contiguous one. */
static int across;

static long cube_bytes(long edge) { return 8 * (edge + 2) * (edge + 2) * (edge + 2); }

#define EACH_CELL(edge, outer, inner, statement)                            \
    for (long i = 0, side = (edge) + 2; i < (edge); i++)                    \
        for (long j = 0; j < (edge); j++) {                                 \
            long cell = side * side + side + 1 + i * (outer) + j * (inner); \
            statement;                                                      \
        }
#define EACH_CELL_OF_FACE(edge, statement)        \
    if (across == 0)                              \
        EACH_CELL(edge, side, 1, statement)       \
    else if (across == 1)                         \
        EACH_CELL(edge, side *side, 1, statement) \
    else                                          \
        EACH_CELL(edge, side *side, side, statement)

static void copy_face(int packing) {
    uint64_t *restrict cube = in, *restrict packed = out;
    const long edge = derived.number;
    if (packing) {
        EACH_CELL_OF_FACE(edge, *packed++ = cube[cell])
    } else {
        EACH_CELL_OF_FACE(edge, cube[cell] = *packed++)
    }
}

static void make_face(long edge, int axis) {
    int sizes[3], parts[3], starts[3] = {1, 1, 1};
    for (int i = 0; i < 3; i++) {
        sizes[i] = (int)edge + 2;
        parts[i] = i == axis ? 1 : (int)edge;
    }
    across = axis;
    begin_type(edge, edge * edge, 1, copy_face);
    EACH_CELL_OF_FACE(edge, add_word(cell))
    MPI_Type_create_subarray(3, sizes, parts, starts, MPI_ORDER_C, MPI_UINT64_T, &derived.type);
}

static void make_plane(long edge) { make_face(edge, 0); }
static void make_rows(long edge) { make_face(edge, 1); }
static void make_cells(long edge) { make_face(edge, 2); }

/* About every fourth double of an array, picked by a list, as the nodes on a mesh's boundary are.
 */
static int *picked;

static long list_bytes(long items) { return 8 * 8 * items; }

static void copy_list(int packing) {
    uint64_t *restrict array = in, *restrict packed = out;
    const long items = derived.number;
    if (packing)
        for (long i = 0; i < items; i++) packed[i] = array[picked[i]];
    else
        for (long i = 0; i < items; i++) array[picked[i]] = packed[i];
}

static void make_list(long items) {
    unsigned seed = 1;
    begin_type(items, items, 1, copy_list);
    picked = realloc(picked, (size_t)items * sizeof *picked);
    for (int i = 0, at = 0; i < items; i++) add_word(picked[i] = at += 1 + rand_r(&seed) % 7);
    MPI_Type_create_indexed_block((int)items, 1, picked, MPI_UINT64_T, &derived.type);
}

/* Particles, of which the forces stay at home. */
typedef struct {
    double position[3], force[3], charge;
    int id;
    char kind;
} particle_t;

enum { PACKED_PARTICLE = 4 * sizeof(double) + sizeof(int) + 1 };

static long particle_bytes(long items) { return items * (long)sizeof(particle_t); }

static void copy_particles(int packing) {
    particle_t *restrict particle = (particle_t *)in, *end = particle + derived.number;
    char *restrict packed = (char *)out;
    const size_t first = sizeof particle->position, rest = PACKED_PARTICLE - first;
    const size_t second = offsetof(particle_t, charge);
    for (; particle < end; particle++, packed += PACKED_PARTICLE) {
        if (packing) {
            memcpy(packed, particle, first);
            memcpy(packed + first, (char *)particle + second, rest);
        } else {
            memcpy(particle, packed, first);
            memcpy((char *)particle + second, packed + first, rest);
        }
    }
}

static void make_particles(long items) {
    int lengths[] = {3, 1, 1, 1};
    MPI_Aint offsets[] = {0, offsetof(particle_t, charge), offsetof(particle_t, id),
                          offsetof(particle_t, kind)};
    MPI_Datatype types[] = {MPI_DOUBLE, MPI_DOUBLE, MPI_INT, MPI_CHAR}, fields;
    begin_type(items, 4 * items, (int)items, copy_particles);
    for (long i = 0; i < items; i++)
        for (int j = 0; j < 4; j++)
            add_word((particle_bytes(i) + (j < 3 ? 8 * j : offsets[1])) / 8);
    MPI_Type_create_struct(4, lengths, offsets, types, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(particle_t), &derived.type);
    MPI_Type_free(&fields);
}

static long bounce_derived(long unused) {
    (void)unused;
    int peer = rank ^ 1, bytes;
    MPI_Type_size(derived.type, &bytes);
    void *buffer = is_by_hand ? out : in;
    int count = derived.count * (is_by_hand ? bytes : 1);
    MPI_Datatype type = is_by_hand ? MPI_BYTE : derived.type;
    const long *words = derived.words, last = derived.word_count;
    for (int sender = 0; sender < 2; sender++) {
        stamp++;
        if (rank == sender) {
            for (long i = 0; i < last; i += step(last)) in[words[i]] = stamp + i;
            if (is_by_hand) derived.copy(1);
            MPI_Send(buffer, count, type, peer, 1, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, count, type, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (is_by_hand) derived.copy(0);
            for (long i = 0; i < last; i += step(last))
                check(in[words[i]] == stamp + i, "a derived datatype");
        }
    }
    return 2;
}

#endif
