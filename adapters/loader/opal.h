/* Finds the symbols of Open MPI's libopen-pal, whose name differs from series to series. */
#ifndef TAGWIRE_LOADER_OPAL_H
#define TAGWIRE_LOADER_OPAL_H

#include <dlfcn.h>
#include <link.h>
#include <string.h>

/* `scope` is RTLD_DEFAULT or RTLD_NEXT. Neither sees an Open MPI that Python or another host has
 * loaded outside the global scope, so the library is then found by its file's name. */
static inline void *find_in_opal(void *scope, const char *name) {
    void *symbol = dlsym(scope, name);
    for (const struct link_map *map = _r_debug.r_map; map && !symbol; map = map->l_next) {
        void *opal =
            strstr(map->l_name, "open-pal") ? dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (!opal) continue;
        symbol = dlsym(opal, name);
        dlclose(opal);
    }
    return symbol;
}

#endif
