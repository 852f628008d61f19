/* The collectives that combine, against MPI_Reduce_local: every predefined operator and type, and
 * the program's own operators, in each form and in place or not. */
#include "coll.h"

#include <complex.h>

/* A type, and how to store a small number in an item of it. */
typedef struct {
    MPI_Datatype type;
    void (*store)(void *, int);
    enum { INTEGER = 1, REAL = 2, COMPLEX = 4, LOGICAL = 8, BITS = 16, PAIR = 32, MAP = 64 } class;
} Type;

#define STORE(name, type, ...)                    \
    static void name(void *place, int n) {        \
        typedef type item_t;                      \
        *(item_t *)place = (item_t){__VA_ARGS__}; \
    }
#define STORE_PAIR(name, type)                    \
    static void name(void *place, int n) {        \
        struct {                                  \
            type value;                           \
            int index;                            \
        } *pair = place;                          \
        pair->value = n, pair->index = n * n % 3; \
    }

STORE(i8, int8_t, n)
STORE(i16, int16_t, n)
STORE(i32, int32_t, n)
STORE(i64, int64_t, n)
STORE(u8, uint8_t, n & 3)
STORE(u16, uint16_t, n & 3)
STORE(u32, uint32_t, n & 3)
STORE(u64, uint64_t, n & 3)
STORE(truth, bool, n & 1)
/* No floating value is zero, whose sign would depend on the order of the operands. */
STORE(f32, float, n | 1)
STORE(f64, double, n | 1)
STORE(f80, long double, n | 1)
STORE(c64, float complex, 1 + 2 * (n & 1) + 16 * I)
STORE(c128, double complex, 1 + 2 * (n & 1) + 16 * I)
STORE_PAIR(short_int, short)
STORE_PAIR(int_int, int)
STORE_PAIR(long_int, long)
STORE_PAIR(float_int, float)
STORE_PAIR(double_int, double)

/* The map x -> a x + b. The order in which two are composed matters. */
typedef struct {
    uint32_t a, gap, b;
} Map;

static void map(void *place, int n) { ((Map *)place)->a = 2 * n + 7, ((Map *)place)->b = n; }

static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (Map *l = left, *r = right; l < (Map *)left + *count; l++, r++)
        r->b = l->a * r->b + l->b, r->a *= l->a;
}

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (int i = 0; i < *count; i++) ((int *)right)[i] += ((int *)left)[i];
}

static Type type;
static MPI_Op op;
static MPI_Aint extent;
static bool is_in_place;

/* So many of a rank's items, from one on. */
static Buffer operands(int owner, int first, int count) {
    Buffer items = blank(count * extent);
    for (int i = 0; i < count; i++)
        type.store(items.data + i * extent, (int)(pattern_word(owner, first + i) >> 40) % 5 - 2);
    return items;
}

/* The result begins with what the first `contributors` ranks' items give. It is released. */
static void expect(Buffer result, int contributors, int first, int count) {
    Buffer expected = operands(contributors - 1, first, count);
    for (int owner = contributors - 2; owner >= 0; owner--) {
        Buffer left = operands(owner, first, count);
        MPI_Reduce_local(left.data, expected.data, count, type.type, op);
        release(left);
    }
    for (int i = 0; type.store == f80 && i < count; i++)
        CHECK(((long double *)result.data)[i] == ((long double *)expected.data)[i]);
    CHECK(type.store == f80 || memcmp(result.data, expected.data, expected.size) == 0);
    CHECK(guards_intact(result));
    release(expected);
    release(result);
}

/* Runs a collective on `total` items, into `result`. */
#define REDUCTION(uses_place, total, ...)                      \
    do {                                                       \
        Buffer input = operands(rank, 0, total);               \
        void *from = (uses_place) ? MPI_IN_PLACE : input.data; \
        result = (uses_place) ? input : blank(input.size);     \
        COLLECTIVE(__VA_ARGS__);                               \
        if (!(uses_place)) release(input);                     \
    } while (0)

static void allreduce(int count) {
    Buffer result;
    REDUCTION(is_in_place, count, Allreduce, Iallreduce, from, result.data, count, type.type, op);
    expect(result, ranks, 0, count);
}

static void the_others(int count, int root) {
    Buffer result;
    REDUCTION(is_in_place && rank == root, count, Reduce, Ireduce, from,
              rank == root ? result.data : NULL, count, type.type, op, root);
    expect(result, ranks, 0, rank == root ? count : 0);
    REDUCTION(is_in_place, count, Scan, Iscan, from, result.data, count, type.type, op);
    expect(result, rank + 1, 0, count);
    REDUCTION(is_in_place, count, Exscan, Iexscan, from, result.data, count, type.type, op);
    expect(result, rank, 0, rank > 0 ? count : 0);
    REDUCTION(is_in_place, count * ranks, Reduce_scatter_block, Ireduce_scatter_block, from,
              result.data, count, type.type, op);
    expect(result, ranks, rank * count, count);

    int counts[ranks], total = 0, first = 0;
    for (int i = 0; i < ranks; total += counts[i++]) {
        counts[i] = count * ((i + root) % 3) / 2;
        if (i == rank) first = total;
    }
    REDUCTION(is_in_place, total, Reduce_scatter, Ireduce_scatter, from, result.data, counts,
              type.type, op);
    expect(result, ranks, first, counts[rank]);
}

