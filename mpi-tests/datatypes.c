/* Every datatype constructor, at small, medium and multi-MiB sizes. */
#include "modes.h"
#include "typed.h"

#include <stddef.h>

typedef struct {
    const char *name;
    MPI_Datatype type;
    MPI_Datatype element; /* What the type is a run of, or MPI_PACKED where elements are mixed. */
} Entry;

static Entry catalogue[48];
static int entries;

/* Adds an entry and returns the place for a constructor to put its type. */
static MPI_Datatype *add(const char *name, MPI_Datatype element) {
    CHECK(entries < LENGTH(catalogue));
    catalogue[entries] = (Entry){name, MPI_DATATYPE_NULL, element};
    return &catalogue[entries++].type;
}

static void add_strided(void) {
    MPI_Datatype inner;
    MPI_Type_contiguous(5, MPI_INT, add("contiguous", MPI_INT));
    MPI_Type_vector(7, 1, 3, MPI_DOUBLE, add("vector of single elements", MPI_DOUBLE));
    MPI_Type_vector(4, 3, 3, MPI_INT, add("gapless vector", MPI_INT));
    MPI_Type_vector(3, 9001, 9100, MPI_INT, add("vector of long blocks", MPI_INT));
    MPI_Type_vector(30000, 5, 6, MPI_SHORT, add("vector of many blocks", MPI_SHORT));
    MPI_Type_vector(6, 2, -5, MPI_INT, add("negative stride", MPI_INT));
    MPI_Type_vector(6, 1, -1, MPI_DOUBLE, add("reversed", MPI_DOUBLE));
    MPI_Type_create_hvector(5, 13, 17, MPI_CHAR, add("hvector", MPI_CHAR));
    MPI_Type_vector(3, 2, 4, MPI_INT, &inner);
    MPI_Type_create_hvector(4, 2, -100, inner, add("negative hvector of vectors", MPI_INT));
    MPI_Type_dup(inner, add("dup", MPI_INT));
    MPI_Type_create_resized(inner, -12, 80, add("resized vector", MPI_INT));
    MPI_Type_free(&inner);
    MPI_Type_contiguous(3, MPI_DOUBLE, &inner);
    MPI_Type_create_resized(inner, 0, 40, add("padded", MPI_DOUBLE));
    MPI_Type_create_resized(inner, 0, -24, add("negative extent", MPI_DOUBLE));
    MPI_Type_free(&inner);
}

static void add_indexed(void) {
    int lengths[] = {3, 0, 1, 9, 2}, places[] = {20, 5, -4, 3, 30};
    MPI_Aint bytes[] = {80, 20, -16, 12, 120}, offset = 72, before = -72;
    MPI_Type_indexed(5, lengths, places, MPI_INT, add("indexed", MPI_INT));
    MPI_Type_create_hindexed(5, lengths, bytes, MPI_SHORT, add("hindexed", MPI_SHORT));
    MPI_Type_create_indexed_block(5, 2, places, MPI_DOUBLE, add("indexed block", MPI_DOUBLE));
    MPI_Type_create_hindexed_block(5, 2, bytes, MPI_INT, add("hindexed block", MPI_INT));
    MPI_Type_create_hindexed_block(1, 6, &offset, MPI_INT, add("gapless, true_lb > 0", MPI_INT));
    MPI_Type_create_hindexed_block(1, 6, &before, MPI_INT, add("gapless, true_lb < 0", MPI_INT));
}

static void add_structs(void) {
    typedef struct {
        char letters[3];
        long double wide;
        short half;
        double pair[2];
        int last;
    } Record;
    int lengths[] = {3, 1, 1, 2, 1};
    MPI_Aint places[] = {offsetof(Record, letters), offsetof(Record, wide), offsetof(Record, half),
                         offsetof(Record, pair), offsetof(Record, last)};
    MPI_Datatype types[] = {MPI_CHAR, WIDE_TYPE, MPI_SHORT, MPI_DOUBLE, MPI_INT};
    MPI_Datatype *record = add("struct", MPI_PACKED);
    MPI_Type_create_struct(5, lengths, places, types, record);
    MPI_Type_vector(3, 2, 3, *record, add("vector of structs", MPI_PACKED));
    MPI_Type_contiguous(2, MPI_SHORT_INT, add("predefined with a hole", MPI_PACKED));
    MPI_Type_dup(MPI_DOUBLE_INT, add("predefined with padding", MPI_PACKED));
    MPI_Type_vector(3, 1, 2, WIDE_TYPE, add("wide", WIDE_TYPE));
}

