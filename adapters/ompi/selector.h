/* The selector that matches an MPI source and tag. */
#ifndef PML_TAGWIRE_SELECTOR_H
#define PML_TAGWIRE_SELECTOR_H

#include "pml.h"

/* Returns false where the rank has no endpoint yet. Collectives use negative tags, so MPI_ANY_TAG
 * leaves the tag's sign in the mask. */
static inline bool select_known(tagwire_selector *selector, const ompi_communicator_t *comm,
                                int rank, int tag) {
    selector->key = pml_key(comm, rank, tag);
    selector->mask = (tagwire_key){UINT64_MAX, UINT64_MAX};
    if (OPAL_UNLIKELY(tag == MPI_ANY_TAG)) {
        selector->key.low = pml_context(comm).low;
        selector->mask.low = UINT64_MAX << 31;
    }
    if (rank != MPI_ANY_SOURCE) return (selector->endpoint = pml_known_endpoint(comm, rank));
    selector->mask.high = UINT64_MAX << 32;
    selector->endpoint = 0;
    return true;
}

/* Returns false where the rank cannot be reached. */
static inline bool make_selector(tagwire_selector *selector, ompi_communicator_t *comm, int rank,
                                 int tag) {
    return select_known(selector, comm, rank, tag) ||
           (selector->endpoint = pml_open_endpoint(comm, rank));
}

#endif
