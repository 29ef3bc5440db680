"""A physics-informed network for Poisson's equation: 10,000 points, 4 tanh layers of 64."""

import math

import numpy as np

from benchmarks.workloads.layers import mlp, mlp_weights

POINTS, BOUNDARY_POINTS, WIDTHS = 10_000, 400, (64, 64, 64, 64)


def program(fw):
    xp = fw.xp

    def step(weights, points, boundary):
        def loss(weights):
            def u(x):
                return mlp(fw, weights, "u", x, xp.tanh)

            def slope(x):
                values, pull_back = fw.vjp(u, x)
                return pull_back(xp.ones_like(values))

            _, pull_back = fw.vjp(slope, points)
            x, y = points[:, 0], points[:, 1]
            one, zero = xp.ones_like(x), xp.zeros_like(x)
            u_xx = pull_back(xp.stack([one, zero], axis=1))[:, 0]
            u_yy = pull_back(xp.stack([zero, one], axis=1))[:, 1]
            source = xp.sin(math.pi * x) * xp.sin(math.pi * y)
            return xp.mean((u_xx + u_yy + source) ** 2) + xp.mean(u(boundary) ** 2)

        return fw.gradients(loss, weights)

    return step


def data(rng):
    boundary = rng.uniform(-1, 1, (BOUNDARY_POINTS, 2))
    boundary /= np.abs(boundary).max(axis=1, keepdims=True)
    return [(mlp_weights(rng, "u", 2, *WIDTHS, 1), rng.uniform(-1, 1, (POINTS, 2)), boundary)]
