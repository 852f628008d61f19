/* An accelerator component for Open MPI 5 that stands in for ROCm's. Its memory faults at any load
 * or store, and only its own copies reach the bytes, which lie in a second mapping. */
#include "opal_config.h"

#include "opal/constants.h"
#include "opal/mca/accelerator/accelerator.h"

#include <string.h>
#include <sys/mman.h>

enum { BYTES = 256 << 20 };

static char *device, *contents;
static size_t used;

static int check_address(const void *pointer, int *id, uint64_t *flags) {
    *id = 0, *flags = 0;
    return (uintptr_t)pointer - (uintptr_t)device < BYTES;
}

static void *reach(const void *pointer) {
    bool is_device = check_address(pointer, &(int){0}, &(uint64_t){0});
    return is_device ? contents + ((const char *)pointer - device) : (void *)pointer;
}

static int copy(int to_id, int from_id, void *to, const void *from, size_t size,
                opal_accelerator_transfer_type_t type) {
    (void)to_id, (void)from_id, (void)type;
    memmove(reach(to), reach(from), size);
    return OPAL_SUCCESS;
}

/* These two are the test's, as hipMalloc and hipMemcpy would be. */
void *standin_allocate(size_t size) {
    used += (size + 255) / 256 * 256;
    return used <= BYTES ? device + BYTES - used : NULL;
}

void standin_copy(void *to, const void *from, size_t size) { copy(0, 0, to, from, size, 0); }

static opal_accelerator_base_module_t *init(void) {
    static opal_accelerator_base_module_t module;
    extern opal_accelerator_base_module_t opal_accelerator_null_module;
    module = opal_accelerator_null_module;
    module.check_addr = check_address;
    module.mem_copy = module.mem_move = copy;
    device = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    contents = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return device == MAP_FAILED || contents == MAP_FAILED ? NULL : &module;
}

static void finalize(opal_accelerator_base_module_t *module) { (void)module; }

opal_accelerator_base_component_t mca_accelerator_standin_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "standin",
                     MCA_BASE_MAKE_VERSION(component, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
                                           OPAL_RELEASE_VERSION)},
    .accelerator_init = init,
    .accelerator_finalize = finalize,
};
