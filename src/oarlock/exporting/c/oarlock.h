/* The interface of a library that Oarlock has exported. Every such library has the same one, so a
 * program that uses several opens each with dlopen. */

#ifndef OARLOCK_H
#define OARLOCK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OARLOCK_FORMAT 1
#define OARLOCK_MAX_RANK 16

typedef enum {
    OARLOCK_OK = 0,
    OARLOCK_BAD_ARGUMENT = 1,  /* a null pointer, or a wrong count, dtype or shape */
    OARLOCK_BROKEN_GUARD = 2,  /* the inputs are not as the traced function assumed */
    OARLOCK_BAD_INDEX = 3,     /* an index is out of range */
    OARLOCK_BAD_SIZE = 4,      /* arithmetic on the sizes overflows, or divides by zero */
    OARLOCK_BAD_PROCESSOR = 5, /* this processor lacks instructions that the library uses */
    OARLOCK_BAD_FOLDER = 6,    /* a file is missing, damaged, or from another export */
    OARLOCK_NO_RESOURCES = 7,  /* there is not enough memory, or no more threads */
    OARLOCK_BAD_MATRIX = 8     /* a matrix is singular, or is not positive definite */
} oarlock_status;

typedef enum {
    OARLOCK_BOOL = 1, /* one byte, 0 or 1 */
    OARLOCK_INT8,
    OARLOCK_INT16,
    OARLOCK_INT32,
    OARLOCK_INT64,
    OARLOCK_UINT8,
    OARLOCK_UINT16,
    OARLOCK_UINT32,
    OARLOCK_UINT64,
    OARLOCK_FLOAT16,
    OARLOCK_BFLOAT16,
    OARLOCK_FLOAT32,
    OARLOCK_FLOAT64
} oarlock_dtype;

/* Contiguous, with the last axis running fastest. `data` may be null if there are no elements. */
typedef struct {
    const void *data;
    int32_t dtype; /* an oarlock_dtype */
    int32_t rank;
    int64_t shape[OARLOCK_MAX_RANK];
} oarlock_tensor;

/* The weights, the working memory and the threads. One thread at a time may use a context, and any
 * number of contexts may run side by side. */
typedef struct oarlock_context oarlock_context;

/* The OARLOCK_FORMAT that the library was written in. */
int oarlock_format(void);

/* The text of model.json, which lists the inputs and the outputs. */
const char *oarlock_description(void);

/* Why this thread's latest call that failed did so. */
const char *oarlock_error(void);

/* Reads the weights from `folder`, or if that is null from the library's own. */
oarlock_status oarlock_create(const char *folder, oarlock_context **context);

/* From 1 to 1024, the caller's among them. A new context has 1. */
oarlock_status oarlock_set_threads(oarlock_context *context, int threads);

/* Runs the function, and fills in `outputs`. Their data belong to the context. They last through
 * its next call, so they may be that call's inputs. A call that fails changes nothing. */
oarlock_status oarlock_call(oarlock_context *context, const oarlock_tensor *inputs, int input_count,
                            oarlock_tensor *outputs, int output_count);

/* Stops the context's threads and frees its memory. It may be null. */
void oarlock_destroy(oarlock_context *context);

#ifdef __cplusplus
}
#endif

#endif
