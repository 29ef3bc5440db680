import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from tests.modes import both_modes
from tests.stories import same_as_pytorch


def network(xp):
    """Every layer, a shared one, and both kinds of buffer, with the same weights in any `xp`."""
    nn = xp.nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 4, padding_idx=-1)
            self.gain = nn.Parameter(xp.ones(()))
            shared = nn.Linear(4, 4)
            self.body = nn.Sequential(shared, nn.SiLU(), nn.LayerNorm(4), shared, nn.Dropout(0.3))
            self.heads = nn.ModuleList(
                nn.Sequential(nn.Linear(4, 2, bias=False), activation)
                for activation in (nn.ReLU(), nn.GELU(), nn.Softplus(2), nn.Sigmoid(), nn.Tanh())
            )
            self.register_buffer("calls", xp.zeros((), dtype=xp.int64))
            self.register_buffer("shift", xp.ones(4), persistent=False)

        def forward(self, labels):
            self.calls += 1
            x = self.body(self.gain * self.table(labels) + self.shift)
            return xp.stack([head(x) for head in self.heads])

    model, rng = Network().double().eval(), np.random.default_rng(0)
    with xp.no_grad():
        for x in model.parameters():
            x.copy_(xp.asarray(rng.normal(size=tuple(x.shape))))
    return model


@both_modes
@same_as_pytorch
def test_outputs_gradients_and_buffers(xp, run):
    model = network(xp)
    forward = run(model) if xp is ol else model
    for labels in ([[0, 4], [2, 2]], [[1, 3], [4, 0]]):
        y = forward(xp.tensor(labels))
        (y * y).sum().backward()
    return y, {name: x.grad for name, x in model.named_parameters()}, model.state_dict()


@same_as_pytorch
def test_names_and_their_order(xp):
    model = network(xp)
    del model.gain
    listings = (
        model.named_parameters(),
        model.named_parameters("net", remove_duplicate=False),
        model.named_buffers(),
        model.named_children(),
        model.named_modules(),
        model.body[1:].named_children(),
        model.state_dict().items(),
    )
    return [[name for name, _ in listing] for listing in listings], repr(model.body)


@same_as_pytorch
def test_modes_freezing_and_conversion(xp):
    model = network(xp).train()
    model.body.eval().requires_grad_(False)
    gain = model.gain
    model(xp.tensor([1])).sum().backward()
    model.float().heads.zero_grad(set_to_none=False)
    model.table.zero_grad()
    states = [(x.requires_grad, x.grad) for x in model.parameters()]
    return [m.training for m in model.modules()], states, model.state_dict(), gain is model.gain


@same_as_pytorch
def test_loading_in_part(xp):
    model = network(xp)
    keys = model.load_state_dict({"gain": xp.tensor(7.0), "other": xp.ones(1)}, strict=False)
    return sorted(keys.missing_keys), keys.unexpected_keys, model.gain


def test_a_failed_load_changes_nothing():
    layer = nn.Linear(2, 1)
    before = layer.weight.tolist()
    with pytest.raises(RuntimeError, match=r"bias has shape \(2,\), not \(1,\)"):
        layer.load_state_dict({"weight": ol.zeros(1, 2), "bias": ol.zeros(2)})
    with pytest.raises(RuntimeError, match=r"missing keys \['bias'\]"):
        layer.load_state_dict({"weight": ol.zeros(1, 2)})
    assert layer.weight.tolist() == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_learns_on_its_own(duplicate):
    model = nn.Sequential(layer := nn.Linear(2, 2), layer)
    other = duplicate(model)
    other(ol.ones(2)).sum().backward()
    assert other[0] is other[1]
    assert type(other[0].weight) is nn.Parameter
    assert other[0].weight.tolist() == layer.weight.tolist()
    assert other[0].weight.grad is not None
    assert layer.weight.grad is None


def test_initial_weights():
    ol.manual_seed(0)
    weight = nn.Linear(100, 100).weight.detach().numpy()
    table = nn.Embedding(100, 100, padding_idx=3).weight.detach().numpy()
    assert 0.099 < np.abs(weight).max() <= np.float32(0.1)
    np.testing.assert_allclose([weight.std(), table.std()], [0.1 / np.sqrt(3), 1], rtol=0.03)
    assert not table[3].any()


@both_modes
def test_dropout_follows_the_mode_and_draws_afresh(run):
    ol.manual_seed(0)
    layer, x = nn.Dropout(0.25), ol.ones(4000, requires_grad=True)
    forward = run(layer)
    first, second = forward(x), forward(x)
    first.sum().backward()
    assert set(first.tolist()) == {0, float(np.float32(4 / 3))}
    assert abs(first.mean().item() - 1) < 0.04
    assert x.grad.tolist() == first.tolist() != second.tolist()
    layer.eval()
    assert forward(x).tolist() == x.tolist()


def test_mistakes_are_named():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.Tanh()

    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Forgetful()
    with pytest.raises(TypeError, match="weight must be a Parameter or None, not Tensor"):
        nn.Linear(1, 1).weight = ol.ones(1, 1)
    with pytest.raises(TypeError, match="must be a Module"):
        nn.Sequential(ol.tanh)
    with pytest.raises(NotImplementedError, match="ModuleList defines no forward"):
        nn.ModuleList()(1)


@same_as_pytorch
def test_a_loss_keeps_a_later_weight_as_a_buffer(xp):
    loss = xp.nn.CrossEntropyLoss()
    loss.weight = xp.ones(2)
    return loss.double().state_dict()
