/* Memory pools of the program's own, and their allocations in other processes. A pool's descriptor
 * is a file that holds its owner's process id. */
#include "internal.h"

#include <stdio.h>

struct cuda_pool {
    pid_t owner;
    bool is_shareable, is_accessible;
};

union pointer {
    struct cuda_pool_pointer opaque;
    struct {
        uint64_t id;
        int file;
    };
};

CUresult cuMemPoolCreate(CUmemoryPool *pool, const struct cuda_pool_properties *properties) {
    ENTER;
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    *pool = zeroed(sizeof **pool);
    **pool = (struct cuda_pool){
        getpid(), properties->handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, true};
    return CUDA_SUCCESS;
}

/* Its allocations may outlive it, and keep its address as their pool's handle. */
CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER;
    cuda_standin.open_handles -= pool->owner != getpid();
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const struct cuda_access *access, size_t count) {
    ENTER;
    REQUIRE(count == 1 && access->location_type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    pool->is_accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(void **start, size_t size, CUmemoryPool pool, CUstream stream) {
    ENTER;
    TRY(resolve_stream(&stream));
    REQUIRE(size > 0 && pool->owner == getpid(), INVALID_VALUE);
    TRY(allocate_on_device(start, size, POOLED, stream->context));
    find(*start)->pool = pool;
    find(*start)->is_shareable = pool->is_shareable;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(int *file, CUmemoryPool pool, int type, uint64_t flags) {
    ENTER;
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags && pool->is_shareable,
            INVALID_VALUE);
    REQUIRE(!(cuda_standin.refuse_ipc & REFUSE_EXPORT), NOT_SUPPORTED);
    REQUIRE((*file = memfd_create("stand-in pool", 0)) >= 0, OUT_OF_MEMORY);
    REQUIRE(write(*file, &pool->owner, sizeof pool->owner) > 0, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *file, int type,
                                            uint64_t flags) {
    ENTER;
    pid_t owner;
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags, INVALID_VALUE);
    REQUIRE(pread((intptr_t)file, &owner, sizeof owner, 0) == sizeof owner, INVALID_VALUE);
    REQUIRE(!(cuda_standin.refuse_ipc & REFUSE_OPEN), MAP_FAILED);
    *pool = zeroed(sizeof **pool);
    (*pool)->owner = owner;
    cuda_standin.ipc_opens++;
    cuda_standin.open_handles++;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(struct cuda_pool_pointer *opaque, void *start) {
    ENTER;
    const struct allocation *it = find(start);
    REQUIRE(it && it->pool && it->is_shareable && it->start == start, INVALID_VALUE);
    *opaque = (union pointer){.id = it->id, .file = it->file}.opaque;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(void **start, CUmemoryPool pool, struct cuda_pool_pointer *opaque) {
    ENTER;
    union pointer pointer = {*opaque};
    struct label label;
    int file;
    for (struct allocation *it = allocations; it; it = it->next)
        if (it->kind == POOLED && it->is_imported && it->label->exporter == pool->owner &&
            it->label->id == pointer.id)
            return misuse(CUDA_ERROR_ALREADY_MAPPED, "a pool's allocation is imported twice");
    TRY(open_file_of(pool->owner, pointer.file, &file));
    bool is_found = pread(file, &label, sizeof label, 0) == sizeof label && label.id == pointer.id;
    if (!is_found) close(file);
    REQUIRE(is_found, INVALID_VALUE);
    struct allocation *it = record(POOLED, find_room(label.size, PAGE), label.size, NULL);
    it->file = file;
    it->accessible = pool->is_accessible;
    TRY(back(it, file));
    it->is_imported = true;
    it->label->imports++;
    cuda_standin.open_handles++;
    *start = it->start;
    return CUDA_SUCCESS;
}
