"""Other projects' PyTorch models, unmodified. Each module imports the package that it is named for.

    potential = build("mace", small=True)
    oarlock.torch.compile(potential.module)
    results = potential.train(potential.batches[0])

MACE needs an older e3nn than NequIP and SevenNet, so they have environments of their own.
"""

import importlib
import os
from pathlib import Path

# Where `make` puts the environments, and which of them has each model's package.
ENVIRONMENTS = Path(os.environ.get("MODEL_ENVS", Path(__file__).parents[2] / ".venv/models"))
HOMES = {
    "mace": "mace",
    "mace32": "mace",
    "nequip": "nequip",
    "sevennet": "nequip",
    "deepxde": "nequip",
}
POTENTIALS = ("mace", "mace32", "nequip", "sevennet")


def python(name):
    """The interpreter that can import a model's package."""
    return ENVIRONMENTS.absolute() / HOMES[name] / "bin" / "python"


def build(name, dtype="float32", **options):
    """`small=True` gives a narrow model and few atoms. Other options are the module's own."""
    return importlib.import_module(f"{__name__}.{name}").build(dtype, **options)