static void choose(Type chosen, MPI_Op with) {
    MPI_Aint lower;
    type = chosen, op = with;
    MPI_Type_get_extent(type.type, &lower, &extent);
}

static void every_operator_and_type(void) {
    const Type types[] = {
        {MPI_SIGNED_CHAR, i8, INTEGER},
        {MPI_UINT8_T, u8, INTEGER},
        {MPI_SHORT, i16, INTEGER},
        {MPI_UNSIGNED_SHORT, u16, INTEGER},
        {MPI_INT, i32, INTEGER},
        {MPI_UNSIGNED, u32, INTEGER},
        {MPI_LONG_LONG, i64, INTEGER},
        {MPI_UINT64_T, u64, INTEGER},
        {MPI_FLOAT, f32, REAL},
        {MPI_DOUBLE, f64, REAL},
        {MPI_LONG_DOUBLE, f80, REAL},
        {MPI_C_FLOAT_COMPLEX, c64, COMPLEX},
        {MPI_C_DOUBLE_COMPLEX, c128, COMPLEX},
        {MPI_C_BOOL, truth, LOGICAL},
        {MPI_BYTE, i8, BITS},
        {MPI_SHORT_INT, short_int, PAIR},
        {MPI_2INT, int_int, PAIR},
        {MPI_LONG_INT, long_int, PAIR},
        {MPI_FLOAT_INT, float_int, PAIR},
        {MPI_DOUBLE_INT, double_int, PAIR},
    };
    const struct {
        MPI_Op op;
        unsigned classes;
    } ops[] = {
        {MPI_SUM, INTEGER | REAL | COMPLEX},
        {MPI_PROD, INTEGER | REAL | COMPLEX},
        {MPI_MIN, INTEGER | REAL},
        {MPI_MAX, INTEGER | REAL},
        {MPI_LAND, INTEGER | LOGICAL},
        {MPI_LOR, INTEGER | LOGICAL},
        {MPI_LXOR, INTEGER | LOGICAL},
        {MPI_BAND, INTEGER | BITS},
        {MPI_BOR, INTEGER | BITS},
        {MPI_BXOR, INTEGER | BITS},
        {MPI_MINLOC, PAIR},
        {MPI_MAXLOC, PAIR},
    };
    for (int t = 0; t < LENGTH(types); t++)
        for (int o = 0; o < LENGTH(ops); o++) {
            if (!(types[t].class & ops[o].classes)) continue;
            /* A product of many floating values rounds. */
            if (ranks > FEW_RANKS && ops[o].op == MPI_PROD && types[t].class != INTEGER) continue;
            describe("type %d, operator %d", t, o);
            choose(types[t], ops[o].op);
            form = (t + o) % FORMS, is_in_place = o % 2;
            allreduce(1);
            allreduce(301);
        }
}

static void every_collective(Type chosen, MPI_Op with) {
    static const int COUNTS[] = {0, 1, 375, 20 * KIB + 1};
    choose(chosen, with);
    for (int i = 0; i < LENGTH(COUNTS) * FORMS * 2; i++) {
        int count = COUNTS[i / 2 / FORMS];
        if (ranks > FEW_RANKS && count > 375) break;
        form = i / 2 % FORMS, is_in_place = i % 2;
        describe("%d items of class %d, form %d, in place %d", count, type.class, form,
                 is_in_place);
        allreduce(count);
        the_others(count, i % ranks);
    }
}

/* The sums are inexact, so their bits show the order of the additions. */
static void bits_do_not_depend_on_rank_or_timing(int count) {
    describe("the bits of %d sums", count);
    double *terms = allocate(count, 8), *sums = allocate(count, 8), *first = allocate(count, 8);
    for (int i = 0; i < count; i++) terms[i] = (double)pattern_word(rank, i) / 3;
    for (int late = 0; late < ranks; late++) {
        if (rank == late) sleep_ms(1);
        MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, comm);
        if (late == 0) MPI_Bcast(memcpy(first, sums, count * 8), count, MPI_DOUBLE, 0, comm);
        CHECK(memcmp(first, sums, count * 8) == 0);
    }
    free(terms), free(sums), free(first);
}

int main(void) {
    start_test();
    test_on(MPI_COMM_WORLD);
    MPI_Datatype maps;
    MPI_Op composition, sum;
    MPI_Type_vector(2, 1, 2, MPI_UINT32_T, &maps);
    MPI_Type_commit(&maps);
    MPI_Op_create(compose, false, &composition);
    MPI_Op_create(add, true, &sum);

    every_operator_and_type();
    every_collective((Type){MPI_DOUBLE, f64, REAL}, MPI_SUM);
    every_collective((Type){MPI_INT, i32, INTEGER}, sum);
    every_collective((Type){maps, map, MAP}, composition);
    every_collective((Type){MPI_DOUBLE_INT, double_int, PAIR}, MPI_MINLOC);
    bits_do_not_depend_on_rank_or_timing(5);
    bits_do_not_depend_on_rank_or_timing(50000);

    MPI_Op_free(&sum);
    MPI_Op_free(&composition);
    MPI_Type_free(&maps);
    return finish_test();
}
