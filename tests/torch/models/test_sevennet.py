import csv

import numpy as np
import pytest
from sevenn.calculator import SevenNetCalculator

from tests.torch.models import checks

pytestmark = checks.needs_water

CONFIG = """
model:
  chemical_species: auto
  cutoff: 5.0
  channel: 8
  lmax: 1
  num_convolution_layer: 2
  weight_nn_hidden_neurons: [16]
  is_parity: false
train:
  random_seed: 1
  device: cpu
  epoch: 3
  per_epoch: 3
  is_train_stress: false
  optimizer: adam
  optim_param: {lr: 0.01}
  scheduler: exponentiallr
  scheduler_param: {gamma: 0.99}
  force_loss_weight: 1.0
  error_record: [[Force, RMSE], [TotalLoss, None]]
data:
  batch_size: 2
  load_trainset_path: [train.xyz]
  load_validset_path: [valid.xyz]
"""

LOAD = """
import ase.io
from sevenn.calculator import SevenNetCalculator
atoms = ase.io.read("valid.xyz")
atoms.calc = SevenNetCalculator("checkpoint_3.pth")
assert abs(atoms.get_forces()).max() > 0
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_training_gives_eagers_results(dtype):
    checks.check_training("sevennet", dtype)


def test_the_pretrained_calculator_gives_eagers_results():
    calculator = SevenNetCalculator("7net-0", device="cpu")
    checks.check_calculator(calculator, calculator.model)


def losses(folder):
    rows = csv.DictReader((folder / "lc.csv").read_text().splitlines())
    return [float(x) for row in rows for name, x in row.items() if "Loss" in name or "RMSE" in name]


def test_its_training_command_runs_unmodified(tmp_path):
    command, files = ["sevenn", "train", "water.yaml"], {"water.yaml": CONFIG}
    eager, compiled = checks.train_both_ways(tmp_path, command, files, "AtomGraphSequential")
    assert len(losses(eager)) == 12
    np.testing.assert_allclose(losses(compiled), losses(eager), rtol=1e-4)
    checks.without_oarlock(LOAD, compiled)
