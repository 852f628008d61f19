/* Passes on what Open MPI's own memory hooks report, so that registrations can be used again. They
 * are started only on a host with an RDMA adapter, and not where mpi_leave_pinned is false. */
#include "pml.h"

#include "opal/mca/base/mca_base_framework.h"
#include "opal/memoryhooks/memory.h"
#include "opal/runtime/opal_params.h"

extern mca_base_framework_t opal_memory_base_framework;

static bool is_open, is_watching;

static void released(void *start, size_t length, void *unused, bool from_allocator)
{
    (void)unused, (void)from_allocator;
    tagwire_memory_released(start, length);
}

static bool has_adapter(const tagwire_context *context)
{
    uint64_t count = 0;
    tagwire_context_network_devices(context, NULL, 0, &count);
    tagwire_network_device *devices = calloc(count, sizeof *devices);
    uint64_t room = devices ? count : 0;
    bool found = false;
    if (tagwire_context_network_devices(context, devices, room, &count) == TAGWIRE_OK)
        for (uint64_t i = 0; i < count && i < room; i++)
            found |= devices[i].kind == TAGWIRE_NETWORK_RDMA;
    free(devices);
    return found;
}

bool pml_watch_releases(const tagwire_context *context)
{
    const int needed = OPAL_MEMORY_FREE_SUPPORT | OPAL_MEMORY_MUNMAP_SUPPORT;
    if (!is_open && opal_leave_pinned != 0 && has_adapter(context) &&
        (is_open = mca_base_framework_open(&opal_memory_base_framework, 0) == OPAL_SUCCESS))
        is_watching = (opal_mem_hooks_support_level() & needed) == needed &&
                      opal_mem_hooks_register_release(released, NULL) == OPAL_SUCCESS;
    return is_watching;
}

void pml_unwatch_releases(void)
{
    if (is_watching) opal_mem_hooks_unregister_release(released);
    if (is_open) mca_base_framework_close(&opal_memory_base_framework);
    is_open = is_watching = false;
}
