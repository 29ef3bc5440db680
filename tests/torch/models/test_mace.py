import json

import numpy as np
import pytest
import torch

from benchmarks.models import build
from tests.torch.models import checks

pytestmark = checks.needs_water

CONFIG = """
name: water
train_file: train.xyz
valid_file: valid.xyz
energy_key: energy
forces_key: forces
E0s: {1: -155.9, 8: -155.9}
r_max: 5.0
hidden_irreps: 8x0e+8x1o
max_ell: 2
correlation: 2
radial_MLP: "[16]"
batch_size: 2
valid_batch_size: 1
max_num_epochs: 3
eval_interval: 1
ema: true
plot: false
device: cpu
"""

LOAD = """
import ase.io, torch
from mace.calculators import MACECalculator
atoms = ase.io.read("valid.xyz")
atoms.calc = MACECalculator("water.model")
assert abs(atoms.get_forces()).max() > 0
torch.jit.load("water_compiled.model")
torch.load(*__import__("glob").glob("checkpoints/*.pt"))
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_training_gives_eagers_results(dtype):
    checks.check_training("mace", dtype)


def test_the_calculator_of_a_saved_model_gives_eagers_results(tmp_path):
    torch.save(build("mace", small=True).module, tmp_path / "water.model")
    from mace.calculators import MACECalculator

    calculator = MACECalculator(tmp_path / "water.model")
    checks.check_calculator(calculator, calculator.models[0])


def losses(folder):
    (path,) = folder.glob("results/*_train.txt")
    return [json.loads(line)["loss"] for line in path.read_text().splitlines()]


def test_its_training_command_runs_unmodified(tmp_path):
    command, files = ["mace_run_train", "--config=water.yaml"], {"water.yaml": CONFIG}
    eager, compiled = checks.train_both_ways(tmp_path, command, files, "ScaleShiftMACE")
    assert len(losses(eager)) == 16 and losses(eager)[-1] < losses(eager)[0]
    np.testing.assert_allclose(losses(compiled), losses(eager), rtol=1e-7)
    checks.without_oarlock(LOAD, compiled)
