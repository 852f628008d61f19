/* The recorder's view of each communicator and window, which it gets at the first use. */
#ifndef TAGWIRE_REPORT_GROUPS_H
#define TAGWIRE_REPORT_GROUPS_H

#include "abi.h"

typedef struct {
    word handle;
    bool is_window, is_inter;
    /* Its handle holds it, and so does each request that may need its members later. */
    int holders;
    /* These are of the remote group, if it has one. */
    int size, rank;
    /* It is a hash of the members, and so the same on all of them. */
    uint32_t id;
    sequence_t collectives;
    /* What collectives had for every other member, and for those of higher rank. It joins the
     * peers' traffic when the group ends. */
    tally_t to_all, to_later;
    /* The calls that named it, and the bytes that they supplied. */
    tally_t use;
    /* Each is a rank of MPI_COMM_WORLD, or negative for a process of another job. */
    int members[];
} group_t;

/* The handle has been through a call that succeeded. It gives null without memory, or if another
 * thread has freed the handle since. */
group_t *find_group(word handle, bool is_window);
void release_group(group_t *group);
/* This comes before the handle is freed. */
void forget_group(word handle);
/* This comes as the recording stops. Only the MPI knows the groups' names. */
void forget_groups(bool may_call_mpi);
/* Writes the field `groups`, of those that have been forgotten. */
void write_groups(FILE *out);

static inline bool has_rank(const group_t *group, int rank) {
    return group && (unsigned)rank < (unsigned)group->size;
}

#endif
