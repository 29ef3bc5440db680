/* The functions of oarlock.h: contexts, their weights, and the checks around a call. */

#include "runtime.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

enum { ALIGNMENT = 64, HUGE_FROM = 4 << 20, PAGE = 4096, MOST_THREADS = 1024 };

static const struct {
    const char *name;
    int bytes;
} DTYPES[] = {{"no dtype", 1}, {"bool", 1},    {"int8", 1},     {"int16", 2},   {"int32", 4},
              {"int64", 8},    {"uint8", 1},   {"uint16", 2},   {"uint32", 4},  {"uint64", 8},
              {"float16", 2},  {"bfloat16", 2}, {"float32", 4}, {"float64", 8}};

static _Thread_local char message[2048];
static char own_folder[PATH_MAX];

/* As the library is loaded, since the program may change its directory afterwards. */
__attribute__((constructor)) static void find_own_folder(void) {
    Dl_info found;
    if (dladdr(own_folder, &found) && realpath(found.dli_fname, own_folder))
        *strrchr(own_folder, '/') = 0;
}

oarlock_status fail(oarlock_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}

oarlock_status bad_arithmetic(void) {
    return fail(OARLOCK_BAD_SIZE, "arithmetic on this call's sizes or numbers is out of range, or "
                                  "divides by zero");
}

static oarlock_status no_memory(size_t bytes) {
    return fail(OARLOCK_NO_RESOURCES, "cannot allocate %zu bytes", bytes);
}

oarlock_status reserve(Block *block, size_t bytes) {
    if (block->data && bytes <= block->capacity) return OARLOCK_OK;
    if (bytes > PTRDIFF_MAX / 2) return no_memory(bytes);
    free(block->data);
    /* Sizes wander, and pages that are never touched cost nothing. */
    size_t capacity = bytes + bytes / 4 + ALIGNMENT;
    int is_huge = capacity >= HUGE_FROM;
    if (posix_memalign(&block->data, is_huge ? PAGE : ALIGNMENT, capacity)) {
        *block = (Block){0};
        return no_memory(bytes);
    }
    if (is_huge) madvise(block->data, capacity, MADV_HUGEPAGE);
    block->capacity = capacity;
    return OARLOCK_OK;
}

/* SIZE_MAX if no memory could hold it. */
size_t bytes_of(const oarlock_tensor *tensor) {
    int64_t bytes = DTYPES[tensor->dtype].bytes;
    int overflows = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (!tensor->shape[axis]) return 0;
        overflows |= __builtin_mul_overflow(bytes, tensor->shape[axis], &bytes);
    }
    return overflows ? SIZE_MAX : (size_t)bytes;
}

static int has_instructions(const Processor *needed) {
#ifdef __x86_64__
    unsigned a, b, c, d, saved = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || needed->leaf_1_ecx & ~c) return 0;
    if (c & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) b = 0;
    if (needed->saved & ~saved || needed->leaf_7_ebx & ~b) return 0;
    return __get_cpuid(0x80000001, &a, &b, &c, &d) && !(needed->extended_ecx & ~c);
#else
    (void)needed; /* every AArch64 processor has NEON */
    return 1;
#endif
}

/* The whole file must be the exported one, since the code is built around some of its values. */
static int is_the_exported_file(FILE *file, uint64_t *words, size_t count) {
    uint64_t sum = 0, sum_of_sums = 0;
    if (fread(words, 1, model.weights_bytes + 1, file) != model.weights_bytes) return 0;
    for (size_t i = 0; i < count; i++) sum_of_sums += sum += words[i];
    return sum == model.weights_sums[0] && sum_of_sums == model.weights_sums[1];
}

static oarlock_status copy_weights(oarlock_context *context, const char *content) {
    for (int i = 0; i < model.weight_count; i++) {
        Weight weight = model.weights[i];
        if (posix_memalign(&context->weights[i], ALIGNMENT, weight.bytes + 1))
            return no_memory(weight.bytes);
        memcpy(context->weights[i], content + weight.offset, weight.bytes);
    }
    return OARLOCK_OK;
}

static oarlock_status read_weights(oarlock_context *context, const char *folder) {
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, model.weights_file);
    FILE *file = fopen(path, "rbe");
    if (!file) return fail(OARLOCK_BAD_FOLDER, "cannot read %s: %s", path, strerror(errno));
    size_t count = model.weights_bytes / 8 + 1;
    uint64_t *words = calloc(count, 8);
    oarlock_status status;
    if (!words)
        status = no_memory(model.weights_bytes);
    else if (!is_the_exported_file(file, words, count))
        status = fail(OARLOCK_BAD_FOLDER, "%s is damaged, or is from another export", path);
    else
        status = copy_weights(context, (char *)words);
    free(words);
    fclose(file);
    return status;
}

int oarlock_format(void) { return OARLOCK_FORMAT; }

const char *oarlock_description(void) { return model.description; }

const char *oarlock_error(void) { return message; }

