import gc
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock.autograd import Function
from oarlock.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from tests.modes import both_modes
from tests.numerics import assert_close, check_derivatives, check_vmap


def function(forward, backward=None, jvp=None, **more):
    methods = {"forward": forward, "backward": backward, "jvp": jvp, **more}
    return type("Mine", (Function,), {k: staticmethod(f) for k, f in methods.items() if f}).apply


def leaf(*values):
    return ol.tensor(values, dtype=ol.float64, requires_grad=True)


class Wave(Function):
    """(exp(k x) y, x y, a label). Its rules read inputs and an output."""

    @staticmethod
    def forward(ctx, x, k, y):
        wave = ol.exp(k * x) * y
        ctx.save_for_backward(x, None, wave)
        ctx.k, ctx.factors = k, [y]
        return wave, "label", x * y

    @staticmethod
    def backward(ctx, g, nothing, h):
        (x, _, wave), (y,) = ctx.saved_tensors, ctx.factors
        assert nothing is None
        return g * ctx.k * wave + h * y, None, g * ol.exp(ctx.k * x) + h * x

    @staticmethod
    def jvp(ctx, dx, nothing, dy):
        (x, _, wave), (y,) = ctx.saved_tensors, ctx.factors
        return dx * ctx.k * wave + dy * ol.exp(ctx.k * x), None, dx * y + x * dy


def waves(x, y):
    return Wave.apply(x, 0.7, y)[::2]


# Rounds, but claims the derivative of x², so a result shows whose rule was used.
def _round(ctx, x):
    ctx.save_for_backward(x)
    return ol.round(x)


def _twice_input(ctx, g):
    return 2 * ctx.saved_tensors[0] * g


pretend_square = function(_round, _twice_input, _twice_input)


def test_every_mix_of_modes_up_to_third_order_with_broadcasting():
    rng = np.random.default_rng(0)
    check_derivatives(waves, [rng.normal(size=(2, 3)), rng.normal(size=3)], order=3)


@pytest.mark.parametrize("mapped", [(True, True), (True, False), (False, True)])
def test_vmap_and_derivatives_around_it(mapped):
    rng = np.random.default_rng(0)
    check_vmap(waves, rng.normal(size=(4, 2, 3)), mapped)
    batched = vmap(waves, in_dims=tuple(0 if m else None for m in mapped))
    check_derivatives(batched, [rng.normal(size=(4, 3) if m else 3) for m in mapped])


def test_complex_gradients_are_conjugates_as_in_pytorch():
    square = function(
        lambda ctx, z: ctx.save_for_backward(z) or z * z,
        lambda ctx, g: 2 * ol.conj(ctx.saved_tensors[0]) * g,
        _twice_input,
    )
    check_derivatives(lambda z: (square(z),), [np.array([1 + 2j, 0.5 - 1j])])


@both_modes
def test_the_given_rule_is_used_under_every_transformation(run):
    x = ol.tensor([0.25, 1.75])
    slopes, f = np.diag([0.5, 3.5]), run(pretend_square)

    def total(x):
        return ol.sum(f(x))

    for transformed, expected in [
        (grad(total), slopes.sum(0)),
        (vmap(grad(f)), slopes.sum(0)),
        (grad(lambda x: ol.sum(vmap(f)(x))), slopes.sum(0)),
        (jacrev(vmap(f)), slopes),
        (jacfwd(vmap(f)), slopes),
        (hessian(total), 2 * np.eye(2)),
        (jacrev(jacrev(total)), 2 * np.eye(2)),
    ]:
        assert_close(transformed(x), expected)
        assert_close(run(transformed)(x), expected)


@both_modes
def test_the_given_rule_is_used_by_backward(run):
    x = leaf(0.25, 1.75)
    y = run(pretend_square)(x)
    (slope,) = ol.autograd.grad(y.sum(), x, create_graph=True)
    slope.sum().backward()
    assert (y.tolist(), slope.tolist(), x.grad.tolist()) == ([0, 2], [0.5, 3.5], [2, 2])


