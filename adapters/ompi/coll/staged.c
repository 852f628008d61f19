/* The reductions that stay Open MPI's. Its arithmetic runs on the host, so a device buffer is
 * staged. Each rank decides that by itself, since the algorithm is the same either way. */
#include "coll.h"

#include "../device/device.h"

/* How many items of each buffer are significant on this rank. */
typedef struct {
    size_t sent, received;
} counts_t;

static counts_t to_root(int count, int root, const ompi_communicator_t *comm) {
    if (OMPI_COMM_IS_INTER(comm))
        return (counts_t){root >= 0 ? count : 0, root == MPI_ROOT ? count : 0};
    return (counts_t){count, root == comm->c_my_rank ? count : 0};
}

/* `counts` is null where every rank gets `count` items. */
static counts_t scattered(int count, const int *counts, const ompi_communicator_t *comm) {
    size_t total = coll_scattered_count(count, counts, comm);
    return (counts_t){total, counts ? counts[comm->c_my_rank] : count};
}

/* Replaces the two pointers by those that Open MPI is to use. */
static int stage(pml_staging_t *staging, const void **send, void **receive, counts_t counts,
                 ompi_datatype_t *type) {
    if (*send == MPI_IN_PLACE) counts = (counts_t){0, counts.sent};
    int error = pml_stage(staging, (pml_buffer_t){*send, counts.sent, type},
                          (pml_buffer_t){*receive, counts.received, type});
    if (!error) *send = staging->input.start, *receive = staging->output.start;
    return error;
}

#define STAGE(counts)                                           \
    coll_module_t *module = (coll_module_t *)base;              \
    pml_staging_t staging;                                      \
    int error = stage(&staging, &send, &receive, counts, type); \
    if (error) return error

/* `arguments` has the parameters' names, in parentheses. */
#define FORMS(name, counts, arguments, ...)                                                        \
    int coll_staged_##name(__VA_ARGS__, ompi_communicator_t *comm, mca_coll_base_module_t *base) { \
        STAGE(counts);                                                                             \
        return pml_unstage(&staging, module->name(LIST arguments, comm, module->name##_module));   \
    }                                                                                              \
    int coll_staged_i##name(__VA_ARGS__, ompi_communicator_t *comm, ompi_request_t **handle,       \
                            mca_coll_base_module_t *base) {                                        \
        STAGE(counts);                                                                             \
        error = module->i##name(LIST arguments, comm, handle, module->i##name##_module);           \
        return pml_unstage_later(&staging, error, comm, handle);                                   \
    }                                                                                              \
    int coll_staged_##name##_init(__VA_ARGS__, ompi_communicator_t *comm,                          \
                                  struct ompi_info_t *info, ompi_request_t **handle,               \
                                  mca_coll_base_module_t *base) {                                  \
        STAGE(counts);                                                                             \
        error =                                                                                    \
            module->name##_init(LIST arguments, comm, info, handle, module->name##_init_module);   \
        return pml_unstage_later(&staging, error, comm, handle);                                   \
    }

#define NAMES (send, receive, count, type, op)

FORMS(reduce, to_root(count, root, comm), (send, receive, count, type, op, root), OPERANDS,
      int root)
FORMS(allreduce, ((counts_t){count, count}), NAMES, OPERANDS)
FORMS(reduce_scatter_block, scattered(count, NULL, comm), NAMES, OPERANDS)
FORMS(reduce_scatter, scattered(0, counts, comm), (send, receive, counts, type, op),
      const void *send, void *receive, const int *counts, ompi_datatype_t *type, ompi_op_t *op)
FORMS(scan, ((counts_t){count, count}), NAMES, OPERANDS)
FORMS(exscan, ((counts_t){count, comm->c_my_rank ? count : 0}), NAMES, OPERANDS)

static int reduce_local(const void *send, void *receive, int count, ompi_datatype_t *type,
                        ompi_op_t *op, mca_coll_base_module_t *base) {
    STAGE(((counts_t){count, count}));
    error = module->reduce_local(send, receive, count, type, op, module->reduce_local_module);
    return pml_unstage(&staging, error);
}

void coll_fill_staging_module(mca_coll_base_module_t *module) {
#define FILL(name) module->coll_##name = coll_staged_##name;
    COLL_EACH_REDUCTION(FILL)
    module->coll_reduce_local = reduce_local;
}
