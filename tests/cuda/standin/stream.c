/* Streams and their handles. */
#include "internal.h"

static CUstream create(CUcontext context, int origin) {
    CUstream made = zeroed(sizeof *made);
    *made = (struct cuda_stream){
        .next = streams, .context = context, .origin = origin, .owner = pthread_self()};
    pthread_cond_init(&made->wake, NULL);
    return streams = made;
}

static void destroy(CUstream stream) {
    if (stream->origin == CREATED) cuda_standin.streams--;
    stream->destroyed = true;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    pthread_cond_signal(&stream->wake);
}

static bool is_special(CUstream stream) {
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

static CUstream special(CUcontext context, unsigned origin) {
    for (CUstream it = streams; it; it = it->next)
        if (it->context == context && it->origin == origin && !it->destroyed &&
            (origin == LEGACY || pthread_equal(it->owner, pthread_self())))
            return it;
    return create(context, origin);
}

CUresult resolve_stream(CUstream *stream) {
    if (is_special(*stream)) {
        CUcontext context;
        TRY(current_context(&context));
        *stream = special(context, *stream == CU_STREAM_PER_THREAD ? PER_THREAD : LEGACY);
        return CUDA_SUCCESS;
    }
    for (CUstream it = streams; it; it = it->next)
        if (it == *stream && !it->destroyed) return CUDA_SUCCESS;
    return misuse(CUDA_ERROR_INVALID_HANDLE, "a stream that is destroyed or never was");
}

void destroy_streams_of(CUcontext context) {
    for (CUstream it = streams; it; it = it->next)
        if (it->context == context && !it->destroyed) destroy(it);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *stream = create(context, CREATED);
    (*stream)->non_blocking = flags;
    cuda_standin.streams++;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    (void)priority;
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER;
    REQUIRE(!is_special(stream), INVALID_HANDLE);
    TRY(resolve_stream(&stream));
    destroy(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    ENTER;
    TRY(resolve_stream(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

static CUresult prepare_to_look(CUstream *stream) {
    TRY(resolve_stream(stream));
    TRY(check_implicit_capture(*stream, true));
    if (!(*stream)->capture) return check_capture_allows();
    (*stream)->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
}

CUresult cuStreamQuery(CUstream stream) {
    ENTER;
    TRY(prepare_to_look(&stream));
    TRY(stream->context->ruined);
    return stream->first ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER;
    TRY(prepare_to_look(&stream));
    cuda_standin.blocking_calls++;
    if (stream->first) await_stream(stream, stream->last->number);
    return stream->context->ruined;
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
    ENTER;
    TRY(resolve_stream(&stream));
    TRY(stream->context->ruined);
    TRY(check_implicit_capture(stream, true));
    REQUIRE(function, INVALID_VALUE);
    if (!stream->capture) submit(stream, (struct work){.function = function, .argument = argument});
    return CUDA_SUCCESS;
}
