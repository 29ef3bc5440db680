"""If these fail after an upgrade of DeePMD-kit, our route through its layers has to follow it."""

import inspect

import numpy as np
import pytest
from deepmd.dpmodel.descriptor import repflows
from deepmd.dpmodel.model.model import get_model
from deepmd.dpmodel.utils import network

import oarlock as ol
from oarlock.integrations.deepmd import arrays
from oarlock.integrations.deepmd.layers import Layers
from tests.integrations.deepmd import pytorch_route, water


def test_the_names_that_we_replace_are_still_read():
    for function, name in [
        (repflows.RepFlowLayer.call, "_use_static_dynamic_sel"),
        (repflows.RepFlowLayer, "self.dynamic_e_sel **"),
        (repflows.RepFlowLayer, "self.dynamic_a_sel**"),
        (network.aggregate, "xp_add_at("),
        (network.sigmoid_t, "xp_sigmoid("),
    ]:
        source = inspect.getsource(function).replace(" ", "")
        assert name.replace(" ", "") in source, f"{function.__qualname__} no longer uses {name}"


def test_the_sigmoid_has_a_slope_far_from_zero():
    x = ol.tensor([-200.0, 0.0], requires_grad=True)
    network.sigmoid_t(x).sum().backward()
    assert x.grad.tolist() == [0, 0.25]


def test_every_weight_of_pytorchs_model_is_found():
    model = water.model({"a_compress_use_split": False}, use_tebd_bias=True)
    theirs = sorted(x.numel() for x in pytorch_route.converted(model).parameters())
    assert sorted(x.size for x in arrays.weights_of(model).values()) == theirs


@pytest.mark.parametrize(
    ("repflow", "descriptor"),
    [
        ({}, {}),
        ({"use_dynamic_sel": False, "use_exp_switch": False, "edge_init_use_dist": False}, {}),
        ({"e_sel": 9, "a_sel": 4}, {"exclude_types": [[0, 0]], "env_protection": 0.1}),
        ({"sequential_update": True, "n_multi_edge_message": 2}, {"use_loc_mapping": False}),
        ({"optim_update": False, "a_compress_use_split": False}, {"concat_output_tebd": True}),
        ({"update_style": "res_avg", "a_compress_rate": 0}, {"use_econf_tebd": True}),
        ({"update_angle": False, "use_dynamic_sel": False, "smooth_edge_update": False}, {}),
    ],
)
@pytest.mark.parametrize("excluded", [[], [[0, 1]]])
def test_compact_lists_give_the_energies_of_padded_ones(repflow, descriptor, excluded):
    definition = water.definition(repflow, precision="float64", **descriptor)
    definition["fitting_net"]["precision"] = "float64"
    model = get_model(definition | {"pair_exclude_types": excluded})
    model.get_descriptor().repflows.stddev *= np.array([[[2, 1, 1, 1]], [[1, 3, 3, 3]]])
    frame, layers = water.frame(0), Layers(model)
    graph = layers.neighbourhood.graph([frame])
    expected = model(frame.positions[None], frame.types[None], frame.cell.reshape(1, 9))
    found = layers.fitted(graph)
    np.testing.assert_allclose(found, expected["atom_energy"][0], rtol=1e-10)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        (water.definition(add_chg_spin_ebd=True), "add_chg_spin_ebd"),
        ({"fitting_net": {"precision": "float16"}}, "precision"),
        (water.definition({"use_dynamic_sel": False, "smooth_edge_update": False}), "smooth_edge"),
    ],
)
def test_other_models_are_refused(changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        Layers(get_model(water.definition() | changes))
