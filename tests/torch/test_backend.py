"""`torch.compile(model, backend="oarlock")`."""

import copy

import pytest
import torch
from torch import nn

import oarlock.torch


@pytest.fixture
def graphs(monkeypatch):
    """The compiled functions that the back end has made."""
    made, compile = [], oarlock.torch.compile

    def noted(function):
        made.append(compile(function))
        return made[-1]

    monkeypatch.setattr(oarlock.torch, "compile", noted)
    torch.compiler.reset()
    torch.manual_seed(0)
    return made


class Energy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.SiLU(), nn.Linear(8, 2)).double()

    def forward(self, x):
        return self.layers(x).reshape(2 * x.shape[0]).square().sum() / x.shape[0]


class Forces(Energy):
    def forward(self, x):
        (slope,) = torch.autograd.grad(super().forward(x), x, create_graph=True)
        return (x * slope).sin().sum()


def derivatives(model, x):
    x = x.clone().requires_grad_()
    y = model(x)
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    return y, slope, torch.autograd.grad(slope.square().sum(), list(model.parameters()))


@pytest.mark.parametrize("kind", [Energy, Forces])
def test_higher_derivatives_are_eagers(kind, graphs):
    model, x = kind(), torch.randn(5, 3, dtype=torch.float64)
    compiled = torch.compile(model, backend="oarlock")
    torch.testing.assert_close(derivatives(compiled, x), derivatives(model, x))
    assert 1 <= len(graphs) <= 2
    assert all(oarlock.torch.stats(graph).calls == 1 for graph in graphs)


def test_new_sizes_stop_costing_traces(graphs):
    model = Energy()
    compiled = torch.compile(model, backend="oarlock")
    for size in range(4, 12):
        x = torch.randn(size, 3, dtype=torch.float64)
        torch.testing.assert_close(compiled(x), model(x))
    assert [oarlock.torch.stats(graph).traces for graph in graphs] == [1, 2]


def test_buffers_are_written_as_they_are_eagerly(graphs):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    compiled = torch.compile(twin := copy.deepcopy(model), backend="oarlock")
    for x in torch.randn(2, 6, 3):
        torch.testing.assert_close(compiled(x), model(x))
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
    assert graphs


def test_numbers_that_change(graphs):
    def function(x, scale, count):
        return x[:count] * scale

    compiled, x = torch.compile(function, backend="oarlock"), torch.randn(9)
    for count in range(2, 8):
        torch.testing.assert_close(compiled(x, count / 3, count), function(x, count / 3, count))
    assert graphs


def test_inductors_options_are_refused(graphs):
    with pytest.raises(Exception, match='backend="oarlock" takes no mode'):
        torch.compile(torch.sin, backend="oarlock", mode="max-autotune")(torch.ones(2))
