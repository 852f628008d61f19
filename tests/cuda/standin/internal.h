/* What the files of the stand-in driver share. One lock covers all of its state. */
#ifndef STANDIN_INTERNAL_H
#define STANDIN_INTERNAL_H

#define _GNU_SOURCE
#include "../api.h"
#include "controls.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#define DECLARE(name, suffix, parameters) CUresult cu##name##suffix parameters;
CUDA_FUNCTIONS(DECLARE)
/* Drivers before CUDA 12.1 lack it, so the tests do not load it with the others. */
CUresult cuCtxSetFlags(unsigned flags);
/* The same before CUDA 11.7. */
CUresult cuMemGetHandleForAddressRange(int *file, char *start, size_t size, int type,
                                       uint64_t flags);
extern struct standin cuda_standin;
#pragma GCC visibility pop

#define DEVICES 2
#define PAGE ((size_t)4096)
#define MAX_PITCH INT32_MAX
#define ROUND_UP(number, unit) (((number) + (unit) - 1) / (unit) * (unit))

/* entry.c */

extern pthread_mutex_t lock;
extern _Thread_local bool started_here, in_host_function;

CUresult enter(const char *call);
void leave(CUresult *entered);
CUresult refuse(CUresult error, const char *why);
CUresult misuse(CUresult error, const char *what);
void raise_count(_Atomic long *count, long by, _Atomic long *most);
void *zeroed(size_t size);

#define TRY(call)                  \
    do {                           \
        CUresult error_ = (call);  \
        if (error_) return error_; \
    } while (0)
#define REQUIRE(condition, error)                                        \
    do {                                                                 \
        if (!(condition)) return refuse(CUDA_ERROR_##error, #condition); \
    } while (0)
/* Holds the lock until the function returns. */
#define ENTER                                                           \
    __attribute__((cleanup(leave))) CUresult entered = enter(__func__); \
    TRY(entered)

/* context.c */

struct cuda_context {
    bool alive;
    int device, references;
    unsigned flags;
    /* After a fault on the device, what every call in the context returns. */
    CUresult ruined;
};

CUresult current_context(CUcontext *context);

/* memory.c */

enum kind { PLAIN, POOLED, MAPPED, IMPORTED, RESERVED, MANAGED, PINNED, REGISTERED };

/* The first page of a device allocation's file. The bytes follow it. */
struct label {
    pid_t exporter;
    int device;
    uint64_t id;
    char *start;
    size_t size;
    _Atomic bool freed;
    /* The imports of a pool's allocation, which must be freed before it is. */
    _Atomic int imports;
};

struct allocation {
    struct allocation *next;
    enum kind kind;
    char *start;
    size_t size;
    uint64_t id;
    CUcontext context;
    int device, file, references;
    unsigned accessible; /* a bit for each device */
    /* Mapped memory may lie on the host, where only the devices may touch it. */
    bool sync_memops, is_on_host;
    /* Whether a descriptor may export it, and whether it came from another process by one. */
    bool is_shareable, is_imported;
    CUmemoryPool pool;
    struct label *label;
    struct allocation *reservation;
};

extern struct allocation *allocations;

bool reserve_device_space(void);
bool in_device_space(const void *address);
char *find_room(size_t size, size_t alignment);
char *backing(const void *address);
struct allocation *find(const void *address);
struct allocation *record(enum kind kind, char *start, size_t size, CUcontext context);
CUresult create_file(size_t size, int *file);
CUresult back(struct allocation *it, int file);
void release(struct allocation *it);
void release_memory_of(CUcontext context);

/* allocate.c, ipc.c and entry.c */

CUresult allocate_on_device(void **start, size_t size, enum kind kind, CUcontext context);
/* Opens another process's file of device memory. */
CUresult open_file_of(pid_t exporter, int number, int *file);

/* For the calls that may have to wait until the device is idle. */
void take_exclusive_lock(void);

/* engine.c */

struct work {
    struct work *next;
    uint64_t number, due;
    void (*function)(void *);
    void *argument;
    /* A copy of `height` rows, in the caller's addresses. */
    char *to;
    const char *from;
    size_t to_pitch, from_pitch, width, height;
    void *snapshot;
    bool running, faults, synchronous;
};

struct cuda_stream {
    struct cuda_stream *next;
    CUcontext context;
    enum { CREATED, LEGACY, PER_THREAD } origin;
    bool destroyed, non_blocking, has_thread;
    pthread_t owner, capturer;
    pthread_cond_t wake;
    int capture, capture_mode;
    struct work *first, *last;
};

/* Destroyed ones stay, so that their handles are recognised. */
extern CUstream streams;

uint64_t submit(CUstream stream, struct work work);
bool has_reached(CUstream stream, uint64_t number);
void await_stream(CUstream stream, uint64_t number);
/* With null, for every context. */
void await_context(CUcontext context);
void await_synchronous_copies(const struct allocation *it);
void abandon_copies(const struct allocation *it);

/* stream.c, event.c and capture.c */

CUresult resolve_stream(CUstream *stream);
void destroy_streams_of(CUcontext context);
void destroy_events_of(CUcontext context);
CUresult check_capture_allows(void);
CUresult check_implicit_capture(CUstream stream, bool invalidate);

#endif
