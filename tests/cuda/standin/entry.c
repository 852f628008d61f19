/* Starting the driver, and what every call does on its way in. */
#include "internal.h"

#include <stdio.h>

struct standin cuda_standin = {.version = 12040,
                               .delay_us = 100,
                               .refuse_copies_from = -1,
                               .refusal = CUDA_ERROR_UNKNOWN,
                               .backing = backing};
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local bool started_here, in_host_function;

static _Atomic bool started, forked;
static _Thread_local const char *this_call;

CUresult refuse(CUresult error, const char *why) {
    if (cuda_standin.log)
        fprintf(stderr, "stand-in %d: %s gives %d: %s\n", getpid(), this_call, error, why);
    return error;
}

CUresult misuse(CUresult error, const char *what) {
    cuda_standin.misuses++;
    fprintf(stderr, "stand-in %d: undefined behaviour in %s: %s\n", getpid(), this_call, what);
    return error;
}

CUresult enter(const char *call) {
    this_call = call;
    if (!started || forked) return CUDA_ERROR_NOT_INITIALIZED;
    if (in_host_function) return misuse(CUDA_ERROR_NOT_PERMITTED, "a call from a host function");
    pthread_mutex_lock(&lock);
    return CUDA_SUCCESS;
}

void leave(CUresult *entered) {
    if (*entered == CUDA_SUCCESS) pthread_mutex_unlock(&lock);
}

void take_exclusive_lock(void) {
    if (cuda_standin.exclusive_calls_wait) await_context(NULL);
}

void raise_count(_Atomic long *count, long by, _Atomic long *most) {
    if ((*count += by) > *most) *most = *count;
}

void *zeroed(size_t size) {
    void *bytes = calloc(1, size);
    if (!bytes) abort();
    return bytes;
}

static void read_switch(const char *variable, _Atomic long *value) {
    const char *text = getenv(variable);
    if (text) *value = atol(text);
}

__attribute__((constructor)) static void read_switches(void) {
    read_switch("CUDA_STANDIN_DELAY_US", &cuda_standin.delay_us);
    read_switch("CUDA_STANDIN_REFUSE_IPC", &cuda_standin.refuse_ipc);
    read_switch("CUDA_STANDIN_LOG", &cuda_standin.log);
}

static void note_fork(void) { forked = true; }

static void start(void) {
    pthread_atfork(NULL, NULL, note_fork);
    started_here = true;
    started = reserve_device_space();
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (forked) return CUDA_ERROR_NOT_INITIALIZED;
    pthread_once(&once, start);
    return started ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDriverGetVersion(int *version) {
    if (!version) return CUDA_ERROR_INVALID_VALUE;
    *version = cuda_standin.version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_SUCCESS ? "CUDA_SUCCESS" : NULL;
#define NAME(word, number) \
    if (error == number) *name = "CUDA_ERROR_" #word;
    CUDA_ERRORS(NAME)
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
