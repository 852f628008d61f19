/* Tagwire's errors in MPI's terms. */
#include "pml.h"

#include "opal/util/output.h"

static void report(void) {
    opal_output(0, "tagwire: rank %u: %s", (unsigned)OMPI_PROC_MY_NAME->vpid, tagwire_last_error());
}

__attribute__((cold)) int pml_error(tagwire_status status) {
    if (status == TAGWIRE_ERROR_TRUNCATED) return MPI_ERR_TRUNCATE;
    /* Peers leave MPI_Finalize at different times, which fails any receive that was left over. */
    if (!pml_is_ending() && ompi_mpi_state != OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT)
        report();
    switch (status) {
    case TAGWIRE_ERROR_INVALID_ARGUMENT: return MPI_ERR_ARG;
    case TAGWIRE_ERROR_OUT_OF_BOUNDS: return MPI_ERR_RMA_RANGE;
    case TAGWIRE_ERROR_PACKING: return MPI_ERR_TYPE;
    case TAGWIRE_ERROR_DEVICE: return MPI_ERR_BUFFER;
    case TAGWIRE_ERROR_PROTOCOL:
    case TAGWIRE_ERROR_INTERNAL: return MPI_ERR_INTERN;
    default: return MPI_ERR_OTHER;
    }
}

__attribute__((cold)) void pml_abort(void) {
    report();
    ompi_mpi_abort(MPI_COMM_WORLD, MPI_ERR_INTERN);
    abort();
}
