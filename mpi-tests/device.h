/* Buffers that lie on a GPU, each with a mirror on the host for filling and checking it. */
#ifndef MPI_TESTS_DEVICE_H
#define MPI_TESTS_DEVICE_H

#include "check.h"

#include "../tests/cuda/driver.h"

typedef enum { ON_HOST, ON_DEVICE, MANAGED, PLACES } Place;

typedef struct {
    Buffer mirror;
    unsigned char *data;
    Place place;
} Placed;

static inline size_t with_guards(Placed buffer) { return buffer.mirror.size + 2 * GUARD_SIZE; }

static inline Placed placed(Buffer mirror, Place place) {
    Placed buffer = {mirror, mirror.data, place};
    if (place != ON_HOST) {
        unsigned char *block =
            (place == MANAGED ? cuda_allocate_managed : cuda_allocate)(with_guards(buffer));
        cuda_copy(block, mirror.block, with_guards(buffer));
        buffer.data = block + GUARD_SIZE;
    }
    return buffer;
}

/* Frees the device's copy, and gives what was in it. */
static inline Buffer fetched(Placed buffer) {
    if (buffer.place != ON_HOST) {
        cuda_copy(buffer.mirror.block, buffer.data - GUARD_SIZE, with_guards(buffer));
        CU(cu.MemFree(buffer.data - GUARD_SIZE));
    }
    return buffer.mirror;
}

static inline void check_and_free(Placed buffer, size_t length, uint64_t seed) {
    Buffer found = fetched(buffer);
    VERIFY_AND_RELEASE(found, length, seed);
}

/* CUDA starts after MPI, which must not have started it. */
static inline void start_device_test(void) {
    start_test();
    CHECK(cuda_load());
    CU_EXPECT(cu.CtxGetCurrent(&(CUcontext){NULL}), CUDA_ERROR_NOT_INITIALIZED);
    cuda_use_device(0);
}

/* Programs reset their device before they leave MPI. */
static inline int finish_device_test(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    CU(cu.DevicePrimaryCtxReset(0));
    finish_test();
    CHECK_EQ(standin ? standin->misuses : 0, 0);
    return 0;
}

#endif
