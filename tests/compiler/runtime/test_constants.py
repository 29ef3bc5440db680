"""Sparse buffers are built into programs, and a change to one changes the result."""

import numpy as np
import pytest
import torch

import oarlock as ol
import oarlock.torch
from tests.graphs import normal


def module_of(xp):
    class Product(xp.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", xp.asarray(table(0)))

        def forward(self, x):
            return xp.sin(x) @ (self.table * 2)

    return Product()


def table(number):
    """Sparse ones with other places and values, and every fourth is dense."""
    return np.roll(np.eye(5), number, 1) * (1 + number) + (number % 4 == 3)


@pytest.mark.parametrize("xp", [ol, torch], ids=["oarlock", "torch"])
@pytest.mark.parametrize("change", ["load_state_dict", "in place", "behind its back", "replace"])
def test_a_changed_buffer_changes_the_result_and_the_gradient(xp, change):
    module, (x,) = module_of(xp), normal((20, 16, 5))
    compiled, seen = (ol if xp is ol else oarlock.torch).compile(module), {}
    for number in 0, 0, 1, 0, 3, 2, 4, 1, 0:
        new = xp.asarray(table(number))
        if change == "load_state_dict":
            module.load_state_dict({"table": new})
        elif change == "in place":
            module.table.copy_(new)
        elif change == "replace":
            module.table = new
        else:
            module.table.numpy()[:] = table(number)
        leaf = xp.asarray(x.copy()).requires_grad_()
        result = compiled(leaf)
        result.sum().backward()
        found = result.detach().numpy()
        np.testing.assert_allclose(found, np.sin(x) @ table(number) * 2, atol=1e-13)
        np.testing.assert_allclose(leaf.grad, np.cos(x) * table(number).sum(1) * 2, atol=1e-13)
        assert seen.setdefault(number, found.tobytes()) == found.tobytes()


def test_a_buffer_is_unrolled_and_an_argument_or_a_weight_is_not():
    module, x = module_of(ol), ol.asarray(*normal((20, 16, 5)))
    assert "product" not in ol.compile(module).explain(x)
    assert "product" not in ol.compile(lambda x: ol.softmax(module(x), 1)).explain(x)
    assert "product" in ol.compile(lambda x, w: x @ w).explain(x, ol.asarray(table(0)))
    module.table.requires_grad_()
    assert "product" in ol.compile(module).explain(x)
    assert "product" not in oarlock.torch.explain(
        oarlock.torch.compile(module_of(torch)), torch.asarray(x.numpy())
    )


def test_a_buffer_that_the_function_writes_is_an_input():
    module, x = module_of(ol), ol.ones((4, 8, 5), dtype=ol.float64)

    @ol.compile
    def step(x):
        result = x @ module.table
        module.table.mul_(2)
        return result.sum()

    assert [step(x).item() for _ in range(6)] == [160 * 2**i for i in range(6)]
