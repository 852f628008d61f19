/* Virtual memory management: ranges of addresses, and physical memory that is mapped into them. */
#include "internal.h"

#include <fcntl.h>
#include <sys/stat.h>

#define GRANULE ((size_t)2 << 20)

struct physical {
    int file, device;
    size_t size;
    bool is_on_host, is_shareable, is_imported;
};

static uint64_t handle_of(struct physical physical) {
    return (uintptr_t)memcpy(zeroed(sizeof physical), &physical, sizeof physical);
}

static struct allocation *reservation_around(const char *start, size_t size) {
    for (struct allocation *it = allocations; it; it = it->next)
        if (it->kind == RESERVED && start >= it->start && start + size <= it->start + it->size)
            return it;
    return NULL;
}

static bool is_whole_mappings(const char *start, size_t size) {
    const char *at = start;
    for (struct allocation *it; at < start + size; at += it->size) {
        it = find(at);
        if (!it || it->kind != MAPPED || it->start != at) return false;
    }
    return at == start + size;
}

CUresult cuMemGetAllocationGranularity(size_t *granule,
                                       const struct cuda_physical_properties *properties,
                                       int option) {
    ENTER;
    REQUIRE(properties && (option == 0 || option == 1), INVALID_VALUE);
    *granule = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(void **start, size_t size, size_t alignment, void *hint,
                             uint64_t flags) {
    ENTER;
    (void)hint;
    REQUIRE(size > 0 && size % PAGE == 0 && !(alignment & (alignment - 1)) && !flags,
            INVALID_VALUE);
    char *room = find_room(size, alignment > GRANULE ? alignment : GRANULE);
    REQUIRE(room, OUT_OF_MEMORY);
    *start = record(RESERVED, room, size, NULL)->start;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(void *start, size_t size) {
    ENTER;
    struct allocation *range = reservation_around(start, size);
    REQUIRE(range && range->size == size, INVALID_VALUE);
    for (struct allocation *it = allocations; it; it = it->next)
        REQUIRE(it->reservation != range, INVALID_VALUE);
    release(range);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(uint64_t *handle, size_t size,
                     const struct cuda_physical_properties *properties, uint64_t flags) {
    ENTER;
    REQUIRE(size > 0 && size % GRANULE == 0 && !flags, INVALID_VALUE);
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    bool is_on_host = properties->location_type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
    REQUIRE(is_on_host || properties->location_type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    REQUIRE(properties->device >= 0 && properties->device < DEVICES, INVALID_DEVICE);
    int file;
    TRY(create_file(size, &file));
    bool is_shareable = properties->handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    *handle = handle_of(
        (struct physical){file, properties->device, size, is_on_host, is_shareable, false});
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(uint64_t *handle, void *address) {
    ENTER;
    const struct allocation *it = find(address);
    REQUIRE(it && it->kind == MAPPED, INVALID_VALUE);
    *handle = handle_of((struct physical){fcntl(it->file, F_DUPFD_CLOEXEC, 3), it->device, it->size,
                                          it->is_on_host, it->is_shareable, it->is_imported});
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(int *file, uint64_t handle, int type, uint64_t flags) {
    ENTER;
    const struct physical *physical = (struct physical *)handle;
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags && physical->is_shareable,
            INVALID_VALUE);
    REQUIRE(!(cuda_standin.refuse_ipc & REFUSE_EXPORT), NOT_SUPPORTED);
    REQUIRE((*file = dup(physical->file)) >= 0, OUT_OF_MEMORY);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(uint64_t *handle, void *file, int type) {
    ENTER;
    struct stat status;
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, INVALID_VALUE);
    REQUIRE(!fstat((intptr_t)file, &status) && status.st_size % GRANULE == PAGE, INVALID_VALUE);
    REQUIRE(!(cuda_standin.refuse_ipc & REFUSE_OPEN), MAP_FAILED);
    int own = fcntl((intptr_t)file, F_DUPFD_CLOEXEC, 3);
    *handle = handle_of((struct physical){own, 0, status.st_size - PAGE, false, false, true});
    cuda_standin.ipc_opens++;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(uint64_t handle) {
    ENTER;
    struct physical *physical = (struct physical *)handle;
    close(physical->file);
    free(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(void *start, size_t size, size_t offset, uint64_t handle, uint64_t flags) {
    ENTER;
    struct physical *physical = (struct physical *)handle;
    struct allocation *range = reservation_around(start, size);
    REQUIRE(range && !offset && !flags && size == physical->size, INVALID_VALUE);
    REQUIRE((uintptr_t)start % GRANULE == 0, INVALID_VALUE);
    for (size_t at = 0; at < size; at += GRANULE) REQUIRE(!find((char *)start + at), INVALID_VALUE);
    struct allocation *it = record(MAPPED, start, size, NULL);
    it->device = physical->device;
    it->is_on_host = physical->is_on_host;
    it->is_shareable = physical->is_shareable;
    it->is_imported = physical->is_imported;
    cuda_standin.open_handles += it->is_imported;
    it->file = fcntl(physical->file, F_DUPFD_CLOEXEC, 3);
    it->accessible = 0;
    it->reservation = range;
    return back(it, physical->file);
}

CUresult cuMemUnmap(void *start, size_t size) {
    ENTER;
    REQUIRE(is_whole_mappings(start, size), INVALID_VALUE);
    for (char *at = start; at < (char *)start + size;) {
        struct allocation *it = find(at);
        at += it->size;
        release(it);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(void *start, size_t size, const struct cuda_access *access, size_t count) {
    ENTER;
    REQUIRE(is_whole_mappings(start, size), INVALID_VALUE);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(access[i].device >= 0 && access[i].device < DEVICES, INVALID_DEVICE);
        REQUIRE(access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, NOT_SUPPORTED);
        for (char *at = start; at < (char *)start + size; at += find(at)->size)
            find(at)->accessible |= 1u << access[i].device;
    }
    return CUDA_SUCCESS;
}
