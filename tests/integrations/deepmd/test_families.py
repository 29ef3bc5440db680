"""Each kind of model gives the numbers of DeePMD-kit's PyTorch back end, from the same weights."""

from pathlib import Path

import numpy as np
import pytest
from deepmd.entrypoints.convert_backend import convert_backend

import oarlock as ol
from oarlock.integrations.deepmd import files, options
from oarlock.integrations.deepmd.potential import Potential
from tests.integrations.deepmd import families, pytorch_route

pytestmark = pytest.mark.parametrize("name", families.FAMILIES)


def assert_close(found, expected, what, scale=0):
    expected = np.reshape(expected, found.shape)
    limit = 1e-9 * max(np.abs(expected).max(), scale)
    np.testing.assert_allclose(found, expected, rtol=0, atol=limit, err_msg=what)


def test_outputs_and_the_weights_gradients_are_pytorchs(folder, name):
    model, rng = families.model(name), np.random.default_rng(0)
    potential, frames = Potential(model), list(families.frames(model, 0, 1))
    theirs = pytorch_route.converted(model)
    expected = theirs(**pytorch_route.inputs(frames))
    found = potential.outputs(potential.graph(frames), create_graph=True)

    names = {*potential.names[1:], "force", "virial", "force_mag"} & found.keys()
    scales = {key: rng.normal(size=found[key].shape) for key in sorted(names)}
    for key in names:
        assert_close(found[key].detach().numpy(), expected[key].detach().numpy(), key)

    def projected(outputs, convert):
        return sum((outputs[k].reshape(x.shape) * convert(x)).sum() for k, x in scales.items())

    weights = {key: x for key, x in potential.weights.items() if x.requires_grad}
    total = projected(found, ol.asarray)
    gradients = ol.autograd.grad(total, list(weights.values()), materialize_grads=True)
    projected(expected, pytorch_route.torch.tensor).backward()
    learned = sum(x.numel() for x in theirs.parameters() if x.requires_grad)
    assert sum(x.numel() for x in weights.values()) == learned
    for x in theirs.parameters():
        x.data = x.data * 0 if x.grad is None else x.grad
    expected = pytorch_route.weights(theirs)
    largest = max(np.abs(x).max() for x in expected.values())
    for key, gradient in zip(weights, gradients):
        assert_close(gradient.numpy(), expected[key], key, 1e-3 * largest)


def test_one_trace_serves_frames_of_any_size(folder, monkeypatch, name):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")  # traced, but spared the native compile
    model = families.model(name)
    potential = Potential(model)
    frames = [*families.frames(model, 0), *families.frames(model, 1, molecules=1, periodic=False)]
    frames[1] = frames[1]._replace(types=np.zeros(3, int))  # so that a type is absent
    together, *apart = (potential.predict(potential.graph(x)) for x in (frames, *zip(frames)))
    for key, x in together.items():
        assert_close(x.numpy() * 1.0, np.concatenate([y[key].numpy() for y in apart]), key)
    assert potential.predict.stats().traces == 1


def spelled_alike(data):
    """The PyTorch back end names the default precision, and has None for no `atom_ener`."""
    if isinstance(data, dict):
        own = {key: spelled_alike(x) for key, x in data.items()}
        own |= {"precision": "float64"} if own.get("precision") == "default" else {}
        return own | ({"atom_ener": None} if own.get("atom_ener") == [] else {})
    return list(map(spelled_alike, data)) if isinstance(data, list | tuple) else data


def test_a_model_goes_there_and_back_unchanged(folder, name):
    """The families that TorchScript cannot hold take minutes to export, and so go only to YAML."""
    model = families.model(name)
    files.ModelFile(model, options.read(Path("input.json"))["model"]).write(folder / "first.dp")
    is_scripted = not name.startswith(("dpa4", "native"))
    for there, spelled in [("there.yaml", dict), *[("there.pth", spelled_alike)] * is_scripted]:
        convert_backend(INPUT="first.dp", OUTPUT=there)
        convert_backend(INPUT=there, OUTPUT="back.dp")
        first, back = (files.read(folder / x).model.serialize() for x in ("first.dp", "back.dp"))
        np.testing.assert_equal(spelled(back), spelled(first), there)
