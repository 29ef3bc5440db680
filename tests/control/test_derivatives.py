"""Each kind of control flow under each transformation, against the same function unrolled."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.func import grad, jvp, vmap
from tests.control.unrolled import Unrolled


def recurrence(xp, x, w):
    def step(carry, row):
        h = ol.tanh(carry["h"] @ w + row)
        return {"h": h, "count": carry["count"] + 1}, (ol.softmax(h, -1), None)

    last, (ys, _) = xp.scan(step, {"h": x * 0.5, "count": ol.tensor(0)}, w[:, None] * x)
    return last["h"] * last["count"] + ys[1]


def shifting(xp, x, w):
    """Only after two steps does the first carry depend on `x`."""

    def step(carry, row):
        return (carry[1] * row, ol.sin(carry[2]), carry[2] * 0.9), carry[0]

    one = ol.ones_like(w[:2])
    last, ys = xp.scan(step, (one, one, x), w, reverse=True)
    return last[0] + ol.sum(ys, 0)


def in_segments(xp, x, w):
    rows = ol.concat([w, w * 2, w[:1]])

    def step(h, row):
        return (ol.sin(h * row + h @ w), h * h)

    last, ys = xp.scan(step, x, rows, reverse=True, checkpoint=True)
    return last + ys[0] - ys[4]


def growing(xp, x, w):
    def step(h, t):
        return (ol.sin(h @ w) + h, t + 0.4 + ol.sum(h * h) / 20)

    h, t = xp.while_loop(lambda h, t: t < 2, step, (x, ol.zeros_like(x[0, 0])))
    return h * t


def adaptive(xp, x, w):
    """A while loop in a scan, with more steps than it has checkpoints."""

    def step(h, limit):
        def inner(h, i):
            return (h + ol.sin(h @ w) / 30, i + 1)

        return xp.while_loop(lambda h, i: i < limit, inner, (h, ol.tensor(0)))[0], None

    return xp.scan(step, x, ol.tensor([37, 0, 2]))[0]


def branching(xp, x, w):
    """The side that is not taken has no finite value."""
    total = ol.sum(x)
    return xp.cond(total > 0, lambda x: ol.sqrt(total) * x @ w, lambda x: ol.log(-total) * x, (x,))


def branching_in_a_loop(xp, x, w):
    def step(h, row):
        return xp.cond(ol.sum(h * row) > 0, lambda: ol.cos(h @ w), lambda: h + row), None

    return xp.scan(step, x, w)[0]


def checkpointed(xp, x, w):
    block = xp.func.checkpoint(lambda x, scale: (ol.tanh(x @ w) * scale, "a label"))
    return block(block(x, 2.0)[0], scale=x)[0]


class Doubled(ol.autograd.Function):
    """Its derivative is not that of its value."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return ol.sin(x)

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0] ** 2

    jvp = backward


def with_stops(xp, x, w):
    def step(h, row):
        with ol.no_grad():
            scale = ol.cos(h)
        return Doubled.apply(h * row) * h.detach() + scale * h, None

    return xp.scan(step, x, w)[0]


def with_forces(xp, x, w):
    def energy(h):
        return ol.sum(ol.cos(h @ w))

    return xp.scan(lambda h, _: (h - grad(energy)(h) / 4, None), x, length=3)[0]


FUNCTIONS = [
    *(recurrence, shifting, in_segments, growing, adaptive, branching),
    *(branching_in_a_loop, checkpointed, with_stops, with_forces),
]


def gradients(f):
    return lambda x, w: ol.concat(grad(lambda x, w: ol.sum(f(x, w) ** 2), (0, 1))(x, w))


def slope(f):
    return lambda x, w: jvp(f, (x, w), (ol.cos(x), w * w))[1]


def batched(f, xp):
    if xp is ol:
        return lambda x, w: vmap(f, (0, None))(ol.stack([x, -x, x * 3]), w)
    return lambda x, w: ol.stack([f(y, w) for y in (x, -x, x * 3)])


WAYS = {
    "value": lambda f, xp: f,
    "reverse": lambda f, xp: gradients(f),
    "forward": lambda f, xp: slope(f),
    "reverse, reverse": lambda f, xp: gradients(gradients(f)),
    "reverse, forward": lambda f, xp: slope(gradients(f)),
    "forward, reverse": lambda f, xp: gradients(slope(f)),
    "vmap": batched,
    "reverse, vmap": lambda f, xp: batched(gradients(f), xp),
    "vmap, reverse": lambda f, xp: gradients(batched(f, xp)),
}


def arguments(dtype="float64", device="cpu"):
    rng = np.random.default_rng(3)
    return [ol.asarray(rng.normal(size=s).astype(dtype) / 2).to(device) for s in ((2, 3), (3, 3))]


def spelled(function, way, xp):
    return WAYS[way](lambda x, w: function(xp, x, w), xp)


def check(function, way, compile=lambda f: f, tolerance=1e-9, **how):
    expected = spelled(function, way, Unrolled(ol))(*arguments())
    found = compile(spelled(function, way, ol))(*arguments(**how))
    assert np.isfinite(expected.numpy()).all()
    np.testing.assert_allclose(found.cpu().numpy(), expected.numpy(), tolerance, tolerance)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_eagerly(function, way):
    check(function, way)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_compiled_gradients_stay_in_native_code(function):
    compiled = ol.compile(spelled(function, "reverse", ol))
    check(function, "reverse", lambda _: compiled)
    assert "reference" not in (text := compiled.explain(*arguments())) and "Python" not in text


@pytest.mark.parametrize(
    ("function", "way"),
    [(recurrence, "reverse, reverse"), (growing, "reverse, vmap"), (branching, "vmap, reverse")],
)
def test_compiled(function, way):
    check(function, way, ol.compile)


def test_the_third_derivative():
    found, expected = (
        gradients(slope(gradients(lambda x, w, xp=xp: growing(xp, x, w))))(*arguments())
        for xp in (ol, Unrolled(ol))
    )
    np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-9)


@pytest.mark.parametrize("function", [recurrence, growing, with_stops])
def test_two_backward_passes_from_outside_a_compiled_function(function):
    def second(f):
        x, w = (x.requires_grad_() for x in arguments())
        (force,) = ol.autograd.grad(ol.sum(f(x, w) ** 2), x, create_graph=True)
        ol.sum(force * force).backward()
        return w.grad.numpy()

    expected = second(lambda x, w: function(Unrolled(ol), x, w))
    np.testing.assert_allclose(second(ol.compile(lambda x, w: function(ol, x, w))), expected, 1e-9)


@pytest.mark.gpu_share(0.5)
@pytest.mark.only_on("webgpu", "cuda")
@pytest.mark.parametrize("compile", [lambda f: f, ol.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("function", [recurrence, growing, branching_in_a_loop, checkpointed])
def test_on_a_gpu(function, compile, device):
    check(function, "reverse", compile, 2e-4, dtype="float32", device=device)
