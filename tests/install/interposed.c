/* With ANSWER, a module that has an MPI_File_open of its own. Without, a host that loads such
 * modules outside the global scope, and has no MPI itself. */
#ifdef ANSWER

int MPI_File_open(void) { return ANSWER; }

int open_file(void) { return MPI_File_open(); }

#else

#include <dlfcn.h>
#include <stdio.h>

__attribute__((weak)) int MPI_Buffer_detach(void *buffer, int *size);
__attribute__((weak)) int MPIX_Query_cuda_support(void);

int main(int count, char **modules) {
    if (MPI_Buffer_detach) MPI_Buffer_detach(&(void *){NULL}, &(int){0});
    printf("%d", MPIX_Query_cuda_support && MPIX_Query_cuda_support());
    for (int i = 1; i < count; i++)
        printf(" %d", ((int (*)(void))dlsym(dlopen(modules[i], RTLD_NOW), "open_file"))());
    return 0;
}

#endif
