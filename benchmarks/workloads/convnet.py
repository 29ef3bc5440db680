"""A small convolutional classifier: three 3 x 3 layers on 64 colour images of 32 x 32."""

from itertools import pairwise

from benchmarks.workloads.layers import mlp_weights

BATCH, SIDE, CHANNELS, CLASSES = 64, 32, (3, 16, 32, 64), 10
LAYERS = len(CHANNELS) - 1


def program(fw):
    def scores(w, x):
        for i in range(LAYERS):
            x = fw.max_pool(fw.nn.relu(fw.convolve(x, w[f"conv.{i}.weight"], w[f"conv.{i}.bias"])))
        return fw.linear(fw.xp.reshape(x, (x.shape[0], -1)), w["head.0.weight"], w["head.0.bias"])

    def step(weights, images, labels):
        return fw.gradients(lambda w: fw.cross_entropy(scores(w, images), labels), weights)

    return step


def data(rng):
    weights = mlp_weights(rng, "head", CHANNELS[-1] * (SIDE >> LAYERS) ** 2, CLASSES)
    for i, (inputs, outputs) in enumerate(pairwise(CHANNELS)):
        weights[f"conv.{i}.weight"] = rng.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3))
        weights[f"conv.{i}.bias"] = rng.normal(0, 0.1, outputs)
    images = rng.normal(size=(BATCH, CHANNELS[0], SIDE, SIDE))
    return [(weights, images, rng.integers(CLASSES, size=BATCH))]
