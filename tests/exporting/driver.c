/* Calls an exported library on tensors from standard input, and writes its outputs.
 *
 *     driver THREADS REPEATS
 *
 * A tensor is an oarlock_tensor and then its data. Each call's outputs follow its status, and a
 * failed call gives its message instead. Repeats must give the same bits, and must not take memory.
 * A second context makes each call too, at the same time. */

#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "oarlock.h"

#define REQUIRE(x) \
    if (!(x)) fprintf(stderr, "line %d: %s\n", __LINE__, oarlock_error()), exit(1)

static const int ITEM_BYTES[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
static oarlock_tensor inputs[OARLOCK_INPUTS];

typedef struct {
    oarlock_context *context;
    oarlock_tensor outputs[OARLOCK_OUTPUTS];
    int status;
} Caller;

static size_t bytes_of(const oarlock_tensor *x) {
    size_t bytes = ITEM_BYTES[x->dtype];
    for (int axis = 0; axis < x->rank; axis++) bytes *= x->shape[axis];
    return bytes;
}

static size_t in_use(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

static void *call(void *argument) {
    Caller *x = argument;
    x->status = oarlock_call(x->context, inputs, OARLOCK_INPUTS, x->outputs, OARLOCK_OUTPUTS);
    return NULL;
}

static int read_inputs(void) {
    for (int i = 0; i < OARLOCK_INPUTS; i++) {
        free((void *)inputs[i].data);
        if (!fread(&inputs[i], sizeof inputs[i], 1, stdin)) return 0;
        size_t bytes = bytes_of(&inputs[i]);
        inputs[i].data = bytes ? malloc(bytes) : NULL;
        REQUIRE(!bytes || fread((void *)inputs[i].data, bytes, 1, stdin));
    }
    return 1;
}

static void require_same(const Caller *a, const Caller *b) {
    REQUIRE(a->status == b->status);
    for (int i = 0; !a->status && i < OARLOCK_OUTPUTS; i++)
        REQUIRE(!memcmp(a->outputs[i].data, b->outputs[i].data, bytes_of(&a->outputs[i])));
}

static void create(Caller *x, int threads) {
    REQUIRE(!oarlock_create(NULL, &x->context) && !oarlock_set_threads(x->context, threads));
}

int main(int count, char **arguments) {
    int threads = atoi(arguments[1]), repeats = atoi(arguments[2]);
    Caller first, second;
    create(&first, threads);
    create(&second, threads);
    while (read_inputs()) {
        pthread_t other;
        REQUIRE(!pthread_create(&other, NULL, call, &second));
        call(&first);
        pthread_join(other, NULL);
        call(&first);
        size_t before = in_use();
        for (int i = 0; i < repeats; i++) call(&first), require_same(&first, &second);
        require_same(&first, &second);
        REQUIRE(in_use() == before);

        fwrite(&first.status, sizeof first.status, 1, stdout);
        if (first.status) printf("%s\n", oarlock_error());
        for (int i = 0; !first.status && i < OARLOCK_OUTPUTS; i++) {
            fwrite(&first.outputs[i], sizeof first.outputs[i], 1, stdout);
            fwrite(first.outputs[i].data, bytes_of(&first.outputs[i]), 1, stdout);
        }

        /* Nor must contexts, once the allocator's own caches are full. */
        for (int i = 0; i < repeats / 100; i++) {
            if (i == 50) before = in_use();
            oarlock_destroy(second.context);
            create(&second, threads);
            call(&second);
        }
        REQUIRE(repeats < 5000 || in_use() < before + 1024);
    }
    oarlock_destroy(first.context);
    oarlock_destroy(second.context);
    return count != 3;
}
