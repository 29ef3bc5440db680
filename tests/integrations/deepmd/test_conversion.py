from pathlib import Path

import ase.io
import lmdb
import msgpack
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from oarlock.integrations.deepmd.graph import Frame, pairs
from tests.integrations.deepmd import water
from tests.integrations.deepmd.test_data import dataset

HEAD = 'Lattice="5 0 0 0 5 0 0 0 5" Properties=species:S:1:pos:R:3:forces:R:3 energy=-1.5'
TEXT = f"2\n{HEAD}\nH 0 0 0 0.1 0 0\nO 1 0 0 -0.1 0 0\n"


def test_extended_xyz_gives_the_frames_that_ase_wrote(folder):
    rng, written = np.random.default_rng(0), []
    for molecules, periodic in [(1, True), (2, True), (1, False), (3, [True, False, True])]:
        frame = water.frame(0, molecules)
        atoms = Atoms("OHH" * molecules, frame.positions, cell=frame.cell, pbc=periodic)
        labels = {"forces": rng.normal(size=(len(atoms), 3)), "stress": rng.normal(size=6)}
        atoms.calc = SinglePointCalculator(atoms, energy=float(len(written)), **labels)
        written.append(atoms)
    ase.io.write("all.extxyz.gz", written)
    data = dataset("all.extxyz.gz")
    assert data.paths[1] == "all.extxyz.gz#1:O2H4"
    for index, atoms in enumerate(written):
        (((frame,), labels, _),) = data.frames(index)
        order = np.argsort(-atoms.numbers, kind="stable")
        assert labels["energy"].item() == index
        np.testing.assert_allclose(labels["force"], atoms.get_forces()[order], atol=1e-7)
        virial = -atoms.get_stress(voigt=False) * atoms.get_volume()
        np.testing.assert_allclose(labels["virial"].reshape(3, 3), virial)
        original = Frame(frame.types, atoms.positions, atoms.cell.array, atoms.pbc)
        found, expected = (np.linalg.norm(pairs(x, 6)[1], axis=1) for x in (frame, original))
        np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=1e-6)


def test_no_frame_is_lost_to_an_empty_line(folder):
    Path("a.xyz").write_text(f"\n{TEXT}\n{TEXT}\n\n", "utf-8-sig", newline="\r\n")
    assert [batch.labels["energy"].item() for batch in dataset("a.xyz").frames(0)] == [-1.5] * 2


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("energy=", "REF_energy=", "frame 1 has REF_energy, but no energy"),
        (":forces:", ":Forces:", "frame 1 has Forces, but no force"),
        ("Lattice", "lattice", "frame 1 has lattice, which ASE does not read"),
        ("energy=-1.5", "energy=-1,5", "energy of frame 1 has 2 numbers, but needs 1"),
        ("energy=-1.5", "energy=nan", "energy of frame 1 is not finite"),
        ("2\n", "3\n", "line 5 gives 3 atoms, but only 2 follow"),
        ("H 0 0 0", "H 1 0 0 0", "line 7 has 8 columns, but Properties gives 7"),
        ("H 0", "N 0", "frame 1 has N, but the type_map is"),
        ("H 0", "Qq 0", "Qq"),
    ],
)
def test_a_faulty_frame_is_named(folder, old, new, complaint):
    Path("a.xyz").write_text(TEXT + TEXT.replace(old, new))
    with pytest.raises(ValueError, match=f"a.xyz.*{complaint}"):
        dataset("a.xyz")


def test_an_lmdb_data_set_is_read_by_its_own_type_map(folder):
    def packed(x):
        return {"type": str(x.dtype), "shape": x.shape, "data": x.tobytes()}

    frame, forces = water.frame(0, 1), np.arange(9.0).reshape(3, 3)
    arrays = {"atom_types": 1 - frame.types, "coords": frame.positions, "cells": frame.cell}
    arrays |= {"energies": np.array([2.5]), "forces": forces}
    with lmdb.open("a.lmdb") as file, file.begin(write=True) as entries:
        entries.put(b"__metadata__", msgpack.packb({"nframes": 1, "type_map": ["H", "O"]}))
        entries.put(b"0" * 12, msgpack.packb({key: packed(x) for key, x in arrays.items()}))
    (found,), labels, present = dataset("a.lmdb").sample()
    assert (found.types.tolist(), found.positions.tolist()) == ([0, 1, 1], frame.positions.tolist())
    assert (labels["force"] == forces).all() and not present["find_virial"]
