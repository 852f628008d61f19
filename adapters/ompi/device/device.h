/* Device buffers in the calls that Open MPI's own code carries out, which runs on the host. */
#ifndef PML_TAGWIRE_DEVICE_H
#define PML_TAGWIRE_DEVICE_H

#include "../../loader/hooks.h"
#include "../request.h"

/* memory.c */

/* Whether any of a buffer is CUDA's device or managed memory. A null type stands for no buffer. */
bool pml_is_cuda_buffer(const pml_buffer_t *buffer);

/* staging.c: these give an MPI error class. */

/* A buffer's copy on the host, laid out as its datatype says. A host buffer stands for itself. */
typedef struct {
    pml_buffer_t original;
    void *start;
    /* It is null where there is no copy. */
    void *memory;
} pml_staged_t;

/* What a call reads, and what it writes. It may read the output too, or write only a part of it. */
typedef struct {
    pml_staged_t input, output;
} pml_staging_t;

/* Copies the buffers to the host. After an error there is nothing to undo. */
int pml_stage(pml_staging_t *staging, pml_buffer_t input, pml_buffer_t output);
/* Takes the call's result. Copies the output back unless that is an error, and frees the copies. */
int pml_unstage(pml_staging_t *staging, int error);
/* The same for a call that has made a request, which may be persistent. Where there are copies, it
 * replaces that with one that completes once the output is back. */
int pml_unstage_later(pml_staging_t *staging, int error, ompi_communicator_t *comm,
                      ompi_request_t **handle);
void pml_staging_close(void);

/* files.c */

int pml_open_file(open_t *stock, void *comm, const char *name, int mode, void *info, void *file);

#endif
