import copy

import pytest

import oarlock as ol
from oarlock import nn
from tests.stories import same_as_pytorch


def contents(module):
    return [(name, type(child).__name__) for name, child in module.named_children()]


@pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
@same_as_pytorch
def test_editing_a_list(xp, kind):
    nn = xp.nn
    layers = getattr(nn, kind)().extend([nn.ReLU(), nn.Tanh(), nn.GELU()])
    layers.insert(1, nn.SiLU())
    layers[-1] = nn.ELU()
    del layers[0]
    layers += getattr(nn, kind)().append(nn.Mish())
    popped = layers.pop(1)
    both = layers + getattr(nn, kind)().append(popped)
    return contents(layers), contents(both), contents(both[1:]), len(both), type(both).__name__


@same_as_pytorch
def test_editing_a_dict(xp):
    nn = xp.nn
    layers = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Tanh()})
    layers.update([("c", nn.GELU()), ("b", nn.SiLU())])
    del layers["a"]
    states = contents(layers), list(layers), "a" in layers, "c" in layers, layers.c is layers["c"]
    layers.clear()
    return states, len(layers)


@same_as_pytorch
def test_containers_of_parameters(xp):
    nn = xp.nn
    model = nn.Module()
    model.rows = nn.ParameterList([xp.ones(2), nn.Parameter(xp.zeros(1))]).append(xp.ones(3))
    model.named = nn.ParameterDict({"z": xp.ones(1), "a": nn.Parameter(xp.ones(2))})
    model.count = nn.Buffer(xp.zeros(1))
    model.cache = nn.Buffer(xp.zeros(2), persistent=False)
    model = copy.deepcopy(model)
    sum((i + 1) * x.sum() for i, x in enumerate([*model.rows[1:], model.named["a"]])).backward()
    found = model.get_parameter("rows.2"), model.get_buffer("cache"), model.named.get("b")
    return [(name, x.grad) for name, x in model.named_parameters()], list(model.state_dict()), found


def test_a_slice_of_substituted_parameters_keeps_their_derivatives():
    class Tail(nn.ParameterList):
        def forward(self):
            return sum(x * x for x in self[1:])

    model = Tail([ol.tensor(0.0), ol.tensor(0.0)])
    slope = ol.func.grad(lambda x: ol.func.functional_call(model, {"1": x}))
    assert slope(ol.tensor(3.0)).item() == 6


def test_a_compiled_function_sees_an_edit():
    layers = nn.Sequential(nn.Hardtanh())
    forward = ol.compile(layers)
    assert forward(ol.tensor(-2.0)).item() == -1
    layers.insert(0, nn.Softshrink(1.5))
    assert forward(ol.tensor(-2.0)).item() == -0.5
    layers.set_submodule("1", nn.ReLU())
    assert forward(ol.tensor(-2.0)).item() == 0


def test_a_wrong_item_changes_nothing():
    layers = nn.ModuleList([nn.ReLU()])
    with pytest.raises(TypeError, match="must be a Module"):
        layers.insert(0, ol.tanh)
    with pytest.raises(KeyError, match="would hide the method"):
        nn.ModuleDict({"keys": nn.ReLU()})
    with pytest.raises(AttributeError, match="0 is not a parameter"):
        layers.get_parameter("0")
    assert contents(layers) == [("0", "ReLU")]
