/* What the code that `source.py` writes for a model shares with the files beside this one. */

#ifndef OARLOCK_RUNTIME_H
#define OARLOCK_RUNTIME_H

#define _GNU_SOURCE
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/types.h>

#pragma GCC visibility push(default)
#include "oarlock.h"
#pragma GCC visibility pop

#define TRY(call)                       \
    do {                                \
        oarlock_status status = (call); \
        if (status) return status;      \
    } while (0)

/* Memory that is kept between calls, because touching a fresh page costs more than filling it. */
typedef struct {
    void *data;
    size_t capacity;
} Block;

/* The value of a symbol. */
typedef union {
    int64_t integer;
    double real;
} Number;

typedef struct {
    void *shared; /* the %Pool of runtime.ll, or null until a call has work for it */
    pthread_t *threads;
    int started, stops;
    pid_t process; /* threads do not survive a fork */
} Pool;

enum { SPARE_BLOCKS = 64 };

struct oarlock_context {
    int threads, is_busy;
    Pool pool;
    void **weights;
    Block arena, values;
    Block *results, *earlier_results; /* they take turns, so that outputs outlast one more call */
    Block spare[SPARE_BLOCKS];        /* for an interface that is built on `oarlock_call` */
};

/* These follow `backends/cpu/image.py`. A place is the number of a value of the size program. */
typedef struct {
    int dtype, rank;
    int64_t places[OARLOCK_MAX_RANK];
} Result;

typedef struct {
    const char *before, *after; /* the text around the reason */
    int64_t size;               /* a place */
    const char *failure;        /* the reason, if it checks a matrix and not an index */
} Check;

typedef struct {
    const int64_t *table;
    void (*const *code)(void);
    int is_threaded;
    int64_t workers, arena_bytes, is_wasteful, is_unsuited; /* places */
    int result_count;
    const Result *results;
    const Check *checks;
} Image;

typedef struct {
    const char *name;
    int dtype, rank;
    int64_t shape[OARLOCK_MAX_RANK]; /* -1 where it is dynamic */
} Input;

typedef struct {
    size_t offset, bytes; /* in the file */
} Weight;

/* The bits that CPUID must set, and those of the registers that the system must save. */
typedef struct {
    const char *name;
    uint32_t leaf_1_ecx, leaf_7_ebx, extended_ecx, saved;
} Processor;

typedef struct {
    const char *description, *weights_file;
    Processor processor;
    int input_count, output_count, weight_count, block_count;
    const Input *inputs;
    const Weight *weights;
    size_t weights_bytes;
    uint64_t weights_sums[2];
    const char *const *blas_files; /* in the order of loading, and then null */
    int blas_callers;
    oarlock_status (*run)(oarlock_context *, const oarlock_tensor *, oarlock_tensor *);
} Model;

extern const Model model;

/* runtime.c */
oarlock_status fail(oarlock_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
oarlock_status reserve(Block *block, size_t bytes);
oarlock_status bad_arithmetic(void);
size_t bytes_of(const oarlock_tensor *tensor);
oarlock_status enter(oarlock_context *context);
oarlock_status leave(oarlock_context *context, oarlock_status status);
oarlock_status call(oarlock_context *context, const oarlock_tensor *inputs, oarlock_tensor *outputs);

/* images.c. An image's `sizes` and `buffers` come with room for what these fill in. */
enum { SUITED, SLOW, WASTEFUL };
int verdict(oarlock_context *context, const Image *image, int64_t *sizes);
oarlock_status run_image(oarlock_context *context, const Image *image, int64_t *sizes,
                         void **buffers, int operand_count, oarlock_tensor *results, int block);
void stop_threads(Pool *pool);

/* openblas.c, or else gemm.c. The products take the arguments of CBLAS's. */
oarlock_status load_blas(const char *folder);
#define GEMM_PARAMETERS(real)                                                              \
    int order, int turn_a, int turn_b, int m, int n, int k, real alpha, const real *a, int lda, \
        const real *b, int ldb, real beta, real *c, int ldc
void routine_sgemm(GEMM_PARAMETERS(float));
void routine_dgemm(GEMM_PARAMETERS(double));

/* Only openblas.c has these, which take the pointers of their Fortran namesakes. */
#define FORTRAN_ROUTINES(EACH)                                                            \
    EACH(dgetrf, (Ref a, Ref b, Ref c, Ref d, Ref e, Ref f), (a, b, c, d, e, f))          \
    EACH(dpotrf, (Ref a, Ref b, Ref c, Ref d, Ref e), (a, b, c, d, e))                    \
    EACH(dgetrs, (Ref a, Ref b, Ref c, Ref d, Ref e, Ref f, Ref g, Ref h, Ref i),         \
         (a, b, c, d, e, f, g, h, i))                                                     \
    EACH(dtrsm, (Ref a, Ref b, Ref c, Ref d, Ref e, Ref f, Ref g, Ref h, Ref i, Ref j, Ref k), \
         (a, b, c, d, e, f, g, h, i, j, k))
typedef void *Ref;
#define DECLARE(name, parameters, arguments) void routine_##name parameters;
FORTRAN_ROUTINES(DECLARE)

#endif
