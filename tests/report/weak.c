/* Asks by weak references whether its MPI has two functions, of which no Open MPI up to 5.0 has the
 * second. As a library it does so once it is loaded into a program that has started MPI. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int MPI_Send_c(void);
#pragma weak MPI_Send
#pragma weak MPI_Send_c

int main(int argc, char **argv) {
    int has_started;
    MPI_Initialized(&has_started);
    printf("%d%d", MPI_Send != NULL, MPI_Send_c != NULL);
    if (argc < 2) return 0;
    MPI_Init(NULL, NULL);
    int (*library_main)(int, char **) = dlsym(dlopen(argv[1], RTLD_NOW), "main");
    library_main(1, argv);
    return MPI_Finalize();
}
