import shutil
from itertools import product

import atomic_frames
import force_field
import numpy as np
import pytest
from atomic_frames import CUTOFF, DataError, Frame, read_frames

from tests.examples.systems import write_system


@pytest.fixture
def system(tmp_path):
    return write_system(tmp_path / "system")


@pytest.mark.parametrize(
    "cell",
    [12 * np.eye(3), [[3, 0, 0], [2.5, 4, 0], [-1, 1, 7]], None],
    ids=["wide", "skew", "none"],
)
def test_neighbours_are_all_images_within_the_cutoff(cell):
    cell = None if cell is None else np.array(cell, float)
    positions = np.random.default_rng(0).uniform(-4, 8, (8, 3))  # some outside the cell
    images = np.zeros((1, 3)) if cell is None else list(product(range(-12, 13), repeat=3)) @ cell
    vectors = positions[None, :, None] - positions[:, None, None] + images
    lengths = np.linalg.norm(vectors, axis=-1)
    i, j, k = np.nonzero((lengths > 0) & (lengths < CUTOFF))
    edges, shifts = Frame("", None, positions, cell).neighbours

    def listed(edges, shifts):
        return sorted(map(tuple, np.hstack([edges, shifts.round(6)])))

    assert len(edges)
    assert listed(edges, shifts) == listed(np.stack([i, j], axis=1), images[k])


def test_made_up_forces_are_the_energys_slope():
    class Nudged:
        """A generator that moves atom 5 along y."""

        def __init__(self, step):
            self.rng, self.step = np.random.default_rng(0), step
            self.random = self.rng.random

        def uniform(self, low, high, shape=None):
            values = self.rng.uniform(low, high, shape)
            if shape:
                values[5, 1] += self.step
            return values

    below, centre, above = (atomic_frames.morse_frames(Nudged(h), 1)[0] for h in (-1e-5, 0, 1e-5))
    assert centre.forces[5, 1] == pytest.approx((below.energy - above.energy) / 2e-5, rel=1e-6)


def test_reads_what_was_written(system):
    frames = read_frames(system)
    assert [frame.species.tolist() for frame in frames] == [["O", "H", "H"]] * 4
    for name, field in {"coord": "positions", "box": "cell", "energy": "energy"}.items():
        saved = np.load(system / f"set.000/{name}.npy")
        np.testing.assert_array_equal(np.ravel(getattr(frames[2], field)), saved[2])
    np.testing.assert_array_equal(
        frames[2].forces[1], np.load(system / "set.000/force.npy")[2, 3:6]
    )


def test_systems_may_be_linked_and_number_their_species_differently(system, tmp_path):
    other = write_system(tmp_path / ".elsewhere", types="1 0 0 0", names="H O")
    (tmp_path / "linked").symlink_to(other)
    (tmp_path / "twice").symlink_to(system)
    species = ["".join(frame.species) for frame in read_frames(tmp_path)]
    assert species == ["OHHH"] * 4 + ["OHH"] * 4


@pytest.mark.parametrize(
    "text", ["0\r\n1\r\n1\r\n\r\n", "\ufeff0\t1 1", "# water\n0.0e+00 1.0\n1.0 # last\n"]
)
def test_types_as_editors_and_numpy_write_them(system, text):
    (system / "type.raw").write_bytes(text.encode())
    assert read_frames(system)[0].species.tolist() == ["O", "H", "H"]


def test_molecules_and_types_by_frame(system):
    (system / "nopbc").touch()
    (system / "set.000/box.npy").unlink()
    np.save(system / "set.000/real_atom_types.npy", [[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])
    frames = read_frames(system)
    assert ["".join(frame.species) for frame in frames] == ["OOH", "HOH", "HHH", "OHH"]
    assert frames[0].cell is None


def text(content):
    return lambda path: path.write_text(content)


def array(change):
    return lambda path: np.save(path, change(np.load(path)))


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("", remove, "no such folder"),
        ("type.raw", remove, "missing"),
        ("type.raw", text("\n"), "lists no atoms"),
        ("type.raw", text("O H H"), "cannot be read"),
        ("type.raw", text("0 1 -1"), "not -1"),
        ("type.raw", text("0 1 0.5"), "not 0.5"),
        ("type_map.raw", text("O"), "has type 1"),
        ("set.000", remove, "missing"),
        ("set.000/force.npy", remove, "missing"),
        ("set.000/box.npy", remove, "missing"),
        ("set.000/coord.npy", text(""), "cannot be read"),
        ("set.000/coord.npy", text("1 2 3 4 5 6 7 8 9"), "cannot be read"),
        ("set.000/coord.npy", lambda path: path.write_bytes(path.read_bytes()[:-9]), "cannot be"),
        ("set.000/coord.npy", array(lambda x: x[:, :6]), "type.raw implies (frames, 9)"),
        ("set.000/coord.npy", array(lambda x: 0 * x), "coincide"),
        ("set.000/energy.npy", array(lambda x: x[1:]), "coord.npy implies (4, 1)"),
        ("set.000/energy.npy", array(lambda x: x.astype(str)), "not real numbers"),
        ("set.000/force.npy", array(lambda x: x * [[1], [1], [np.nan], [1]]), "frame 2 holds nan"),
        ("set.000/box.npy", array(lambda x: 0 * x), "nopbc"),
        ("set.000/box.npy", array(lambda x: x[:, [0, 1, 2] * 3]), "0 Å thick"),
    ],
)
def test_a_bad_folder_ends_the_example_with_one_line(system, name, damage, cause):
    damage(system / name)
    with pytest.raises(SystemExit) as stop:
        force_field.main(["--data", str(system), "--steps", "1"])
    (line,) = stop.value.code.splitlines()
    assert line.startswith(f"{system / name}: ")
    assert cause in line


def test_folders_that_cannot_be_trained_on(tmp_path):
    with pytest.raises(DataError, match="holds no system"):
        read_frames(tmp_path)
    with pytest.raises(DataError, match="needs two frames"):
        read_frames(write_system(tmp_path / "a", frames=1))
    (write_system(tmp_path / "b") / "type_map.raw").unlink()
    with pytest.raises(DataError, match=r"b/type_map\.raw: missing"):
        read_frames(tmp_path)