static void add_arrays(void) {
    static const char *const NAMES[] = {"2D subarray", "3D subarray", "4D subarray", "5D subarray"};
    int sizes[] = {9, 7, 5, 4, 6}, parts[] = {6, 5, 3, 3, 4}, starts[] = {2, 1, 0, 1, 2};
    for (int dimensions = 2; dimensions <= 5; dimensions++)
        MPI_Type_create_subarray(dimensions, sizes, parts, starts, MPI_ORDER_C, MPI_DOUBLE,
                                 add(NAMES[dimensions - 2], MPI_DOUBLE));
    MPI_Type_create_subarray(3, sizes, parts, starts, MPI_ORDER_FORTRAN, MPI_INT,
                             add("Fortran subarray", MPI_INT));
    int global[] = {13, 17}, grid[] = {2, 2}, blocks[] = {MPI_DISTRIBUTE_DFLT_DARG, 3};
    int spread[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC};
    MPI_Type_create_darray(4, 3, 2, global, spread, blocks, grid, MPI_ORDER_C, MPI_DOUBLE,
                           add("darray", MPI_DOUBLE));
}

/* Sends the entry to itself, to and from its flat form, and as a short message. */
static void exercise(MPI_Comm comm, const Entry *entry, int bytes, int seed) {
    describe("%s, about %d bytes, %d ranks", entry->name, bytes, size_of(comm));
    Layout typed = {entry->type, 1 + bytes / type_size(entry->type)};
    Layout flat = {entry->element, packed_size(typed) / type_size(entry->element)};
    typed_transfer(comm, typed, typed, seed);
    if (bytes > MIB) return;
    typed_transfer(comm, typed, flat, seed + 1);
    typed_transfer(comm, flat, typed, seed);
    typed_transfer(comm, typed, (Layout){entry->type, typed.count + 2}, seed + 1);
    if (entry->element != MPI_PACKED)
        typed_transfer(comm, (Layout){entry->element, flat.count - 1}, typed, seed + 1);
}

static void different_layouts(MPI_Comm comm, const Entry *from, int bytes) {
    for (int step = 1; step < entries; step++) {
        const Entry *to = &catalogue[(from - catalogue + step) % entries];
        if (to->element != from->element || to->element == MPI_PACKED) continue;
        describe("%s into %s, about %d bytes", from->name, to->name, bytes);
        Layout sent = {from->type, 1 + bytes / type_size(from->type)};
        typed_transfer(comm, sent, (Layout){to->type, 1 + packed_size(sent) / type_size(to->type)},
                       step);
        return;
    }
}

static void whole_catalogue(MPI_Comm comm) {
    for (int i = 0; i < entries; i++) {
        static const int BYTES[] = {0, 3000, 40 * KIB};
        for (int j = 0; j < LENGTH(BYTES); j++) {
            exercise(comm, &catalogue[i], BYTES[j], i + j);
            different_layouts(comm, &catalogue[i], BYTES[j]);
        }
        /* The pairs share out the large transfers. */
        if (size_of(comm) > 1 && i % (world_size / 2) == world_rank / 2) {
            exercise(comm, &catalogue[i], 300 * KIB, i);
            exercise(comm, &catalogue[i], 2 * MIB, i);
            different_layouts(comm, &catalogue[i], 300 * KIB);
        }
    }
}

