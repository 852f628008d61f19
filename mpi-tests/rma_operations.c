/* Every predefined operation on every C type that allows it, judged by MPI_Reduce_local. */
#include "rma.h"
#include "typed.h"

#include <float.h>
#include <stddef.h>

enum { WINDOW = 512 * KIB, ARRAY = 37, LARGE = 150 * KIB, MAX_ACCESSES = 128, CHAIN = 50 };

/* The standard's groups of types. */
enum { INTEGER = 1, ADDRESS = 2, REAL = 4, COMPLEX = 8, LOGICAL = 16, BYTE = 32, PAIR = 64 };
enum { TEXT = 128, ANY = 255 };

typedef enum { SIGNED, UNSIGNED, FLOATING } Number;

/* An element is one value of `width` bytes, or two if complex. A pair's index is at `index`. */
typedef struct {
    const char *name;
    MPI_Datatype type;
    int group;
    Number number;
    int width, extent, index;
} Type;

#define PAIR_OF(c) \
    struct {       \
        c value;   \
        int index; \
    }
#define SCALAR(type, group, number, c) {#type, type, group, number, sizeof(c), sizeof(c), 0}
#define COMPLEX_OF(type, c) {#type, type, COMPLEX, FLOATING, sizeof(c), 2 * sizeof(c), 0}
#define INDEXED(type, number, c) \
    {#type, type, PAIR, number, sizeof(c), sizeof(PAIR_OF(c)), offsetof(PAIR_OF(c), index)}

static const Type TYPES[] = {
    SCALAR(MPI_SIGNED_CHAR, INTEGER, SIGNED, char),
    SCALAR(MPI_UNSIGNED_CHAR, INTEGER, UNSIGNED, char),
    SCALAR(MPI_SHORT, INTEGER, SIGNED, short),
    SCALAR(MPI_UNSIGNED_SHORT, INTEGER, UNSIGNED, short),
    SCALAR(MPI_INT, INTEGER, SIGNED, int),
    SCALAR(MPI_UNSIGNED, INTEGER, UNSIGNED, int),
    SCALAR(MPI_LONG, INTEGER, SIGNED, long),
    SCALAR(MPI_UNSIGNED_LONG, INTEGER, UNSIGNED, long),
    SCALAR(MPI_LONG_LONG, INTEGER, SIGNED, long long),
    SCALAR(MPI_UNSIGNED_LONG_LONG, INTEGER, UNSIGNED, long long),
    SCALAR(MPI_INT8_T, INTEGER, SIGNED, int8_t),
    SCALAR(MPI_UINT8_T, INTEGER, UNSIGNED, int8_t),
    SCALAR(MPI_INT16_T, INTEGER, SIGNED, int16_t),
    SCALAR(MPI_UINT16_T, INTEGER, UNSIGNED, int16_t),
    SCALAR(MPI_INT32_T, INTEGER, SIGNED, int32_t),
    SCALAR(MPI_UINT32_T, INTEGER, UNSIGNED, int32_t),
    SCALAR(MPI_INT64_T, INTEGER, SIGNED, int64_t),
    SCALAR(MPI_UINT64_T, INTEGER, UNSIGNED, int64_t),
    SCALAR(MPI_AINT, ADDRESS, SIGNED, MPI_Aint),
    SCALAR(MPI_OFFSET, ADDRESS, SIGNED, MPI_Offset),
    SCALAR(MPI_COUNT, ADDRESS, SIGNED, MPI_Count),
    SCALAR(MPI_FLOAT, REAL, FLOATING, float),
    SCALAR(MPI_DOUBLE, REAL, FLOATING, double),
    SCALAR(MPI_LONG_DOUBLE, REAL, FLOATING, long double),
    SCALAR(MPI_C_BOOL, LOGICAL, UNSIGNED, bool),
    SCALAR(MPI_BYTE, BYTE, UNSIGNED, char),
    SCALAR(MPI_CHAR, TEXT, UNSIGNED, char),
    SCALAR(MPI_WCHAR, TEXT, UNSIGNED, wchar_t),
    COMPLEX_OF(MPI_C_FLOAT_COMPLEX, float),
    COMPLEX_OF(MPI_C_DOUBLE_COMPLEX, double),
    COMPLEX_OF(MPI_C_LONG_DOUBLE_COMPLEX, long double),
    INDEXED(MPI_SHORT_INT, SIGNED, short),
    INDEXED(MPI_2INT, SIGNED, int),
    INDEXED(MPI_LONG_INT, SIGNED, long),
    INDEXED(MPI_FLOAT_INT, FLOATING, float),
    INDEXED(MPI_DOUBLE_INT, FLOATING, double),
    INDEXED(MPI_LONG_DOUBLE_INT, FLOATING, long double),
};

typedef struct {
    const char *name;
    MPI_Op op;
    int groups;
} Operation;

#define OPERATION(op, groups) {#op, op, groups}

static const Operation OPERATIONS[] = {
    OPERATION(MPI_SUM, INTEGER | ADDRESS | REAL | COMPLEX),
    OPERATION(MPI_PROD, INTEGER | ADDRESS | REAL | COMPLEX),
    OPERATION(MPI_MAX, INTEGER | ADDRESS | REAL),
    OPERATION(MPI_MIN, INTEGER | ADDRESS | REAL),
    OPERATION(MPI_LAND, INTEGER | LOGICAL),
    OPERATION(MPI_LOR, INTEGER | LOGICAL),
    OPERATION(MPI_LXOR, INTEGER | LOGICAL),
    OPERATION(MPI_BAND, INTEGER | ADDRESS | BYTE),
    OPERATION(MPI_BOR, INTEGER | ADDRESS | BYTE),
    OPERATION(MPI_BXOR, INTEGER | ADDRESS | BYTE),
    OPERATION(MPI_MAXLOC, PAIR),
    OPERATION(MPI_MINLOC, PAIR),
    OPERATION(MPI_REPLACE, ANY),
    OPERATION(MPI_NO_OP, ANY),
};

static const Operation SWAP = {"swap", MPI_REPLACE, INTEGER | ADDRESS | LOGICAL | BYTE};
static const Operation FAILED_SWAP = {"failed swap", MPI_NO_OP, 0};

typedef enum { ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP } Call;

typedef struct {
    Call call;
    Operation operation;
    int count, offset;
    Buffer operand, compare, result;
} Access;

/* Accesses to separate parts of the window, which one flush completes. */
typedef struct {
    Type type;
    Access accesses[MAX_ACCESSES];
    int count, size;
} Batch;

static uint64_t state = 1;

/* Quarters, so that sums and products are exact. */
static void random_floating(unsigned char *to, int width, int bound) {
    long double value = (random_below(&state, 2 * bound) - bound) / 2.0L + 0.25L;
    if (width == sizeof(float))
        memcpy(to, &(float){value}, width);
    else if (width == sizeof(double))
        memcpy(to, &(double){value}, width);
    else
        memcpy(to, &value, width);
}

/* Signed arithmetic must not overflow. Pairs need ties, and logical operations need zeros. */
static void random_value(unsigned char *to, Type t, MPI_Op op) {
    int64_t value = pattern_word(0, random_below(&state, 1 << 30));
    if (t.number == FLOATING) {
        random_floating(to, t.width, t.group == PAIR ? 2 : 100);
        return;
    }
    if (t.group == LOGICAL)
        value &= 1;
    else if (t.group == PAIR)
        value %= 2;
    else if (t.number == SIGNED && (op == MPI_SUM || op == MPI_PROD))
        value %= 1LL << (4 * t.width - 1);
    else if (op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR)
        value *= random_below(&state, 2);
    memcpy(to, &value, t.width);
}

static void random_elements(unsigned char *to, int count, Type t, MPI_Op op) {
    for (int i = 0; i < count; i++, to += t.extent) {
        random_value(to, t, op);
        if (t.group == COMPLEX) random_value(to + t.width, t, op);
        if (t.group == PAIR)
            memcpy(to + t.index, &(int){random_below(&state, 100) - 50}, sizeof(int));
    }
}

/* Leaves the gaps of a pair alone. */
static void copy_elements(unsigned char *to, const unsigned char *from, int count, Type t) {
    for (int i = 0; i < count; i++, to += t.extent, from += t.extent) {
        memcpy(to, from, t.group == PAIR ? t.width : t.extent);
        if (t.group == PAIR) memcpy(to + t.index, from + t.index, sizeof(int));
    }
}

/* An x87 long double has six bytes that may hold anything. */
static void clear_padding(unsigned char *data, int count, Type t) {
    if (LDBL_MANT_DIG != 64 || t.number != FLOATING || t.width != sizeof(long double)) return;
    for (int i = 0; i < count; i++, data += t.extent)
        for (int part = 0; part < (t.group == COMPLEX ? 2 : 1); part++)
            memset(data + part * t.width + 10, 0, t.width - 10);
}

/* Open MPI 4.1 compares these two with the wrong sign, in MPI_Reduce_local too. */
static MPI_Datatype judged_as(MPI_Datatype type) {
    if (on_ob1()) return type;
    return type == MPI_UNSIGNED_LONG ? MPI_UINT64_T : type == MPI_OFFSET ? MPI_INT64_T : type;
}

static void apply(unsigned char *to, const unsigned char *from, int count, Type t, MPI_Op op) {
    _Alignas(long double) unsigned char in[32], inout[32];
    if (op == MPI_REPLACE) copy_elements(to, from, count, t);
    if (op == MPI_REPLACE || op == MPI_NO_OP) return;
    for (int i = 0; i < count; i++, to += t.extent, from += t.extent) {
        memcpy(in, from, t.extent);
        memcpy(inout, to, t.extent);
        MPI_Reduce_local(in, inout, 1, judged_as(t.type), op);
        copy_elements(to, inout, 1, t);
    }
}

static void plan(Batch *batch, Call call, Operation operation, int count, int misalignment) {
    int size = count * batch->type.extent, offset = batch->size + misalignment;
    CHECK(batch->count < MAX_ACCESSES);
    Access *access = &batch->accesses[batch->count++];
    *access = (Access){call,
                       operation,
                       count,
                       offset,
                       blank_at(size, misalignment % 8),
                       blank(batch->type.extent),
                       blank_at(size, misalignment % 4)};
    memset(access->operand.data, 0x5A, size);
    random_elements(access->operand.data, count, batch->type, operation.op);
    batch->size = (offset + size) / 64 * 64 + 64;
    CHECK(batch->size <= WINDOW);
}

static void issue(Window w, Access a, Type t, const unsigned char *before) {
    int target = w.ranks - 1;
    MPI_Aint where = at(w, target, a.offset);
    MPI_Op op = a.operation.op;
    void *operand = op == MPI_NO_OP ? NULL : a.operand.data;
    if (a.call == ACCUMULATE) {
        MPI_Accumulate(operand, a.count, t.type, target, where, a.count, t.type, op, w.win);
    } else if (a.call == GET_ACCUMULATE) {
        MPI_Get_accumulate(operand, operand ? a.count : 0, t.type, a.result.data, a.count, t.type,
                           target, where, a.count, t.type, op, w.win);
    } else if (a.call == FETCH_AND_OP) {
        MPI_Fetch_and_op(operand, a.result.data, t.type, target, where, op, w.win);
    } else {
        memcpy(a.compare.data, before + a.offset, t.extent);
        a.compare.data[t.extent - 1] ^= op == MPI_NO_OP;
        MPI_Compare_and_swap(a.operand.data, a.compare.data, a.result.data, t.type, target, where,
                             w.win);
    }
}

/* Checks the access's result and its elements, and brings `model` up to date. */
static void judge(Window w, Access a, Type t, unsigned char *model, unsigned char *actual) {
    describe("%s, call %d, %s on %d of %s at %d", w.name, a.call, a.operation.name, a.count, t.name,
             a.offset);
    Buffer expected = blank(a.result.size);
    model += a.offset, actual += a.offset;
    if (a.call != ACCUMULATE) copy_elements(expected.data, model, a.count, t);
    clear_padding(expected.data, a.count, t);
    clear_padding(a.result.data, a.count, t);
    check_same(a.result, expected);
    apply(model, a.operand.data, a.count, t, a.operation.op);
    clear_padding(model, a.count, t);
    clear_padding(actual, a.count, t);
    CHECK(memcmp(actual, model, a.result.size) == 0);
    release(expected), release(a.operand), release(a.compare), release(a.result);
}

static void run_batch(Window w, const Batch *batch) {
    const Access *first = batch->accesses, *end = first + batch->count;
    Buffer model = patterned(batch->size, 1), actual = blank(batch->size);
    int target = w.ranks - 1;
    describe("%s, %s", w.name, batch->type.name);
    for (const Access *a = first; a < end; a++)
        random_elements(model.data + a->offset, a->count, batch->type, a->operation.op);
    store(w, model.data, model.size, target, 0);
    for (const Access *a = first; a < end; a++) issue(w, *a, batch->type, model.data);
    MPI_Win_flush(target, w.win);
    load(w, actual.data, actual.size, target, 0);
    for (const Access *a = first; a < end; a++) judge(w, *a, batch->type, model.data, actual.data);
    describe("%s, bytes between the elements of %s", w.name, batch->type.name);
    check_same(actual, model);
    release(model), release(actual);
}

/* At offset 63 an element of two bytes or more straddles a cache line. */
static void every_operation(Window w, Type type) {
    Batch batch = {.type = type};
    for (int odd = 0; odd < 2; odd++) {
        int offset = odd ? 63 : type.extent;
        for (int i = 0; i < LENGTH(OPERATIONS); i++) {
            Operation operation = OPERATIONS[i];
            if (!(operation.groups & type.group)) continue;
            if (operation.op != MPI_NO_OP) {
                plan(&batch, ACCUMULATE, operation, 1, offset);
                plan(&batch, ACCUMULATE, operation, ARRAY, offset);
            }
            plan(&batch, GET_ACCUMULATE, operation, ARRAY, offset);
            plan(&batch, FETCH_AND_OP, operation, 1, offset);
        }
        if (SWAP.groups & type.group) {
            plan(&batch, COMPARE_AND_SWAP, SWAP, 1, offset);
            plan(&batch, COMPARE_AND_SWAP, FAILED_SWAP, 1, offset);
        }
    }
    run_batch(w, &batch);
}

/* Long enough to travel in pieces, which must not split an element. */
static void large_arrays(Window w, Type type) {
    Batch batch = {.type = type};
    int first = 0;
    while (first < LENGTH(OPERATIONS) - 1 && !(OPERATIONS[first].groups & type.group)) first++;
    plan(&batch, ACCUMULATE, OPERATIONS[first], LARGE / type.extent + 1, w.kind % 2);
    plan(&batch, GET_ACCUMULATE, OPERATIONS[first], LARGE / type.extent + 1, 1 - w.kind % 2);
    run_batch(w, &batch);
}

/* With no flush in between, a small access must not overtake a large one, nor a write a read. */
static void ordering(Window w, int count) {
    if (on_ob1() && w.kind != ALLOCATED)
        return; /* In osc/pt2pt a swap can return what a later access wrote. */
    describe("%s, order of accumulates of %d elements", w.name, count);
    int target = w.ranks - 1, rounds = count > CHAIN ? 3 : CHAIN;
    MPI_Aint start = at(w, target, 0), last = start + (count - 1) * sizeof(long);
    long *values = allocate(rounds * count, sizeof(long)), three = 3, seen[CHAIN], swapped[CHAIN];
    long *reads = allocate(rounds * count, sizeof(long)), tripled[CHAIN];
    for (int i = 0; i < rounds * count; i++) values[i] = i + 1;
    for (int i = 0; i < rounds; i++) {
        tripled[i] = 3 * (i + 1) * count;
        MPI_Accumulate(values + i * count, count, MPI_LONG, target, start, count, MPI_LONG,
                       MPI_REPLACE, w.win);
        MPI_Accumulate(&three, 1, MPI_LONG, target, last, 1, MPI_LONG, MPI_PROD, w.win);
        MPI_Get_accumulate(NULL, 0, MPI_LONG, reads + i * count, count, MPI_LONG, target, start,
                           count, MPI_LONG, MPI_NO_OP, w.win);
        MPI_Compare_and_swap(&three, &tripled[i], &swapped[i], MPI_LONG, target, last, w.win);
        MPI_Fetch_and_op(&three, &seen[i], MPI_LONG, target, last, MPI_SUM, w.win);
    }
    MPI_Win_flush(target, w.win);
    for (int i = 0; i < rounds * count; i++)
        CHECK_EQ(reads[i], (i + 1) % count ? values[i] : 3 * values[i]);
    for (int i = 0; i < rounds; i++) {
        CHECK_EQ(swapped[i], tripled[i]);
        CHECK_EQ(seen[i], 3);
    }
    free(values), free(reads);
}

/* One swap that finds what it expects, and one that differs only in the last byte. */
static void swaps_of(Window w, MPI_Datatype type, const char *name) {
    describe("%s, swaps of %s", w.name, name);
    int size, target = w.ranks - 1;
    MPI_Type_size(type, &size);
    unsigned char first[16], second[16], other[16], found[2][16];
    fill(first, size, 1), fill(second, size, 2), fill(other, size, 2);
    other[size - 1] ^= 1;
    store(w, first, size, target, 16);
    MPI_Compare_and_swap(second, first, found[0], type, target, at(w, target, 16), w.win);
    MPI_Compare_and_swap(first, other, found[1], type, target, at(w, target, 16), w.win);
    MPI_Win_flush(target, w.win);
    load(w, other, size, target, 16);
    CHECK(!memcmp(found[0], first, size) && !memcmp(found[1], second, size));
    CHECK(!memcmp(other, second, size));
}

static void swaps_of_rare_types(Window w) {
    MPI_Datatype type;
    for (int digits = 2; digits <= 18; digits += digits / 2 + 1) {
        MPI_Type_create_f90_integer(digits, &type);
        swaps_of(w, type, "an integer of Fortran 90");
    }
    MPI_Type_dup(MPI_INT, &type);
    swaps_of(w, type, "a duplicate of MPI_INT");
    MPI_Type_free(&type);
#if OMPI_HAVE_FORTRAN_LOGICAL1 && OMPI_HAVE_FORTRAN_LOGICAL8
    swaps_of(w, MPI_LOGICAL1, "MPI_LOGICAL1");
    swaps_of(w, MPI_LOGICAL8, "MPI_LOGICAL8");
#endif
#if OMPI_HAVE_FORTRAN_INTEGER16
    swaps_of(w, MPI_INTEGER16, "MPI_INTEGER16");
#endif
    swaps_of(w, MPI_LONG_DOUBLE, "16 bytes");
}

/* All of the target is fetched, and only as much as the origin has is updated. */
static void short_origins(Window w, MPI_Datatype type) {
    int size, target = w.ranks - 1;
    MPI_Type_size(type, &size);
    for (int given = 0; given < 3; given++) {
        describe("%s, %d of 3 elements of %d bytes given", w.name, given, size);
        Buffer old = patterned(3 * size, 1), out = patterned(3 * size, 2), in = blank(3 * size);
        store(w, old.data, old.size, target, 0);
        MPI_Get_accumulate(out.data, given, type, in.data, 3, type, target, at(w, target, 0), 3,
                           type, MPI_REPLACE, w.win);
        MPI_Win_flush(target, w.win);
        VERIFY(in, in.size, 1);
        load(w, in.data, in.size, target, 0);
        memcpy(old.data, out.data, given * size);
        CHECK(memcmp(in.data, old.data, in.size) == 0);
        release(old), release(out), release(in);
    }
}

static void every_case(MPI_Comm comm) {
    for (Kind kind = 0; kind < SHARED; kind++) {
        Window w = open_window(kind, comm, WINDOW);
        if (is_sender(comm)) {
            MPI_Win_lock(MPI_LOCK_SHARED, w.ranks - 1, 0, w.win);
            for (int i = 0; i < LENGTH(TYPES); i++) {
                if (on_ob1() && TYPES[i].group == PAIR && kind != ALLOCATED)
                    continue; /* osc/pt2pt aborts on a pair that has a gap. */
                every_operation(w, TYPES[i]);
                if (TYPES[i].extent > 8 || TYPES[i].type == MPI_INT) large_arrays(w, TYPES[i]);
            }
            if (!on_ob1() || kind == ALLOCATED) swaps_of_rare_types(w);
            if (!on_ob1()) { /* osc/pt2pt leaves other values in the target. */
                short_origins(w, MPI_INT);
                short_origins(w, MPI_LONG_DOUBLE);
            }
            ordering(w, 1);
            ordering(w, 3);
            ordering(w, LARGE / sizeof(long));
            MPI_Win_unlock(w.ranks - 1, w.win);
        }
        close_window(w);
    }
}

int main(void) {
    start_rma_test();
    in_pairs(every_case);
    if (world_rank == world_size - 1) every_case(MPI_COMM_SELF);
    return finish_test();
}
