/* Buffers of every kind of memory, between guards of zeros. */
#ifndef BUFFERS_H
#define BUFFERS_H

#include "rma.h"
#include "driver.h"

#define GUARD 256

/* MAPPED is from virtual memory management, with a separate mapping for each granule. The
 * SHARED kinds may be exported by descriptor. */
enum kind { PAGEABLE, PINNED, DEVICE, MANAGED, POOLED, SHARED_POOLED, MAPPED, SHARED_MAPPED };

struct buffer {
    enum kind kind;
    unsigned char *start;
    size_t length, mapped;
};

static inline unsigned char *map_granules_at(int location, int handle_types, size_t length,
                                             size_t *mapped) {
    struct cuda_physical_properties where = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .handle_types = handle_types,
                                             .location_type = location};
    size_t granule;
    void *start;
    CU(cu.CtxGetDevice(&where.device));
    CU(cu.MemGetAllocationGranularity(&granule, &where, 0));
    *mapped = (length + granule - 1) / granule * granule;
    CU(cu.MemAddressReserve(&start, *mapped, 0, NULL, 0));
    for (size_t at = 0; at < *mapped; at += granule) {
        uint64_t physical;
        CU(cu.MemCreate(&physical, granule, &where, 0));
        CU(cu.MemMap((char *)start + at, granule, 0, physical, 0));
        CU(cu.MemRelease(physical));
    }
    struct cuda_access access = {CU_MEM_LOCATION_TYPE_DEVICE, where.device,
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CU(cu.MemSetAccess(start, *mapped, &access, 1));
    return start;
}

static inline unsigned char *map_granules(size_t length, size_t *mapped) {
    return map_granules_at(CU_MEM_LOCATION_TYPE_DEVICE, 0, length, mapped);
}

static inline unsigned char *allocate_from_pool(size_t length) {
    void *start;
    CU(cu.MemAllocAsync(&start, length, NULL));
    CU(cu.StreamSynchronize(NULL));
    return start;
}

static inline unsigned char *allocate_from_shared_pool(size_t length) {
    static CUmemoryPool pool;
    struct cuda_pool_properties properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                              CU_MEM_LOCATION_TYPE_DEVICE,
                                              0,
                                              {0}};
    void *start;
    if (!pool) CU(cu.MemPoolCreate(&pool, &properties));
    CU(cu.MemAllocFromPoolAsync(&start, length, pool, NULL));
    CU(cu.StreamSynchronize(NULL));
    return start;
}

/* Host memory takes no driver. */
static inline void copy_as(enum kind kind, void *to, const void *from, size_t length) {
    if (kind == PAGEABLE || kind == PINNED)
        memcpy(to, from, length);
    else
        cuda_copy(to, from, length);
}

static inline struct buffer holding(enum kind kind, const void *bytes, size_t length) {
    size_t whole = length + 2 * GUARD, mapped = 0;
    unsigned char *base =
        kind == PAGEABLE  ? blank(whole)
        : kind == PINNED  ? cuda_allocate_pinned(whole)
        : kind == DEVICE  ? cuda_allocate(whole)
        : kind == MANAGED ? cuda_allocate_managed(whole)
        : kind == POOLED  ? allocate_from_pool(whole)
        : kind == SHARED_POOLED
            ? allocate_from_shared_pool(whole)
            : map_granules_at(CU_MEM_LOCATION_TYPE_DEVICE, kind == SHARED_MAPPED, whole, &mapped);
    unsigned char *image = blank(whole);
    if (bytes) memcpy(image + GUARD, bytes, length);
    copy_as(kind, base, image, whole);
    free(image);
    return (struct buffer){kind, base + GUARD, length, mapped};
}

static inline struct buffer zeroed(enum kind kind, size_t length) {
    return holding(kind, NULL, length);
}

static inline struct buffer filled(enum kind kind, uint64_t tag, size_t length) {
    unsigned char *bytes = pattern(tag, length);
    struct buffer it = holding(kind, bytes, length);
    free(bytes);
    return it;
}

static inline void discard(struct buffer it) {
    unsigned char *base = it.start - GUARD;
    if (it.kind == PAGEABLE) {
        free(base);
    } else if (it.kind >= MAPPED) {
        CU(cu.MemUnmap(base, it.mapped));
        CU(cu.MemAddressFree(base, it.mapped));
    } else {
        CU(it.kind == PINNED ? cu.MemFreeHost(base) : cu.MemFree(base));
    }
}

/* A copy for the caller to free. The guards must be whole. */
static inline unsigned char *contents(struct buffer it) {
    unsigned char *bytes = blank(it.length + 2 * GUARD);
    copy_as(it.kind, bytes, it.start - GUARD, it.length + 2 * GUARD);
    CHECK(is_blank(bytes, GUARD) && is_blank(bytes + GUARD + it.length, GUARD));
    return memmove(bytes, bytes + GUARD, it.length);
}

static inline void check_bytes(struct buffer it, const void *wanted) {
    unsigned char *bytes = contents(it);
    if (memcmp(bytes, wanted, it.length))
        for (size_t at = 0; at < it.length; at++)
            if (bytes[at] != ((const unsigned char *)wanted)[at])
                FAIL("kind %d: byte %zu of %zu is wrong", it.kind, at, it.length);
    free(bytes);
}

/* The buffer has a pattern of this length, and then zeros. */
static inline void check_start(struct buffer it, uint64_t tag, size_t length) {
    unsigned char *bytes = contents(it);
    check_pattern(bytes, tag, length);
    CHECK(is_blank(bytes + length, it.length - length));
    free(bytes);
}

static inline void check_buffer(struct buffer it, uint64_t tag) { check_start(it, tag, it.length); }

#define WHOLE(buffer, ...) DATA(.start = (buffer).start, .length = (buffer).length, __VA_ARGS__)

#endif
