"""The same weights give DeePMD-kit's numbers, to 1e-4 in float32."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.integrations.deepmd.graph import Frame
from oarlock.integrations.deepmd.potential import Potential
from tests.integrations.deepmd import pytorch_route, water


def assert_close(found, expected):
    expected = np.reshape(expected, found.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.fixture(scope="module")
def potential():
    return Potential(water.model())


def test_a_batch_of_unlike_frames_gives_each_its_own_results(potential):
    frames = [water.frame(0, 4), water.frame(1, 2, periodic=False), water.frame(2, 1)]
    outputs = potential.predict(potential.graph(frames))
    model, forces = potential.model(), outputs["force"].split([12, 6, 3])
    for i, frame in enumerate(frames):
        inputs = pytorch_route.inputs([frame])
        energy = model(**{k: x if x is None else x.numpy() for k, x in inputs.items()})["energy"]
        bias = model.get_out_bias()[0, frame.types].sum()  # which would hide any error
        assert_close(outputs["energy"][i].numpy() - bias, energy - bias)
        expected = pytorch_route.converted(model)(**inputs)
        assert_close(forces[i].numpy(), expected["force"].detach().numpy())
        assert_close(outputs["virial"][i].numpy(), expected["virial"].detach().numpy())


def test_one_program_serves_a_lone_atom_too(potential):
    potential.predict(potential.graph([water.frame(0)]))
    lone = Frame(np.array([1]), np.zeros((1, 3)), np.zeros((3, 3)), False)
    outputs = potential.predict(potential.graph([lone]))
    expected = potential.model()(lone.positions[None], lone.types[None])["energy"]
    assert outputs["energy"].item() == pytest.approx(expected.item(), abs=1e-5)
    assert outputs["force"].tolist() == [[0, 0, 0]]
    assert potential.predict.stats().traces == 1


def test_the_weights_gradients_are_pytorchs(potential):
    frames, rng = [water.frame(0), water.frame(1)], np.random.default_rng(0)
    shapes = {"energy": (2, 1), "force": (18, 3), "virial": (2, 9)}
    scales = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    scales["energy"] /= 100  # so that the second derivatives count

    def projected(outputs, convert):
        return sum((outputs[k].reshape(x.shape) * convert(x)).sum() for k, x in scales.items())

    @ol.compile
    def gradients(graph):
        total = projected(potential.outputs(graph, create_graph=True), ol.asarray)
        return ol.autograd.grad(total, list(potential.weights.values()), materialize_grads=True)

    theirs = pytorch_route.converted(potential.model())
    projected(theirs(**pytorch_route.inputs(frames)), pytorch_route.torch.tensor).backward()
    for x in theirs.parameters():
        x.data = x.data * 0 if x.grad is None else x.grad
    expected = pytorch_route.weights(theirs)
    assert expected["descriptor.repflows.layers.0.angle_self_linear.w"].any()
    for name, found in zip(potential.weights, gradients(potential.graph(frames))):
        assert_close(found.numpy(), expected[name])
