"""The pair style itself, with a model of three layers in float64."""

import numpy as np
import pytest
from ase import Atoms
from ase.io import read

import oarlock as ol
from benchmarks.simulators import lammps
from oarlock.integrations.potentials import export_potential
from tests.integrations.potentials import systems
from tests.integrations.potentials.systems import assert_close, structures
from tests.simulators import checks

EXACT = 2e-7  # LAMMPS's bar is from older constants than ASE's


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    facts = {"cutoff": systems.CUTOFF, "layers": systems.LAYERS, "elements": systems.ELEMENTS}
    folder = tmp_path_factory.mktemp("a potential")
    return export_potential(systems.message_passing(), folder, **facts, dtype=ol.float64, threads=2)


@pytest.mark.parametrize("ranks", [1, 2])
def test_any_cell(folder, tmp_path, ranks):
    checks.check_lammps(folder, tmp_path, ranks, structures(), EXACT)


def test_domains_that_are_thin_or_empty_and_threads(folder, tmp_path):
    atoms = structures()["triclinic"]
    atoms.cell[0] *= 4
    script = checks.styled(atoms, folder, tmp_path, 6, before="processors 3 2 1")
    script = script.replace("pair_style oarlock", "pair_style oarlock threads 2")
    assert_close(checks.in_lammps(script, tmp_path, 6), checks.in_ase(atoms, folder), EXACT)


def test_dynamics_on_two_ranks(folder, tmp_path):
    checks.check_dynamics(folder, tmp_path, 2)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_cell_that_relaxes_and_then_breathes(folder, tmp_path, ranks):
    moves = """
        fix relax all box/relax tri 0 vmax 0.003
        minimize 0 0 10 30
        unfix relax
        velocity all create 300 1
        fix breathe all npt temp 300 300 0.1 tri 0 0 1
        run 30
        write_data last nocoeff
    """
    atoms = structures()["triclinic"]
    found = checks.in_lammps(checks.styled(atoms, folder, tmp_path, ranks) + moves, tmp_path, ranks)
    last = read(tmp_path / "last", format="lammps-data", atom_style="atomic")
    assert abs(last.cell - atoms.cell).max() > 0.01
    assert_close(found, checks.in_ase(last, folder), EXACT)


def test_bonds_may_not_hide_neighbours(folder, tmp_path):
    script = f"""
        plugin load "{lammps.PLUGIN}"
        units metal
        atom_style bond
        region box block 0 9 0 9 0 9
        create_box 1 box bond/types 1 extra/bond/per/atom 1 extra/special/per/atom 1
        create_atoms 1 single 1 1 1
        create_atoms 1 single 2 1 1
        mass 1 1
        bond_style zero
        bond_coeff 1
        create_bonds single/bond 1 1 2
        pair_style oarlock
        pair_coeff * * "{folder}" H
    """
    with pytest.raises(lammps.LammpsError, match="write `special_bonds lj/coul 1 1 1`"):
        lammps.run(script + "run 0", tmp_path)
    found = checks.in_lammps(script + "special_bonds lj/coul 1 1 1", tmp_path)
    pair = Atoms("H2", [[1, 1, 1], [2, 1, 1]], cell=[9] * 3, pbc=True)
    assert_close(found, checks.in_ase(pair, folder), EXACT)


def test_a_hybrid_gives_the_model_only_its_own_types(folder, tmp_path):
    atoms = structures()["long"]
    mixed = atoms + Atoms("Xe2", [[3, 1, 1], [30, 2, 2]])
    style = f"""
        comm_modify cutoff 11.5
        pair_style hybrid oarlock zero 2.0
        pair_coeff * * oarlock "{folder}" H O NULL
        pair_coeff * 3 zero
    """
    found = checks.in_lammps(lammps.preamble(mixed, tmp_path) + style, tmp_path, 2)
    assert not np.any(found["forces"][-2:])
    found = {name: x[:-2] if name.endswith("es") else x for name, x in found.items()}
    assert_close(found, checks.in_ase(atoms, folder), EXACT)


@pytest.mark.parametrize(
    ("old", "new", "ranks", "message"),
    [
        ("cutoff 11.5", "cutoff 11", 2, "write `comm_modify cutoff 11.5`"),
        (" H O\n", " H Si\n", 1, "does not know the element Si; write one of O H"),
        (" H O\n", " H\n", 1, "an element for each of the 2 atom types"),
        (" H O\n", " H NULL\n", 1, "pair coeffs are not set|needs `pair_style hybrid`"),
        ("units metal", "units real", 1, "write `units metal`"),
        ("units metal", "units metal\nnewton off", 1, "write `newton on`"),
        ("a potential", "nothing", 1, "give a folder that `oarlock export` has written"),
        ("style oarlock", "style oarlock threads 0", 1, "threads must be from 1"),
    ],
)
def test_errors_say_what_to_write(folder, tmp_path, old, new, ranks, message):
    script = checks.styled(structures()["long"], folder, tmp_path, ranks)
    with pytest.raises(lammps.LammpsError, match=message):
        lammps.run(script.replace(old, new) + "run 0", tmp_path, ranks)
