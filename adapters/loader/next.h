/* Finds the function that a preloaded library stands in front of. */
#ifndef TAGWIRE_LOADER_NEXT_H
#define TAGWIRE_LOADER_NEXT_H

#include "loader.h"

#include <dlfcn.h>
#include <link.h>

/* Looks in a library and in those that it needs. With `keeps`, the library then stays open. It
 * passes over Tagwire's preloaded libraries, which would otherwise call each other for ever. */
static inline void *find_from(const char *path, const char *name, bool keeps) {
    static const char anchor;
    Dl_info own, owner;
    void *library = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = library ? dlsym(library, name) : NULL;
    if (symbol && dladdr(&anchor, &own) && dladdr(symbol, &owner) &&
        (owner.dli_fbase == own.dli_fbase || starts_with(basename(owner.dli_fname), "libtagwire-")))
        symbol = NULL;
    if (library && !(symbol && keeps)) dlclose(library);
    return symbol;
}

/* Finds what the caller would have been bound to. RTLD_NEXT does not see an MPI that Python or
 * another host has loaded outside the global scope, and a tail call hides the caller. */
static inline void *find_next(const char *name, const void *caller, bool keeps) {
    Dl_info from;
    void *symbol = dlsym(RTLD_NEXT, name);
    if (!symbol && dladdr(caller, &from)) symbol = find_from(from.dli_fname, name, keeps);
    for (const struct link_map *map = _r_debug.r_map; map && !symbol; map = map->l_next)
        symbol = find_from(map->l_name, name, keeps);
    return symbol;
}

#endif