oarlock_status oarlock_create(const char *folder, oarlock_context **made) {
    if (!made) return fail(OARLOCK_BAD_ARGUMENT, "the pointer to the new context is null");
    *made = NULL;
    if (!has_instructions(&model.processor))
        return fail(OARLOCK_BAD_PROCESSOR,
                    "this library is for the target %s, whose instructions this processor lacks; "
                    "export it again on this computer, or for an older target",
                    model.processor.name);
    folder = folder ? folder : own_folder;
    TRY(load_blas(folder));
    oarlock_context *context = calloc(1, sizeof *context);
    if (!context) return no_memory(sizeof *context);
    context->threads = 1;
    context->weights = calloc(model.weight_count + 1, sizeof(void *));
    context->results = calloc(model.block_count + 1, sizeof(Block));
    context->earlier_results = calloc(model.block_count + 1, sizeof(Block));
    int has_lists = context->weights && context->results && context->earlier_results;
    oarlock_status status = has_lists ? read_weights(context, folder) : no_memory(sizeof(Block));
    if (status)
        oarlock_destroy(context);
    else
        *made = context;
    return status;
}

static void free_blocks(Block *blocks, int count) {
    for (int i = 0; blocks && i < count; i++) free(blocks[i].data);
}

void oarlock_destroy(oarlock_context *context) {
    if (!context) return;
    stop_threads(&context->pool);
    for (int i = 0; context->weights && i < model.weight_count; i++) free(context->weights[i]);
    free_blocks(context->results, model.block_count);
    free_blocks(context->earlier_results, model.block_count);
    free_blocks(context->spare, SPARE_BLOCKS);
    free(context->weights);
    free(context->results);
    free(context->earlier_results);
    free(context->arena.data);
    free(context->values.data);
    free(context);
}

oarlock_status enter(oarlock_context *context) {
    if (!context) return fail(OARLOCK_BAD_ARGUMENT, "the context is null");
    if (__atomic_exchange_n(&context->is_busy, 1, __ATOMIC_ACQUIRE))
        return fail(OARLOCK_BAD_ARGUMENT, "another thread is using this context; give each its own");
    return OARLOCK_OK;
}

oarlock_status leave(oarlock_context *context, oarlock_status status) {
    __atomic_store_n(&context->is_busy, 0, __ATOMIC_RELEASE);
    return status;
}

oarlock_status oarlock_set_threads(oarlock_context *context, int threads) {
    if (threads < 1 || threads > MOST_THREADS)
        return fail(OARLOCK_BAD_ARGUMENT, "threads must be from 1 to %d, not %d", MOST_THREADS,
                    threads);
    TRY(enter(context));
    if (threads != context->threads) stop_threads(&context->pool);
    context->threads = threads;
    return leave(context, OARLOCK_OK);
}

static oarlock_status check_input(const Input *expected, const oarlock_tensor *x) {
    const char *name = expected->name;
    if (x->dtype != expected->dtype) {
        int known = x->dtype > 0 && x->dtype <= OARLOCK_FLOAT64 ? x->dtype : 0;
        return fail(OARLOCK_BAD_ARGUMENT, "%s must be %s, not %s", name,
                    DTYPES[expected->dtype].name, DTYPES[known].name);
    }
    if (x->rank != expected->rank)
        return fail(OARLOCK_BAD_ARGUMENT, "%s must have rank %d, not %d", name, expected->rank,
                    (int)x->rank);
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t size = x->shape[axis], fixed = expected->shape[axis];
        if (size < 0) return fail(OARLOCK_BAD_ARGUMENT, "%s.shape[%d] is negative", name, axis);
        if (fixed >= 0 && size != fixed)
            return fail(OARLOCK_BAD_ARGUMENT,
                        "%s.shape[%d] must be %" PRId64 ", not %" PRId64
                        "; export that axis as dynamic to change it",
                        name, axis, fixed, size);
    }
    size_t bytes = bytes_of(x);
    if (bytes == SIZE_MAX) return fail(OARLOCK_BAD_SIZE, "%s is too large for any memory", name);
    if (bytes && (!x->data || (uintptr_t)x->data % DTYPES[x->dtype].bytes))
        return fail(OARLOCK_BAD_ARGUMENT, "the data of %s is null, or is not aligned", name);
    return OARLOCK_OK;
}

oarlock_status call(oarlock_context *context, const oarlock_tensor *inputs,
                    oarlock_tensor *outputs) {
    for (int i = 0; i < model.input_count; i++) TRY(check_input(&model.inputs[i], &inputs[i]));
    TRY(model.run(context, inputs, outputs));
    Block *filled = context->results;
    context->results = context->earlier_results;
    context->earlier_results = filled;
    return OARLOCK_OK;
}

oarlock_status oarlock_call(oarlock_context *context, const oarlock_tensor *inputs, int input_count,
                            oarlock_tensor *outputs, int output_count) {
    if (input_count != model.input_count || output_count != model.output_count)
        return fail(OARLOCK_BAD_ARGUMENT, "the counts of inputs and outputs are %d and %d, not %d and %d",
                    model.input_count, model.output_count, input_count, output_count);
    if ((input_count && !inputs) || (output_count && !outputs))
        return fail(OARLOCK_BAD_ARGUMENT, "the list of inputs or of outputs is null");
    TRY(enter(context));
    return leave(context, call(context, inputs, outputs));
}
