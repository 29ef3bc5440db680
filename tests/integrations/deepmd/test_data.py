import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from deepmd.dpmodel.loss.ener import EnergyLoss

from oarlock.integrations.deepmd.data import Dataset
from tests.integrations.deepmd import water


def dataset(path, type_map=("O", "H"), **section):
    wanted = EnergyLoss(1.0, limit_pref_v=1).label_requirement
    return Dataset({"systems": [path], "batch_size": 1} | section, list(type_map), wanted)


def renamed(old, new):
    return lambda x: (x / old).rename(x / new)


def written(name, text, encoding="utf-8"):
    return lambda x: (x / name).write_text(text, encoding)


def saved(name, array):
    return lambda x: np.save(x / "set.000" / name, array)


def without(*names):
    return lambda x: [(x / "set.000" / f"{name}.npy").unlink() for name in names]


def second_set(system, lacking):
    shutil.copytree(system / "set.000", system / "set.001")
    (system / "set.001" / lacking).unlink()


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
        (renamed("set.000/force.npy", "set.000/forces.npy"), "forces.npy would not be read"),
        (renamed("set.000/energy.npy", "set.000/Energies.npy"), "Energies.npy would not be read"),
        (renamed("set.000/virial.npy", "virial.raw"), "virial.raw would not.*000/virial.npy"),
        (renamed("type_map.raw", "type_map.raw.txt"), "type_map.raw.txt would not be read"),
        (written("no_pbc", ""), "no_pbc would not be read"),
        (written("set.000/nopbc", ""), "set.000/nopbc would not be read, and one/nopbc"),
        (saved("real_atom_type", np.zeros((1, 9))), "real_atom_type.npy would not be read"),
        (lambda x: shutil.copytree(x / "set.000", x / "set_001"), "set_001 would not be read"),
        (lambda x: second_set(x, "energy.npy"), "only some of its sets have energy.npy"),
        (without("energy", "force", "virial"), "one has no labels"),
        (saved("force", np.ones((1, 3, 9))), r"force.npy has shape \(1, 3, 9\)"),
        (saved("force", np.ones((1, 27), complex)), "force.npy holds complex128"),
        (saved("energy", [np.nan]), "frame 0 of one/set.000/energy.npy is not finite"),
        (saved("real_atom_types", [[0, 1, 2] * 3]), "has type 2, but type_map.raw has only"),
        (saved("real_atom_types", [[0, 1, -2] * 3]), "has -2, but types are whole"),
        (saved("numb_copy", [0.5]), "numb_copy.npy must hold whole numbers"),
        (written("type.raw", "1 2 2 " * 3), "has type 2.*count from 0"),
        (written("type.raw", "0 1 -1 " * 3), "has -1, but types are whole"),
        (written("type.raw", "0 1 0.5 " * 3), "has 0.5, but types are whole"),
        (written("type.raw", "O H H " * 3), "type.raw must hold a number for each atom"),
        (written("type_map.raw", "O H", "utf-16"), "type_map.raw is not UTF-8"),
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


def test_text_files_are_read_as_they_are_typed(folder):
    expected = dataset("one").sample().frames[0].types.tolist()
    Path("one/type.raw").write_bytes(b"\xef\xbb\xbf# water\r\n1 0 0\r\n\r\n1 0\t0 1.0\r\n0 0")
    Path("one/type_map.raw").write_bytes(b"\xef\xbb\xbfH O\r\n\r\n")
    assert dataset("one").sample().frames[0].types.tolist() == expected


def test_real_types_stay_with_their_atoms_whatever_type_raw_says(folder):
    np.save("one/set.000/real_atom_types.npy", [water.frame(0).types])
    (frame,), _, _ = dataset("one").sample()
    assert frame.types.tolist() == water.frame(0).types.tolist()
    assert frame.positions.tolist() == water.frame(0).positions.tolist()


def test_copies_of_a_frame_do_not_multiply(folder):
    water.write_system(folder / "two", 2, 1)
    np.save("two/set.000/numb_copy.npy", [1, 3])
    data, rare = dataset("two"), np.load("two/set.000/energy.npy")[0, 0]
    drawn = [data.sample().labels["energy"].item() for _ in range(19)]
    assert drawn[3:].count(rare) == 4  # in the four epochs after the first


