"""A backward pass never reads what another library wrote after the forward pass."""

import math

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock.ir.dispatch import raw
from tests.modes import both_modes

EXPORTS = {
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "a view's": lambda x: x[1:].numpy()[:1],
    "to PyTorch": torch.from_dlpack,
    "to NumPy": np.from_dlpack,
    "and back": lambda x: ol.from_dlpack(torch.from_dlpack(x)),
}


def saved_by(y):
    return [raw(x) for x in y.grad_fn.saved if isinstance(raw(x), np.ndarray)]


@both_modes
def test_a_buffer_may_be_refilled_before_one_backward_pass(run):
    w, buffer = ol.ones(1, requires_grad=True), np.ones(1, np.float32)
    f = run(lambda x: ol.exp(x + w).sum())
    first = f(ol.from_numpy(buffer))
    buffer[:] = 0
    (first + f(ol.from_numpy(buffer))).backward()
    assert w.grad.item() == pytest.approx(math.e**2 + math.e)


@both_modes
@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize(
    "imports",
    [
        lambda a: (ol.asarray(a[::-1]), a),
        lambda a: (ol.asarray(a[:1]).expand(len(a)), a),
        lambda a: (ol.from_dlpack(t := torch.from_numpy(a)), t),
        lambda a: (ol.from_dlpack(t := torch.from_numpy(a)), ol.from_dlpack(t)),
        lambda a: (ol.asarray(memoryview(a)), a),
        lambda a: (ol.asarray(m := memoryview(bytearray(a)).cast("d")), np.asarray(m)),
    ],
)
def test_imported_memory_is_saved_as_it_was(run, imports, size):
    x, other = imports(np.ones(size))
    w, f, total = ol.ones(size, requires_grad=True), run(lambda x, w: (x * w).sum()), 0
    for value in (2, 5):
        total = total + f(x, w)
        other[:] = value
    total.backward()
    assert w.grad.tolist() == [3] * size


@both_modes
@pytest.mark.parametrize("name", EXPORTS)
def test_memory_that_was_exported_earlier_is_saved_as_it_was(run, name):
    x, w = ol.ones(3), ol.ones(3, requires_grad=True)
    other = EXPORTS[name](x)
    loss = run(lambda x, w: (x * w).sum())(x, w)
    other[:] = 5
    loss.backward()
    assert (w.grad.tolist(), x[1].item()) == ([1, 1, 1], 5)


@both_modes
@pytest.mark.parametrize("name", EXPORTS)
def test_memory_that_is_exported_later_may_be_read_but_not_written(run, name):
    x, w = ol.ones(3), ol.ones(3, requires_grad=True)
    loss = run(lambda x, w: (x * w).sum())(x, w)
    assert EXPORTS[name](x)[0] == 1
    loss.backward(retain_graph=True)
    assert w.grad.tolist() == [1, 1, 1]
    EXPORTS[name](x)[:] = 5
    with pytest.raises(RuntimeError, match="overwritten by another library"):
        loss.backward()
    (x * w).sum().backward()
    assert w.grad[1].item() == 6


def test_an_index_and_a_functions_saved_tensor_are_kept_too():
    class Times(ol.autograd.Function):
        @staticmethod
        def forward(ctx, w, x):
            ctx.save_for_backward(x)
            return w * x

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0], None

    w, index, x = ol.ones(2, requires_grad=True), np.array([0]), np.array([3.0], np.float32)
    loss = Times.apply(w[ol.asarray(index)], ol.asarray(x)).sum()
    index[0], x[0] = 1, 7
    loss.backward()
    assert w.grad.tolist() == [3, 0]


def test_memory_that_nobody_else_can_reach_is_not_copied(tmp_path):
    w, returned = ol.ones(4, requires_grad=True), ol.ones(4)
    assert returned.numpy().sum() == torch.from_dlpack(returned).sum()
    ol.save({"x": returned}, tmp_path / "x")
    imported = ol.asarray(np.ones((2, 2), np.float32).reshape(4))
    for x in (ol.ones(4), returned, imported, imported[::-1], ol.load(tmp_path / "x")["x"]):
        assert np.shares_memory(*saved_by(w * x), raw(x.value))


def test_the_steps_of_a_loop_share_one_copy_and_a_broadcast_stays_small():
    array = np.ones((100, 100))
    w, x = ol.asarray(array), ol.ones(100, dtype=ol.float64, requires_grad=True)
    (first,), (second,) = saved_by(x * w), saved_by(x * w)
    assert first is second
    assert not np.shares_memory(first, array)
    assert saved_by(x * w[0].expand(100, 100))[0].strides == (0, 8)