def test_numpy_inside_and_setup_context():
    sine = function(
        lambda x: ol.asarray(np.sin(x.numpy())),
        lambda ctx, g: ol.asarray(g.numpy() * np.cos(ctx.saved_tensors[0].numpy())),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    assert ol.autograd.gradcheck(sine, leaf(0.3, 2.0))


def test_an_input_that_is_returned_keeps_its_own_history():
    reverse = function(lambda ctx, x: x, lambda ctx, g: -g)
    x = leaf(1.0)
    (3 * reverse(x) + x).backward()
    assert x.is_leaf
    assert x.grad.tolist() == [-2]


def test_needs_input_grad_and_materialized_gradients():
    seen = []

    def forward(ctx, x, y, materialize):
        seen.append((ctx.needs_input_grad, ol.is_grad_enabled()))
        ctx.set_materialize_grads(materialize)
        ctx.mark_non_differentiable(floor := ol.floor(x))
        return x + y, x - y, floor

    def backward(ctx, g, unused, _):
        seen.append((ctx.needs_input_grad, None if unused is None else unused.tolist()))
        return g, None, None

    for materialize in (True, False):
        total, _, floor = function(forward, backward)(leaf(1.5), leaf(2.0).detach(), materialize)
        total.backward()
        assert not floor.requires_grad
    needs = (True, False, False)
    assert seen == [(needs, False), (needs, [0]), (needs, False), (needs, None)]


@both_modes
def test_a_dirty_input_gets_the_new_history(run):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.exp_())
        return x

    exp_ = function(forward, lambda ctx, g: g * ctx.saved_tensors[0])

    def f(x):
        y = 2 * x
        tail = y[1:]
        assert exp_(tail) is tail
        return y.sum()

    x = ol.tensor([3.0, 0.5], dtype=ol.float64)
    assert_close(run(grad(f))(x), [2, 2 * np.e])
    assert_close(run(jacrev(grad(f)))(x), [[0, 0], [0, 4 * np.e]])


def test_saved_values_are_checked_and_freed():
    x = leaf(1.0) * 1
    y = pretend_square(x)
    x += 1
    with pytest.raises(RuntimeError, match="Mine needs was overwritten"):
        y.backward()

    gc.disable()
    try:
        wave = waves(leaf(1.0), leaf(2.0))[0]
        memory = weakref.ref(wave.detach().numpy().base)
        del wave
        assert memory() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("outer", [jacrev, jacfwd])
@pytest.mark.parametrize("inner", [jacrev, jacfwd])
def test_a_saved_intermediate_never_gives_a_wrong_second_derivative(outer, inner):
    def forward(ctx, x, constant):
        ctx.slope = ol.sign(x)
        if constant:
            ctx.mark_non_differentiable(ctx.slope)
        return ol.abs(x)

    absolute = function(
        forward, lambda ctx, g: (g * ctx.slope, None), lambda ctx, t, _: t * ctx.slope
    )
    x = ol.tensor(-2.0)
    assert inner(absolute)(x, False).item() == -1
    assert outer(inner(lambda x: absolute(x, True) ** 3))(x).item() == 12
    with pytest.raises(RuntimeError, match="saved but did not return"):
        outer(inner(absolute))(x, False)


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (None, NotImplementedError, "needs Mine.backward"),
        (lambda ctx, g: g, RuntimeError, "returned 1 values for 2 arguments"),
        (lambda ctx, g: (g, g), TypeError, "for argument 1 None"),
        (lambda ctx, g: (1.0, None), TypeError, "for argument 0 a tensor or None"),
        (lambda ctx, g: (g[:1], None), RuntimeError, r"float64\[1\] for argument 0.*float64\[2\]"),
    ],
)
def test_a_bad_backward_is_named(backward, error, message):
    with pytest.raises(error, match=message):
        function(lambda ctx, x, k: x * k, backward)(leaf(1.0, 2.0), 3).sum().backward()


def test_other_mistakes_are_named():
    x = ol.ones(2)
    with pytest.raises(NotImplementedError, match=r"needs Mine\.jvp"):
        jvp(function(_round, _twice_input), (x,), (x,))
    with pytest.raises(RuntimeError, match="mark_dirty"):
        function(lambda ctx, x: x.mul_(2))(leaf(1.0) * 1)
    with pytest.raises(RuntimeError, match="pass it as an argument"):
        vmap(lambda y: function(lambda ctx, x: x * y)(x))(x)
    with pytest.raises(TypeError, match="only tensors can be saved"):
        function(lambda ctx, x: ctx.save_for_backward(2))(x)
    with pytest.raises(TypeError, match=r"Wave\.apply"):
        Wave()
