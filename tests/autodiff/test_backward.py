"""The backward pass, where the tape or what it saved has changed since the forward pass."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.autodiff.backward import backpropagate
from oarlock.autodiff.tape import tracked
from tests.stories import same_as_pytorch


def leaf(xp):
    return xp.tensor([1.0, 2.0, 3.0], dtype=xp.float64, requires_grad=True)


@same_as_pytorch
def test_a_leaf_that_was_frozen_for_a_while_keeps_its_graphs_and_hooks(xp):
    x = leaf(xp)
    x.register_hook(lambda g: g * 10)
    earlier = (x * x).sum()
    x.requires_grad_(False).requires_grad_(True)
    return xp.autograd.grad(earlier + x.sum(), x)


@same_as_pytorch
def test_a_hook_stays_with_the_value_from_before_a_write(xp):
    x = leaf(xp)
    y = x * 1
    y.register_hook(lambda g: g**2)
    return xp.autograd.grad(y.mul_(3).sum(), x)


@same_as_pytorch
def test_repeated_outputs_add_up_and_repeated_inputs_do_not(xp):
    x = leaf(xp)
    y = (x * x).sum()
    return xp.autograd.grad([y, y], [x, x])


@same_as_pytorch
def test_a_gradient_accumulates_into_the_buffer_that_it_is_a_view_of(xp):
    x, buffer = leaf(xp), xp.ones(4, dtype=xp.float64)
    x.grad = buffer[1:]
    (x * x).sum().backward()
    return buffer


@same_as_pytorch
def test_create_graph_records_under_no_grad(xp):
    x = leaf(xp)
    y = (x**3).sum()
    with xp.no_grad():
        (slope,) = xp.autograd.grad(y, x, create_graph=True)
    return xp.autograd.grad(slope.sum(), x)


@pytest.mark.parametrize(
    ("operand", "use"),
    [
        ([0, 0], lambda x, index: x[index]),
        ([True, False, True], lambda x, mask: ol.where(mask, x, 0.0)),
        ([1.0] * 3, lambda x, g: ol.autograd.grad(x * x, x, g, create_graph=True)[0]),
    ],
    ids=["index", "mask", "cotangent"],
)
def test_overwriting_a_saved_constant_is_an_error(operand, use):
    operand = ol.asarray(np.array(operand))
    y = use(leaf(ol), operand)
    operand.detach()[1:].fill_(1)
    with pytest.raises(RuntimeError, match="overwritten in place"):
        y.sum().backward()


@pytest.mark.parametrize(("stops", "expected"), [(False, [50, 107]), (True, [5, 7])])
def test_a_pass_that_stops_neither_runs_its_targets_hooks_nor_goes_past_them(stops, expected):
    x = ol.tensor(1.0, requires_grad=True)
    hidden = x * 2
    hidden.register_hook(lambda g: g * 10)
    y = hidden * 5 + x * 7
    root, *targets = (tracked(t.value).entry for t in (y, hidden, x))
    assert backpropagate([(root, np.ones((), np.float32))], targets, stops=stops) == expected
