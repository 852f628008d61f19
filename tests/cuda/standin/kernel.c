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
    REQUIRE(sscanf(it.name, "tagwire_%3[a-z]_%c%d", it.operator, &it.kind, &it.bits) == 3,
            INVALID_PTX);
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

static bool may_touch(const char *start, const struct launch *launch) {
    if (!launch->length) return true;
    const struct allocation *first = find(start), *last = find(start + launch->length - 1);
    return first && last && (first == last || (first->reservation && last->reservation)) &&
           (uintptr_t)start % (launch->kernel.bits / 8) == 0;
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
    struct launch it = {*function, *(char **)arguments[0], *(char **)arguments[1],
                        *(char **)arguments[2], *(size_t *)arguments[3]};
    if (!may_touch(it.incoming, &it) || !may_touch(it.own, &it) || !may_touch(it.result, &it))
        return misuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel's array is not for it to touch");
    cuda_standin.combined_bytes += it.length;
    if (it.length && find(it.incoming)->kind == IMPORTED) cuda_standin.imported_bytes += it.length;
    it.incoming = backing(it.incoming), it.own = backing(it.own), it.result = backing(it.result);
    struct launch *kept = zeroed(sizeof it);
    *kept = it;
    submit(stream, (struct work){.function = run, .argument = kept});
    return CUDA_SUCCESS;
}
