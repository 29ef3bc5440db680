"""Recurrent modules load PyTorch's weights, and give its outputs and gradients."""

import numpy as np
import optree
import pytest
import torch

import oarlock as ol
from tests.modes import compiled, eagerly
from tests.stories import assert_alike

LAYERS = [
    ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}, (4, 5, 3)),
    ("LSTM", {"proj_size": 2, "bias": False}, (5, 17, 3)),
    ("GRU", {"num_layers": 2, "dropout": 0.5}, (5, 16, 3)),
    ("GRU", {"bidirectional": True}, (5, 3)),
    ("RNN", {"nonlinearity": "relu"}, (5, 2, 3)),
    ("RNN", {"batch_first": True}, (1, 3)),
    ("LSTMCell", {}, (2, 3)),
    ("GRUCell", {}, (3,)),
    ("RNNCell", {"bias": False}, (2, 3)),
]


def twins(name, *sizes, dtype="float64", **options):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*sizes, **options, dtype=getattr(torch, dtype)).eval()
    ours = getattr(ol.nn, name)(*sizes, **options, dtype=getattr(ol, dtype)).eval()
    ours.load_state_dict({key: ol.asarray(x.numpy()) for key, x in theirs.state_dict().items()})
    return ours, theirs


def twice(xp, layer, x):
    """The second call starts from the state that the first left."""
    is_cell = "Cell" in type(layer).__name__
    first = layer(x)
    second = layer(x * 2, first if is_cell else first[1])
    made = optree.tree_leaves(second)
    loss = sum(xp.sum(xp.sin(y)) for y in made)
    return made, xp.autograd.grad(loss, [x, *layer.parameters()])


@pytest.mark.parametrize(
    ("name", "options", "shape", "run"),
    [*((*x, eagerly) for x in LAYERS), *((*x, compiled) for x in LAYERS[1:5:2])],
)
def test_outputs_states_and_gradients(name, options, shape, run):
    ours, theirs = twins(name, 3, 4, **options)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    x = np.random.default_rng(0).normal(size=shape)
    found = run(lambda x: twice(ol, ours, x))(ol.asarray(x).requires_grad_())
    assert_alike(found, twice(torch, theirs, torch.asarray(x).requires_grad_()))


@pytest.mark.parametrize("dynamic", [None, {"x": 0}])
def test_large_weights_are_packed_once_and_their_gradients_leave_the_loop(dynamic):
    ours, theirs = twins("LSTM", 8, 128)

    def gradients(xp, layer, x):
        return xp.autograd.grad(xp.sum(xp.sin(layer(x)[0])), list(layer.parameters()))

    step = ol.compile(lambda x: gradients(ol, ours, x), dynamic=dynamic)
    for steps in (53, 3)[: 1 + bool(dynamic)]:
        x = np.random.default_rng(0).normal(size=(steps, 17, 8))
        assert_alike(step(ol.asarray(x)), gradients(torch, theirs, torch.asarray(x)))
    text = step.explain(ol.zeros(53, 17, 8, dtype=ol.float64))
    assert "product bmkn float64[16, 17, 128, 32]" in text and "reference" not in text
    assert text.count("scan_loop") == 3


def test_in_float32_on_every_device(device):
    ours, theirs = twins("GRU", 3, 4, dtype="float32")
    x = np.random.default_rng(0).normal(size=(3, 2, 3)).astype("float32")
    found = ours.to(device)(ol.asarray(x).to(device))[0].detach().cpu()
    np.testing.assert_allclose(found, theirs(torch.asarray(x))[0].detach(), atol=1e-5)


def test_dropout_is_between_the_layers_in_training():
    layer, x = ol.nn.GRU(3, 4, num_layers=2, dropout=0.5), ol.ones(5, 2, 3)
    (_, first), (_, second) = layer(x), layer(x)
    assert ol.all(first[0] == second[0]) and ol.any(first[1] != second[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ol.nn.LSTM(3, 4)(ol.ones(5, 2, 4)), "the last of size 3"),
        (lambda: ol.nn.LSTM(3, 4)(ol.ones(5, 2, 3), ol.ones(1, 2, 4)), "must be 2 tensors"),
        (lambda: ol.nn.GRU(3, 4)(ol.ones(5, 2, 3), ol.ones(1, 1, 4)), r"shape \(1, 2, 4\)"),
        (lambda: ol.nn.GRU(3, 4, proj_size=2), "only an LSTM"),
        (lambda: ol.nn.RNN(3, 4, nonlinearity="gelu"), "'tanh' or 'relu'"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()
