/* Random nested datatypes, a different one on each side. Usage: random_datatypes [FIRST COUNT] */
#include "typed.h"

enum { MAX_BLOCKS = 5, MAX_DEPTH = 3, MAX_SPAN = 8 * MIB };

static int first_seed = 0, seeds = 300;

static MPI_Aint extent_of(MPI_Datatype type) {
    MPI_Aint lb, extent;
    MPI_Type_get_extent(type, &lb, &extent);
    return extent;
}

/* Widens the bounds to hold all the data, so that repeating the type never overlaps it. */
static MPI_Datatype enclosed(MPI_Datatype type) {
    MPI_Aint lb, extent, true_lb, true_extent;
    MPI_Type_get_extent(type, &lb, &extent);
    MPI_Type_get_true_extent(type, &true_lb, &true_extent);
    if (lb <= true_lb && true_lb + true_extent <= lb + extent) return type;
    MPI_Datatype wider;
    MPI_Type_create_resized(type, true_lb, true_extent, &wider);
    MPI_Type_free(&type);
    return wider;
}

/* Disjoint blocks in random order, placed in units of the child's extent. */
static void scatter(uint64_t *state, int count, const int *lengths, int *places) {
    int order[MAX_BLOCKS] = {0, 1, 2, 3, 4}, cursor = random_below(state, 7) - 3;
    shuffle(order, count, state);
    for (int i = 0; i < count; i++) {
        places[order[i]] = cursor;
        cursor += lengths[order[i]] + random_below(state, 3);
    }
}

static MPI_Datatype random_type(uint64_t *state, MPI_Datatype leaf, int depth);

static MPI_Datatype random_struct(uint64_t *state, MPI_Datatype child, MPI_Datatype leaf,
                                  int depth) {
    MPI_Datatype members[] = {child, random_type(state, leaf, depth - 1)}, type;
    MPI_Aint places[2], cursor = 0;
    int lengths[2], first = random_below(state, 2);
    for (int step = 0; step < 2; step++) {
        int i = first ^ step;
        MPI_Aint lb, extent;
        MPI_Type_get_extent(members[i], &lb, &extent);
        lengths[i] = 1 + random_below(state, 3);
        places[i] = cursor - lb;
        cursor += lengths[i] * extent + 16 * random_below(state, 2);
    }
    MPI_Type_create_struct(2, lengths, places, members, &type);
    MPI_Type_free(&members[1]);
    return type;
}

static MPI_Datatype random_subarray(uint64_t *state, MPI_Datatype child) {
    int dimensions = 1 + random_below(state, 3), sizes[3], parts[3], starts[3];
    for (int i = 0; i < dimensions; i++) {
        parts[i] = 1 + random_below(state, 3);
        starts[i] = random_below(state, 2);
        sizes[i] = starts[i] + parts[i] + random_below(state, 2);
    }
    MPI_Datatype type;
    int order = random_below(state, 2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    MPI_Type_create_subarray(dimensions, sizes, parts, starts, order, child, &type);
    return type;
}

static MPI_Datatype random_type(uint64_t *state, MPI_Datatype leaf, int depth) {
    MPI_Datatype type;
    if (depth == 0) {
        MPI_Type_dup(leaf, &type);
        return type;
    }
    MPI_Datatype child = random_type(state, leaf, depth - 1);
    MPI_Aint lb, extent, bytes[MAX_BLOCKS];
    MPI_Type_get_extent(child, &lb, &extent);
    int count = 1 + random_below(state, MAX_BLOCKS), lengths[MAX_BLOCKS], places[MAX_BLOCKS];
    int block = 1 + random_below(state, depth == 1 ? 24 : 3), gap = random_below(state, 3);
    /* Open MPI reads a stride of -1 byte as "no stride given", so one-byte blocks go forwards. */
    int direction = random_below(state, 4) == 0 && block * extent > 1 ? -1 : 1;
    int constructor = random_below(state, 10);
    for (int i = 0; i < count; i++)
        lengths[i] = constructor < 5 && i > 0 ? random_below(state, 4) : block;
    scatter(state, count, lengths, places);
    for (int i = 0; i < count; i++) bytes[i] = places[i] * extent;
    switch (constructor) {
    case 0: MPI_Type_contiguous(block, child, &type); break;
    case 1: MPI_Type_vector(count, block, direction * (block + gap), child, &type); break;
    case 2:
        MPI_Type_create_hvector(count, block, direction * (block * extent + gap), child, &type);
        break;
    case 3: MPI_Type_indexed(count, lengths, places, child, &type); break;
    case 4: MPI_Type_create_hindexed(count, lengths, bytes, child, &type); break;
    case 5: MPI_Type_create_indexed_block(count, block, places, child, &type); break;
    case 6: MPI_Type_create_hindexed_block(count, block, bytes, child, &type); break;
    case 7:
        MPI_Type_create_resized(child, lb - 8 * gap, extent + 8 * (gap + count - 1), &type);
        break;
    case 8: type = random_struct(state, child, leaf, depth); break;
    default: type = random_subarray(state, child);
    }
    MPI_Type_free(&child);
    return enclosed(type);
}

static void one_seed(MPI_Comm comm, int seed) {
    describe("seed %d, %d ranks", seed, size_of(comm));
    const MPI_Datatype leaves[] = {MPI_CHAR,  MPI_SHORT,     MPI_INT,       MPI_DOUBLE,
                                   WIDE_TYPE, MPI_SHORT_INT, MPI_DOUBLE_INT};
    uint64_t state = pattern_word(seed, 0);
    MPI_Datatype leaf = leaves[random_below(&state, LENGTH(leaves))], types[2];
    int bytes = 1 << (3 + random_below(&state, seed % 8 ? 14 : 19));
    for (int i = 0; i < 2; i++) {
        types[i] = random_type(&state, leaf, random_below(&state, MAX_DEPTH + 1));
        MPI_Type_commit(&types[i]);
        long long most = (long long)MAX_SPAN * type_size(types[i]) / extent_of(types[i]);
        bytes = bytes < most ? bytes : most;
    }
    Layout from = {types[0], 1 + bytes / type_size(types[0])};
    Layout to = {types[1], 1 + (packed_size(from) - 1) / type_size(types[1])};
    typed_transfer(comm, from, to, seed + seed / 8);
    MPI_Type_free(&types[0]);
    MPI_Type_free(&types[1]);
}

/* The pairs share out the seeds, and each receiver repeats some of its own to itself. */
static void every_seed(MPI_Comm pair) {
    for (int i = world_rank / 2; i < seeds; i += world_size / 2) {
        one_seed(pair, first_seed + i);
        if (is_receiver(pair) && i % 3 == 0) one_seed(MPI_COMM_SELF, first_seed + i);
    }
}

int main(int argc, char **argv) {
    start_test();
    if (argc == 3) {
        first_seed = atoi(argv[1]);
        seeds = atoi(argv[2]);
    }
    in_pairs(every_seed);
    return finish_test();
}
