/* Keeps a stream from going on, with a host function that waits. */
#ifndef HOLD_H
#define HOLD_H

#include "buffers.h"

struct hold {
    CUstream stream;
    _Atomic bool released;
    /* What the stream writes once it is released, if anything. */
    struct buffer source, target;
};

static inline void wait_for_release(void *argument) {
    struct hold *hold = argument;
    for (uint64_t end = now() + PATIENCE / 2; !hold->released; usleep(200))
        if (now() > end) FAIL("%s", "a call waits for a stream that is held");
    if (hold->source.start && hold->source.kind == PAGEABLE)
        memcpy(hold->target.start, hold->source.start, hold->target.length);
}

static inline void hold_stream(struct hold *hold, CUstream stream) {
    *hold = (struct hold){.stream = stream};
    CU(cu.LaunchHostFunc(stream, wait_for_release, hold));
}

/* The stream's last work is then to write a pattern over the buffer. */
static inline void hold_before_writing(struct hold *hold, CUstream stream, struct buffer target,
                                       uint64_t tag) {
    enum kind kind = target.kind == PAGEABLE ? PAGEABLE : DEVICE;
    *hold = (struct hold){stream, false, filled(kind, tag, target.length), target};
    CU(cu.LaunchHostFunc(stream, wait_for_release, hold));
    if (kind == DEVICE) CU(cu.MemcpyAsync(target.start, hold->source.start, target.length, stream));
}

static inline void end_hold(struct hold *hold) {
    hold->released = true;
    CU(cu.StreamSynchronize(hold->stream));
    if (hold->source.start) discard(hold->source);
    if (hold->stream) CU(cu.StreamDestroy(hold->stream));
}

#define AFTER(buffer, held) WHOLE(buffer, .after_stream = 1, .stream = (held))

#endif
