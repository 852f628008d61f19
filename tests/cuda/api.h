/* The part of the CUDA driver's binary interface that Tagwire and its tests use. A device address
 * is declared as a pointer, which a 64-bit ABI passes as it does the driver's integer. */
#ifndef CUDA_API_H
#define CUDA_API_H

#include <stddef.h>
#include <stdint.h>

_Static_assert(sizeof(void *) == 8, "device addresses are declared as pointers");

#define CUDA_ERRORS(X)                 \
    X(INVALID_VALUE, 1)                \
    X(OUT_OF_MEMORY, 2)                \
    X(NOT_INITIALIZED, 3)              \
    X(INVALID_DEVICE, 101)             \
    X(INVALID_CONTEXT, 201)            \
    X(MAP_FAILED, 205)                 \
    X(ALREADY_MAPPED, 208)             \
    X(PEER_ACCESS_UNSUPPORTED, 217)    \
    X(INVALID_PTX, 218)                \
    X(JIT_COMPILER_NOT_FOUND, 221)     \
    X(INVALID_HANDLE, 400)             \
    X(ILLEGAL_STATE, 401)              \
    X(NOT_FOUND, 500)                  \
    X(NOT_READY, 600)                  \
    X(ILLEGAL_ADDRESS, 700)            \
    X(CONTEXT_IS_DESTROYED, 709)       \
    X(NOT_PERMITTED, 800)              \
    X(NOT_SUPPORTED, 801)              \
    X(STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(STREAM_CAPTURE_INVALIDATED, 901) \
    X(STREAM_CAPTURE_IMPLICIT, 906)    \
    X(CAPTURED_EVENT, 907)             \
    X(UNKNOWN, 999)

#define CUDA_ERROR_CONSTANT(name, number) CUDA_ERROR_##name = number,
typedef enum { CUDA_SUCCESS, CUDA_ERRORS(CUDA_ERROR_CONSTANT) } CUresult;

enum {
    CU_MEMORYTYPE_HOST = 1,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEMORYTYPE_UNIFIED = 4,

    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES = 14,
    CU_POINTER_ATTRIBUTE_ACCESS_FLAGS = 16,
    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,

    CU_DEVICE_ATTRIBUTE_MAX_PITCH = 11,
    CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83,
    CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 89,
    CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102,
    CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,

    CU_CTX_SCHED_YIELD = 2,
    CU_CTX_SYNC_MEMOPS = 0x80,

    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
    CU_STREAM_CAPTURE_STATUS_INVALIDATED = 2,
    CU_EVENT_DISABLE_TIMING = 2,

    CU_MEMHOSTALLOC_PORTABLE = 1,
    CU_MEM_ATTACH_GLOBAL = 1,
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR = 1,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
    CU_MEM_LOCATION_TYPE_HOST_NUMA = 3,
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
};

typedef struct cuda_context *CUcontext;
typedef struct cuda_stream *CUstream;
typedef struct cuda_event *CUevent;
typedef struct cuda_graph *CUgraph;
typedef struct cuda_pool *CUmemoryPool;
/* It stands for a module's function too. */
typedef struct cuda_module *CUmodule;

#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct {
    char bytes[64];
} CUipcMemHandle;

struct cuda_copy_side {
    size_t x, y;
    int type;
    void *host, *device, *array;
    size_t pitch;
};

struct cuda_copy_2d {
    struct cuda_copy_side from, to;
    size_t width, height;
};

struct cuda_physical_properties {
    int type, handle_types, location_type, device;
    uint64_t unused[2];
};

struct cuda_pool_properties {
    int type, handle_types, location_type, device;
    uint64_t unused[9];
};

struct cuda_pool_pointer {
    char bytes[64];
};

struct cuda_access {
    int location_type, device, flags;
};

