/* Transfers between derived datatypes, judged by MPI_Pack and MPI_Unpack. */
#ifndef MPI_TESTS_TYPED_H
#define MPI_TESTS_TYPED_H

#include "check.h"

/* A type of 16 bytes that MPI_Pack can judge. Open MPI 5 packs a long double without its padding,
 * and rounds a complex number's stride down to a multiple of its size. */
#define WIDE_TYPE (OMPI_MAJOR_VERSION < 5 ? MPI_LONG_DOUBLE : MPI_2DOUBLE_PRECISION)

/* `count` items of a committed type. */
typedef struct {
    MPI_Datatype type;
    int count;
} Layout;

/* Memory that spans a layout. `origin` is the address that MPI is given. */
typedef struct {
    Buffer span;
    void *origin;
} Region;

static inline int type_size(MPI_Datatype type) {
    int size;
    MPI_Type_size(type, &size);
    return size;
}

static inline int packed_size(Layout layout) { return type_size(layout.type) * layout.count; }

static inline Region region_for(Layout layout) {
    MPI_Aint lb, extent, true_lb = 0, true_extent = 0, last = 0;
    if (packed_size(layout) > 0) {
        MPI_Type_get_extent(layout.type, &lb, &extent);
        MPI_Type_get_true_extent(layout.type, &true_lb, &true_extent);
        last = (layout.count - 1) * extent;
    }
    Buffer span = blank(true_extent + labs(last));
    return (Region){span, (void *)((uintptr_t)span.data - true_lb - (last < 0 ? last : 0))};
}

static inline void pack_into(Buffer stream, Region region, Layout layout) {
    int position = 0;
    MPI_Pack(region.origin, layout.count, layout.type, stream.data, stream.size, &position,
             MPI_COMM_SELF);
}

/* What a blank region holds after the message. The stream's tail stays blank, so unpacking all
 * of it also models a message that ends inside an item. */
static inline Region predict(Region source, Layout from, Layout to) {
    CHECK(packed_size(from) <= packed_size(to));
    Region result = region_for(to);
    Buffer stream = blank(packed_size(to));
    int position = 0;
    pack_into(stream, source, from);
    MPI_Unpack(stream.data, stream.size, &position, result.origin, to.count, to.type,
               MPI_COMM_SELF);
    release(stream);
    return result;
}

static inline void check_same(Buffer actual, Buffer expected) {
    CHECK(guards_intact(actual));
    if (memcmp(actual.data, expected.data, actual.size) == 0) return;
    for (size_t i = 0; i < actual.size; i++)
        if (actual.data[i] != expected.data[i])
            FAIL("byte %zu of %zu is %#x, expected %#x", i, actual.size, actual.data[i],
                 expected.data[i]);
}

/* An even seed posts the receive first; an odd one lets the message arrive first. */
static inline void typed_transfer(MPI_Comm comm, Layout from, Layout to, uint64_t seed) {
    Region out = region_for(from), in = region_for(is_receiver(comm) ? to : (Layout){MPI_BYTE, 0});
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    fill(out.span.data, out.span.size, seed);
    if (seed % 2 == 0) {
        if (is_receiver(comm)) MPI_Irecv(in.origin, to.count, to.type, 0, 1, comm, &request);
        MPI_Barrier(comm);
        if (is_sender(comm))
            MPI_Send(out.origin, from.count, from.type, receiver_of(comm), 1, comm);
        MPI_Wait(&request, &status);
    } else {
        if (is_sender(comm))
            MPI_Isend(out.origin, from.count, from.type, receiver_of(comm), 1, comm, &request);
        MPI_Barrier(comm);
        if (is_receiver(comm)) MPI_Recv(in.origin, to.count, to.type, 0, 1, comm, &status);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (is_receiver(comm)) {
        CHECK_STATUS(status, 0, 1, packed_size(from));
        Region expected = predict(out, from, to);
        check_same(in.span, expected.span);
        release(expected.span);
    }
    VERIFY_AND_RELEASE(out.span, out.span.size, seed);
    release(in.span);
}

#endif
