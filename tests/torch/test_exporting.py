import numpy as np
import pytest
import torch

import oarlock.torch
from oarlock.exporting.library import Library
from oarlock.ir.origin import TraceError
from tests.exporting import programs
from tests.exporting.networks import assert_close, graph


@pytest.fixture
def exported(tmp_path):
    programs.program("cc")

    def export(model, *args, **dynamic):
        return Library(oarlock.torch.export(model, args, tmp_path, dynamic=dynamic, threads=1))

    return export


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.radial = torch.nn.Linear(3, 8)

    def forward(self, data):
        positions, edges = data["positions"].requires_grad_(), data["edges"]
        messages = torch.tanh(self.radial(positions[edges[:, 1]] - positions[edges[:, 0]]))
        energy = (
            positions.new_zeros(positions.shape[0], 8)
            .index_add(0, edges[:, 0], messages)
            .square()
            .sum()
        )
        data["forces"] = -torch.autograd.grad(energy, positions)[0].T
        del data["edges"]
        return data


def batch(atoms, edges):
    return dict(zip(("positions", "edges"), map(torch.from_numpy, graph(atoms, edges))))


def test_a_module_with_a_derivative_inside_at_every_size(exported):
    model = Network()
    library = exported(model, batch(6, 20), data=0)
    for sizes in [(0, 0), (1, 0), (1, 1), (1, 4), (4, 0), (4, 1), (3, 3), (200, 3000)]:
        found, expected = library(*graph(*sizes)), model(batch(*sizes))
        assert list(found) == ["positions", "forces"]
        assert_close(found.values(), expected.values())


def test_values_that_decide_sizes_and_branches(exported):
    def pooled(x, batch):
        totals = torch.zeros(int(batch.max()) + 1).index_add(0, batch, x)
        return totals * x[0].item() if x.sum() > 0 else -totals

    library = exported(pooled, torch.ones(4), torch.tensor([0, 1, 1, 2]), x=0, batch=0)
    x, batch = torch.tensor([2.0, 3, 4]), torch.tensor([6, 0, 6])
    assert_close(library(x, batch).values(), [pooled(x, batch)])
    with pytest.raises(ValueError, match=r"the export needs .*test_exporting.py"):
        library(-x, batch)


def test_buffers_that_a_call_writes_are_the_contexts(exported):
    norm, x = torch.nn.BatchNorm1d(2), torch.arange(6.0).reshape(3, 2)

    def step(x):
        return norm(x), norm.running_mean * 1

    library = exported(step, x)
    for _ in range(2):
        assert_close(library(np.asarray(x)).values(), step(x))


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda x: x + torch.rand(3), "cannot export PyTorch's aten::rand"),
        (lambda x: torch.special.airy_ai(x), "cannot export PyTorch's aten::special_airy_ai"),
        (lambda x: x.mul_(2), "writes to its argument x"),
    ],
)
def test_refusals(exported, function, pattern):
    with pytest.raises(TraceError, match=pattern):
        exported(function, torch.ones(3))
