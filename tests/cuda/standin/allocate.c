/* Allocating and freeing device, pool, managed and pinned memory. Freeing waits for the device. */
#include "internal.h"

static CUresult prepare(void **start, size_t size, CUcontext *context) {
    TRY(current_context(context));
    REQUIRE(start && size > 0, INVALID_VALUE);
    return check_capture_allows();
}

CUresult allocate_on_device(void **start, size_t size, enum kind kind, CUcontext context) {
    int file;
    char *room = find_room(size, PAGE);
    REQUIRE(room, OUT_OF_MEMORY);
    TRY(create_file(size, &file));
    struct allocation *it = record(kind, room, size, kind == POOLED ? NULL : context);
    it->device = context->device;
    it->file = file;
    TRY(back(it, file));
    *it->label = (struct label){getpid(), it->device, it->id, room, size, false, 0};
    /* New memory is not cleared. */
    memset(backing(room), 0xa5, size < PAGE ? size : PAGE);
    *start = room;
    return CUDA_SUCCESS;
}

static CUresult allocate_on_host(void **start, size_t size, enum kind kind, CUcontext context) {
    char *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(room != MAP_FAILED, OUT_OF_MEMORY);
    *start = record(kind, room, size, context)->start;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(void **start, size_t size) {
    ENTER;
    CUcontext context;
    TRY(prepare(start, size, &context));
    return allocate_on_device(start, size, PLAIN, context);
}

CUresult cuMemAllocAsync(void **start, size_t size, CUstream stream) {
    ENTER;
    TRY(resolve_stream(&stream));
    REQUIRE(start && size > 0, INVALID_VALUE);
    return allocate_on_device(start, size, POOLED, stream->context);
}

CUresult cuMemAllocManaged(void **start, size_t size, unsigned flags) {
    ENTER;
    CUcontext context;
    TRY(prepare(start, size, &context));
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL, INVALID_VALUE);
    return allocate_on_host(start, size, MANAGED, context);
}

CUresult cuMemHostAlloc(void **start, size_t size, unsigned flags) {
    ENTER;
    CUcontext context;
    TRY(prepare(start, size, &context));
    REQUIRE(flags < 8, INVALID_VALUE);
    take_exclusive_lock();
    REQUIRE(!cuda_standin.refuse_pinned, OUT_OF_MEMORY);
    TRY(allocate_on_host(start, size, PINNED, context));
    raise_count(&cuda_standin.pinned_bytes, size, &cuda_standin.most_pinned_bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *start, size_t size, unsigned flags) {
    ENTER;
    CUcontext context;
    TRY(prepare(&start, size, &context));
    REQUIRE(flags < 16 && !in_device_space(start) && !find(start), INVALID_VALUE);
    record(REGISTERED, start, size, context);
    return CUDA_SUCCESS;
}

/* `kinds` has a bit for each kind that the call frees. */
static CUresult free_one_of(unsigned kinds, void *start) {
    CUcontext context;
    TRY(current_context(&context));
    TRY(check_capture_allows());
    struct allocation *it = find(start);
    REQUIRE(it && it->start == start && kinds >> it->kind & 1, INVALID_VALUE);
    if (it->kind == POOLED && !it->is_imported && it->label->imports)
        misuse(CUDA_SUCCESS, "a pool's allocation is freed before its import");
    if (it->kind != POOLED) {
        uint64_t id = it->id;
        cuda_standin.blocking_calls++;
        await_context(it->kind == PLAIN ? it->context : NULL);
        it = find(start);
        if (!it || it->id != id) return misuse(CUDA_ERROR_INVALID_VALUE, "two frees at once");
    }
    release(it);
    return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(void *start) {
    ENTER;
    return free_one_of(1 << PLAIN | 1 << POOLED | 1 << MANAGED, start);
}

CUresult cuMemFreeHost(void *start) {
    ENTER;
    return free_one_of(1 << PINNED, start);
}

CUresult cuMemHostUnregister(void *start) {
    ENTER;
    return free_one_of(1 << REGISTERED, start);
}
