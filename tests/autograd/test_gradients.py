"""`backward` and `grad`. Each story is told in Oarlock and in PyTorch, and must end alike."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.stories import same_as_pytorch


def leaf(xp, *values):
    return xp.tensor(values, dtype=xp.float64, requires_grad=True)


@same_as_pytorch
def test_gradients_accumulate_in_place(xp):
    x = leaf(xp, 1.0, 2.0)
    (x**2).sum().backward()
    first = x.grad
    (x**3).backward(xp.tensor([1.0, -1.0], dtype=xp.float64))
    return first, first is x.grad


@same_as_pytorch
def test_gradients_share_no_memory(xp):
    x, y, seed = leaf(xp, 1.0), leaf(xp, 2.0), xp.ones(1, dtype=xp.float64)
    (x + y).backward(seed)
    x.grad += 5
    return x.grad, y.grad, seed


@same_as_pytorch
def test_fourth_derivative(xp):
    x = leaf(xp, 0.3, -1.2)
    found = [xp.tanh(x) * xp.exp(x.flip(0))]
    for _ in range(4):
        found += xp.autograd.grad(found[-1].sum(), x, create_graph=True)
    return found, x.grad


@same_as_pytorch
def test_several_outputs_intermediate_inputs_and_unused_ones(xp):
    x, unused = leaf(xp, 1.0, 2.0), leaf(xp, 3.0)
    y = x * x
    outputs, inputs = [(y * x).sum(), y.sin().sum()], [y, x, unused, x]
    return [
        xp.autograd.grad(outputs, inputs, retain_graph=True, **{option: True})
        for option in ("allow_unused", "materialize_grads")
    ]


@same_as_pytorch
def test_backward_to_chosen_inputs(xp):
    x, y = leaf(xp, 2.0), leaf(xp, 3.0)
    (x * y).backward(inputs=[y])
    return x.grad, y.grad


@same_as_pytorch
def test_hooks_and_retained_gradients_run_though_the_leaf_is_gone(xp):
    y = leaf(xp, 1.0, 2.0) * 3
    y.retain_grad()
    y.register_hook(lambda g: 10 * g)
    y.register_hook(lambda g: 0 * g).remove()
    (y * y).sum().backward()
    return y.grad


@same_as_pytorch
def test_complex_gradients(xp):
    z = xp.tensor([1 + 2j, -0.5j], dtype=xp.complex128, requires_grad=True)
    (slope,) = xp.autograd.grad(xp.abs(z * xp.exp(z)).sum(), z, create_graph=True)
    slope.imag.sum().backward()
    return slope, z.grad


@same_as_pytorch
def test_a_checkpoint_recomputes_in_backward(xp):
    weight = leaf(xp, 2.0)

    class Checkpoint(xp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return xp.sin(weight * x)

        @staticmethod
        def backward(ctx, g):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with xp.enable_grad():
                xp.sin(weight * x).backward(g)
            return x.grad

    x = leaf(xp, 0.4)
    (Checkpoint.apply(x) ** 2).backward()
    return x.grad, weight.grad


@same_as_pytorch
def test_grad_modes_nest_and_decorate(xp):
    x = leaf(xp, 1.0)

    def recording():
        return (2 * x).requires_grad, xp.is_grad_enabled()

    @xp.no_grad()
    def generate():
        yield recording()
        yield recording()

    found = [(inside, recording()) for inside in generate()]
    with xp.no_grad():
        found += [recording(), xp.enable_grad()(recording)(), recording()]
        with xp.set_grad_enabled(True):
            found.append(recording())
    xp.set_grad_enabled(False)
    found.append(recording())
    xp.set_grad_enabled(True)
    return found, recording()


def test_grad_mode_belongs_to_its_thread():
    with ol.no_grad(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(ol.is_grad_enabled).result()
        assert not ol.is_grad_enabled()


def twice(x):
    y = (x * x).sum()
    y.backward()
    y.backward()


def overwritten(x):
    y = x.exp()
    y += 1
    y.sum().backward()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (twice, "retain_graph=True"),
        (overwritten, "overwritten in place"),
        (lambda x: x.add_(1), "no_grad"),
        (lambda x: (2 * x).backward(), "sum the output"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: (2 * x).requires_grad_(False), "only a leaf"),
        (lambda x: x.numpy(), "detach"),
    ],
)
def test_refuses_what_pytorch_refuses(mistake, message):
    with pytest.raises(RuntimeError):
        mistake(leaf(torch, 1.0, 2.0))
    with pytest.raises(RuntimeError, match=message):
        mistake(leaf(ol, 1.0, 2.0))


def test_an_unused_input_is_an_error():
    with pytest.raises(RuntimeError, match=r"input 1.*allow_unused"):
        ol.autograd.grad(2 * (x := leaf(ol, 1.0)), [x, leaf(ol, 2.0)])


def test_gradcheck_accepts_right_derivatives_and_restores_its_inputs():
    x, z = leaf(ol, 0.5, 2.0), ol.tensor([1 - 2j], dtype=ol.complex128, requires_grad=True)

    def f(x, k, z):
        return x**k * z, ol.argmax(x), ol.abs(z)

    assert ol.autograd.gradcheck(f, (x, 3, z), check_forward_ad=True)
    assert ol.autograd.gradgradcheck(f, (x, 3, z))
    np.testing.assert_array_equal(x.detach(), [0.5, 2])


def test_gradcheck_finds_wrong_derivatives():
    def wrong_first(x):
        return x * x.detach()

    class Square(ol.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return 2 * g * ctx.saved_tensors[0].detach()

    x = leaf(ol, 3.0)
    with pytest.raises(RuntimeError, match="reverse mode gives 3 and a finite difference 6"):
        ol.autograd.gradcheck(wrong_first, x)
    with pytest.raises(RuntimeError, match="forward mode gives 3"):
        ol.autograd.gradcheck(wrong_first, x, check_forward_ad=True, check_backward_ad=False)
    assert ol.autograd.gradcheck(Square.apply, x)
    assert not ol.autograd.gradgradcheck(Square.apply, x, raise_exception=False)
