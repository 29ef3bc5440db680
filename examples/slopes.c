/* Calls the library that slopes.py exports, which says how to build this. */

#include <stdio.h>
#include <stdlib.h>

#include "oarlock.h"

static void check(oarlock_status status) {
    if (status == OARLOCK_OK) return;
    fprintf(stderr, "error %d: %s\n", status, oarlock_error());
    exit(EXIT_FAILURE);
}

int main(void) {
    oarlock_context *context;
    check(oarlock_create(NULL, &context)); /* the weights lie beside the library */
    check(oarlock_set_threads(context, 2));

    float points[3][2] = {{0, 0}, {1, 0.5f}, {-2, 3}};
    oarlock_tensor inputs[OARLOCK_INPUTS], outputs[OARLOCK_OUTPUTS];
    inputs[OARLOCK_INPUT_POINTS] = (oarlock_tensor){points, OARLOCK_FLOAT32, 2, {3, 2}};
    check(oarlock_call(context, inputs, OARLOCK_INPUTS, outputs, OARLOCK_OUTPUTS));

    const float *values = outputs[OARLOCK_OUTPUT_VALUES].data;
    const float *slopes = outputs[OARLOCK_OUTPUT_SLOPES].data;
    for (int64_t i = 0; i < outputs[OARLOCK_OUTPUT_VALUES].shape[0]; i++)
        printf("value %f, slopes %f %f\n", values[i], slopes[2 * i], slopes[2 * i + 1]);

    oarlock_destroy(context);
    return EXIT_SUCCESS;
}