/* Each function's name, the suffix of its symbol, and its parameters. */
#define CUDA_FUNCTIONS(X)                                                                        \
    X(Init, , (unsigned))                                                                        \
    X(DriverGetVersion, , (int *))                                                               \
    X(GetErrorName, , (CUresult, const char **))                                                 \
    X(DeviceGet, , (int *, int))                                                                 \
    X(DeviceGetCount, , (int *))                                                                 \
    X(DeviceGetName, , (char *, int, int))                                                       \
    X(DeviceGetPCIBusId, , (char *, int, int))                                                   \
    X(DeviceGetAttribute, , (int *, int, int))                                                   \
    X(DevicePrimaryCtxRetain, , (CUcontext *, int))                                              \
    X(DevicePrimaryCtxRelease, _v2, (int))                                                       \
    X(DevicePrimaryCtxReset, _v2, (int))                                                         \
    X(DevicePrimaryCtxGetState, , (int, unsigned *, int *))                                      \
    X(CtxCreate, _v2, (CUcontext *, unsigned, int))                                              \
    X(CtxDestroy, _v2, (CUcontext))                                                              \
    X(CtxPushCurrent, _v2, (CUcontext))                                                          \
    X(CtxPopCurrent, _v2, (CUcontext *))                                                         \
    X(CtxSetCurrent, , (CUcontext))                                                              \
    X(CtxGetCurrent, , (CUcontext *))                                                            \
    X(CtxGetDevice, , (int *))                                                                   \
    X(CtxGetFlags, , (unsigned *))                                                               \
    X(CtxSynchronize, , (void))                                                                  \
    X(MemAlloc, _v2, (void **, size_t))                                                          \
    X(MemAllocManaged, , (void **, size_t, unsigned))                                            \
    X(MemAllocAsync, , (void **, size_t, CUstream))                                              \
    X(MemFree, _v2, (void *))                                                                    \
    X(MemHostAlloc, , (void **, size_t, unsigned))                                               \
    X(MemFreeHost, , (void *))                                                                   \
    X(MemHostRegister, _v2, (void *, size_t, unsigned))                                          \
    X(MemHostUnregister, , (void *))                                                             \
    X(MemGetAllocationGranularity, , (size_t *, const struct cuda_physical_properties *, int))   \
    X(MemAddressReserve, , (void **, size_t, size_t, void *, uint64_t))                          \
    X(MemAddressFree, , (void *, size_t))                                                        \
    X(MemCreate, , (uint64_t *, size_t, const struct cuda_physical_properties *, uint64_t))      \
    X(MemRelease, , (uint64_t))                                                                  \
    X(MemMap, , (void *, size_t, size_t, uint64_t, uint64_t))                                    \
    X(MemUnmap, , (void *, size_t))                                                              \
    X(MemSetAccess, , (void *, size_t, const struct cuda_access *, size_t))                      \
    X(MemRetainAllocationHandle, , (uint64_t *, void *))                                         \
    X(MemExportToShareableHandle, , (int *, uint64_t, int, uint64_t))                            \
    X(MemImportFromShareableHandle, , (uint64_t *, void *, int))                                 \
    X(MemPoolCreate, , (CUmemoryPool *, const struct cuda_pool_properties *))                    \
    X(MemPoolDestroy, , (CUmemoryPool))                                                          \
    X(MemPoolSetAccess, , (CUmemoryPool, const struct cuda_access *, size_t))                    \
    X(MemAllocFromPoolAsync, , (void **, size_t, CUmemoryPool, CUstream))                        \
    X(MemPoolExportToShareableHandle, , (int *, CUmemoryPool, int, uint64_t))                    \
    X(MemPoolImportFromShareableHandle, , (CUmemoryPool *, void *, int, uint64_t))               \
    X(MemPoolExportPointer, , (struct cuda_pool_pointer *, void *))                              \
    X(MemPoolImportPointer, , (void **, CUmemoryPool, struct cuda_pool_pointer *))               \
    X(MemGetAddressRange, _v2, (void **, size_t *, const void *))                                \
    X(PointerGetAttributes, , (unsigned, const int *, void **, const void *))                    \
    X(PointerSetAttribute, , (const void *, int, const void *))                                  \
    X(Memcpy, , (void *, const void *, size_t))                                                  \
    X(Memcpy_ptds, , (void *, const void *, size_t))                                             \
    X(MemcpyAsync, , (void *, const void *, size_t, CUstream))                                   \
    X(Memcpy2DAsync, _v2, (const struct cuda_copy_2d *, CUstream))                               \
    X(StreamCreate, , (CUstream *, unsigned))                                                    \
    X(StreamCreateWithPriority, , (CUstream *, unsigned, int))                                   \
    X(StreamDestroy, _v2, (CUstream))                                                            \
    X(StreamGetCtx, , (CUstream, CUcontext *))                                                   \
    X(StreamQuery, , (CUstream))                                                                 \
    X(StreamSynchronize, , (CUstream))                                                           \
    X(LaunchHostFunc, , (CUstream, void (*)(void *), void *))                                    \
    X(StreamBeginCapture, _v2, (CUstream, int))                                                  \
    X(StreamEndCapture, , (CUstream, CUgraph *))                                                 \
    X(StreamIsCapturing, , (CUstream, int *))                                                    \
    X(ThreadExchangeStreamCaptureMode, , (int *))                                                \
    X(GraphDestroy, , (CUgraph))                                                                 \
    X(EventCreate, , (CUevent *, unsigned))                                                      \
    X(EventRecord, , (CUevent, CUstream))                                                        \
    X(EventQuery, , (CUevent))                                                                   \
    X(EventDestroy, _v2, (CUevent))                                                              \
    X(ModuleLoadData, , (CUmodule *, const char *))                                              \
    X(ModuleGetFunction, , (CUmodule *, CUmodule, const char *))                                 \
    X(ModuleUnload, , (CUmodule))                                                                \
    X(LaunchKernel, ,                                                                            \
      (CUmodule, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, \
       void **, void **))                                                                        \
    X(IpcGetMemHandle, , (CUipcMemHandle *, const void *))                                       \
    X(IpcOpenMemHandle, _v2, (void **, CUipcMemHandle, unsigned))                                \
    X(IpcCloseMemHandle, , (void *))

#endif
