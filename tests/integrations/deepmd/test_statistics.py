"""The frames that statistics and biases come from."""

import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from deepmd.utils.data import DataRequirementItem

from oarlock.integrations.deepmd import arrays, files, models, statistics
from oarlock.integrations.deepmd.data import Dataset
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.deepmd.training import Trainer
from tests.integrations.deepmd import families, water
from tests.integrations.deepmd.test_commands import dp, frozen, interpreted, write  # noqa: F401


def first_model(model=None, **data):
    model = model or families.definition("se_e2_a")
    trainer = Trainer(write(model=model, training__training_data={"batch_size": 1} | data))
    return arrays.places(trainer.steps["Default"].potential.model().atomic_model)


def assert_alike(found, expected, within=1e-12):
    for key, place in expected.items():
        np.testing.assert_allclose(found[key].array, place.array, within, err_msg=key)


def errors(model, data, label, output):
    potential = Potential(model)
    batches = [x for i in range(len(data.paths)) for x in data.frames(i)]
    found = [potential.predict(potential.graph(x.frames))[output].numpy() for x in batches]
    return np.concatenate([x - batch.labels[label] for x, batch in zip(found, batches)])


def test_an_open_systems_box_does_not_count(folder):
    water.write_system(folder / "open", 2, 3, periodic=False)
    water.write_system(folder / "boxed", 2, 3)
    (folder / "boxed/nopbc").touch()
    assert_alike(first_model(systems="boxed"), first_model(systems="open"))


def test_an_xyz_file_gives_the_limits_and_statistics_of_its_system(folder):
    frame, labels = water.frame(0), [np.load(f"one/set.000/{x}.npy") for x in ("energy", "force")]
    atoms = ase.Atoms("OHH" * 3, frame.positions, cell=frame.cell, pbc=True)
    atoms.info["energy"], atoms.arrays["forces"] = labels[0].item(), labels[1].reshape(-1, 3)
    ase.io.write("one.xyz", atoms)
    model = families.standard(families.SE_A | {"sel": "auto"}) | {"type_map": ["O", "H"]}
    assert_alike(first_model(model, systems="one.xyz"), first_model(model, systems="one"), 1e-6)


def test_frames_that_min_pair_dist_drops_do_not_count(folder):
    shutil.copytree("one", "crushed")
    for path in Path("crushed/set.000").iterdir():
        rows = np.load(path)
        np.save(path, np.concatenate([rows, rows * (1 if path.stem == "box" else 0.01)]))
    assert_alike(first_model(systems="crushed", min_pair_dist=0.3), first_model(systems="one"))


@pytest.mark.parametrize("name", ["se_e2_r", "excluding", "spin", "native spin"])
def test_change_bias_fits_every_frame(folder, name):
    model = frozen("se_e2_r" if name == "excluding" else name, "a.dp")
    if name == "excluding":
        model.atomic_model.reinit_atom_exclude([1])
        files.ModelFile(model, {}).write(Path("a.dp"))
    water.write_system(folder / "many", 5, 3)
    for system, count in (("one", 1), ("many", 5)):
        np.save(f"{system}/set.000/spin.npy", np.full((count, 27), 0.5))
    dp("change-bias a.dp -s .")
    wanted = [DataRequirementItem("energy", 1), *models.inputs(model)]
    data = Dataset({"systems": ".", "batch_size": 1}, ["O", "H"], wanted)
    left = errors(files.read(Path("a_updated.dp")).model, data, "energy", "energy")
    assert abs(left.mean()) < 1e-9 < left.std()


def test_atomic_labels_may_come_in_any_sizes_and_lack_an_element(folder):
    water.write_system(folder / "two", 1, 2)
    for system, atoms in (("one", 9), ("two", 6)):
        np.savetxt(f"{system}/type.raw", np.zeros(atoms), "%d")
        np.save(f"{system}/set.000/atom_dos.npy", np.arange(3.0 * atoms)[None])
    wanted = [DataRequirementItem("atom_dos", 3, atomic=True)]
    data = Dataset({"systems": ".", "batch_size": 1}, ["O", "H"], wanted)
    before = (model := families.model("dos")).get_out_bias().copy()
    statistics.shift_bias(model, statistics.sampled(data, 10), anew=False)
    np.testing.assert_allclose(errors(model, data, "atom_dos", "atom_dos").mean(0), 0, atol=1e-12)
    assert (model.get_out_bias()[0, 1] == before[0, 1]).all()
