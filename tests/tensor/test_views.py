"""A view follows its base's memory and history through everything that can change them."""

import numpy as np

from oarlock.backends import versions
from tests.stories import same_as_pytorch


def leaf(xp):
    return xp.tensor([1.0, 2.0, 3.0], dtype=xp.float64, requires_grad=True)


@same_as_pytorch
def test_a_view_takes_on_the_history_of_a_later_write_to_its_base(xp):
    x = leaf(xp)
    y = x * 1
    tail = y[1:]
    y.mul_(2)
    return xp.autograd.grad((tail * tail).sum(), [tail, y, x])


@same_as_pytorch
def test_a_view_of_a_constant_starts_to_require_grad_with_its_base(xp):
    x, table = leaf(xp), xp.zeros((2, 3), dtype=xp.float64)
    row = table[0]
    table[0] = x
    table[1] = row.clone() ** 2
    return row.requires_grad, xp.autograd.grad(table.sum(), x)


@same_as_pytorch
def test_a_view_that_is_made_a_leaf_still_shares_memory(xp):
    base = xp.ones(3)
    tail = base[1:].requires_grad_()
    base.add_(1)
    (tail * tail).sum().backward()
    return tail.grad


@same_as_pytorch
def test_a_view_keeps_its_memory_and_history_when_its_base_gets_other_memory(xp):
    x = leaf(xp)
    y = x * 1
    tail = y[1:]
    y.data = y.data * 2
    tail.mul_(3)
    return y, tail, xp.autograd.grad(tail.sum(), x)


@same_as_pytorch
def test_writes_that_are_not_recorded_change_values_and_keep_history(xp):
    x = leaf(xp)
    y = x * 1
    y.detach().add_(1)
    tail = y[1:]
    with xp.no_grad():
        tail.mul_(2)
    return xp.autograd.grad((y * y).sum(), x)


@same_as_pytorch
def test_a_recorded_write_to_a_detached_alias_gives_its_owner_no_history(xp):
    x, owner = leaf(xp), xp.zeros(3, dtype=xp.float64)
    owner.detach().copy_(x * 2)
    return owner.requires_grad, xp.autograd.grad((owner * x).sum(), x)


def test_a_write_counts_for_every_view_of_the_memory_and_for_no_other():
    memory, other = np.zeros(4), np.zeros(4)
    before = versions.tick()
    versions.note_write(memory[2:].reshape(1, 2))
    after = versions.tick()
    assert versions.written_since(memory[:1], before)
    assert not versions.written_since(memory, after)
    assert not versions.written_since(other, before)
