/* Virtual memory management: ranges of addresses, and physical memory that is mapped into them. */
#include "internal.h"

#define GRANULE ((size_t)2 << 20)

struct physical {
    int file, device;
    size_t size;
    bool is_on_host;
};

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
    struct physical *made = zeroed(sizeof *made);
    *made = (struct physical){file, properties->device, size, is_on_host};
    *handle = (uintptr_t)made;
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
