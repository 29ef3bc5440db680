import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from deepmd.entrypoints.convert_backend import convert_backend
from deepmd.infer import DeepPot
from typer.testing import CliRunner

from oarlock.cli import app
from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.step import Step
from tests.integrations.deepmd import water


def deepmd(line):
    return CliRunner().invoke(app, ["deepmd", *line.split()], catch_exceptions=False)


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    water.write_system(tmp_path / "one", 3, 3)
    water.write_input(tmp_path)


def test_train_freeze_and_test(tmp_path):
    water.write_input(tmp_path, training__validation_data={"systems": ["one"], "numb_btch": 3})
    assert deepmd("train input.json --steps 6").exit_code == 0
    header = "# step rmse_val rmse_trn rmse_e_val rmse_e_trn rmse_f_val rmse_f_trn rmse_v_val"
    assert Path("lcurve.out").read_text().split()[:11] == [*header.split(), "rmse_v_trn", "lr"]
    curve = np.loadtxt("lcurve.out")
    assert curve[:, 0].tolist() == [1, 4, 6]
    assert curve[:, -1].tolist() == [0.01, 0.0089, 0.0079]  # of a schedule of 40 steps
    assert curve[-1, 3] < curve[0, 3]

    assert deepmd("freeze -o model").exit_code == 0
    assert "frozen model, not a checkpoint" in deepmd("train input.json -r model.dp").stderr
    convert_backend(INPUT="model.dp", OUTPUT="model.yaml")
    data = {x.stem: np.load(x) for x in Path("one/set.000").iterdir()}
    energies, *_ = DeepPot("model.yaml").eval(data["coord"], data["box"], [0, 1, 1] * 3)
    errors = (energies - data["energy"]) / 9

    lines = [x.split(":") for x in deepmd("test -m model.dp -s one").stdout.splitlines()[1:]]
    report = {name.strip(): float(value.split()[0]) for name, value in lines}
    assert report["# number of test data"] == 3
    assert report["Energy MAE/Natoms"] == pytest.approx(np.abs(errors).mean(), abs=1e-6)
    assert report["Energy RMSE/Natoms"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-6)
    assert report["Force  RMSE"] == pytest.approx(curve[-1, 5], rel=0.1)
    assert "Virial MAE" not in report


def test_training_says_what_it_read_and_what_it_moved(tmp_path):
    water.write_input(tmp_path, model__descriptor__repflow__a_sel=3)
    first = deepmd("train input.json --steps 3")
    row = "0 one 9 3 1 1 yes O H type_map.raw energy, force"
    assert first.stdout.splitlines()[2].split() == row.split()
    assert "the loss has no virial term" in first.stderr
    assert first.stderr.count("a_sel is not enough: an atom of one has") == 1
    second = deepmd("train input.json --steps 1 --init-model model.ckpt")
    assert "model.ckpt-2.dp, model.ckpt-3.dp, lcurve.out to earlier-1" in second.stderr
    assert [files.read(Path(x)).progress.step for x in ("earlier-1", ".")] == [3, 1]


def test_ctrl_c_finishes_the_step_and_saves(monkeypatch):
    calls, step = [], Step.__call__

    def interrupted(*args):
        calls.append(args)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return step(*args)

    monkeypatch.setattr(Step, "__call__", interrupted)
    handler = signal.getsignal(signal.SIGINT)
    assert deepmd("train input.json").exit_code == 130
    assert files.read(Path()).progress.step == np.loadtxt("lcurve.out")[-1, 0] == 3
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("train absent.json", "absent.json"),
        ("train input.json --init-model input.json", "input.json is not a .dp file"),
        ("freeze", "no 'checkpoint' file"),
        ("test -m absent.dp", "absent.dp does not exist"),
    ],
)
def test_a_fault_is_one_line(line, complaint):
    done = deepmd(line)
    (message,) = done.stderr.splitlines()
    assert done.exit_code == 1 and complaint in message


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['ase'] = None; from oarlock.cli import app; app()"
    command = [sys.executable, "-c", code, "deepmd", "train", "input.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith('pip install "oarlock[deepmd]"\n')
