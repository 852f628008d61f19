/* Opens libraries in turn, as Python does, and calls the last one if it is user.c. A path with a
 * leading + goes into the global scope. An argument NAME=VALUE sets a variable instead. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    void *library = NULL;
    for (int at = 1; at < argc; at++) {
        int is_global = argv[at][0] == '+';
        if (!strchr(argv[at], '/') && strchr(argv[at], '='))
            putenv(argv[at]);
        else if (!(library = dlopen(argv[at] + is_global,
                                    RTLD_NOW | (is_global ? RTLD_GLOBAL : RTLD_LOCAL))))
            return fprintf(stderr, "%s\n", dlerror()), 1;
    }
    void (*use_ucx)(void) = dlsym(library, "use_ucx");
    if (use_ucx) use_ucx();
    return 0;
}
