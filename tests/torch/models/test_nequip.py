import csv

import numpy as np
import pytest
from nequip.integrations.ase import NequIPCalculator

from benchmarks.models import nequip
from tests.torch.models import checks

pytestmark = checks.needs_water

CONFIG = """
run: [train]
data:
  _target_: nequip.data.datamodule.ASEDataModule
  seed: 1
  train_file_path: train.xyz
  val_file_path: valid.xyz
  transforms:
    - _target_: nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper
      model_type_names: [H, O]
      chemical_species_to_atom_type_map: {H: H, O: O}
    - {_target_: nequip.data.transforms.NeighborListTransform, r_max: 5.0}
  train_dataloader: {_target_: torch.utils.data.DataLoader, batch_size: 2, shuffle: true}
  val_dataloader: {_target_: torch.utils.data.DataLoader, batch_size: 1, num_workers: 1}
trainer:
  _target_: lightning.Trainer
  accelerator: cpu
  max_epochs: 3
  log_every_n_steps: 1
  logger: {_target_: lightning.pytorch.loggers.CSVLogger, save_dir: logs}
  callbacks:
    - {_target_: lightning.pytorch.callbacks.ModelCheckpoint, dirpath: ., filename: water}
training_module:
  _target_: nequip.train.EMALightningModule
  loss: {_target_: nequip.train.EnergyForceLoss, coeffs: {total_energy: 1.0, forces: 1.0}}
  val_metrics: {_target_: nequip.train.EnergyForceMetrics}
  optimizer: {_target_: torch.optim.Adam, lr: 0.01}
  model:
    _target_: nequip.model.NequIPGNNModel
    seed: 1
    model_dtype: float32
    type_names: [H, O]
    r_max: 5.0
    l_max: 1
    parity: false
    num_layers: 2
    num_features: 8
    radial_mlp_width: 16
    avg_num_neighbors: 15.0
    per_type_energy_shifts: -155.9
    per_type_energy_scales: 1.0
"""

LOAD = """
from nequip.model import ModelFromCheckpoint
from nequip.utils.global_state import set_global_state
set_global_state()
assert list(ModelFromCheckpoint("water.ckpt").parameters())
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_training_gives_eagers_results(dtype):
    checks.check_training("nequip", dtype)


def test_the_calculator_gives_eagers_results():
    model = nequip.model("float32", **nequip.SMALL).eval()
    calculator = NequIPCalculator(model, "cpu", transforms=nequip.transforms())
    checks.check_calculator(calculator, calculator.model)


def losses(folder):
    (path,) = folder.glob("logs/*/*/metrics.csv")
    rows = csv.DictReader(path.read_text().splitlines())
    names = "train_loss_step/weighted_sum", "val0_epoch/forces_rmse"
    return [float(row[name]) for row in rows for name in names if row[name]]


def test_its_training_command_runs_unmodified(tmp_path):
    command, files = ["nequip-train", "-cn", "water.yaml"], {"water.yaml": CONFIG}
    eager, compiled = checks.train_both_ways(tmp_path, command, files, "EMALightningModule")
    assert len(losses(eager)) == 15
    np.testing.assert_allclose(losses(compiled), losses(eager), rtol=1e-4)
    checks.without_oarlock(LOAD, compiled)
