/* Passes the calls of hooks.h to the PML's hooks, or else straight on. A profiler's MPI_ function
 * calls the PMPI_ one, so a hook may run twice for one call. */
#include "../hooks.h"
#include "../next.h"

static const hooks_t *hooks;

void tagwire_set_hooks(const hooks_t *given) { __atomic_store_n(&hooks, given, __ATOMIC_RELEASE); }

#define LIST(...) __VA_ARGS__
/* A program with no MPI gets here through a weak symbol. */
#define PASS_ON(hook, arguments)                                      \
    const hooks_t *given = __atomic_load_n(&hooks, __ATOMIC_ACQUIRE); \
    return !next ? -1 : given ? given->hook(next, LIST arguments) : next arguments

/* Only Open MPI has these, and it calls them often. */
#define INTERPOSE(name, hook, parameters, arguments)                    \
    EXPORTED int name parameters {                                      \
        static typeof(name) *found;                                     \
        typeof(name) *next = __atomic_load_n(&found, __ATOMIC_RELAXED); \
        if (!next)                                                      \
            next = find_next(#name, __builtin_return_address(0), true), \
            __atomic_store_n(&found, next, __ATOMIC_RELAXED);           \
        PASS_ON(hook, arguments);                                       \
    }

/* Each of a process's modules may have an MPI of its own. */
#define INTERPOSE_ANY(name, hook, parameters, arguments)                           \
    EXPORTED int name parameters {                                                 \
        typeof(name) *next = find_next(#name, __builtin_return_address(0), false); \
        PASS_ON(hook, arguments);                                                  \
    }

#define INTERPOSE_MPI(name, ...) \
    INTERPOSE_ANY(MPI_##name, __VA_ARGS__) INTERPOSE_ANY(PMPI_##name, __VA_ARGS__)

INTERPOSE(opal_convertor_pack, pack,
          (void *convertor, struct iovec *packed, uint32_t *count, size_t *length),
          (convertor, packed, count, length))
INTERPOSE(opal_convertor_unpack, unpack,
          (void *convertor, struct iovec *packed, uint32_t *count, size_t *length),
          (convertor, packed, count, length))
INTERPOSE(opal_datatype_copy_content_same_ddt, copy_same,
          (void *type, int32_t count, char *to, char *from), (type, count, to, from))
/* A libmpi that binds its own symbols does this one with the three above, in pieces. */
INTERPOSE(ompi_datatype_sndrcv, copy,
          (const void *from, int32_t from_count, void *from_type, void *to, int32_t to_count,
           void *to_type),
          (from, from_count, from_type, to, to_count, to_type))
INTERPOSE_MPI(Buffer_attach, attach, (void *buffer, int size), (buffer, size))
INTERPOSE_MPI(Buffer_detach, detach, (void *buffer, int *size), (buffer, size))
INTERPOSE_MPI(File_open, open, (void *comm, const char *name, int mode, void *info, void *file),
              (comm, name, mode, info, file))

/* Open MPI's own MPI_ functions call these, so they serve a caller that has used dlsym on libmpi's
 * handle, as Julia and ctypes do. A series that gets no hooks may have more parameters, so all six
 * that fit registers are passed on. */
typedef int any_t(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t);
#define INTERPOSE_INNER(name, hook, type, ...)                                                     \
    EXPORTED int name(intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, intptr_t f) {    \
        void *next = find_next(#name, __builtin_return_address(0), false);                         \
        const hooks_t *given = __atomic_load_n(&hooks, __ATOMIC_ACQUIRE);                          \
        if (!next) return -1;                                                                      \
        return given ? given->hook((type *)next, __VA_ARGS__) : ((any_t *)next)(a, b, c, d, e, f); \
    }

INTERPOSE_INNER(mca_pml_base_bsend_attach, attach, attach_t, (void *)a, (int)b)
INTERPOSE_INNER(mca_pml_base_bsend_detach, detach, detach_t, (void *)a, (int *)b)
INTERPOSE_INNER(ompi_file_open, open, open_t, (void *)a, (const char *)b, (int)c, (void *)d,
                (void *)e)

EXPORTED int MPIX_Query_cuda_support(void) {
    if (__atomic_load_n(&hooks, __ATOMIC_ACQUIRE)) return 1;
    int (*next)(void) = find_next(__func__, __builtin_return_address(0), false);
    return next ? next() : 0;
}
