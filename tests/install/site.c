/* Stands in for a site's own component of Open MPI, which acts as soon as it is loaded. */
#include <stdbool.h>
#include <stdio.h>

extern bool opal_built_with_cuda_support;

__attribute__((constructor)) static void loaded(void) {
#ifdef AS_IF_CUDA_AWARE
    opal_built_with_cuda_support = true;
#else
    fclose(fopen("site-was-loaded", "w"));
#endif
}
