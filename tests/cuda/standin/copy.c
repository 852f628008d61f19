/* Checks copies and queues them. */
#include "internal.h"

/* Within one device, a 2D copy takes only the pitches that are a multiple of this. */
#define PITCH_UNIT 16

/* The allocations of a copy's two sides. Pageable memory has none. */
struct sides {
    struct allocation *to, *from;
};

static bool on_device(const struct allocation *it) {
    return it && it->kind != PINNED && it->kind != REGISTERED;
}

static bool belongs_to(const struct allocation *it, CUcontext context) {
    return on_device(it) && (it->context ? it->context == context : it->device == context->device);
}

/* A side lies in one allocation, or in mappings that follow each other in one reserved range. */
static CUresult locate(const char *start, size_t pitch, const struct work *copy,
                       struct allocation **found) {
    size_t span;
    REQUIRE(!__builtin_mul_overflow(pitch, copy->height - 1, &span), INVALID_VALUE);
    REQUIRE(!__builtin_add_overflow(span, copy->width, &span), INVALID_VALUE);
    struct allocation *it = *found = find(start);
    REQUIRE(it || (start && !in_device_space(start)), INVALID_VALUE);
    while (it) {
        REQUIRE(it->accessible, INVALID_VALUE);
        if (span <= (size_t)(it->start + it->size - start)) break;
        struct allocation *next = find(it->start + it->size);
        REQUIRE(next && it->reservation && next->reservation == it->reservation, INVALID_VALUE);
        it = next;
    }
    if (it && it->kind == IMPORTED && it->label->freed)
        misuse(CUDA_SUCCESS, "a copy through a handle whose memory was freed");
    return CUDA_SUCCESS;
}

static CUresult check(const struct work *copy, CUstream *stream, struct sides *sides) {
    CUcontext context;
    TRY(current_context(&context));
    TRY(resolve_stream(stream));
    REQUIRE((*stream)->context == context, INVALID_HANDLE);
    TRY(check_implicit_capture(*stream, true));
    *sides = (struct sides){0};
    if (!copy->width || !copy->height) return CUDA_SUCCESS;
    TRY(locate(copy->to, copy->to_pitch, copy, &sides->to));
    TRY(locate(copy->from, copy->from_pitch, copy, &sides->from));
    if (on_device(sides->to) || on_device(sides->from))
        REQUIRE(copy->synchronous || belongs_to(sides->to, context) ||
                    belongs_to(sides->from, context),
                INVALID_CONTEXT);
    return CUDA_SUCCESS;
}

/* A pageable source is read during the call. */
static uint64_t queue(struct work copy, CUstream stream, struct sides sides) {
    size_t length = copy.width * copy.height;
    if (!length || stream->capture) return 0;
    if (sides.from && sides.from->is_imported) cuda_standin.imported_bytes += length;
    if (!sides.from) {
        char *snapshot = malloc(length);
        if (!snapshot) abort();
        for (size_t row = 0; row < copy.height; row++)
            memcpy(snapshot + row * copy.width, copy.from + row * copy.from_pitch, copy.width);
        copy.from = copy.snapshot = snapshot;
        copy.from_pitch = copy.width;
    }
    return submit(stream, copy);
}

static CUresult queue_asynchronous(struct work copy, CUstream stream, struct sides sides) {
    long refused_from = cuda_standin.refuse_copies_from;
    if (refused_from >= 0 && cuda_standin.async_copies >= refused_from)
        return refuse(cuda_standin.refusal, "copies are refused");
    cuda_standin.async_copies++;
    if (on_device(sides.to) != on_device(sides.from))
        cuda_standin.staged_bytes += copy.width * copy.height;
    copy.faults = cuda_standin.fault_next_copy;
    cuda_standin.fault_next_copy = false;
    uint64_t number = queue(copy, stream, sides);
    if (number && (!sides.to || !sides.from)) cuda_standin.blocking_calls++;
    if (!sides.to) await_stream(stream, number);
    return CUDA_SUCCESS;
}

/* A copy to a device, from a device or from pageable memory, may still be under way on return,
 * unless one of its sides has the attribute SYNC_MEMOPS or the context has that flag. */
static CUresult copy_plainly(void *to, const void *from, size_t length, CUstream stream) {
    struct work copy = {.to = to, .from = from, .width = length, .height = 1, .synchronous = true};
    struct sides sides;
    TRY(check(&copy, &stream, &sides));
    cuda_standin.blocking_calls++;
    bool returns_early = in_device_space(to) && sides.to && !sides.to->sync_memops &&
                         (!sides.from || (in_device_space(from) && !sides.from->sync_memops));
    uint64_t number = queue(copy, stream, sides);
    if (!returns_early || stream->context->flags & CU_CTX_SYNC_MEMOPS) await_stream(stream, number);
    return stream->context->ruined;
}

CUresult cuMemcpy(void *to, const void *from, size_t length) {
    ENTER;
    return copy_plainly(to, from, length, CU_STREAM_LEGACY);
}

/* What cuMemcpy is in a program that was compiled for per-thread default streams. */
CUresult cuMemcpy_ptds(void *to, const void *from, size_t length) {
    ENTER;
    return copy_plainly(to, from, length, CU_STREAM_PER_THREAD);
}

CUresult cuMemcpyAsync(void *to, const void *from, size_t length, CUstream stream) {
    ENTER;
    struct work copy = {.to = to, .from = from, .width = length, .height = 1};
    struct sides sides;
    TRY(check(&copy, &stream, &sides));
    return queue_asynchronous(copy, stream, sides);
}

static CUresult first_byte(const struct cuda_copy_side *side, size_t width, char **start) {
    REQUIRE(side->type == CU_MEMORYTYPE_HOST || side->type == CU_MEMORYTYPE_DEVICE ||
                side->type == CU_MEMORYTYPE_UNIFIED,
            INVALID_VALUE);
    REQUIRE(side->pitch >= width + side->x && side->pitch <= MAX_PITCH, INVALID_VALUE);
    char *base = side->type == CU_MEMORYTYPE_HOST ? side->host : side->device;
    REQUIRE(side->type != CU_MEMORYTYPE_HOST || !in_device_space(base), INVALID_VALUE);
    REQUIRE(side->type != CU_MEMORYTYPE_DEVICE || find(base), INVALID_VALUE);
    *start = base + side->y * side->pitch + side->x;
    return CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync_v2(const struct cuda_copy_2d *asked, CUstream stream) {
    ENTER;
    char *to, *from;
    struct sides sides;
    TRY(first_byte(&asked->to, asked->width, &to));
    TRY(first_byte(&asked->from, asked->width, &from));
    struct work copy = {.to = to,
                        .from = from,
                        .to_pitch = asked->to.pitch,
                        .from_pitch = asked->from.pitch,
                        .width = asked->width,
                        .height = asked->height};
    TRY(check(&copy, &stream, &sides));
    if (on_device(sides.to) && on_device(sides.from) && sides.to->device == sides.from->device)
        REQUIRE(copy.to_pitch % PITCH_UNIT == 0 && copy.from_pitch % PITCH_UNIT == 0,
                INVALID_VALUE);
    return queue_asynchronous(copy, stream, sides);
}
