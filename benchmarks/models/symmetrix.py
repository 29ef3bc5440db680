"""MACE's forces by Symmetrix-XL, whose kernels are written for MACE alone.

Its default profile is its fastest here, and builds C++ for minutes the first time. It keeps a
frame's neighbour list while the atoms stand still, so a step on the same frame builds none.
"""

from pathlib import Path

import torch

from benchmarks.models import water

_SKIN = 1e-3  # Å; with more it would also visit pairs beyond the cutoff


def inference(module, dtype, folder):
    """A step like `Potential.infer`, for the first frame."""
    from symmetrix import Symmetrix

    torch.save(module, path := Path(folder, "symmetrix.model"))
    calculator = Symmetrix(path, dtype=dtype, species=[1, 8], neighbor_skin=_SKIN)
    (atoms,) = water.frames(1)

    def step(_):
        calculator.calculate(atoms, ["energy", "forces"], [])
        found = calculator.results
        return {"energy": torch.tensor([found["energy"]]), "forces": torch.tensor(found["forces"])}

    return step
