/* Matrix products for another architecture than the exporting computer's, whose OpenBLAS is not at
 * hand. A panel of b is packed, and a tile of c stays in NEON's or SSE's registers. */

#include "runtime.h"

enum { ROW_MAJOR = 101, AS_IS = 111, DEPTH = 256, ROWS = 4, VECTORS = 4, VECTOR_BYTES = 16 };

oarlock_status load_blas(const char *folder) {
    (void)folder;
    return OARLOCK_OK;
}

#define UNROLLED _Pragma("GCC unroll 4")
#define GEMM(name, real)                                                                          \
    void routine_##name(GEMM_PARAMETERS(real)) {                                                  \
        if (order != ROW_MAJOR) {                                                                 \
            routine_##name(ROW_MAJOR, turn_b, turn_a, n, m, k, alpha, b, ldb, a, lda, beta, c, ldc); \
            return;                                                                               \
        }                                                                                         \
        typedef real Vector __attribute__((vector_size(VECTOR_BYTES)));                           \
        enum { WIDTH = VECTORS * VECTOR_BYTES / sizeof(real) };                                   \
        union {                                                                                   \
            Vector vectors[VECTORS];                                                              \
            real lanes[WIDTH];                                                                    \
        } panel[DEPTH], tile[ROWS];                                                               \
        int64_t a_row = turn_a == AS_IS ? lda : 1, a_step = turn_a == AS_IS ? 1 : lda;            \
        int64_t b_step = turn_b == AS_IS ? ldb : 1, b_column = turn_b == AS_IS ? 1 : ldb;         \
        for (int64_t i = 0; i < m; i++)                                                           \
            for (int64_t j = 0; j < n; j++) c[i * ldc + j] = beta ? beta * c[i * ldc + j] : 0;    \
        for (int64_t from = 0; from < k; from += DEPTH)                                           \
            for (int64_t left = 0; left < n; left += WIDTH) {                                     \
                int depth = k - from < DEPTH ? k - from : DEPTH;                                  \
                int width = n - left < WIDTH ? n - left : WIDTH;                                  \
                for (int p = 0; p < depth; p++)                                                   \
                    for (int j = 0; j < WIDTH; j++)                                               \
                        panel[p].lanes[j] =                                                       \
                            j < width ? b[(from + p) * b_step + (left + j) * b_column] : 0;       \
                for (int64_t top = 0; top < m; top += ROWS) {                                     \
                    Vector sums[ROWS][VECTORS] = {0};                                             \
                    const real *rows[ROWS];                                                       \
                    for (int i = 0; i < ROWS; i++)                                                \
                        rows[i] = a + (top + i < m ? top + i : top) * a_row + from * a_step;      \
                    for (int p = 0; p < depth; p++)                                               \
                        UNROLLED for (int i = 0; i < ROWS; i++)                                   \
                            UNROLLED for (int v = 0; v < VECTORS; v++)                            \
                                sums[i][v] += rows[i][p * a_step] * panel[p].vectors[v];          \
                    UNROLLED for (int i = 0; i < ROWS; i++)                                       \
                        UNROLLED for (int v = 0; v < VECTORS; v++) tile[i].vectors[v] = sums[i][v]; \
                    for (int i = 0; i < ROWS && top + i < m; i++)                                 \
                        for (int j = 0; j < width; j++)                                           \
                            c[(top + i) * ldc + left + j] += alpha * tile[i].lanes[j];            \
                }                                                                                 \
            }                                                                                     \
    }

GEMM(sgemm, float)
GEMM(dgemm, double)
