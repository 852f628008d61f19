/* What the components tell `tagwire status`, and the proof of a deadlock. */
#ifndef PML_TAGWIRE_DESCRIBER_H
#define PML_TAGWIRE_DESCRIBER_H

#include "pml.h"

/* describer.c */

void pml_set_describer(pml_worker_t *home);
/* A communicator can be named between these two calls. */
void pml_list_comm(ompi_communicator_t *comm);
void pml_unlist_comm(ompi_communicator_t *comm);
/* Gives the rank in MPI_COMM_WORLD of one of a communicator's own group, or -1 for another job's.
 */
int64_t pml_world_rank(const ompi_communicator_t *comm, int rank);
uint64_t pml_context_number(const ompi_communicator_t *comm);

/* wait.c */

typedef struct {
    ompi_request_t *const *handles;
    size_t count;
    bool is_for_any;
} pml_awaited_t;

/* Gives the requests of the wait that has this function. It has none if the wait is no MPI_Wait. */
pml_awaited_t pml_awaited_requests(tagwire_predicate done, void *const *argument);
/* Whether a collective is coll/libnbc's, and so needs nothing but the PML's messages. */
bool pml_is_made_of_messages(const ompi_request_t *request);

/* osc/describer.c */

/* Writes the name of the window that has this communicator, if one has. */
bool osc_name_window(const ompi_communicator_t *comm, char *name, size_t size);
/* Adds the lock that this thread waits for, if any. It returns false if time alone may free it. */
bool osc_describe_awaited_lock(tagwire_description *description);
void osc_describe_held_locks(void *unused, tagwire_description *description);

#endif
