import copy
import pickle

import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list

from oarlock.integrations.deepmd import Calculator
from oarlock.integrations.deepmd.files import ModelFile, read
from tests.integrations.deepmd import families, water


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


def test_the_energy_is_the_numpy_models_from_the_same_file(atoms, path):
    energy = read(path).model(atoms.positions[None], np.array([[0, 1, 1] * 3]), atoms.cell[None])[
        "energy"
    ]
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


def small(name, folder):
    ModelFile(families.model(name), {}).write(folder / "model.dp")
    frame = water.frame(0, 1)
    return Atoms(
        "OHH", frame.positions, cell=frame.cell, pbc=True, calculator=Calculator("model.dp")
    )


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("OARLOCK_INTERPRET", "1")  # traced, but spared the native compile


@pytest.mark.parametrize("name", ["se_e2_a", "dpa3", "spin"])
def test_the_hessian_is_the_forces_slope(folder, interpreted, name):
    atoms = small(name, folder)
    atoms.arrays["spin"] = np.ones((3, 3))
    hessian, start = atoms.calc.get_hessian(atoms), atoms.positions.copy()
    motion, forces = np.random.default_rng(0).normal(size=(3, 3)), []
    for step in (-1e-5, 1e-5):
        atoms.positions = start + step * motion
        forces.append(atoms.get_forces().ravel())
    expected = (forces[0] - forces[1]) / 2e-5
    np.testing.assert_allclose(
        hessian @ motion.ravel(), expected, atol=1e-5 * np.abs(expected).max()
    )


def test_a_copy_needs_no_file_and_follows_the_parameters(folder, interpreted):
    atoms = small("parameters", folder)
    with pytest.raises(ValueError, match=r"needs fparam, of shape \(2,\)"):
        atoms.get_potential_energy()
    atoms.info["fparam"], atoms.arrays["aparam"] = np.array([1.0, 2.0]), np.ones(3)
    first = atoms.get_potential_energy()
    (folder / "model.dp").unlink()
    copies = (
        pickle.loads(pickle.dumps(atoms.calc)),
        copy.deepcopy(atoms.calc),
        copy.copy(atoms.calc),
    )
    atoms.info["fparam"][0] = 3.0
    second = atoms.get_potential_energy()
    assert second != first
    assert [x.get_potential_energy(atoms) for x in copies] == [second] * 3


def test_a_dipole_model_gives_ases_dipole_moment(folder, interpreted):
    atoms = small("dipole", folder)
    expected = read(folder / "model.dp").model(
        atoms.positions[None], np.array([[0, 1, 1]]), atoms.cell[None]
    )
    np.testing.assert_allclose(atoms.get_dipole_moment(), expected["global_dipole"][0])
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_forces()
