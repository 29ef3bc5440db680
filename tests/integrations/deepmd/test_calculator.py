import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list
from deepmd.infer import DeepPot

from oarlock.integrations.deepmd import Calculator
from oarlock.integrations.deepmd.files import ModelFile
from tests.integrations.deepmd import water


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("frozen") / "model.dp"
    ModelFile(water.model({"nlayers": 2}, activation_function="silu"), {}).write(path)
    return path


@pytest.fixture(scope="module")
def calculator(path):
    return Calculator(path)


@pytest.fixture
def atoms(calculator):
    frame = water.frame(0)
    return Atoms("OHH" * 3, frame.positions, cell=frame.cell, pbc=True, calculator=calculator)


def test_the_energy_is_deeppots_from_the_same_file(atoms, path):
    energy, *_ = DeepPot(str(path)).eval(atoms.positions[None], atoms.cell[None], [0, 1, 1] * 3)
    assert atoms.get_potential_energy() == pytest.approx(energy.item(), abs=1e-5)
    assert atoms.get_potential_energies().sum() == pytest.approx(energy.item(), abs=1e-5)


def test_the_stress_is_the_energys_slope_under_strain(atoms):
    expected = calculate_numerical_stress(atoms, eps=3e-3)
    np.testing.assert_allclose(atoms.get_stress(), expected, atol=0.01 * np.abs(expected).max())


def test_dynamics_conserve_energy_with_one_program(atoms, calculator):
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.05, (9, 3)))
    dynamics, history = VelocityVerlet(atoms, 0.5 * units.fs), []
    for _ in range(12):  # an untrained model has no repulsion, so later its atoms would collide
        dynamics.run(5)
        edges = len(neighbor_list("i", atoms, 4.0))
        history.append((atoms.get_potential_energy(), atoms.get_total_energy(), edges))
    potential, total, edges = np.transpose(history)
    assert np.ptp(total) < 0.01 * np.ptp(potential)
    assert len(set(edges)) > 3
    assert (calculator.stats().traces, calculator.stats().compiles) == (1, 1)


def test_a_molecule_has_forces_but_no_stress(atoms):
    atoms.cell, atoms.pbc = np.zeros(3), False
    forces = atoms.get_forces()
    torque = np.cross(atoms.positions, forces).sum(axis=0)
    assert np.abs([forces.sum(axis=0), torque]).max() < 1e-4 * np.abs(forces).max()
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_stress()


def test_an_unknown_element_is_named(atoms):
    atoms.symbols[0] = "S"
    with pytest.raises(ValueError, match="knows O, H, but not S"):
        atoms.get_potential_energy()