def test_each_set_says_which_labels_it_has(folder):
    second_set(folder / "one", "virial.npy")
    data = dataset("one")
    assert [batch.found["find_virial"] for batch in data.frames(0)] == [1, 0]
    assert "virial (1 frames)" in data.table("data")


def test_an_hdf5_file_is_checked_too(folder):
    for name, force in (("right.h5", "force"), ("wrong.h5", "forces")):
        with h5py.File(folder / name, "w") as file:
            file["a/type.raw"], file["a/type_map.raw"] = water.frame(0).types, [b"O", b"H"]
            for path in Path("one/set.000").iterdir():
                file[f"a/set.000/{path.name.replace('force', force)}"] = np.load(path)
    (ours,), (theirs,) = (dataset(str(folder / x)).frames(0) for x in ("right.h5", "one"))
    assert ours.labels["force"].tolist() == theirs.labels["force"].tolist()
    with pytest.raises(ValueError, match=r"forces\.npy would not be read"):
        dataset(str(folder / "wrong.h5"))


def test_no_system_of_a_folder_is_passed_over(folder):
    water.write_system(folder / "all/near", 1, 1)
    water.write_system(folder / "elsewhere/far", 1, 1)
    Path("all/linked").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../all")
    assert dataset("all").paths == ["all/linked/far", "all/near"]
    Path("all/near/type.raw").rename("all/near/types.raw")
    with pytest.raises(ValueError, match="all/near holds no data system"):
        dataset("all")


def test_the_table_has_the_order_that_probabilities_follow(folder):
    water.write_system(folder / "one/inner", 4, 2, periodic=False)
    Path("one/inner/type_map.raw").unlink()
    np.save("one/set.000/fparam.npy", [300.0])
    data = dataset("one", ["O", "H", "C"], sys_probs=[0.25, -1])
    _, _, *rows, note = (" ".join(line.split()) for line in data.table("data").splitlines())
    assert rows == [
        "0 one 9 1 1 0.25 yes O H type_map.raw energy, force, virial; unused: fparam",
        "1 one/inner 6 4 1 0.75 no O H model.type_map energy, force",
    ]
    assert "`dp` finds them in another" in note  # it puts a folder after those inside it


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ({"sys_probs": [1.0]}, "sys_probs has 1 entries, for the systems one, one"),
        ({"sys_probs": [0.2, 0.3]}, "cannot use sys_probs"),
        ({"batch_size": [1, 1, 1]}, "batch_size has 3 entries"),
        ({"auto_prob": "prob_sys_size;0:1:0.5;1:3:0.5"}, "only 2 systems"),
        ({"auto_prob": "prob_sys_size;0:2:0.5;1:2:0.5"}, "the probabilities would be"),
    ],
)
def test_options_must_fit_the_systems(folder, section, complaint):
    with pytest.raises(ValueError, match=complaint):
        dataset("one", systems=["one", "one"], **section)


def test_a_mixed_batch_is_refused_where_only_some_frames_have_a_label(folder):
    water.write_system(folder / "two", 1, 1)
    with pytest.raises(ValueError, match=r"two lacks virial\.npy, which others have"):
        dataset("one", systems=["one", "two"], batch_size="mixed:2")


def test_frames_with_a_close_pair_are_passed_over(folder):
    water.write_system(folder / "two", 2, 1)
    np.save("two/set.000/coord.npy", np.load("two/set.000/coord.npy") * [[1], [0.3]])
    data, first = dataset("two", min_pair_dist=0.5), np.load("two/set.000/energy.npy")[0, 0]
    assert {data.sample().labels["energy"].item() for _ in range(6)} == {first}


def test_a_system_may_have_only_the_atomic_form_of_a_label(folder, caplog):
    without("energy", "force", "virial")(folder / "one")
    np.save("one/set.000/atom_virial.npy", np.ones((1, 81)))
    assert not any(dataset("one").sample().found.values())
    assert "so the loss is 0 on its batches" in caplog.text
