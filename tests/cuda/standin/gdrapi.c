/* A stand-in for gdrcopy, whose mappings are those of the stand-in driver's files. */
#include "internal.h"

#define GPU_PAGE ((uintptr_t)64 << 10)

struct pin {
    char *start;
    size_t size;
    bool is_mapped;
};

#pragma GCC visibility push(default)

void *gdr_open(void) { return cuda_standin.gdrcopy ? &cuda_standin : NULL; }

int gdr_pin_buffer(void *device, char *start, size_t size, uint64_t token, uint32_t space,
                   struct pin **pin) {
    if (!device || token || space || ((uintptr_t)start | size) % GPU_PAGE ||
        !in_device_space(start))
        return 22;
    *pin = zeroed(sizeof **pin);
    **pin = (struct pin){start, size, false};
    cuda_standin.gdrcopy_pins++;
    return 0;
}

int gdr_unpin_buffer(void *device, struct pin *pin) {
    if (!device || pin->is_mapped) abort();
    cuda_standin.gdrcopy_pins--;
    free(pin);
    return 0;
}

int gdr_get_info_v2(void *device, struct pin *pin, uint64_t info[]) {
    info[0] = (uintptr_t)pin->start;
    info[1] = pin->size;
    return !device;
}

int gdr_map(void *device, struct pin *pin, void **address, size_t size) {
    if (!device || pin->is_mapped || size != pin->size) return 22;
    pin->is_mapped = true;
    *address = backing(pin->start);
    return 0;
}

int gdr_unmap(void *device, struct pin *pin, void *address, size_t size) {
    if (!device || !pin->is_mapped || address != backing(pin->start) || size != pin->size) abort();
    pin->is_mapped = false;
    return 0;
}

static int copy(struct pin *pin, const char *mapped, char *to, const void *from, size_t size) {
    if (!pin->is_mapped || (size_t)(mapped - backing(pin->start)) > pin->size - size) abort();
    memcpy(to, from, size);
    if (cuda_standin.gdrcopy == WRONG_RESULT) to[size - 1] ^= 1;
    cuda_standin.gdrcopy_bytes += size;
    return 0;
}

int gdr_copy_to_mapping(struct pin *pin, char *to, const void *from, size_t size) {
    return copy(pin, to, to, from, size);
}

int gdr_copy_from_mapping(struct pin *pin, char *to, const void *from, size_t size) {
    return copy(pin, from, to, from, size);
}

#pragma GCC visibility pop
