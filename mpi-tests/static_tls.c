/* MPI starts, and uses threads, in a process whose libraries have used up the static TLS block.
 * Usage: static_tls LIBRARY, which is a build of tls_filler.c. */
#include "rma.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

enum { MOST_COPIES = 900, THREADS = 3 };

/* The loader tells libraries apart by name and by file, so each copy's descriptor stays open. */
static void use_up_static_tls(const char *library) {
    int source = open(library, O_RDONLY);
    CHECK(source >= 0);
    for (int copies = 0; copies < MOST_COPIES; copies++) {
        char name[32];
        int copy = memfd_create("filler", 0);
        CHECK(sendfile(copy, source, &(off_t){0}, MIB) > 0);
        snprintf(name, sizeof name, "/proc/self/fd/%d", copy);
        if (!dlopen(name, RTLD_NOW)) {
            CHECK(strstr(dlerror(), "static TLS") != NULL);
            return;
        }
    }
    FAIL("%d libraries left room in the static TLS block", MOST_COPIES);
}

static void *exchange(void *tag) {
    pass_round(MPI_COMM_WORLD, (intptr_t)tag);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 2);
    use_up_static_tls(argv[1]);
    start_test_at(MPI_THREAD_MULTIPLE);
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, exchange, (void *)i), 0);
    for (int i = 0; i < THREADS; i++) CHECK_EQ(pthread_join(threads[i], NULL), 0);
    put_round(CREATED, MPI_COMM_WORLD);
    return finish_test();
}
