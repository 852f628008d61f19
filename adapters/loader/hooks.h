/* Open MPI touches a program's buffers in some calls that reach no component. The preloaded library
 * stands in front of those calls, and the PML gives it these hooks where a buffer may be on a GPU.
 * Each hook gets the function that would have been called. */
#ifndef TAGWIRE_LOADER_HOOKS_H
#define TAGWIRE_LOADER_HOOKS_H

#include "loader.h"

#include <stdint.h>
#include <sys/uio.h>

typedef int32_t convert_t(void *convertor, struct iovec *packed, uint32_t *count, size_t *length);
typedef int32_t copy_same_t(void *type, int32_t count, char *to, char *from);
typedef int32_t copy_t(const void *from, int32_t from_count, void *from_type, void *to,
                       int32_t to_count, void *to_type);
typedef int attach_t(void *buffer, int size);
typedef int detach_t(void *buffer, int *size);
/* A handle of any MPI is passed as a pointer is. */
typedef int open_t(void *comm, const char *name, int mode, void *info, void *file);

typedef struct {
    int32_t (*pack)(convert_t *, void *, struct iovec *, uint32_t *, size_t *);
    int32_t (*unpack)(convert_t *, void *, struct iovec *, uint32_t *, size_t *);
    int32_t (*copy_same)(copy_same_t *, void *, int32_t, char *, char *);
    int32_t (*copy)(copy_t *, const void *, int32_t, void *, void *, int32_t, void *);
    int (*attach)(attach_t *, void *, int);
    int (*detach)(detach_t *, void *, int *);
    int (*open)(open_t *, void *, const char *, int, void *, void *);
} hooks_t;

/* Null takes them away. */
EXPORTED void tagwire_set_hooks(const hooks_t *hooks);

#endif
