/* Stream capture, as far as it forbids other calls. Captured work is dropped. */
#include "internal.h"

static _Thread_local int thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool is_mode(int mode) {
    return mode >= CU_STREAM_CAPTURE_MODE_GLOBAL && mode <= CU_STREAM_CAPTURE_MODE_RELAXED;
}

static bool binds_this_thread(CUstream stream) {
    if (pthread_equal(stream->capturer, pthread_self()))
        return stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/* For the calls that allocate, free, query or wait. */
CUresult check_capture_allows(void) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    for (CUstream it = streams; it; it = it->next)
        if (it->capture && binds_this_thread(it)) {
            it->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream is capturing");
        }
    return CUDA_SUCCESS;
}

CUresult check_implicit_capture(CUstream stream, bool invalidate) {
    if (stream->origin != LEGACY) return CUDA_SUCCESS;
    for (CUstream it = streams; it; it = it->next)
        if (it->capture && it->context == stream->context && !it->non_blocking) {
            if (invalidate) it->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            return refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
        }
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
    ENTER;
    REQUIRE(mode && is_mode(*mode), INVALID_VALUE);
    int before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
    ENTER;
    TRY(resolve_stream(&stream));
    REQUIRE(is_mode(mode), INVALID_VALUE);
    REQUIRE(stream->origin != LEGACY, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode = mode;
    stream->capturer = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER;
    TRY(resolve_stream(&stream));
    REQUIRE(stream->capture, ILLEGAL_STATE);
    *graph = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE ? zeroed(1) : NULL;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    REQUIRE(*graph, STREAM_CAPTURE_INVALIDATED);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, int *status) {
    ENTER;
    TRY(resolve_stream(&stream));
    TRY(check_implicit_capture(stream, false));
    *status = stream->capture;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER;
    REQUIRE(graph, INVALID_VALUE);
    free(graph);
    return CUDA_SUCCESS;
}
