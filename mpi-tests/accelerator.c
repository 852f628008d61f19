/* Buffers on an accelerator that Open MPI 5 knows and Tagwire does not, as ROCm's are. */
#include "modes.h"
#include "rma.h"

#include <dlfcn.h>

enum { LONGS = 20000, SIZE = LONGS * sizeof(long) };

static void *(*device_allocate)(size_t);
static void (*device_copy)(void *, const void *, size_t);

static void *on_device(const void *data, size_t size) {
    void *memory = device_allocate(size);
    CHECK(memory != NULL);
    device_copy(memory, data, size);
    return memory;
}

static void messages(int size, int stride) {
    describe("%d bytes with stride %d", size, stride);
    int next = (world_rank + 1) % world_size, previous = (world_rank + world_size - 1) % world_size;
    Buffer host = patterned(size, world_rank), spread = blank(stride * size);
    void *out = on_device(host.data, size), *in = on_device(spread.data, spread.size);
    MPI_Datatype type;
    MPI_Type_vector(size, 1, stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out, size, MPI_BYTE, next, 0, in, 1, type, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    /* The data goes back the way it came, buffered. */
    Buffer space = attach_buffer(size, 1);
    wipe(host);
    device_copy(out, host.data, size);
    MPI_Bsend(in, 1, type, previous, 0, MPI_COMM_WORLD);
    MPI_Recv(out, size, MPI_BYTE, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    detach_buffer(space);
    device_copy(host.data, out, size);
    VERIFY_AND_RELEASE(host, size, world_rank);
    MPI_Type_free(&type);
    release(spread);
}

static void accesses(Kind kind) {
    describe("accesses to a %s window", KIND_NAMES[kind]);
    static long ones[LONGS], found[LONGS];
    for (int i = 0; i < LONGS; i++) ones[i] = 1;
    long *out = on_device(ones, SIZE), *in = on_device(ones, SIZE), *two = on_device(&(long){2}, 8);
    Window w = open_window(kind, MPI_COMM_WORLD, SIZE);
    MPI_Aint start = at(w, w.next, 0);
    MPI_Request request;
    MPI_Win_lock_all(0, w.win);
    store(w, out, SIZE, w.next, 0);
    MPI_Raccumulate(out, LONGS, MPI_LONG, w.next, start, LONGS, MPI_LONG, MPI_SUM, w.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Compare_and_swap(out, two, in, MPI_LONG, w.next, start, w.win);
    MPI_Fetch_and_op(out, in + 1, MPI_LONG, w.next, start, MPI_SUM, w.win);
    MPI_Win_flush(w.next, w.win);
    device_copy(found, in, 2 * sizeof(long));
    CHECK(found[0] == 2 && found[1] == 1);
    load(w, in, SIZE, w.next, 0);
    device_copy(found, in, SIZE);
    for (int i = 0; i < LONGS; i++) CHECK_EQ(found[i], 2);
    MPI_Win_unlock_all(w.win);
    close_window(w);
}

static void exposure_is_refused(void) {
    describe("a window on the accelerator");
    MPI_Win win;
    void *memory = device_allocate(SIZE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_create(memory, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win) != MPI_SUCCESS);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_EQ(error_class(MPI_Win_attach(win, memory, SIZE)), MPI_ERR_RMA_ATTACH);
    MPI_Win_free(&win);
}

int main(void) {
    start_test();
    CHECK((device_allocate = dlsym(RTLD_DEFAULT, "standin_allocate")) != NULL);
    CHECK((device_copy = dlsym(RTLD_DEFAULT, "standin_copy")) != NULL);
    for (int i = 1; i < CLASSES; i++) {
        messages(SIZE_CLASSES[i], 1);
        messages(SIZE_CLASSES[i], 2);
    }
    pass_round(MPI_COMM_WORLD, 0);
    for (Kind kind = 0; kind < KINDS; kind++) accesses(kind);
    exposure_is_refused();
    return finish_test();
}
