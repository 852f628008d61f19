/* One-sided calls with derived datatypes on the origin, target and result sides at once. */
#include "rma.h"
#include "typed.h"

enum { WINDOW = 2 * MIB, SMALL = 24, MEDIUM = 24 * 40, LARGE = 24 * 1000 };

typedef enum {
    PLAIN,
    VECTOR,
    INDEXED,
    SUBARRAY,
    STRUCT,
    RESIZED,
    NEGATIVE_STRIDE,
    NEGATIVE_BOUND,
    SHAPES
} Shape;

typedef enum { PUT, GET, ACCUMULATE, REPLACE, GET_ACCUMULATE, SWAP, FETCH, CALLS } Call;

/* What the shapes are made of. The two sides' elements differ only for mixed structs. */
typedef struct {
    const char *name;
    MPI_Datatype near, far;
    MPI_Op op;
} Element;

/* Blocks of one and two elements, in no order. */
static MPI_Datatype scattered(MPI_Datatype element, int count) {
    int blocks = count / 3 * 2;
    int *lengths = allocate(blocks, sizeof(int)), *starts = allocate(blocks, sizeof(int));
    uint64_t state = count;
    for (int i = 0; i < blocks; i++) lengths[i] = 1 + i % 2, starts[i] = 3 * i;
    shuffle(starts, blocks, &state);
    MPI_Datatype type;
    MPI_Type_indexed(blocks, lengths, starts, element, &type);
    free(lengths), free(starts);
    return type;
}

static MPI_Datatype resized(MPI_Datatype inner, MPI_Aint lb, MPI_Aint extent) {
    MPI_Datatype type;
    MPI_Type_create_resized(inner, lb, extent, &type);
    MPI_Type_free(&inner);
    return type;
}

/* `count` elements, a multiple of 24. */
static Layout build(Shape shape, MPI_Datatype element, int count) {
    MPI_Datatype type;
    MPI_Aint lb, extent;
    MPI_Type_get_extent(element, &lb, &extent);
    if (shape == PLAIN) return (Layout){element, count};
    if (shape == VECTOR) {
        MPI_Type_vector(count / 6, 3, 5, element, &type);
    } else if (shape == INDEXED) {
        type = scattered(element, count);
    } else if (shape == SUBARRAY) {
        MPI_Type_create_subarray(3, (int[]){count / 12 + 2, 4, 5}, (int[]){count / 12, 3, 4},
                                 (int[]){1, 1, 0}, MPI_ORDER_C, element, &type);
    } else if (shape == STRUCT) {
        MPI_Type_create_struct(3, (int[]){2, 1, 3}, (MPI_Aint[]){6 * extent, 0, 2 * extent},
                               (MPI_Datatype[]){element, element, element}, &type);
    } else if (shape == RESIZED) {
        MPI_Type_contiguous(2, element, &type);
        type = resized(type, -extent, 5 * extent);
    } else if (shape == NEGATIVE_STRIDE) {
        MPI_Type_vector(count / 4, 4, -6, element, &type);
    } else {
        MPI_Type_create_hindexed_block(1, count, (MPI_Aint[]){-7 * extent}, element, &type);
    }
    MPI_Type_commit(&type);
    return (Layout){type, count * type_size(element) / type_size(type)};
}

static void convert(Region source, Layout from, Region destination, Layout to) {
    Buffer stream = blank(packed_size(from));
    int position = 0;
    pack_into(stream, source, from);
    MPI_Unpack(stream.data, stream.size, &position, destination.origin, to.count, to.type,
               MPI_COMM_SELF);
    release(stream);
}

/* The gaps hold a pattern too. Clearing a bit of each byte keeps every double finite. */
static Region filled(Layout layout, uint64_t seed) {
    Region region = region_for(layout);
    fill(region.span.data, region.span.size, seed);
    for (size_t i = 0; i < region.span.size; i++) region.span.data[i] &= 0xBF;
    return region;
}

static void reduce(Region source, Layout from, Region destination, Layout to, Layout plain,
                   MPI_Op op) {
    Region in = region_for(plain), inout = region_for(plain);
    convert(source, from, in, plain);
    convert(destination, to, inout, plain);
    MPI_Reduce_local(in.origin, inout.origin, plain.count, plain.type, op);
    convert(inout, plain, destination, to);
    release(in.span), release(inout.span);
}

enum { ORIGIN, TARGET, RESULT, SIDES };

static MPI_Op op_of(Call call, Element element) {
    if (call == GET || call == FETCH) return MPI_NO_OP;
    return call == ACCUMULATE || call == GET_ACCUMULATE ? element.op : MPI_REPLACE;
}

static void model(Call call, Element element, int count, const Layout *l, const Region *r) {
    MPI_Op op = op_of(call, element);
    if (call == GET || call >= GET_ACCUMULATE) convert(r[TARGET], l[TARGET], r[RESULT], l[RESULT]);
    if (op == MPI_REPLACE)
        convert(r[ORIGIN], l[ORIGIN], r[TARGET], l[TARGET]);
    else if (op != MPI_NO_OP)
        reduce(r[ORIGIN], l[ORIGIN], r[TARGET], l[TARGET], (Layout){element.near, count}, op);
}