/* Columns resized to interleave, so that the extent is smaller than one item's span. */
static void transpose(MPI_Comm comm, int side) {
    describe("transpose of side %d", side);
    MPI_Datatype column, interleaved;
    MPI_Type_vector(side, 1, side, MPI_DOUBLE, &column);
    MPI_Type_create_resized(column, 0, sizeof(double), &interleaved);
    MPI_Type_commit(&interleaved);
    typed_transfer(comm, (Layout){interleaved, side}, (Layout){MPI_DOUBLE, side * side}, 0);
    typed_transfer(comm, (Layout){MPI_DOUBLE, side * side}, (Layout){interleaved, side}, 1);
    MPI_Type_free(&interleaved);
    MPI_Type_free(&column);
}

static void empty_and_repeating(MPI_Comm comm) {
    describe("zero-size types and a zero stride");
    MPI_Datatype types[3];
    MPI_Type_contiguous(0, MPI_INT, &types[0]);
    MPI_Type_vector(3, 0, 2, MPI_INT, &types[1]);
    MPI_Type_vector(5000, 2, 0, MPI_INT, &types[2]);
    for (int i = 0; i < 3; i++) {
        MPI_Type_commit(&types[i]);
        typed_transfer(comm, (Layout){types[i], 4}, (Layout){MPI_INT, 40000}, i);
        typed_transfer(comm, (Layout){catalogue[1].type, 0}, (Layout){types[0], 3}, i);
    }
    for (int i = 0; i < 3; i++) MPI_Type_free(&types[i]);
}

/* Absolute addresses of one or two separate allocations, sent in every mode. */
static void from_bottom(MPI_Comm pair, int size, int parts, const Mode *mode) {
    describe("MPI_BOTTOM, %d parts of %d bytes, %s", parts, size, mode->name);
    Buffer pieces[2], space = attach_buffer(parts * size, 1);
    MPI_Aint addresses[2];
    MPI_Datatype type;
    MPI_Request request = MPI_REQUEST_NULL;
    for (int i = 0; i < parts; i++) {
        pieces[i] = is_sender(pair) ? patterned(size, i) : blank(size);
        MPI_Get_address(pieces[i].data, &addresses[i]);
    }
    MPI_Type_create_hindexed_block(parts, size, addresses, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    if (is_receiver(pair)) MPI_Irecv(MPI_BOTTOM, 1, type, 0, 1, pair, &request);
    MPI_Barrier(pair);
    if (is_sender(pair)) mode->send(MPI_BOTTOM, 1, type, 1, 1, pair);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < parts; i++) VERIFY_AND_RELEASE(pieces[i], size, i);
    MPI_Type_free(&type);
    detach_buffer(space);
}

static void special_cases(MPI_Comm pair) {
    transpose(pair, 5);
    transpose(pair, 90);
    transpose(pair, 520);
    empty_and_repeating(pair);
    for (int i = 1; i < CLASSES; i++)
        for (int m = 0; m < LENGTH(MODES); m++) {
            from_bottom(pair, SIZE_CLASSES[i], 1, &MODES[m]);
            from_bottom(pair, SIZE_CLASSES[i], 2, &MODES[m]);
        }
    describe("predefined types with gaps");
    for (int count = 1; count <= 100000; count *= 10) {
        typed_transfer(pair, (Layout){MPI_DOUBLE_INT, count}, (Layout){MPI_DOUBLE_INT, count}, 0);
        typed_transfer(pair, (Layout){MPI_SHORT_INT, count}, (Layout){MPI_SHORT_INT, count}, 1);
    }
}

int main(void) {
    start_test();
    add_strided();
    add_indexed();
    add_structs();
    add_arrays();
    for (int i = 0; i < entries; i++) MPI_Type_commit(&catalogue[i].type);
    in_pairs(whole_catalogue);
    in_pairs(special_cases);
    if (world_rank == world_size - 1) {
        whole_catalogue(MPI_COMM_SELF);
        transpose(MPI_COMM_SELF, 520);
        empty_and_repeating(MPI_COMM_SELF);
    }
    for (int i = 0; i < entries; i++) MPI_Type_free(&catalogue[i].type);
    return finish_test();
}
