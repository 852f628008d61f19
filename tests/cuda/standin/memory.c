/* The table of allocations, and the devices' address space. That space is never accessible: the
 * bytes of an address are in a second range of the same size, where a file is mapped. */
#include "internal.h"

#define SPACE ((size_t)16 << 30)
#define UNBACKED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct allocation *allocations;
static char *space;

bool reserve_device_space(void) {
    space = mmap(NULL, 2 * SPACE, PROT_NONE, UNBACKED, -1, 0);
    return space != MAP_FAILED;
}

bool in_device_space(const void *address) { return (uintptr_t)address - (uintptr_t)space < SPACE; }

char *backing(const void *address) {
    return (char *)address + (in_device_space(address) ? SPACE : 0);
}

/* The lowest that fits, so a freed address comes back at once. */
char *find_room(size_t size, size_t alignment) {
    if (size > SPACE) return NULL;
    uintptr_t at = ROUND_UP((uintptr_t)space, alignment);
    for (struct allocation *it = allocations; it; it = it->next) {
        uintptr_t start = (uintptr_t)it->start;
        if (start >= at + size) break;
        if (start + it->size > at) at = ROUND_UP(start + it->size, alignment);
    }
    return in_device_space((char *)at + size - 1) ? (char *)at : NULL;
}

struct allocation *find(const void *address) {
    for (struct allocation *it = allocations; it; it = it->next)
        if (it->kind != RESERVED && (uintptr_t)address - (uintptr_t)it->start < it->size) return it;
    return NULL;
}

struct allocation *record(enum kind kind, char *start, size_t size, CUcontext context) {
    static uint64_t last_id;
    struct allocation **link = &allocations, *it = zeroed(sizeof *it);
    while (*link && (uintptr_t)(*link)->start <= (uintptr_t)start) link = &(*link)->next;
    *it = (struct allocation){.next = *link,
                              .kind = kind,
                              .start = start,
                              .size = size,
                              .id = ++last_id,
                              .context = context,
                              .device = context ? context->device : 0,
                              .file = -1,
                              .accessible = ~0u};
    return *link = it;
}

CUresult create_file(size_t size, int *file) {
    *file = memfd_create("stand-in device memory", MFD_CLOEXEC);
    REQUIRE(*file >= 0, OUT_OF_MEMORY);
    if (ftruncate(*file, PAGE + ROUND_UP(size, PAGE)) == 0) return CUDA_SUCCESS;
    close(*file);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Releases the allocation if it fails. */
CUresult back(struct allocation *it, int file) {
    int access = PROT_READ | PROT_WRITE;
    if (mmap(backing(it->start), it->size, access, MAP_SHARED | MAP_FIXED, file, PAGE) !=
        MAP_FAILED) {
        it->label = mmap(NULL, PAGE, access, MAP_SHARED, file, 0);
        if (it->label != MAP_FAILED) return CUDA_SUCCESS;
        it->label = NULL;
    }
    release(it);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

void release(struct allocation *it) {
    abandon_copies(it);
    struct allocation **link = &allocations;
    while (*link != it) link = &(*link)->next;
    *link = it->next;

    if (it->kind == PINNED) cuda_standin.pinned_bytes -= it->size;
    if (it->kind == PINNED || it->kind == MANAGED) munmap(it->start, it->size);
    if (in_device_space(it->start))
        mmap(backing(it->start), it->size, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0);
    if (it->label) {
        if (it->kind == PLAIN) it->label->freed = true;
        if (it->kind == POOLED && it->is_imported) it->label->imports--;
        if (it->is_imported) cuda_standin.open_handles--;
        munmap(it->label, PAGE);
    }
    if (it->file >= 0) close(it->file);
    free(it);
}

void release_memory_of(CUcontext context) {
    for (struct allocation *it = allocations; it;) {
        if (it->context == context) {
            release(it);
            it = allocations;
        } else {
            it = it->next;
        }
    }
}
