/* Which of MPI's predefined datatypes are Tagwire's elements. */
#include "elements.h"

#include <string.h>

int8_t pml_elements[PML_MOST_PREDEFINED];

static void list_one(MPI_Datatype type, tagwire_type element, size_t size) {
    unsigned handle = type->d_f_to_c_index;
    if (type->super.size == size && handle < PML_MOST_PREDEFINED) pml_elements[handle] = element;
}

/* Each type is one of a family's elements, whose sizes double from `size` on. */
static void list(const MPI_Datatype *types, tagwire_type first, tagwire_type last, size_t size) {
    for (; *types; types++)
        for (tagwire_type element = first; element <= last; element++)
            list_one(*types, element, size << (element - first));
}

void pml_list_elements(void) {
    memset(pml_elements, PML_NONE, sizeof pml_elements);
    list((MPI_Datatype[]){MPI_CHAR,
                          MPI_SIGNED_CHAR,
                          MPI_SHORT,
                          MPI_INT,
                          MPI_LONG,
                          MPI_LONG_LONG,
                          MPI_INT8_T,
                          MPI_INT16_T,
                          MPI_INT32_T,
                          MPI_INT64_T,
                          MPI_AINT,
                          MPI_OFFSET,
                          MPI_COUNT,
                          MPI_WCHAR,
                          MPI_CHARACTER,
                          MPI_LOGICAL,
                          &ompi_mpi_logical1.dt,
                          &ompi_mpi_logical2.dt,
                          &ompi_mpi_logical4.dt,
                          &ompi_mpi_logical8.dt,
                          MPI_INTEGER,
                          &ompi_mpi_integer1.dt,
                          &ompi_mpi_integer2.dt,
                          &ompi_mpi_integer4.dt,
                          &ompi_mpi_integer8.dt,
                          NULL},
         TAGWIRE_TYPE_INT8, TAGWIRE_TYPE_INT64, 1);
    list((MPI_Datatype[]){MPI_BYTE, MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED,
                          MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T,
                          MPI_UINT32_T, MPI_UINT64_T, MPI_C_BOOL, MPI_CXX_BOOL, NULL},
         TAGWIRE_TYPE_UINT8, TAGWIRE_TYPE_UINT64, 1);
    list((MPI_Datatype[]){MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION, &ompi_mpi_real4.dt,
                          &ompi_mpi_real8.dt, NULL},
         TAGWIRE_TYPE_FLOAT32, TAGWIRE_TYPE_FLOAT64, 4);
    list((MPI_Datatype[]){MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
                          MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX, NULL},
         TAGWIRE_TYPE_COMPLEX64, TAGWIRE_TYPE_COMPLEX128, 8);
    list_one(MPI_SHORT_INT, TAGWIRE_TYPE_INT16_INDEX, 6);
    list_one(MPI_2INT, TAGWIRE_TYPE_INT32_INDEX, 8);
    list_one(MPI_2INTEGER, TAGWIRE_TYPE_INT32_INDEX, 8);
    list_one(MPI_LONG_INT, TAGWIRE_TYPE_INT64_INDEX, 12);
    list_one(MPI_FLOAT_INT, TAGWIRE_TYPE_FLOAT32_INDEX, 8);
    list_one(MPI_DOUBLE_INT, TAGWIRE_TYPE_FLOAT64_INDEX, 12);
    list_one(MPI_LONG_DOUBLE_INT, TAGWIRE_TYPE_LONG_DOUBLE_INDEX, 20);
}
