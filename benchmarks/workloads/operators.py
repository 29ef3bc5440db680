"""Single operators: large ones forward and backward, and small ones for the cost of a call."""

import operator

ROWS, WIDTH = 200_000, 64


def cumprod(fw):
    def step(x, cotangent):
        return fw.gradients(lambda v: fw.xp.cumprod(v["x"], 1), {"x": x}, cotangent)

    return step


def factors(rng):
    return [(rng.uniform(0.95, 1.05, (4096, 1024)), rng.normal(size=(4096, 1024)))]


def gather_put(fw):
    def step(x, y, sources, targets, cotangent):
        def moved(v):
            return fw.add_at(v["y"], targets, fw.take(v["x"], sources))

        return fw.gradients(moved, {"x": x, "y": y}, cotangent)

    return step


def rows(rng):
    x, y, cotangent = rng.standard_normal((3, ROWS, WIDTH), "float32")
    return [(x, y, *rng.integers(0, ROWS, (2, ROWS)), cotangent)]


def swiglu_backward(fw):
    return lambda o1, do2_s, probs: fw.fused_swiglu_probs_bwd(o1, do2_s, probs)


def expert_rows(rng):
    o1, do2_s = (rng.standard_normal((8192, width), "float32") for width in (2048, 1024))
    return [(o1, do2_s, rng.uniform(size=(8192, 1)))]


def add(fw):
    return operator.add


def tiny(fw):
    return lambda x, y: x * y + 1


def small_pair(rng):
    return [tuple(rng.normal(size=(2, 16)))]
