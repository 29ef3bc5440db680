/* The products and factorizations of the OpenBLAS in the folder, if the model uses one.
 *
 * As in `backends/cpu/blas.py`, it stays on the thread that calls, and callers wait their turn,
 * since it has a fixed number of work buffers. */

#include "runtime.h"

#include <dlfcn.h>
#include <limits.h>
#include <semaphore.h>
#include <stdio.h>

#define GEMM_ARGUMENTS (order, turn_a, turn_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
#define PRODUCTS(EACH)                                    \
    EACH(sgemm, (GEMM_PARAMETERS(float)), GEMM_ARGUMENTS) \
    EACH(dgemm, (GEMM_PARAMETERS(double)), GEMM_ARGUMENTS)

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static int is_loaded;
static sem_t turns;

#define IN_TURN(name, parameters, arguments)                                 \
    static void(*name) parameters;                                           \
    void routine_##name parameters {                                         \
        while (sem_wait(&turns)) continue; /* a signal has interrupted it */ \
        name arguments;                                                      \
        sem_post(&turns);                                                    \
    }
PRODUCTS(IN_TURN)
FORTRAN_ROUTINES(IN_TURN)

static oarlock_status load(const char *folder) {
    void *library = NULL;
    for (const char *const *file = model.blas_files; *file; file++) {
        char path[PATH_MAX + NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, *file);
        if (!(library = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
            return fail(OARLOCK_BAD_FOLDER, "cannot load the BLAS: %s", dlerror());
    }
#define FIND(name, symbol)                                     \
    if (!(name = (__typeof__(name))dlsym(library, symbol))) \
        return fail(OARLOCK_BAD_FOLDER, "the BLAS in %s lacks " symbol, folder);
#define FIND_PRODUCT(name, ...) FIND(name, "scipy_cblas_" #name)
#define FIND_FORTRAN(name, ...) FIND(name, "scipy_" #name "_")
    void (*set_threads)(int);
    FIND(set_threads, "scipy_openblas_set_num_threads")
    PRODUCTS(FIND_PRODUCT)
    FORTRAN_ROUTINES(FIND_FORTRAN)
    set_threads(1);
    sem_init(&turns, 0, model.blas_callers);
    is_loaded = 1;
    return OARLOCK_OK;
}

oarlock_status load_blas(const char *folder) {
    pthread_mutex_lock(&loading);
    oarlock_status status = is_loaded || !*model.blas_files ? OARLOCK_OK : load(folder);
    pthread_mutex_unlock(&loading);
    return status;
}
