"""Modules on a GPU. The CPU's results, which the other tests take from PyTorch, are the answer."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn
from tests.nn.test_layers import CASES, vocabulary

pytestmark = pytest.mark.only_on("webgpu", "cuda")


def tied_model():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    model(ol.randn(4, 3)).square().sum().backward()
    return model


def tensors_of(model):
    return [*model.state_dict().values(), *(x.grad for x in model.parameters())]


def test_to_moves_everything_in_place(device):
    model = tied_model()
    parameters, values = list(model.parameters()), [x.tolist() for x in tensors_of(model)]
    for place in device, "cpu":
        assert model.to(place) is model
        assert {x.device for x in tensors_of(model)} == {place}
        assert [x.tolist() for x in tensors_of(model)] == values
        assert all(x is y and x.is_leaf for x, y in zip(model.parameters(), parameters))
        assert model[2].weight is model[0].weight
    model.to(ol.zeros(1, dtype=ol.float16, device=device))
    assert (model[0].bias.grad.dtype, model[0].bias.grad.device) == (ol.float16, device)
    assert model[1].num_batches_tracked.dtype == ol.int64


@pytest.mark.only_on("webgpu")
def test_a_move_that_fails_changes_nothing(device):
    model = tied_model()
    model[1].running_var = ol.ones(3, dtype=ol.float64)
    with pytest.raises(TypeError, match=r"Sequential\.1\.running_var: .*has no float64"):
        model.to(device)
    assert {x.device for x in tensors_of(model)} == {"cpu"}
    assert model.to(device, ol.float32)[1].running_var.device == device


def test_a_compiled_function_follows_its_module(device):
    layer = nn.Linear(2, 2)
    total = ol.compile(lambda: layer.weight.sum())
    expected = total().item()
    for place in device, "cpu":
        layer.to(place)
        assert (total().device, total().item()) == (place, pytest.approx(expected, abs=1e-6))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_on_the_same_device(device, duplicate):
    model = tied_model().to(device)
    twin = duplicate(model)
    nn.init.zeros_(model[0].weight)
    assert {x.device for x in twin.state_dict().values()} == {device}
    assert twin[2].weight is twin[0].weight and twin[0].weight.any()


def test_state_loads_across_devices_and_dtypes(device):
    source, model, back = tied_model().double(), tied_model().to(device), tied_model()
    model.load_state_dict(source.state_dict())
    back.load_state_dict(model.state_dict())
    assert model[0].weight.device == device
    for name, x in back.state_dict().items():
        assert (x.device, x.tolist()) == ("cpu", source.state_dict()[name].tolist())


def same_on_both(story, device):
    """`story(place)` gives tensors on that place, with the same values on the CPU and `device`."""
    results = []
    for place in "cpu", device:
        ol.manual_seed(0)
        results.append(story(place))
    for expected, found in zip(*results, strict=True):
        assert found.device == device
        np.testing.assert_allclose(found.numpy(force=True), expected.detach(), 1e-3, 1e-4)


@pytest.mark.gpu_share(0.1)
@pytest.mark.parametrize(("source", "arguments"), CASES, ids=[source for source, _ in CASES])
def test_values_gradients_and_state(device, source, arguments):
    def story(place):
        def moved(x):
            is_float = isinstance(x, ol.Tensor) and x.is_floating_point()
            x = x.float() if is_float else x
            return x.to(place) if isinstance(x, ol.Tensor) else x

        words, leaves = vocabulary(ol)
        module = eval(f"nn.{source}", words).to(place, ol.float32)
        leaves.clear()
        args, kwargs = eval(f"call({arguments})", words)
        result = module(*map(moved, args), **{key: moved(x) for key, x in kwargs.items()})
        results = list(result) if isinstance(result, tuple) else [result]
        sum(y.sin().sum() for y in results).backward()
        return [*results, *(moved(x.grad) for x in leaves), *tensors_of(module)]

    same_on_both(story, device)


def test_attention_makes_its_masks_on_the_device(device):
    def story(place):
        layer, x = nn.MultiheadAttention(2, 1, device=place), ol.randn(3, 2, device=place)
        return layer(x, x, x, ol.tensor([False, True, False], device=place), is_causal=True)

    same_on_both(story, device)


@pytest.mark.parametrize("name", ["trunc_normal_", "orthogonal_", "dirac_", "kaiming_normal_"])
def test_initial_weights(device, name):
    same_on_both(lambda place: [getattr(nn.init, name)(ol.empty(2, 2, 3, device=place))], device)


def test_clipping_and_backward_hooks(device):
    def story(place):
        seen, layer = [], nn.Bilinear(2, 2, 1, device=place)
        layer.register_full_backward_hook(lambda module, inputs, outputs: seen.extend(inputs))
        x = ol.ones(2, device=place, requires_grad=True)
        layer(x, x.detach()).backward()
        norm = nn.utils.clip_grad_norm_(layer.parameters(), 0.5)
        return [*seen, norm, layer.weight.grad, nn.utils.parameters_to_vector(layer.parameters())]

    same_on_both(story, device)
