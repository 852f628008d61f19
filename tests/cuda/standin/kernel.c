/* Modules and launches. No PTX is executed: the host does what a kernel's name says, such as
 * tagwire_add_f32, on the arguments that Tagwire's kernels have. */
#include "internal.h"

#include <stdio.h>

struct cuda_module {
    CUcontext context;
    char name[32], operator[4], kind;
    int bits;
};

struct launch {
    struct cuda_module kernel;
    char *incoming, *own, *result;
    size_t length;
};

/* The text goes where the assembler can check it. */
static void save(const char *name, const char *text) {
    char path[4096];
    if (!getenv("CUDA_STANDIN_PTX_FOLDER")) return;
    snprintf(path, sizeof path, "%s/%s.ptx", getenv("CUDA_STANDIN_PTX_FOLDER"), name);
    FILE *file = fopen(path, "w");
    if (!file || fputs(text, file) < 0 || fclose(file)) abort();
}

CUresult cuModuleLoadData(struct cuda_module **module, const char *text) {
    ENTER;
    struct cuda_module it;
    TRY(current_context(&it.context));
    TRY(check_capture_allows());
    REQUIRE(cuda_standin.kernel_fault != NO_COMPILER, JIT_COMPILER_NOT_FOUND);
    const char *entry = strstr(text, ".entry ");
    REQUIRE(entry && sscanf(entry, ".entry %31[^(]", it.name) == 1, INVALID_PTX);
    REQUIRE(!strcmp(it.name, "tagwire_copy") ||
                sscanf(it.name, "tagwire_%3[a-z]_%c%d", it.operator, &it.kind, &it.bits) == 3,
            INVALID_PTX);
    take_exclusive_lock();
    save(it.name, text);
    *module = zeroed(sizeof it);
    **module = it;
    cuda_standin.modules++;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(struct cuda_module **function, struct cuda_module *module,
                             const char *name) {
    ENTER;
    REQUIRE(!strcmp(name, module->name), NOT_FOUND);
    *function = module;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(struct cuda_module *module) {
    ENTER;
    free(module);
    cuda_standin.modules--;
    return CUDA_SUCCESS;
}

#define EACH(name, type, expression)                                      \
    if (!strcmp(it->kernel.operator, name))                               \
        for (size_t i = 0; i < it->length / sizeof(type); i++) {          \
            type a = ((type *)it->incoming)[i], b = ((type *)it->own)[i]; \
            ((type *)it->result)[i] = expression;                         \
        }
#define ORDERED(type) EACH("min", type, a < b ? a : b) EACH("max", type, a > b ? a : b)
#define ARITHMETIC(type) EACH("add", type, a + b) EACH("mul", type, a *b)
#define BITWISE(type) EACH("and", type, a &b) EACH("or", type, a | b) EACH("xor", type, a ^ b)
#define OF_WIDTH(width, real)          \
    if (it->kernel.kind == 'f') {      \
        ARITHMETIC(real) ORDERED(real) \
    } else {                           \
        ARITHMETIC(uint##width##_t)    \
        BITWISE(uint##width##_t)       \
        if (it->kernel.kind == 's') {  \
            ORDERED(int##width##_t)    \
        } else {                       \
            ORDERED(uint##width##_t)   \
        }                              \
    }

static void run(void *argument) {
    struct launch *it = argument;
    if (it->kernel.bits == 32) {
        OF_WIDTH(32, float)
    } else {
        OF_WIDTH(64, double)
    }
    if (cuda_standin.kernel_fault == WRONG_RESULT && it->length) it->result[it->length - 1] ^= 1;
    free(it);
}

static bool may_touch(const char *start, size_t length, size_t unit) {
    if (!length) return true;
    const struct allocation *first = find(start), *last = find(start + length - 1);
    return first && last && first->accessible &&
           (first == last || (first->reservation && last->reservation)) &&
           (uintptr_t)start % unit == 0;
}

struct entry {
    char *from, *to;
    ptrdiff_t from_pitch, to_pitch;
    uint32_t columns, units;
    uint64_t unit;
};

struct table {
    const struct entry *entries;
    size_t count;
};

/* Like a GPU, it reads the table only when it runs. */
static void run_copies(void *argument) {
    struct table *table = argument;
    for (const struct entry *it = table->entries; it < table->entries + table->count; it++) {
        for (ptrdiff_t row = 0; row < it->units / it->columns; row++)
            memcpy(backing(it->to + row * it->to_pitch), backing(it->from + row * it->from_pitch),
                   it->columns * it->unit);
        if (cuda_standin.kernel_fault == WRONG_RESULT) *backing(it->to) ^= 1;
    }
    free(table);
}

static CUresult launch_copies(const struct entry *entries, size_t count, CUstream stream) {
    if (!may_touch((const char *)entries, count * sizeof *entries, 8))
        return misuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel cannot read its table");
    for (const struct entry *it = entries; it < entries + count; it++) {
        size_t width = it->columns * it->unit, length = it->units * it->unit;
        /* These are the first two rows and the last. */
        for (ptrdiff_t rows = it->units / it->columns, row = 0; row < rows;
             row = row == 1 && rows > 2 ? rows - 1 : row + 1)
            if (!may_touch(it->from + row * it->from_pitch, width, it->unit) ||
                !may_touch(it->to + row * it->to_pitch, width, it->unit))
                return misuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel's row is not for it to touch");
        cuda_standin.packed_bytes += length;
        if (find(it->from)->is_imported) cuda_standin.imported_bytes += length;
    }
    struct table *table = zeroed(sizeof *table);
    *table = (struct table){entries, count};
    submit(stream, (struct work){.function = run_copies, .argument = table});
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(struct cuda_module *function, unsigned blocks, unsigned rows,
                        unsigned planes, unsigned threads, unsigned thread_rows,
                        unsigned thread_planes, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
    ENTER;
    CUcontext context;
    TRY(current_context(&context));
    TRY(resolve_stream(&stream));
    REQUIRE(stream->context == context && function->context == context, INVALID_HANDLE);
    REQUIRE(blocks && threads && threads <= 1024 && !shared && !extra, INVALID_VALUE);
    REQUIRE(rows * planes * thread_rows * thread_planes == 1, INVALID_VALUE);
    cuda_standin.launches++;
    if (!strcmp(function->name, "tagwire_copy"))
        return launch_copies(*(void **)arguments[0], blocks, stream);
    struct launch it = {*function, *(char **)arguments[0], *(char **)arguments[1],
                        *(char **)arguments[2], *(size_t *)arguments[3]};
    size_t unit = function->bits / 8;
    if (!may_touch(it.incoming, it.length, unit) || !may_touch(it.own, it.length, unit) ||
        !may_touch(it.result, it.length, unit))
        return misuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel's array is not for it to touch");
    cuda_standin.combined_bytes += it.length;
    if (it.length && find(it.incoming)->is_imported) cuda_standin.imported_bytes += it.length;
    it.incoming = backing(it.incoming), it.own = backing(it.own), it.result = backing(it.result);
    struct launch *kept = zeroed(sizeof it);
    *kept = it;
    submit(stream, (struct work){.function = run, .argument = kept});
    return CUDA_SUCCESS;
}
