"""Derivatives across the edge of a compiled function."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import oarlock as ol
from oarlock.autograd import grad
from oarlock.func import jacfwd, jacrev, vmap
from oarlock.ir.origin import TraceError
from tests.modes import both_modes
from tests.numerics import assert_close, check_derivatives


def leaf(values):
    return ol.tensor(values, dtype=ol.float64, requires_grad=True)


def test_every_order_is_compiled_once_for_all_sizes():
    f = ol.compile(lambda x: ol.sum(x**5), dynamic={"x": 0})
    for n in (2, 1, 3):
        x = leaf([2.0] * n)
        y = f(x)
        for expected in (80, 160, 240, 240):
            (slope,) = grad(y, x, create_graph=True)
            assert slope.tolist() == [expected] * n
            y = slope.sum()
    assert (f.stats().traces, f.stats().compiles) == (1, 5)


def test_both_modes_to_second_order_match_finite_differences():
    def f(x, w):
        hidden = ol.tanh(x @ w)
        return ol.softmax(hidden, -1), ol.sum(hidden * hidden)

    rng = np.random.default_rng(0)
    check_derivatives(ol.compile(f), [rng.normal(size=(3, 2)), rng.normal(size=(2, 4))])


def test_the_backward_pass_does_not_repeat_products():
    f = ol.compile(lambda x, w: ol.tanh(x @ w))
    f(ol.ones((5, 3)), ol.ones((3, 4), requires_grad=True)).sum().backward()
    (joint,) = f._cache.specializations[0].stage._joints
    ((derivative,),) = joint.next_stages.values()
    assert str(derivative._stage.graph).count("matmul") == 1


TRANSFORMS = {"reverse": jacrev, "forward": jacfwd}


@pytest.mark.parametrize("outer", TRANSFORMS)
@pytest.mark.parametrize("inner", TRANSFORMS)
@pytest.mark.parametrize("place", range(3))
def test_compile_nests_anywhere_in_a_mapped_hessian(outer, inner, place):
    layers = [TRANSFORMS[inner], TRANSFORMS[outer], vmap]
    layers.insert(place, ol.compile)

    def f(x):
        return x[0] ** 2 * x[1] ** 3

    for layer in layers:
        f = layer(f)
    for points in ([[1.0, 2.0], [3.0, 1.0]], [[2.0, 2.0]]):
        mixed = [6 * a * b**2 for a, b in points]
        expected = [[[2 * b**3, m], [m, 6 * a**2 * b]] for (a, b), m in zip(points, mixed)]
        assert f(ol.tensor(points)).tolist() == expected


def test_a_batch_size_that_changes_costs_one_trace():
    f = ol.compile(lambda x: ol.sum(x**3))
    for n in (2, 3, 1, 5):
        assert vmap(ol.func.grad(f))(ol.ones((n, 2))).tolist() == [[3, 3]] * n
    assert (f.stats().traces, f.stats().compiles) == (2, 4)


def test_a_jacobian_is_compiled_once_for_all_sizes():
    f = ol.compile(lambda x: x**2, dynamic={"x": 0})
    for n in (1, 3, 2):
        assert jacrev(f)(ol.ones(n)).tolist() == (2 * np.eye(n)).tolist()
    assert f.stats().compiles == 2


@both_modes
def test_captured_parameters_get_gradients_through_transformations(run):
    w = leaf(3.0)
    f = run(lambda x: (w * x) ** 2)
    slopes = vmap(ol.func.grad(f))(ol.tensor([1.0, 2.0], dtype=ol.float64))
    slopes.sum().backward()
    assert (slopes.tolist(), w.grad.item()) == ([18, 36], 36)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_random_numbers_under_vmap_do_not_depend_on_compiling(randomness):
    def draws(f):
        ol.manual_seed(0)
        return [vmap(f, randomness=randomness)(ol.zeros(n)).tolist() for n in (2, 3, 4)]

    assert draws(ol.compile(lambda x: x + ol.rand(()))) == draws(lambda x: x + ol.rand(()))


@both_modes
def test_detach_and_no_grad_inside_stop_the_right_derivatives(run):
    def f(x):
        with ol.no_grad():
            square = x * x
        return x * x.detach() + square, square

    f, x = run(f), leaf(3.0)
    y, square = f(x)
    assert (grad(y, x)[0].item(), square.requires_grad) == (3, False)
    assert ol.func.jvp(f, (x.detach(),), (ol.ones_like(x),))[1][0].item() == 9


@both_modes
def test_an_unused_input_gets_no_gradient(run):
    a, b = leaf(2.0), leaf(3.0)
    first, _ = run(lambda a, b: (a * a, b * b))(a, b)
    first.backward()
    assert (a.grad.item(), b.grad) == (4, None)


@both_modes
def test_complex_gradients_are_conjugated_once(run):
    z = ol.tensor(1 + 2j, requires_grad=True)
    run(lambda z: z * z)(z).real.backward()
    assert z.grad.item() == 2 - 4j


def test_the_backward_pass_sees_the_forward_pass_random_numbers():
    x = ol.ones(50, requires_grad=True)
    f = ol.compile(lambda x: x * ol.rand(50))
    first, second = f(x), f(x)
    assert grad(first.sum(), x)[0].tolist() == first.tolist() != second.tolist()


def test_a_size_that_data_decides_reaches_the_backward_pass():
    f = ol.compile(lambda x: x[x > 0] ** 3)
    for values in ([1.0, -1.0, 2.0], [-1.0, -2.0, 3.0], [-1.0] * 3):
        x, positive = leaf(values), np.maximum(values, 0)
        (slope,) = grad(f(x).sum(), x, create_graph=True)
        assert_close(slope.detach(), 3 * positive**2)
        assert_close(grad(slope.sum(), x)[0], 6 * positive)


@both_modes
def test_a_derivative_taken_inside_is_differentiated_outside(run):
    w = leaf(3.0)

    def force(x):
        x = x.detach().requires_grad_()
        return grad((w * x) ** 2, x, create_graph=True)[0]

    run(force)(leaf(2.0)).backward()
    assert w.grad.item() == 24


@both_modes
def test_leaves_and_grads_that_are_made_inside_come_out(run):
    def f(x):
        x.requires_grad_()
        inner = (x.detach() * 2).requires_grad_()
        (inner * 5).backward()
        return inner, x * inner

    f = run(f)
    for _ in range(2):
        x = ol.tensor(3.0)
        inner, product = f(x)
        product.backward()
        assert (x.is_leaf, x.grad.item(), inner.is_leaf, inner.grad.item()) == (True, 6, True, 8)


@both_modes
@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[1:]], ids=["whole", "view"])
def test_a_write_to_an_argument_is_differentiated(run, part):
    x, w = leaf([1.0, 2.0]), leaf(3.0)
    y = x * 1
    run(lambda y: y.mul_(y).mul_(w))(part(y))
    y[1].backward()
    assert (y[1].item(), x.grad.tolist(), w.grad.item()) == (12, [0, 12], 4)


@both_modes
def test_a_write_to_a_view_of_a_leaf_is_refused_and_changes_nothing(run):
    f, x = run(lambda y: y.mul_(2)), leaf([1.0, 2.0])
    f((x * 1)[1:])
    with pytest.raises(RuntimeError, match="leaf tensor"):
        f(x[1:])
    assert x.tolist() == [1, 2]


@both_modes
def test_a_write_to_an_example_reaches_the_batch(run):
    x = ol.zeros((2, 3))
    vmap(run(lambda row, k: row[1:].add_(k).sum()), in_dims=(1, 0))(x, ol.arange(3.0))
    assert x.tolist() == [[0, 0, 0], [0, 1, 2]]


@both_modes
def test_hooks_run_once_wherever_backward_is_called(run):
    x = leaf(1.0)

    def f(x):
        y = x * 2
        y.register_hook(lambda g: g * 3)
        return y * 1

    inside, outside = run(lambda: f(x).backward()), run(f)
    inside()
    assert x.grad.item() == 6
    hook = x.register_hook(lambda g: g * 10)
    inside()
    outside(x).backward()
    assert x.grad.item() == 6 + 60 + 60
    hook.remove()
    inside()
    assert x.grad.item() == 132


@both_modes
def test_a_custom_backward_is_compiled_with_the_tensors_that_it_captures(run):
    factor = ol.tensor(7.0, dtype=ol.float64)

    class Surrogate(ol.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0] * factor

    f, x = run(Surrogate.apply), leaf(2.0)
    assert grad(f(x), x)[0].item() == 14
    factor += 1
    assert grad(f(x), x)[0].item() == 16
    assert vmap(ol.func.grad(f))(x.detach()[None]).tolist() == [16]


def test_a_result_that_backward_has_used_up_is_an_error_to_differentiate():
    def step(x):
        loss = x * x
        loss.backward()
        return loss, x * x

    x = leaf(3.0)
    loss, other = ol.compile(step)(x)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    other.backward()
    assert x.grad.item() == 12


def test_saved_values_are_freed_by_backward_and_checked_for_writes():
    f, x = ol.compile(lambda x, w: x * w), leaf(1.0)
    array = np.array(2.0)
    y, gone = f(x, ol.asarray(array)), weakref.ref(array)
    del array
    y.backward()
    gc.collect()
    assert gone() is None
    w = ol.tensor(2.0, dtype=ol.float64)
    y = f(x, w)
    w += 1
    with pytest.raises(RuntimeError, match="overwritten in place"):
        y.backward()


def test_a_backward_pass_inside_cannot_go_on_through_what_came_before():
    x = leaf(2.0)
    with pytest.raises(TraceError, match=r"test_stages.py:\d+: .*computed before"):
        ol.compile(lambda y: (y * y).backward())(x * 3)
    f = ol.compile(lambda y, x: grad(y * x, x)[0])
    assert f(leaf(1.0) * 3, x).item() == 3
    with pytest.raises(TraceError, match="computed before"):
        f(x * 3, x)
    assert ol.compile(lambda y: grad(y * y, y)[0])(x * 3).item() == 12


@both_modes
def test_one_result_is_differentiated_by_another(run):
    def f(x):
        hidden = x * 2
        return hidden, hidden**2 + x

    x = leaf(3.0)
    hidden, y = run(f)(x)
    assert [g.item() for g in grad(y + hidden, [hidden, x])] == [13, 27]


def test_a_module_trains_the_same_compiled():
    def losses(run):
        ol.manual_seed(0)
        model = ol.nn.Sequential(ol.nn.Linear(2, 4), ol.nn.SiLU(), ol.nn.Linear(4, 1)).double()
        optimizer, forward = ol.optim.AdamW(model.parameters(), lr=0.1), run(model)
        for n in itertools.islice(itertools.cycle((3, 5)), 6):
            loss = ol.mean(forward(ol.rand((n, 2), dtype=ol.float64)) ** 2)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    assert_close(list(losses(ol.compile)), list(losses(lambda model: model)), roundings=4096)


@both_modes
def test_a_result_is_differentiated_by_a_returned_view_of_an_input(run):
    def f(x):
        tail = x[1:]
        return tail, ol.sum(tail**2) + ol.sum(x)

    x = leaf([1.0, 2.0])
    tail, y = run(f)(x)
    slopes = grad(y + ol.sum(tail), [tail, x], create_graph=True)
    assert [g.tolist() for g in slopes] == [[5], [1, 6]]
    assert [g.tolist() for g in grad(slopes[1].sum(), [tail, x])] == [[2], [0, 2]]
