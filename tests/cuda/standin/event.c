/* Events. A handle is a number that is never used again, so a stale one is recognised. */
#include "internal.h"

#define FIRST_HANDLE 0x1000

struct event {
    /* Null once it is destroyed. */
    CUcontext context;
    CUstream stream;
    uint64_t number;
    bool captured;
};

static struct event *events;
static size_t count, capacity;

static CUresult resolve(CUevent handle, struct event **event) {
    size_t index = (uintptr_t)handle - FIRST_HANDLE;
    *event = index < count && events[index].context ? &events[index] : NULL;
    if (*event) return CUDA_SUCCESS;
    misuse(CUDA_SUCCESS, "an event that is destroyed or never was");
    return CUDA_ERROR_INVALID_HANDLE;
}

static void destroy(struct event *event) {
    event->context = NULL;
    cuda_standin.events--;
}

void destroy_events_of(CUcontext context) {
    for (size_t i = 0; i < count; i++)
        if (events[i].context == context) destroy(&events[i]);
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(flags < 8, INVALID_VALUE);
    if (count == capacity) {
        capacity = 2 * capacity + 64;
        events = realloc(events, capacity * sizeof *events);
        if (!events) abort();
    }
    events[count] = (struct event){.context = context};
    *handle = (CUevent)(FIRST_HANDLE + count++);
    cuda_standin.events++;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
    ENTER;
    struct event *event;
    TRY(resolve(handle, &event));
    TRY(resolve_stream(&stream));
    REQUIRE(event->context == stream->context, INVALID_HANDLE);
    TRY(event->context->ruined);
    TRY(check_implicit_capture(stream, true));
    event->stream = stream;
    event->captured = stream->capture;
    if (!event->captured) event->number = submit(stream, (struct work){0});
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
    ENTER;
    struct event *event;
    TRY(resolve(handle, &event));
    REQUIRE(!event->captured, CAPTURED_EVENT);
    TRY(check_capture_allows());
    TRY(event->context->ruined);
    bool done = !event->stream || has_reached(event->stream, event->number);
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    ENTER;
    struct event *event;
    TRY(resolve(handle, &event));
    destroy(event);
    return CUDA_SUCCESS;
}
