/* The matrix products of the OpenBLAS in the folder, if the model uses one.
 *
 * As in `backends/cpu/blas.py`, it stays on the thread that calls, and callers wait their turn,
 * since it has a fixed number of work buffers. */

#include "runtime.h"

#include <dlfcn.h>
#include <limits.h>
#include <semaphore.h>
#include <stdio.h>

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static sem_t turns;
static void (*sgemm)(GEMM_PARAMETERS(float));
static void (*dgemm)(GEMM_PARAMETERS(double));

static oarlock_status load(const char *folder) {
    void *library = NULL;
    for (const char *const *file = model.blas_files; *file; file++) {
        char path[PATH_MAX + NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, *file);
        if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
            return fail(OARLOCK_BAD_FOLDER, "cannot load the BLAS: %s", dlerror());
    }
    void (*set_threads)(int) = (void (*)(int))dlsym(library, "scipy_openblas_set_num_threads");
    void *single = dlsym(library, "scipy_cblas_sgemm"), *wide = dlsym(library, "scipy_cblas_dgemm");
    if (!set_threads || !single || !wide)
        return fail(OARLOCK_BAD_FOLDER, "the BLAS in %s is not the exported one", folder);
    set_threads(1);
    sem_init(&turns, 0, model.blas_callers);
    sgemm = (void (*)(GEMM_PARAMETERS(float)))single;
    dgemm = (void (*)(GEMM_PARAMETERS(double)))wide;
    return OARLOCK_OK;
}

oarlock_status load_blas(const char *folder) {
    pthread_mutex_lock(&loading);
    oarlock_status status = dgemm || !*model.blas_files ? OARLOCK_OK : load(folder);
    pthread_mutex_unlock(&loading);
    return status;
}

#define IN_TURN(name, real)                                                     \
    void routine_##name(GEMM_PARAMETERS(real)) {                                \
        while (sem_wait(&turns)) continue; /* a signal has interrupted it */    \
        name(order, turn_a, turn_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); \
        sem_post(&turns);                                                       \
    }

IN_TURN(sgemm, float)
IN_TURN(dgemm, double)
