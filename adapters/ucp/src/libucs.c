/* The part of libucs.rs that must be C: the variadic logger, and the search for a real libucs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* This is the start of ucs_log_component_config_t. */
typedef struct {
    int level;
    char name[16];
} component_t;

typedef void dispatch_t(const char *file, unsigned line, const char *function, int level,
                        component_t *component, const char *format, ...);

/* A wheel's copy has a hash in its name, as in libucs-14c218c5.so.0.0.0. */
static int copy_path_of_libucs(struct dl_phdr_info *library, size_t size, void *path) {
    (void)size;
    const char *slash = strrchr(library->dlpi_name, '/');
    const char *name = slash ? slash + 1 : library->dlpi_name;
    if (strncmp(name, "libucs.", 7) && strncmp(name, "libucs-", 7)) return 0;
    return snprintf(path, PATH_MAX, "%s", library->dlpi_name) < PATH_MAX;
}

/* RTLD_NEXT does not see a libucs that Python or another host has loaded outside the global scope.
 * Such a library is left open, so that its function stays valid. */
void *tagwire_find_in_libucs(const char *name) {
    char path[PATH_MAX];
    if (!dl_iterate_phdr(copy_path_of_libucs, path)) return NULL;
    void *symbol = dlsym(RTLD_NEXT, name);
    void *library = symbol ? NULL : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return library ? dlsym(library, name) : symbol;
}

static dispatch_t *find_dispatch(void) {
    static dispatch_t *found;
    /* Acquire pairs with the release below, which follows the library's loading. */
    dispatch_t *real = __atomic_load_n(&found, __ATOMIC_ACQUIRE);
    if (!real && (real = tagwire_find_in_libucs("ucs_log_dispatch")))
        __atomic_store_n(&found, real, __ATOMIC_RELEASE);
    return real;
}

static const char *name_of_level(int level) {
    static const char *const names[] = {"FATAL", "ERROR", "WARN", "DIAG",  "INFO", "DEBUG",
                                        "TRACE", "REQ",   "DATA", "ASYNC", "FUNC", "POLL"};
    return (unsigned)level < sizeof names / sizeof *names ? names[level] : "PRINT";
}

/* The caller has compared the level with its own threshold. */
__attribute__((format(printf, 6, 7))) void tagwire_log_dispatch(const char *file, unsigned line,
                                                                const char *function, int level,
                                                                component_t *component,
                                                                const char *format, ...) {
    int callers_errno = errno;
    /* libucs logs from inside its allocator hooks, so only a long message takes the heap. */
    char room[1024] = "", *longer = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(room, sizeof room, format, arguments);
    va_end(arguments);
    va_start(arguments, format);
    if (length >= (int)sizeof room && vasprintf(&longer, format, arguments) < 0) longer = NULL;
    va_end(arguments);

    const char *text = longer ? longer : room, *slash = strrchr(file, '/');
    dispatch_t *real = find_dispatch();
    if (real)
        real(file, line, function, level, component, "%s", text);
    else
        fprintf(stderr, "%s:%u %.16s %s %s\n", slash ? slash + 1 : file, line, component->name,
                name_of_level(level), text);
    free(longer);
    errno = callers_errno;
}
