import pytest
import torch
from mace.calculators import MACECalculator

from benchmarks.models import mace
from tests.simulators import checks


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("mace") / "water.model"
    torch.save(mace.model(**mace.SMALL), path)
    return path


@pytest.fixture(scope="module")
def folder(model):
    return checks.export(model, model.with_name("exported"))


def test_ase_gets_maces_own_results(model, folder):
    checks.check_calculator(folder, MACECalculator(model, default_dtype="float64"))


@pytest.mark.parametrize("ranks", [1, 2])
def test_lammps_gets_ases_results(folder, tmp_path, ranks):
    checks.check_lammps(folder, tmp_path, ranks)


@pytest.mark.parametrize("ranks", [1, 2])
def test_dynamics_conserve_energy(folder, tmp_path, ranks):
    checks.check_dynamics(folder, tmp_path, ranks)