static void issue(Window w, Call call, MPI_Op op, const Layout *l, const Region *r,
                  MPI_Aint offset) {
    int target = w.ranks - 1;
    Layout from = l[ORIGIN], far = l[TARGET], to = l[RESULT];
    void *out = r[ORIGIN].origin, *in = r[RESULT].origin;
    MPI_Aint where = at(w, target, offset);
    if (call == PUT)
        MPI_Put(out, from.count, from.type, target, where, far.count, far.type, w.win);
    else if (call == GET)
        MPI_Get(in, to.count, to.type, target, where, far.count, far.type, w.win);
    else if (call < GET_ACCUMULATE)
        MPI_Accumulate(out, from.count, from.type, target, where, far.count, far.type, op, w.win);
    else
        MPI_Get_accumulate(out, from.count, from.type, in, to.count, to.type, target, where,
                           far.count, far.type, op, w.win);
}

/* The target's data touches one end of the window, and the guard on its other side goes along. */
static void one_call(Window w, Call call, Element element, int count, const Shape *shapes) {
    static uint64_t seed;
    if (on_ob1() && w.kind != ALLOCATED && call >= GET_ACCUMULATE && count > SMALL)
        return; /* osc/pt2pt overruns a buffer of its own. */
    describe("%s, call %d, %d of %s, shapes %d %d %d", w.name, call, count, element.name,
             shapes[ORIGIN], shapes[TARGET], shapes[RESULT]);
    Layout layouts[SIDES];
    Region actual[SIDES], expected[SIDES];
    for (int side = 0; side < SIDES; side++) {
        layouts[side] = build(shapes[side], side == TARGET ? element.far : element.near, count);
        actual[side] = filled(layouts[side], ++seed);
        expected[side] = filled(layouts[side], seed);
    }
    model(call, element, count, layouts, expected);
    Buffer span = actual[TARGET].span;
    MPI_Aint lead = (uintptr_t)actual[TARGET].origin - (uintptr_t)span.data;
    bool at_start = lead >= 0 && seed % 2;
    int target = w.ranks - 1, size = span.size + GUARD_SIZE, offset = at_start ? 0 : WINDOW - size;
    unsigned char *image = at_start ? span.data : span.data - GUARD_SIZE;
    store(w, image, size, target, offset);
    issue(w, call, op_of(call, element), layouts, actual, offset + (span.data - image) + lead);
    for (int side = 0; side < SIDES; side++)
        if (shapes[side] != PLAIN) MPI_Type_free(&layouts[side].type);
    MPI_Win_flush(target, w.win);
    load(w, image, size, target, offset);
    for (int side = 0; side < SIDES; side++) {
        check_same(actual[side].span, expected[side].span);
        release(actual[side].span), release(expected[side].span);
    }
}

/* Each small pair of shapes meets some of the calls on each kind of window, and all on some. */
static void every_shape(Window w, const Element *elements, int element_count) {
    int kind = w.kind;
    for (int i = 0; i < SHAPES * SHAPES * CALLS; i++) {
        int call = i % CALLS, near = i / CALLS % SHAPES, far = i / CALLS / SHAPES;
        Shape shapes[] = {near, far, call == GET ? near : (near + far) % SHAPES};
        int usable = call <= GET ? element_count : element_count - 1;
        Element element = elements[(near + far + call + kind) % usable];
        if ((near + far / 2 + call) % SHARED == kind) one_call(w, call, element, SMALL, shapes);
        if (near == (far + call + 1) % SHAPES) one_call(w, call, element, MEDIUM, shapes);
        if (near == (far + 3) % SHAPES && (far + kind) % 4 == call % 4)
            one_call(w, call, element, LARGE, shapes);
    }
}

static MPI_Datatype mixed_struct(const MPI_Aint *offsets, MPI_Aint extent) {
    MPI_Datatype type;
    MPI_Type_create_struct(3, (int[]){1, 1, 3}, offsets,
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT}, &type);
    type = resized(type, 0, extent);
    MPI_Type_commit(&type);
    return type;
}

static void every_case(MPI_Comm comm) {
    MPI_Datatype padded = mixed_struct((MPI_Aint[]){0, 8, 16}, 24);
    MPI_Datatype tight = mixed_struct((MPI_Aint[]){14, 0, 8}, 16);
    MPI_Datatype pair = on_ob1() ? MPI_2INT : MPI_DOUBLE_INT; /* Open MPI aborts on the gap. */
    const Element elements[] = {
        {"unsigned", MPI_UNSIGNED, MPI_UNSIGNED, MPI_SUM},
        {"double", MPI_DOUBLE, MPI_DOUBLE, MPI_SUM},
        {"byte", MPI_BYTE, MPI_BYTE, MPI_BXOR},
        {"pair", pair, pair, MPI_MAXLOC},
        {"mixed struct", padded, tight, MPI_OP_NULL}, /* Last: only for puts and gets. */
    };
    for (Kind kind = 0; kind < SHARED; kind++) {
        Window w = open_window(kind, comm, WINDOW);
        if (is_sender(comm)) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, w.ranks - 1, 0, w.win);
            every_shape(w, elements, LENGTH(elements));
            MPI_Win_unlock(w.ranks - 1, w.win);
        }
        close_window(w);
    }
    MPI_Type_free(&padded);
    MPI_Type_free(&tight);
}

int main(void) {
    start_rma_test();
    in_pairs(every_case);
    if (world_rank == world_size - 1) every_case(MPI_COMM_SELF);
    return finish_test();
}
