"""A Wasserstein critic with a gradient penalty, on 64 real and 64 generated images of 32 x 32.

It is DCGAN's: three 4 x 4 convolutions of stride 2, with leaky ReLUs.
"""

from itertools import pairwise

from benchmarks.workloads.layers import mlp_weights

BATCH, SIDE, CHANNELS, PENALTY = 64, 32, (3, 32, 64, 128), 10
LAYERS = len(CHANNELS) - 1


def program(fw):
    xp = fw.xp

    def score(w, x):
        for i in range(LAYERS):
            x = fw.nn.leaky_relu(fw.halve(x, w[f"conv.{i}.weight"], w[f"conv.{i}.bias"]), 0.2)
        return fw.linear(xp.reshape(x, (x.shape[0], -1)), w["head.0.weight"])

    def step(weights, real, fake, shares):
        def loss(w):
            scores, pull_back = fw.vjp(lambda x: score(w, x), fake + shares * (real - fake))
            slopes = xp.sqrt(xp.sum(pull_back(xp.ones_like(scores)) ** 2, axis=(1, 2, 3)))
            return xp.mean(score(w, fake) - score(w, real)) + PENALTY * xp.mean((slopes - 1) ** 2)

        return fw.gradients(loss, weights)

    return step


def data(rng):
    weights = mlp_weights(rng, "head", CHANNELS[-1] * (SIDE >> LAYERS) ** 2, 1)
    del weights["head.0.bias"]  # it cancels
    for i, (inputs, outputs) in enumerate(pairwise(CHANNELS)):
        weights[f"conv.{i}.weight"] = rng.normal(0, (16 * inputs) ** -0.5, (outputs, inputs, 4, 4))
        weights[f"conv.{i}.bias"] = rng.normal(0, 0.1, outputs)
    real, fake = rng.normal(size=(2, BATCH, CHANNELS[0], SIDE, SIDE))
    return [(weights, real + 0.5, fake, rng.random((BATCH, 1, 1, 1)))]
