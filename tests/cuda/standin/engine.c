/* Runs the work of streams, in order and late, on a thread for each stream that has had any. */
#include "internal.h"

#include <signal.h>
#include <time.h>

#define STALL_POLL_NS 200000

CUstream streams;
static uint64_t last_number;
static pthread_cond_t finished = PTHREAD_COND_INITIALIZER;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void sleep_unlocked(uint64_t nanoseconds) {
    pthread_mutex_unlock(&lock);
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
    pthread_mutex_lock(&lock);
}

bool has_reached(CUstream stream, uint64_t number) {
    return !stream->first || stream->first->number > number;
}

/* The default stream and its context's blocking streams wait for each other's earlier work. */
static bool is_held_by_another(CUstream stream) {
    if (stream->non_blocking) return false;
    for (CUstream other = streams; other; other = other->next)
        if (other->context == stream->context && !other->non_blocking &&
            (other->origin == LEGACY) != (stream->origin == LEGACY) &&
            !has_reached(other, stream->first->number))
            return true;
    return false;
}

static void perform(const struct work *work) {
    if (work->function) work->function(work->argument);
    for (size_t row = 0; row < work->height; row++)
        memmove(backing(work->to) + row * work->to_pitch,
                backing(work->from) + row * work->from_pitch, work->width);
}

static void run_first(CUstream stream) {
    struct work *work = stream->first;
    if (work->faults) stream->context->ruined = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (work->faults && cuda_standin.refuse_queries_after_fault) cuda_standin.refuse_queries = true;
    if (!stream->context->ruined && (work->function || work->height)) {
        work->running = true;
        pthread_mutex_unlock(&lock);
        perform(work);
        pthread_mutex_lock(&lock);
    }
    stream->first = work->next;
    if (work->to) cuda_standin.queued_copies--;
    free(work->snapshot);
    free(work);
    pthread_cond_broadcast(&finished);
}

static void *serve(void *argument) {
    CUstream stream = argument;
    in_host_function = true;
    pthread_mutex_lock(&lock);
    while (stream->first || !stream->destroyed) {
        uint64_t time = now();
        if (!stream->first)
            pthread_cond_wait(&stream->wake, &lock);
        else if (is_held_by_another(stream))
            pthread_cond_wait(&finished, &lock);
        else if (time < stream->first->due)
            sleep_unlocked(stream->first->due - time);
        else if (cuda_standin.stalled && stream->first->to && stream->origin != LEGACY)
            sleep_unlocked(STALL_POLL_NS);
        else
            run_first(stream);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void start_thread(CUstream stream) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, serve, stream)) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(thread, "stand-in");
    pthread_detach(thread);
    stream->has_thread = true;
}

uint64_t submit(CUstream stream, struct work work) {
    struct work *queued = zeroed(sizeof work);
    *queued = work;
    queued->number = ++last_number;
    queued->due = now() + cuda_standin.delay_us * 1000;
    if (work.to) cuda_standin.queued_copies++;
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    if (!stream->has_thread) start_thread(stream);
    pthread_cond_signal(&stream->wake);
    return queued->number;
}

void await_stream(CUstream stream, uint64_t number) {
    while (!has_reached(stream, number)) pthread_cond_wait(&finished, &lock);
}

void await_context(CUcontext context) {
    uint64_t number = last_number;
    for (CUstream stream = streams; stream; stream = stream->next)
        if (!context || stream->context == context) await_stream(stream, number);
}

static bool touches(const struct work *work, const struct allocation *it) {
    return work->height && ((uintptr_t)work->to - (uintptr_t)it->start < it->size ||
                            (uintptr_t)work->from - (uintptr_t)it->start < it->size);
}

void await_synchronous_copies(const struct allocation *it) {
    for (CUstream stream = streams; stream; stream = stream->next) {
        uint64_t number = 0;
        for (struct work *work = stream->first; work; work = work->next)
            if (work->synchronous && touches(work, it)) number = work->number;
        await_stream(stream, number);
    }
}

void abandon_copies(const struct allocation *it) {
    for (CUstream stream = streams; stream; stream = stream->next) {
        uint64_t running = 0;
        for (struct work *work = stream->first; work; work = work->next) {
            if (!touches(work, it)) continue;
            misuse(CUDA_SUCCESS, "memory went away under a copy");
            if (work->running)
                running = work->number;
            else
                work->height = 0;
        }
        await_stream(stream, running);
    }
}
