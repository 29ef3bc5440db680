"""An input means the model that it means to the PyTorch back end, and a file keeps it."""

import copy
from pathlib import Path

import numpy as np
import pytest
from deepmd.dpmodel.utils.serialization import save_dp_model

import oarlock as ol
from oarlock.integrations.deepmd import Calculator, arrays, files, load, models, options
from oarlock.integrations.deepmd.potential import Potential
from tests.integrations.deepmd import families, pytorch_route, water
from tests.integrations.deepmd.families import DPA4, GLU, SE_A, standard


def dpa4(**fitting):
    return {"type": "dpa4", **standard(DPA4, **GLU | fitting)}


INPUTS = {
    "dpa4": dpa4() | {"pair_exclude_types": [[0, 0]]},
    "dpa4, with cases": dpa4(dim_case_embd=2, neuron=[0]),
    "dpa4, with cases by FiLM": dpa4(dim_case_embd=3, case_film_embd=True, numb_fparam=2),
    "dpa4, with ZBL": families.FAMILIES["dpa4, with ZBL"] | {"pair_exclude_types": [[0, 0]]},
    "dpa4, of a property": families.FAMILIES["dpa4, of a property"],
    "dpa4, with native spins": families.FAMILIES["native spin"],
    "spins by position": standard(SE_A) | {"spin": {"use_spin": [1, 0], "virtual_scale": 0.3}},
    "selected types": standard(SE_A, type="dipole", sel_type=[0]),
}


def completed(section):
    path = water.write_input(Path(), model={"type_map": ["O", "H"], **section})
    return options.read(path)["model"]


@pytest.mark.parametrize("name", INPUTS)
def test_an_input_and_a_converted_file_give_pytorchs_model(folder, name):
    definition = completed(INPUTS[name])
    theirs, built = pytorch_route.from_input(definition), models.new(definition)
    has_cases = definition["fitting_net"]["dim_case_embd"]
    for model in (theirs, built) if has_cases else ():
        model.set_case_embd(1)
    for key, x in theirs.named_buffers():
        if key.endswith("out_bias"):
            x += 2.5
    built.atomic_model.out_bias += 2.5
    save_dp_model("a.dp", {"model": theirs.serialize(), "model_def_script": definition})
    files.freeze(Path("a.dp"), Path("b.dp"))
    converted = load("b.dp")
    for key, x in arrays.weights_of(built).items():
        x[...] = converted.weights[key].numpy(force=True)

    frames = list(families.frames(built, 0, 1))
    expected = theirs(**pytorch_route.inputs(frames))
    for potential in (converted, Potential(built)):
        found = potential.outputs(potential.graph(frames), create_graph=True)
        for key in {potential.names.total, "force", "virial", "force_mag"} & found.keys():
            wanted = expected[key].detach().reshape(found[key].shape)
            np.testing.assert_allclose(found[key].detach().numpy(), wanted, 0, 1e-8, err_msg=key)
    if has_cases:
        weights = {key: x for key, x in potential.weights.items() if "fitting_net" in key}
        gradients = ol.autograd.grad(ol.sum(found["energy"] ** 2), list(weights.values()))
        learned = list(theirs.atomic_model.fitting_net.parameters())
        assert sum(x.numel() for x in learned) == sum(x.numel() for x in weights.values())
        wanted = pytorch_route.torch.autograd.grad(expected["energy"].square().sum(), learned)
        for x, gradient in zip(learned, wanted):
            x.data = gradient
        wanted = pytorch_route.weights(theirs)
        for key, gradient in zip(weights, gradients):
            np.testing.assert_allclose(gradient.numpy(), wanted[key], 1e-8, 1e-10, err_msg=key)


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        (dpa4() | {"spin": {"use_spin": ["O"], "virtual_scale": 0.3}}, "virtual atoms"),
        (families.FAMILIES["dpa4, with ZBL"] | {"atom_exclude_types": [0]}, "atom_exclude_types"),
    ],
)
def test_a_converted_file_that_would_give_other_numbers_is_refused(folder, section, complaint):
    save_dp_model("a.dp", {"model": pytorch_route.from_input(completed(section)).serialize()})
    with pytest.raises(ValueError, match=f"not supported.*{complaint}"):
        load("a.dp")


def test_se_e3_keeps_the_nets_that_an_exclusion_leaves_in_use(folder):
    descriptor = families.FAMILIES["se_e3"]["descriptor"] | {"exclude_types": [[1, 1]]}
    model = models.new(completed(standard(descriptor)))
    before = copy.deepcopy(arrays.weights_of(model))
    files.ModelFile(model, {}).write(Path("a.dp"))
    np.testing.assert_equal(arrays.weights_of(files.read(Path("a.dp")).model), before)
    np.testing.assert_equal(arrays.weights_of(model), before)
    twin = copy.deepcopy(Calculator("a.dp"))._potential.model()
    np.testing.assert_equal(arrays.weights_of(twin), before)


def test_a_linear_model_is_exported_by_a_name_that_pytorch_knows(folder):
    from deepmd.pt.model.model import BaseModel

    files.ModelFile(model := families.model("linear"), {}).write(Path("a.dp"))
    theirs = BaseModel.deserialize(files.exported("a.dp")["model"])
    np.testing.assert_equal(pytorch_route.weights(theirs), arrays.weights_of(model))
