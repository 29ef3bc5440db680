import numpy as np
import pytest
from deepmd.dpmodel.loss.ener import EnergyLoss

from oarlock.integrations.deepmd.data import Dataset
from tests.integrations.deepmd import water


def dataset(path, type_map=("O", "H")):
    section = {"systems": [path], "batch_size": 1}
    return Dataset(section, list(type_map), EnergyLoss(1.0).label_requirement)


def test_types_follow_the_models_map_and_labels_follow_their_atoms(folder):
    (frame,), labels, _ = dataset("one", ["H", "C", "O"]).sample()
    written = water.frame(0)
    order = [written.positions.tolist().index(x) for x in frame.positions.tolist()]
    assert frame.types.tolist() == np.array([2, 0])[written.types[order]].tolist()
    assert (labels["force"] == np.load("one/set.000/force.npy").reshape(9, 3)[order]).all()


def test_padding_atoms_are_dropped(folder):
    np.savetxt("one/type.raw", np.zeros(9), fmt="%d")
    np.save("one/set.000/real_atom_types.npy", [[0, 1, 1, -1, 1, 1, 0, -1, -1]])
    (frame,), labels, _ = dataset("one").sample()
    kept = [0, 1, 2, 4, 5, 6]
    assert frame.types.tolist() == [0, 1, 1, 1, 1, 0]
    assert (frame.positions == water.frame(0).positions[kept]).all()
    assert (labels["force"] == np.load("one/set.000/force.npy").reshape(9, 3)[kept]).all()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda x: x.rename("other"), "one does not exist"),
        (lambda x: (x / "type.raw").unlink(), "one holds no data system"),
        (lambda x: (x / "type_map.raw").write_text("O\nN"), r"one.*\['N'\] are not present"),
        (lambda x: (x / "set.000/box.npy").unlink(), "one.*box.npy"),
        (lambda x: (x / "set.000/force.npy").write_bytes(b""), "cannot read one"),
        (lambda x: np.save(x / "set.000/coord.npy", np.ones((1, 6))), "one.*sizes"),
    ],
)
def test_a_faulty_system_is_named(folder, damage, complaint):
    damage(folder / "one")
    with pytest.raises((ValueError, FileNotFoundError), match=complaint):
        dataset("one")


def test_a_type_beyond_the_map_is_refused(folder):
    (folder / "one/type_map.raw").unlink()
    with pytest.raises(ValueError, match="one has atoms of type 1"):
        dataset("one", ["O"])
