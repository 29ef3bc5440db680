"""A user's own model behind the interface for potentials, and the ASE calculator over it."""

import copy
import json

import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.calculators.lj import LennardJones
from ase.neighborlist import neighbor_list
from typer.testing import CliRunner

import oarlock as ol
from oarlock.cli import app
from oarlock.integrations.ase import Calculator
from oarlock.integrations.potentials import Potential, export_potential
from tests.exporting import programs
from tests.integrations.potentials.systems import (
    CUTOFF,
    ELEMENTS,
    LAYERS,
    assert_close,
    message_passing,
    results_of,
    structures,
)

FACTS = {
    "cutoff": CUTOFF,
    "layers": LAYERS,
    "elements": ELEMENTS,
    "dtype": ol.float64,
    "threads": 1,
}
ALL = "energy", "energies", "forces", "stress", "stresses"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    programs.program("cc")
    return export_potential(message_passing(), tmp_path_factory.mktemp("potential"), **FACTS)


def system(atoms, cutoff=CUTOFF):
    *edges, shifts = neighbor_list("ijS", atoms, cutoff)
    types = np.array([ELEMENTS.index(x) for x in atoms.symbols])
    return atoms.positions, types, atoms.cell.array, np.stack(edges, axis=1), shifts


def test_the_description(folder):
    assert json.loads((folder / "model.json").read_text())["potential"] == {
        "cutoff": 3.5,
        "layers": 3,
        "reach": 10.5,
        "elements": ["O", "H"],
        "units": {"energy": "eV", "length": "angstrom"},
    }


@pytest.mark.parametrize("name", structures())
def test_energies_are_the_models_and_the_rest_their_derivatives(folder, name):
    atoms = structures()[name]
    _, types, _, edges, _ = system(atoms)
    given = map(ol.asarray, (types, edges, neighbor_list("D", atoms, CUTOFF)))
    energies = message_passing()(*given).numpy()
    atoms.calc = Calculator(folder)
    expected = {"energy": energies.sum(), "energies": energies}
    expected["forces"] = calculate_numerical_forces(atoms, 1e-5)
    expected["stress"] = calculate_numerical_stress(atoms, 1e-6)
    assert_close(results_of(atoms, atoms.calc, ALL), expected, 1e-7)


def test_a_pytorch_model_in_other_units_is_ases_lennard_jones_at_any_size(tmp_path):
    def energies(types, edges, vectors):
        sixth, last = (vectors * vectors).sum(1) ** -3, CUTOFF**-6
        pairs = 2 * (sixth * (sixth - 1) - last * (last - 1))
        return vectors.new_zeros(types.shape[0]).index_add(0, edges[:, 0], pairs)

    programs.program("cc")
    facts = FACTS | {"layers": 1, "dtype": torch.float64, "energy_unit": "kcal/mol"}
    ours = Calculator(export_potential(energies, tmp_path, **facts))
    theirs = LennardJones(epsilon=units.kcal / units.mol, rc=CUTOFF)
    lone = [Atoms("O", cell=[size] * 3, pbc=True) for size in (9, 3)]
    apart = Atoms("OH", [[0, 0, 0], [4, 0, 0]], cell=[9] * 3)
    for atoms in (*structures().values(), *lone, apart):
        found, expected = (results_of(atoms, x, ALL) for x in (ours, theirs))
        for name in ALL:
            np.testing.assert_allclose(found[name], expected[name], 1e-9, 1e-14, err_msg=name)
    assert ours.get_potential_energy(Atoms()) == 0 and ours.get_forces(Atoms()).shape == (0, 3)


def test_domains_add_up_to_the_whole_with_edges_in_any_order(folder):
    atoms, potential = structures()["long"], Potential(folder)
    whole = potential(*system(atoms))
    *head, edges, shifts = system(atoms, CUTOFF + 2)
    order = np.random.default_rng(0).permutation(len(edges))
    first = potential(*head, edges[order], shifts[order], owned=40)
    second = potential(*system(atoms[::-1]), owned=len(atoms) - 40)
    assert not first.energies[40:].any()
    summed = {"forces": first.forces + second.forces[::-1], "virial": first.virial + second.virial}
    assert_close(whole._asdict(), summed | {"energy": first.energy + second.energy}, 1e-12)


