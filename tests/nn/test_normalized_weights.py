"""`weight_norm` and `spectral_norm`, in both of PyTorch's spellings."""

import copy
import pickle
from operator import attrgetter

import numpy as np
import pytest
import torch

import oarlock as ol
from tests.modes import both_modes
from tests.stories import assert_alike

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

WAYS = [
    f"{home}{name}_norm" for home in ("", "parametrizations.") for name in ("weight", "spectral")
]


def normalized(xp, way, kind="Conv1d", **options):
    return attrgetter(way)(xp.nn.utils)(getattr(xp.nn, kind)(3, 4, 2).double(), **options)


@both_modes
@pytest.mark.parametrize(
    ("way", "kind", "options"),
    [
        *((way, "Conv1d", {}) for way in WAYS),
        ("weight_norm", "Conv1d", {"dim": None}),
        ("spectral_norm", "ConvTranspose1d", {"n_power_iterations": 2}),
    ],
)
def test_two_calls_and_a_backward_pass_are_as_in_pytorch(way, kind, options, run):
    ours, theirs = (normalized(xp, way, kind, **options) for xp in (ol, torch))
    ours.load_state_dict({key: ol.asarray(x.numpy()) for key, x in theirs.state_dict().items()})

    def story(xp, layer, forward):
        x = xp.asarray(np.random.default_rng(0).normal(size=(2, 3, 5)))
        (forward(x) * forward(2 * x)).sum().backward()
        gradients = {name: x.grad for name, x in layer.named_parameters()}
        return gradients, layer.state_dict(), layer.eval()(x)

    assert_alike(story(ol, ours, run(ours)), story(torch, theirs, theirs))


@pytest.mark.parametrize("way", WAYS)
def test_copies_and_removal_keep_the_weight(way):
    layer, utils = normalized(ol, way).eval(), ol.nn.utils
    weight = layer.weight.tolist()
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert twin.weight.tolist() == weight and isinstance(twin, ol.nn.Conv1d)
    with pytest.raises(AttributeError, match="computed from other parameters"):
        layer.weight = ol.zeros(1)
    if "." in way:
        utils.parametrize.remove_parametrizations(layer, "weight")
    else:
        getattr(utils, f"remove_{way}")(layer)
    assert type(layer) is ol.nn.Conv1d and sorted(layer.state_dict()) == ["bias", "weight"]
    assert layer.weight.tolist() == weight and layer.weight.requires_grad
