/* Loads libcuda.so.1, real or stand-in, and does the everyday things with it. It needs neither a
 * toolkit nor Tagwire, and several files of one program may include it. */
#ifndef CUDA_DRIVER_H
#define CUDA_DRIVER_H

#include "api.h"
#include "standin/controls.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define CUDA_MEMBER(name, suffix, parameters) CUresult(*name) parameters;
struct cuda_functions {
    CUDA_FUNCTIONS(CUDA_MEMBER)
};

/* cuMemAlloc_v2 is cu.MemAlloc. */
__attribute__((weak)) struct cuda_functions cu;
/* Null on a real driver. */
__attribute__((weak)) struct standin *standin;

static inline void cuda_expect(CUresult got, CUresult wanted, const char *call, const char *file,
                               int line) {
    const char *name = NULL;
    if (got == wanted) return;
    cu.GetErrorName(got, &name);
    fprintf(stderr, "%s:%d: %s gave %d (%s), not %d\n", file, line, call, got, name ? name : "?",
            wanted);
    _exit(1);
}

/* These end the process on any other result. */
#define CU_EXPECT(call, wanted) cuda_expect(call, wanted, #call, __FILE__, __LINE__)
#define CU(call) cuda_expect(call, CUDA_SUCCESS, #call, __FILE__, __LINE__)

/* False where there is no driver, or one that lacks a function. It does not start CUDA. */
static inline bool cuda_load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) return false;
#define CUDA_LOOK_UP(name, suffix, parameters) \
    if (!(cu.name = dlsym(library, "cu" #name #suffix))) return false;
    CUDA_FUNCTIONS(CUDA_LOOK_UP)
    standin = dlsym(library, "cuda_standin");
    return true;
}

/* Starts CUDA, and makes a device's primary context current on this thread. */
static inline CUcontext cuda_use_device(int ordinal) {
    int device;
    CUcontext context;
    if (!cu.IpcCloseMemHandle && !cuda_load()) {
        fprintf(stderr, "no usable CUDA driver: %s\n", dlerror());
        _exit(1);
    }
    CU(cu.Init(0));
    CU(cu.DeviceGet(&device, ordinal));
    CU(cu.DevicePrimaryCtxRetain(&context, device));
    CU(cu.CtxSetCurrent(context));
    return context;
}

static inline void *cuda_allocate(size_t length) {
    void *start;
    CU(cu.MemAlloc(&start, length ? length : 1));
    return start;
}

static inline void *cuda_allocate_managed(size_t length) {
    void *start;
    CU(cu.MemAllocManaged(&start, length ? length : 1, CU_MEM_ATTACH_GLOBAL));
    return start;
}

static inline void *cuda_allocate_pinned(size_t length) {
    void *start;
    CU(cu.MemHostAlloc(&start, length ? length : 1, CU_MEMHOSTALLOC_PORTABLE));
    return start;
}

/* Between any two kinds of memory, on the default stream. The bytes are there on return. */
static inline void cuda_copy(void *to, const void *from, size_t length) {
    if (!length) return;
    CU(cu.Memcpy(to, from, length));
    CU(cu.StreamSynchronize(NULL));
}

#endif
