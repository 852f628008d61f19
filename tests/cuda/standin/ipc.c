/* Handles that share device memory between processes. One names the exporter's descriptor of the
 * allocation's file, which the importer opens through /proc. */
#include "internal.h"

#include <fcntl.h>
#include <stdio.h>

#define MAGIC UINT64_C(0x6e692d646e617473)

union handle {
    CUipcMemHandle opaque;
    struct {
        uint64_t magic, id;
        pid_t exporter;
        int file;
    };
};

CUresult cuIpcGetMemHandle(CUipcMemHandle *opaque, const void *start) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(!(cuda_standin.refuse_ipc & REFUSE_EXPORT), NOT_SUPPORTED);
    const struct allocation *it = find(start);
    REQUIRE(it && it->kind == PLAIN && it->start == start, INVALID_VALUE);
    REQUIRE(it->context == context, INVALID_CONTEXT);
    union handle handle = {0};
    handle.magic = MAGIC;
    handle.id = it->id;
    handle.exporter = getpid();
    handle.file = it->file;
    *opaque = handle.opaque;
    return CUDA_SUCCESS;
}

static CUresult check_against_open_handles(const struct label *new, CUcontext context) {
    for (struct allocation *it = allocations; it; it = it->next) {
        const struct label *old = it->label;
        if (it->kind != IMPORTED || old->exporter != new->exporter) continue;
        if (old->device == new->device && it->context->device == context->device)
            REQUIRE(it->context == context, INVALID_CONTEXT);
        bool overlaps = old->start < new->start + new->size && new->start < old->start + old->size;
        if (it->context == context)
            REQUIRE(!overlaps && !(cuda_standin.refuse_ipc & REFUSE_SECOND), ALREADY_MAPPED);
    }
    return CUDA_SUCCESS;
}

static CUresult import(void **start, const union handle *handle, int file, CUcontext context) {
    struct label label;
    REQUIRE(pread(file, &label, sizeof label, 0) == sizeof label, INVALID_HANDLE);
    REQUIRE(label.exporter == handle->exporter && label.id == handle->id && !label.freed,
            INVALID_HANDLE);
    if (cuda_standin.refuse_ipc & REFUSE_OTHER_DEVICE)
        REQUIRE(label.device == context->device, PEER_ACCESS_UNSUPPORTED);
    TRY(check_against_open_handles(&label, context));
    char *room = find_room(label.size, PAGE);
    REQUIRE(room, MAP_FAILED);
    struct allocation *it = record(IMPORTED, room, label.size, context);
    it->device = label.device;
    it->references = 1;
    it->is_imported = true;
    TRY(back(it, file));
    cuda_standin.ipc_opens++;
    raise_count(&cuda_standin.open_handles, 1, &cuda_standin.most_open_handles);
    *start = room;
    return CUDA_SUCCESS;
}

CUresult open_file_of(pid_t exporter, int number, int *file) {
    /* The number may by now be another file's. */
    char path[64], target[64] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", exporter, number);
    REQUIRE(readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:stand-in"),
            INVALID_HANDLE);
    REQUIRE((*file = open(path, O_RDWR | O_CLOEXEC)) >= 0, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(void **start, CUipcMemHandle opaque, unsigned flags) {
    ENTER;
    CUcontext context;
    union handle handle = {opaque};
    TRY(current_context(&context));
    TRY(check_capture_allows());
    REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(handle.magic == MAGIC, INVALID_HANDLE);
    REQUIRE(handle.exporter != getpid(), INVALID_CONTEXT);
    REQUIRE(!(cuda_standin.refuse_ipc & REFUSE_OPEN), MAP_FAILED);
    for (struct allocation *it = allocations; it; it = it->next)
        if (it->kind == IMPORTED && it->context == context &&
            it->label->exporter == handle.exporter && it->label->id == handle.id) {
            it->references++;
            *start = it->start;
            return CUDA_SUCCESS;
        }

    int file;
    take_exclusive_lock();
    TRY(open_file_of(handle.exporter, handle.file, &file));
    CUresult result = import(start, &handle, file, context);
    close(file);
    return result;
}

/* Like a free, it waits for the device. */
CUresult cuIpcCloseMemHandle(void *start) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    TRY(check_capture_allows());
    struct allocation *it = find(start);
    REQUIRE(it && it->kind == IMPORTED && it->start == start, INVALID_VALUE);
    REQUIRE(it->context == context, INVALID_CONTEXT);
    if (it->references == 1) {
        uint64_t id = it->id;
        cuda_standin.blocking_calls += started_here;
        await_context(context);
        it = find(start);
        if (!it || it->id != id)
            return misuse(CUDA_ERROR_INVALID_VALUE, "the mapping went away while it was closed");
    }
    if (--it->references == 0) release(it);
    return CUDA_SUCCESS;
}

/* The dma-buf is the allocation's file, and begins at the descriptor's position. */
CUresult cuMemGetHandleForAddressRange(int *file, char *start, size_t size, int type,
                                       uint64_t flags) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(cuda_standin.has_dma_buf, NOT_SUPPORTED);
    const struct allocation *it = find(start);
    REQUIRE(type == 1 && !flags && ((uintptr_t)start | size) % PAGE == 0, INVALID_VALUE);
    REQUIRE(it && it->kind == PLAIN && start + size <= it->start + ROUND_UP(it->size, PAGE),
            INVALID_VALUE);
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", it->file);
    REQUIRE((*file = open(path, O_RDWR | O_CLOEXEC)) >= 0, OUT_OF_MEMORY);
    lseek(*file, PAGE + (start - it->start), SEEK_SET);
    return CUDA_SUCCESS;
}
