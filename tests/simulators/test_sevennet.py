import sevenn
import torch
from sevenn.calculator import SevenNetCalculator
from sevenn.util import load_checkpoint

from benchmarks.models import sevennet
from tests.simulators import checks


def test_a_checkpoint_in_ase_and_on_two_ranks(tmp_path):
    config, path = load_checkpoint("7net-0").config | sevennet.SMALL, tmp_path / "small.pth"
    config["version"] = sevenn.__version__
    torch.save(
        {"config": config, "model_state_dict": sevennet.model(**sevennet.SMALL).state_dict()}, path
    )
    folder = checks.export(path, tmp_path / "exported")
    checks.check_calculator(folder, SevenNetCalculator(path, device="cpu"))
    checks.check_lammps(folder, tmp_path, 2, ["long"])
