/* Asks libfabric for the domains that have what Tagwire needs. */
#ifndef TAGWIRE_OFI_DOMAINS_H
#define TAGWIRE_OFI_DOMAINS_H

#include "table.h"

#include <rdma/fabric.h>

int list_domains(const char *provider, struct domain *domains, int most);

/* Returns a domain's description, which the caller frees, or NULL if it lacks these further
 * capabilities or does not take these flags on a transmit operation. */
struct fi_info *find_domain(const struct domain *domain, uint64_t caps, uint64_t op_flags);

#endif
