/* Whether the Open MPI that has loaded this file is one that it was built for. Nothing here may
 * depend on the layout of a struct but opal_class_t. */
#include "pml.h"

#include "ompi/message/message.h"
#include "ompi/win/win.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/util/output.h"

#define REMEDY "build Tagwire again with MPICC naming this Open MPI's mpicc"

static char misfit[400];

static bool is_same_series(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int major = 0, minor = 0;
    PMPI_Get_library_version(version, &(int){0});
    sscanf(version, "%*[^0-9]%d.%d", &major, &minor);
    if (major == OMPI_MAJOR_VERSION && minor == OMPI_MINOR_VERSION) return true;
    snprintf(
        misfit, sizeof misfit,
        "this component was built for Open MPI %d.%d, and Open MPI %d.%d has loaded it; " REMEDY,
        OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, major, minor);
    return false;
}

static bool is_same_size(const opal_class_t *class, size_t size) {
    if (class->cls_sizeof == size) return true;
    snprintf(misfit, sizeof misfit,
             "this component was built for another build of Open MPI %d.%d, whose %s has %zu bytes "
             "and not %zu; " REMEDY ", and with headers that were configured as it was",
             OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, class->cls_name, size, class->cls_sizeof);
    return false;
}

/* Why this file does not fit, or null. The entry component asks before it selects this one. */
__attribute__((visibility("default"))) const char *tagwire_pml_misfit(void) {
#define FITS(type) is_same_size(OBJ_CLASS(type), sizeof(type))
    bool fits = is_same_series() && FITS(ompi_request_t) && FITS(ompi_communicator_t) &&
                FITS(ompi_group_t) && FITS(ompi_datatype_t) && FITS(ompi_message_t) &&
                FITS(ompi_win_t) && FITS(opal_convertor_t) && FITS(opal_proc_t);
    return fits ? NULL : misfit;
}

bool pml_fits_this_open_mpi(void) {
    const char *why = tagwire_pml_misfit();
    if (why) opal_output(0, "tagwire: %s", why);
    return !why;
}
