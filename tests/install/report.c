/* Each rank prints the libtagwire that it has loaded and the variables named as arguments. */
#define _GNU_SOURCE
#include <link.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int print_if_tagwire(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    if (strstr(object->dlpi_name, "/libtagwire.so")) {
        char *path = realpath(object->dlpi_name, NULL);
        printf("library=%s\n", path);
        free(path);
    }
    return 0;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    dl_iterate_phdr(print_if_tagwire, NULL);
    for (int i = 1; i < argc; i++) {
        const char *value = getenv(argv[i]);
        printf("%s=%s\n", argv[i], value ? value : "(unset)");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
