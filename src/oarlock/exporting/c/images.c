/* Runs a program image on a context's memory and threads, as `backends/cpu/loader.py` does. */

#include "runtime.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "image.h" /* the numbers of `backends/cpu/image.py` */

/* runtime.ll and pool.ll */
int oarlock_run(const int64_t *table, void (*const *code)(void), const int64_t *sizes,
                int64_t *values, void **buffers, void *pool, int64_t piece);
int64_t pool_bytes(int64_t workers);
void pool_start(void *pool, int64_t workers);
void pool_serve(void *pool, int *stops);
void pool_wake(void *pool);

static void *serve(void *argument) {
    Pool *pool = argument;
    pool_serve(pool->shared, &pool->stops);
    return NULL;
}

void stop_threads(Pool *pool) {
    if (pool->started && pool->process == getpid()) {
        __atomic_store_n(&pool->stops, 1, __ATOMIC_SEQ_CST);
        pool_wake(pool->shared);
        for (int i = 0; i < pool->started; i++) pthread_join(pool->threads[i], NULL);
    }
    free(pool->shared);
    free(pool->threads);
    *pool = (Pool){0};
}

static oarlock_status start_threads(Pool *pool, int workers) {
    if (pool->shared && pool->process == getpid()) return OARLOCK_OK;
    stop_threads(pool);
    pool->process = getpid();
    pool->threads = calloc(workers, sizeof(pthread_t));
    int error = !pool->threads || posix_memalign(&pool->shared, 64, pool_bytes(workers));
    if (!error) pool_start(memset(pool->shared, 0, pool_bytes(workers)), workers);

    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (!error && pool->started < workers - 1)
        if (!(error = pthread_create(&pool->threads[pool->started], NULL, serve, pool)))
            pool->started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) return OARLOCK_OK;
    stop_threads(pool);
    return fail(OARLOCK_NO_RESOURCES, "cannot start %d threads", workers);
}

/* Runs the size program, into the context's `values`. */
static oarlock_status lay_out(oarlock_context *context, const Image *image, int64_t *sizes) {
    TRY(reserve(&context->values, image->table[0] * sizeof(int64_t)));
    sizes[THREADS] = image->is_threaded ? context->threads : 1;
    int status = oarlock_run(image->table, NULL, sizes, context->values.data, NULL, NULL, 0);
    if (status >= EMPTY_AXIS) {
        const Check *check = &image->checks[status - EMPTY_AXIS];
        return fail(OARLOCK_BAD_INDEX, "%san axis of size 0 has no index%s", check->before,
                    check->after);
    }
    if (status == PRODUCT_TOO_LARGE)
        return fail(OARLOCK_BAD_SIZE, "a matrix product's sides are limited to %d", INT32_MAX);
    return status ? bad_arithmetic() : OARLOCK_OK;
}

int verdict(oarlock_context *context, const Image *image, int64_t *sizes) {
    if (lay_out(context, image, sizes)) return WASTEFUL;
    const int64_t *values = context->values.data;
    return values[image->is_wasteful] ? WASTEFUL : values[image->is_unsuited] ? SLOW : SUITED;
}

/* Of the workers' reports, the least is the same whichever thread took which chunk. */
static oarlock_status bad_index(const Image *image, const int64_t *values, const char *arena) {
    int64_t number = INT64_MAX, index = 0;
    for (int64_t worker = 0; worker < values[image->workers]; worker++) {
        const int64_t *report = (const int64_t *)(arena + worker * REPORT_BYTES);
        if (report[0] && (report[0] < number || (report[0] == number && report[1] < index)))
            number = report[0], index = report[1];
    }
    const Check *check = &image->checks[number - 1];
    if (check->failure)
        return fail(OARLOCK_BAD_MATRIX, "%s%s%s", check->before, check->failure, check->after);
    int is_refused = index < REFUSED && index - REFUSED >= NEAR;
    return fail(OARLOCK_BAD_INDEX,
                "%sindex %" PRId64 " is out of range for an axis of size %" PRId64 "%s%s",
                check->before, is_refused ? index - REFUSED : index, values[check->size],
                is_refused ? ", and cannot be negative here" : "", check->after);
}

oarlock_status run_image(oarlock_context *context, const Image *image, int64_t *sizes,
                         void **buffers, int operand_count, oarlock_tensor *results, int block) {
    TRY(lay_out(context, image, sizes));
    int64_t *values = context->values.data;
    for (int i = 0; i < image->result_count; i++) {
        const Result *result = &image->results[i];
        oarlock_tensor *made = &results[i];
        *made = (oarlock_tensor){.dtype = result->dtype, .rank = result->rank};
        for (int axis = 0; axis < made->rank; axis++) made->shape[axis] = values[result->places[axis]];
        TRY(reserve(&context->results[block + i], bytes_of(made)));
        made->data = buffers[FIRST_OPERAND + operand_count + i] = context->results[block + i].data;
    }
    TRY(reserve(&context->arena, values[image->arena_bytes]));
    buffers[ARENA] = context->arena.data;
    if (values[image->workers] > 1) TRY(start_threads(&context->pool, context->threads));
    if (oarlock_run(image->table, image->code, NULL, values, buffers, context->pool.shared, 0))
        return bad_index(image, values, context->arena.data);
    return OARLOCK_OK;
}
