/* MPI's predefined datatypes and operators as Tagwire's, for accumulates and for reductions. */
#ifndef PML_TAGWIRE_ELEMENTS_H
#define PML_TAGWIRE_ELEMENTS_H

#include "pml.h"

enum { PML_NONE = -1, PML_MOST_PREDEFINED = 128 };

/* The tagwire_type of each predefined datatype, by its Fortran handle. */
extern __attribute__((visibility("hidden"))) int8_t pml_elements[PML_MOST_PREDEFINED];

/* Call it once the datatypes exist, and before pml_element_of. */
void pml_list_elements(void);

static inline int pml_element_of(const ompi_datatype_t *type) {
    bool is_listed = type && ompi_datatype_is_predefined(type) &&
                     (unsigned)type->d_f_to_c_index < PML_MOST_PREDEFINED;
    return is_listed ? pml_elements[type->d_f_to_c_index] : PML_NONE;
}

static inline int pml_operator_of(MPI_Op op) {
    return op == MPI_SUM       ? TAGWIRE_OP_ADD
           : op == MPI_REPLACE ? TAGWIRE_OP_SWAP
           : op == MPI_NO_OP   ? TAGWIRE_OP_READ
           : op == MPI_MIN     ? TAGWIRE_OP_MIN
           : op == MPI_MAX     ? TAGWIRE_OP_MAX
           : op == MPI_MINLOC  ? TAGWIRE_OP_MIN
           : op == MPI_MAXLOC  ? TAGWIRE_OP_MAX
           : op == MPI_PROD    ? TAGWIRE_OP_MULTIPLY
           : op == MPI_BAND    ? TAGWIRE_OP_AND
           : op == MPI_BOR     ? TAGWIRE_OP_OR
           : op == MPI_BXOR    ? TAGWIRE_OP_XOR
           : op == MPI_LAND    ? TAGWIRE_OP_LOGICAL_AND
           : op == MPI_LOR     ? TAGWIRE_OP_LOGICAL_OR
           : op == MPI_LXOR    ? TAGWIRE_OP_LOGICAL_XOR
                               : PML_NONE;
}

#endif