def test_the_neighbour_list_is_kept_until_it_could_miss_a_pair(folder):
    atoms, random = structures()["triclinic"], np.random.default_rng(0)
    kept, fresh = Calculator(folder), Calculator(folder, skin=0)
    for step in range(60):
        atoms.positions += random.normal(0, 0.04, (len(atoms), 3))
        if step > 20:
            atoms.set_cell(atoms.cell @ (0.995 * np.eye(3) + random.normal(0, 0.003, (3, 3))), True)
        if step == 50:
            atoms.wrap()
            atoms.symbols[0], atoms.pbc[2] = "O", False
        assert_close(results_of(atoms, kept, ALL), results_of(atoms, fresh, ALL), 1e-12)
    assert fresh.searches == 60 and 2 < kept.searches < 12
    atoms.pop()
    assert_close(results_of(atoms, copy.deepcopy(kept), ALL), results_of(atoms, fresh, ALL), 1e-12)


def test_bad_systems_are_errors(folder):
    calculator, potential = Calculator(folder), Potential(folder)
    for atoms, pattern in [
        (Atoms("C"), "knows O, H, but not C"),
        (Atoms("OH"), "atoms [01] and [01] are at the same place"),
        (Atoms("O", [[np.nan, 0, 0]]), "not finite"),
        (Atoms("O", pbc=True), "flat cell"),
    ]:
        with pytest.raises(ValueError, match=pattern):
            calculator.get_forces(atoms)
    positions, types, cell, edges, shifts = system(structures()["tiny"])
    with pytest.raises(IndexError, match="names atom 3, and there are 3"):
        potential(positions, types, cell, edges + 1, shifts)
    with pytest.raises(IndexError, match="has type 2, and the model has 2"):
        potential(positions, types + 1, cell, edges, shifts)
    with pytest.raises(ValueError, match="not a finite distance apart"):
        potential(positions * np.nan, types, cell, edges, shifts)
    with pytest.raises(ValueError, match="more atoms are owned"):
        potential(positions, types, cell, edges, shifts, owned=4)
    with pytest.raises(ValueError, match=r"positions must have shape \(3, 3\)"):
        potential(positions[:2], types, cell, edges, shifts)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"layers": 2}, "layers is at least 3, and not 2"),
        ({"energies": lambda *x: (y := message_passing()(*x)) * y.mean()}, "sees the whole system"),
        ({"energies": lambda *x: message_passing()(*x).sum()}, "one energy for each of 6 atoms"),
        ({"elements": "OH"}, "elements are different names"),
        ({"cutoff": 0}, "must be positive"),
        ({"energy_unit": "hartree"}, "energy unit is one of"),
    ],
)
def test_a_wrong_account_of_the_model_is_an_error(tmp_path, change, pattern):
    with pytest.raises(ValueError, match=pattern):
        export_potential(**{"energies": message_passing(), "folder": tmp_path} | FACTS | change)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export absent.model out", "absent.model does not exist"),
        ("export notes.txt out", "cannot tell what notes.txt is: give --format"),
        ("export notes.txt out --format deepmd", "is not a .dp file"),
        ("export notes.txt notes.txt", "is a file, and an export is a folder"),
        ("export notes.txt out --target arm", "the target is one of"),
        ("lammps --lmp no-such-lmp", "there is no program no-such-lmp"),
        ("lammps --lmp true", "is not LAMMPS"),
    ],
)
def test_the_commands_report_mistakes(tmp_path, monkeypatch, words, message):
    programs.program("cc")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("kept")
    done = CliRunner().invoke(app, words.split())
    assert done.exit_code == 1 and message in done.output, done.output
    assert [x.read_text() for x in tmp_path.iterdir()] == ["kept"]
