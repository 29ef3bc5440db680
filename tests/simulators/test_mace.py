import pytest
import torch
from mace.calculators import MACECalculator

from benchmarks.models import mace
from tests.simulators import checks


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("mace") / "water.model"
    torch.save(mace.model(**mace.SMALL).double(), path)
    return path


@pytest.fixture(scope="module")
def folder(model):
    return checks.export(model, model.with_name("exported"), "--dtype=float32")


def test_ase_gets_maces_own_results(model, folder):
    checks.check_calculator(folder, MACECalculator(model, default_dtype="float64"))


@pytest.mark.parametrize("ranks", [1, 2])
def test_lammps_gets_ases_results(folder, tmp_path, ranks):
    checks.check_lammps(folder, tmp_path, ranks)


@pytest.mark.parametrize("ranks", [1, 2])
def test_dynamics_conserve_energy(folder, tmp_path, ranks):
    checks.check_dynamics(folder, tmp_path, ranks)


def test_heads_with_pair_repulsion_and_a_transformed_distance(tmp_path):
    torch.set_default_dtype(torch.float64)
    options = {"heads": ["dft", "ccsd"], "pair_repulsion": True, "distance_transform": "Agnesi"}
    model = mace.model(**mace.SMALL, **options)
    model.atomic_energies_fn.atomic_energies = torch.tensor([[-1.0, -2], [-3, -4]])
    model.scale_shift.scale, model.scale_shift.shift = torch.tensor([[1.0, 2], [0, -1]])
    torch.save(model, path := tmp_path / "heads.model")
    with pytest.raises(AssertionError, match="give --head, as one of dft, ccsd"):
        checks.export(path, tmp_path / "exported")
    folder = checks.export(path, tmp_path / "exported", "--head=ccsd")
    checks.check_calculator(folder, MACECalculator(path, head="ccsd"), 1e-10)
