/* What the driver tells about an address. */
#include "internal.h"

static CUresult describe(const struct allocation *it, int attribute, void *into) {
    const struct allocation *range = it->reservation ? it->reservation : it;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)into = it->context; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)into = !it->size ? 0
                            : it->kind == PINNED || it->kind == REGISTERED || it->is_on_host
                                ? CU_MEMORYTYPE_HOST
                                : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: *(unsigned *)into = it->sync_memops; break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(uint64_t *)into = it->id; break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)into = it->kind == MANAGED; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)into = it->is_on_host ? -1 : it->device;
        break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(unsigned *)into = it->size && it->kind == PLAIN;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(void **)into = range->start; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)into = range->size; break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: *(uint64_t *)into = it->is_shareable; break;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        *(unsigned *)into = it->accessible ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : 0;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: *(CUmemoryPool *)into = it->pool; break;
    default: return refuse(CUDA_ERROR_INVALID_VALUE, "an attribute that the stand-in lacks");
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, const int *attributes, void **values,
                                const void *address) {
    static const struct allocation unknown;
    cuda_standin.pointer_queries++;
    ENTER;
    REQUIRE(!cuda_standin.refuse_queries, UNKNOWN);
    REQUIRE(count > 0 && attributes && values, INVALID_VALUE);
    const struct allocation *it = find(address);
    for (unsigned i = 0; i < count; i++)
        TRY(describe(it ? it : &unknown, attributes[i], values[i]));
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, int attribute, const void *address) {
    ENTER;
    take_exclusive_lock();
    struct allocation *it = find(address);
    REQUIRE(it && value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, INVALID_VALUE);
    REQUIRE(it->kind != MAPPED, NOT_SUPPORTED);
    REQUIRE(it->kind != POOLED || !cuda_standin.refuse_pool_attribute, NOT_SUPPORTED);
    it->sync_memops = *(const unsigned *)value;
    struct allocation range = *it;
    if (range.sync_memops) await_synchronous_copies(&range);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(void **start, size_t *size, const void *address) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    const struct allocation *it = find(address);
    REQUIRE(it, NOT_FOUND);
    if (start) *start = it->start;
    if (size) *size = it->size;
    return CUDA_SUCCESS;
}
