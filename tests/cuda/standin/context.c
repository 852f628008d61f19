/* Devices, contexts, and each thread's stack of them. */
#include "internal.h"

#include <stdio.h>

#define CONTEXTS 32
#define DEEPEST 64

/* The primary ones come first. A destroyed context's handle goes to the next that is created. */
static struct cuda_context contexts[CONTEXTS];
static _Thread_local CUcontext stack[DEEPEST];
static _Thread_local int depth;

static bool is_device(int device) { return device >= 0 && device < DEVICES; }

static bool is_primary(CUcontext context) {
    return context >= contexts && context < contexts + DEVICES;
}

static CUresult check_handle(CUcontext context) {
    REQUIRE(context >= contexts && context < contexts + CONTEXTS, INVALID_CONTEXT);
    if (context->alive || is_primary(context)) return CUDA_SUCCESS;
    return misuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "a destroyed context");
}

CUresult current_context(CUcontext *context) {
    REQUIRE(depth > 0, INVALID_CONTEXT);
    *context = stack[depth - 1];
    REQUIRE((*context)->alive, CONTEXT_IS_DESTROYED);
    return (*context)->ruined;
}

static void tear_down(CUcontext context) {
    cuda_standin.blocking_calls++;
    await_context(context);
    destroy_streams_of(context);
    destroy_events_of(context);
    release_memory_of(context);
    context->alive = false;
    context->flags = 0;
    context->ruined = CUDA_SUCCESS;
}

CUresult cuDeviceGet(int *device, int ordinal) {
    ENTER;
    REQUIRE(is_device(ordinal), INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER;
    *count = DEVICES;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, int device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    snprintf(name, capacity, "stand-in %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int length, int device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    snprintf(text, length, "0000:E%d:00.0", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, int device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: *value = MAX_PITCH; return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: *value = 1; return CUDA_SUCCESS;
    }
    return refuse(CUDA_ERROR_INVALID_VALUE, "an attribute that the stand-in lacks");
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, int device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    *context = &contexts[device];
    (*context)->alive = true;
    (*context)->device = device;
    (*context)->references++;
    cuda_standin.primary_references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(int device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    REQUIRE(contexts[device].references > 0, INVALID_CONTEXT);
    cuda_standin.primary_references--;
    if (--contexts[device].references == 0) tear_down(&contexts[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(int device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    tear_down(&contexts[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    REQUIRE(flags && active, INVALID_VALUE);
    *flags = contexts[device].flags;
    *active = contexts[device].alive;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, int device) {
    ENTER;
    REQUIRE(is_device(device), INVALID_DEVICE);
    int slot = DEVICES;
    while (slot < CONTEXTS && contexts[slot].alive) slot++;
    REQUIRE(slot < CONTEXTS && depth < DEEPEST, OUT_OF_MEMORY);
    contexts[slot] = (struct cuda_context){.alive = true, .device = device, .flags = flags};
    *context = stack[depth++] = &contexts[slot];
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    ENTER;
    TRY(check_handle(context));
    REQUIRE(!is_primary(context), INVALID_CONTEXT);
    tear_down(context);
    if (depth > 0 && stack[depth - 1] == context) depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    ENTER;
    TRY(check_handle(context));
    if (depth == DEEPEST) return misuse(CUDA_ERROR_OUT_OF_MEMORY, "pushes without pops");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    ENTER;
    REQUIRE(depth > 0, INVALID_CONTEXT);
    depth--;
    if (context) *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    ENTER;
    if (context) TRY(check_handle(context));
    if (depth > 0) depth--;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER;
    *context = depth > 0 ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(int *device) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    *flags = context->flags;
    return CUDA_SUCCESS;
}

/* It does not wait for the copies that have begun. */
CUresult cuCtxSetFlags(unsigned flags) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(cuda_standin.version >= 12010, NOT_SUPPORTED);
    for (CUstream it = streams; it; it = it->next)
        if (it->context == context && it->origin == LEGACY && it->first)
            misuse(CUDA_SUCCESS, "flags are set while the default stream is busy");
    cuda_standin.flag_changes++;
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    TRY(check_capture_allows());
    cuda_standin.blocking_calls++;
    await_context(context);
    return context->ruined;
}
