#include "domains.h"

#include <pthread.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The structures are the header's, so a newer library must treat them as that release's. */
static uint32_t api_version(void) {
    uint32_t built = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
    return fi_version() < built ? fi_version() : built;
}

/* By default a provider's registration cache patches munmap and its kin. libfabric reads the
 * variable once, as it starts, and has no call that chooses its other monitor. */
static void start_libfabric(void) {
    static const char variable[] = "FI_MR_CACHE_MONITOR";
    bool is_ours = !getenv(variable) && setenv(variable, "userfaultfd", 0) == 0;
    struct fi_info *providers = NULL;
    if (fi_getinfo(api_version(), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers) == 0)
        fi_freeinfo(providers);
    if (is_ours) unsetenv(variable);
}

/* The hints ask for no ordering, source addresses, tags or completion data. */
static int query(const char *provider, uint64_t caps, uint64_t op_flags, struct fi_info **found) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_libfabric);
    struct fi_info *hints = fi_allocinfo();
    if (!hints) return -FI_ENOMEM;
    hints->caps = FI_MSG | FI_RMA | caps;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = op_flags;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  FI_MR_ENDPOINT | FI_MR_HMEM;
    hints->fabric_attr->prov_name = provider ? strdup(provider) : NULL;
    int error = fi_getinfo(api_version(), NULL, NULL, 0, hints, found);
    fi_freeinfo(hints);
    return error;
}

/* Returns false for EFA's second fabric, whose messages end at the MTU whatever it reports. */
static bool describe(const struct fi_info *info, struct domain *domain) {
    const char *fabric = info->fabric_attr->name, *name = info->domain_attr->name;
    *domain = (struct domain){0};
    snprintf(domain->provider, NAME_BYTES, "%s", info->fabric_attr->prov_name);
    snprintf(domain->name, NAME_BYTES, "%s", name ? name : "");
    if (info->nic && info->nic->bus_attr && info->nic->bus_attr->bus_type == FI_BUS_PCI) {
        const struct fi_pci_attr *pci = &info->nic->bus_attr->attr.pci;
        snprintf(domain->pci, NAME_BYTES, "%04x:%02x:%02x.%x", pci->domain_id, pci->bus_id,
                 pci->device_id, pci->function_id);
    }
    return !fabric || strcmp(fabric, "efa-direct") != 0;
}

static bool is_same(const struct domain *one, const struct domain *other) {
    return strcmp(one->provider, other->provider) == 0 && strcmp(one->name, other->name) == 0;
}

int list_domains(const char *provider, struct domain *domains, int most) {
    struct fi_info *found;
    int error = query(provider, 0, 0, &found), count = 0;
    if (error) return error == -FI_ENODATA ? 0 : error;
    for (struct fi_info *info = found; info && count < most; info = info->next) {
        bool is_new = describe(info, &domains[count]);
        for (int earlier = 0; earlier < count; earlier++)
            is_new &= !is_same(&domains[earlier], &domains[count]);
        count += is_new;
    }
    fi_freeinfo(found);
    return count;
}

struct fi_info *find_domain(const struct domain *domain, uint64_t caps, uint64_t op_flags) {
    struct fi_info *found, *chosen = NULL;
    if (query(domain->provider, caps, op_flags, &found)) return NULL;
    for (struct fi_info *info = found; info && !chosen; info = info->next) {
        struct domain other;
        if (describe(info, &other) && is_same(domain, &other)) chosen = fi_dupinfo(info);
    }
    fi_freeinfo(found);
    return chosen;
}
