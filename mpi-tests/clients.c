/* A server outlives the jobs that it spawns, and keeps no endpoint for any of them. */
#include "departed.h"

#include <dlfcn.h>

enum { CLIENTS = 2 };

static int open_endpoints;

static void *in_tagwire(const char *name) {
    void *function = dlsym(dlopen("libtagwire.so.0", RTLD_NOW | RTLD_NOLOAD), name);
    CHECK(function != NULL);
    return function;
}

/* The components call these two in place of the library's. */
int32_t tagwire_endpoint_open(void *worker, const void *address, uint64_t length,
                              uint64_t *endpoint) {
    open_endpoints++;
    return ((typeof(&tagwire_endpoint_open))in_tagwire(__func__))(worker, address, length,
                                                                  endpoint);
}

int32_t tagwire_endpoint_close(void *worker, uint64_t endpoint) {
    open_endpoints--;
    return ((typeof(&tagwire_endpoint_close))in_tagwire(__func__))(worker, endpoint);
}

static void serve(char *program, MPI_Comm alone) {
    MPI_Comm client, copy;
    int before = open_endpoints;
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, alone, &client,
                   MPI_ERRCODES_IGNORE);
    MPI_Comm_dup(client, &copy);
    MPI_Comm_free(&client);
    CHECK(on_ob1() || open_endpoints == before + 1);
    outlive(copy, 0, alone);
    MPI_Comm_free(&copy);
    CHECK_EQ(open_endpoints, before);
}

int main(int argc, char **argv) {
    (void)argc;
    start_test();
    MPI_Comm server, copy;
    MPI_Comm_get_parent(&server);
    if (server != MPI_COMM_NULL) {
        MPI_Comm_dup(server, &copy);
        MPI_Comm_free(&server);
        take_leave(copy, 0);
        MPI_Comm_free(&copy);
        return finish_test();
    }
    pass_round(MPI_COMM_SELF, 0);
    for (int i = 0; i < CLIENTS; i++) serve(argv[0], MPI_COMM_SELF);
    return finish_test();
}
