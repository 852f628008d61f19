/* Irregular datatypes that are long, many, or freed while in use. */
#include "typed.h"

/* An indexed list of bytes, whose blocks have `unit` bytes times a number from 1 to `most`. */
static MPI_Datatype make_list(int blocks, int unit, int most, uint64_t seed) {
    int *lengths = allocate(blocks, sizeof(int)), *places = allocate(blocks, sizeof(int));
    for (int i = 0, at = 0; i < blocks; at += lengths[i++]) {
        lengths[i] = unit * (1 + random_below(&seed, most));
        places[i] = at += random_below(&seed, 4);
    }
    MPI_Datatype type;
    MPI_Type_indexed(blocks, lengths, places, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    free(lengths);
    free(places);
    return type;
}

static void transfer_and_free(MPI_Comm pair, MPI_Datatype type, int count, int seed) {
    typed_transfer(pair, (Layout){type, count}, (Layout){type, count}, seed);
    MPI_Type_free(&type);
}

static void every_length_of_run(MPI_Comm pair) {
    for (int unit = 1; unit <= 140; unit += unit < 36 ? 1 : 13)
        for (int most = 1; most <= 9; most *= 3) {
            describe("runs of up to %d times %d bytes", most, unit);
            transfer_and_free(pair, make_list(30000 / unit, unit, most, unit), 1, unit);
            transfer_and_free(pair, make_list(3, unit, most, unit), 30000 / unit, unit + 1);
            transfer_and_free(pair, make_list(3, unit, most, unit), 5, unit);
        }
}

static void repeated_patterns(MPI_Comm pair) {
    for (int seed = 0; seed < 4; seed++) {
        describe("a vector of lists, seed %d", seed);
        MPI_Datatype list = make_list(seed < 2 ? 4 : 40, 3, 5, seed), vector;
        MPI_Type_vector(301, 1, seed % 2 ? 2 : -2, list, &vector);
        MPI_Type_commit(&vector);
        transfer_and_free(pair, vector, 7, seed);
        MPI_Type_free(&list);
    }
}

/* Each new type may get a freed one's address, and together they push every older map out. */
static void many_types_pass_a_pending_receive(MPI_Comm pair) {
    describe("a receive whose type is freed");
    MPI_Datatype kept = make_list(5000, 8, 2, 1), freed = make_list(5000, 8, 2, 1);
    Layout layout = {kept, 1};
    Region out = region_for(layout), in = region_for(layout);
    MPI_Request request = MPI_REQUEST_NULL;
    fill(out.span.data, out.span.size, 1);
    typed_transfer(pair, layout, layout, 0);
    if (is_receiver(pair)) MPI_Irecv(in.origin, 1, freed, 0, 2, pair, &request);
    MPI_Type_free(&freed);
    for (int i = 0; i < 1100; i++) transfer_and_free(pair, make_list(2 + i % 5, 2, 4, i), 2, i);
    if (is_sender(pair)) MPI_Send(out.origin, 1, kept, receiver_of(pair), 2, pair);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    Region expected = predict(out, layout, layout);
    if (is_receiver(pair)) check_same(in.span, expected.span);
    release(expected.span);
    release(out.span);
    release(in.span);
    MPI_Type_free(&kept);
}

/* Open MPI 5's own packing gets these strides wrong, so the bytes are checked one by one. */
static void complex_numbers_at_odd_strides(MPI_Comm comm) {
    describe("complex numbers 40 bytes apart");
    MPI_Datatype three, type;
    MPI_Type_create_hvector(3, 1, 40, MPI_C_DOUBLE_COMPLEX, &three);
    MPI_Type_create_hindexed_block(3, 1, (MPI_Aint[]){0, 400, 104}, three, &type);
    MPI_Type_commit(&type);
    Buffer source = patterned(496, 1);
    unsigned char packed[9][16];
    if (is_sender(comm)) MPI_Send(source.data, 1, type, 1, 0, comm);
    if (is_receiver(comm)) {
        MPI_Recv(packed, 9, MPI_C_DOUBLE_COMPLEX, 0, 0, comm, MPI_STATUS_IGNORE);
        for (int i = 0; i < 9; i++)
            CHECK(!memcmp(packed[i], source.data + (int[]){0, 400, 104}[i / 3] + i % 3 * 40, 16));
    }
    MPI_Type_free(&three);
    MPI_Type_free(&type);
    release(source);
}

int main(void) {
    start_test();
    in_pairs(every_length_of_run);
    in_pairs(repeated_patterns);
    in_pairs(many_types_pass_a_pending_receive);
    if (!on_ob1()) in_pairs(complex_numbers_at_odd_strides);
    return finish_test();
}
