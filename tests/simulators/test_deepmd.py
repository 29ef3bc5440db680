"""Each kind of neighbour list, against the calculator that builds them in NumPy."""

from contextlib import chdir

import pytest
from typer.testing import CliRunner

from oarlock.cli import app
from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.calculator import Calculator
from tests.integrations.deepmd import families, water
from tests.simulators import checks


def frozen(name, folder):
    with chdir(folder):
        water.write_system(folder / "one", 1, 3)
        files.ModelFile(families.model(name), families.definition(name)).write(folder / "model.dp")
    return folder / "model.dp"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return frozen("dpa3", tmp_path_factory.mktemp("deepmd"))


@pytest.fixture(scope="module")
def folder(model):
    return checks.export(model, model.with_name("exported"))


def test_ase_gets_the_models_own_results(model, folder):
    checks.check_calculator(folder, Calculator(model), 1e-9)


@pytest.mark.parametrize("ranks", [1, 2])
def test_lammps_gets_ases_results(folder, tmp_path, ranks):
    checks.check_lammps(folder, tmp_path, ranks)


@pytest.mark.parametrize("ranks", [1, 2])
def test_dynamics_conserve_energy(folder, tmp_path, ranks):
    checks.check_dynamics(folder, tmp_path, ranks)


@pytest.mark.parametrize(
    "name", ["se_e2_a, by both types", "se_e2_a, too few slots", "hybrid, of mixed types", "dpa2"]
)
def test_other_families(tmp_path, name):
    model = frozen(name, tmp_path)
    folder = checks.export(model, tmp_path / "exported")
    checks.check_calculator(folder, Calculator(model), 1e-9)
    checks.check_lammps(folder, tmp_path, 2, ["long"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("parameters", "takes fparam and takes aparam"),
        ("spin", "takes spin"),
        ("dos", "gives the dos"),
    ],
)
def test_what_lammps_cannot_feed_is_refused(tmp_path, name, message):
    done = CliRunner().invoke(app, ["export", str(frozen(name, tmp_path)), str(tmp_path / "out")])
    assert done.exit_code == 1 and message in done.output, done.output
