"""MACE: 128x0e+128x1o, 2 layers, l ≤ 3, correlation 3, and otherwise as `mace_run_train` has it."""

import mace.modules  # before e3nn 0.4.4, whose constants load only with a setting that it makes
import numpy as np
import torch
from mace.data import AtomicData, config_from_atoms
from mace.tools import AtomicNumberTable
from mace.tools.torch_geometric import Batch

from benchmarks.models import water
from benchmarks.models.potential import Potential, labelled

SMALL = {"hidden_irreps": "8x0e+8x1o", "max_ell": 2, "correlation": 2, "radial_MLP": [16]}


def model(**sizes):
    from e3nn.o3 import Irreps

    blocks = mace.modules.interaction_classes
    options = {
        "hidden_irreps": "128x0e+128x1o",
        "num_interactions": 2,
        "max_ell": 3,
        "correlation": 3,
        "radial_MLP": [64, 64, 64],
    } | sizes
    torch.manual_seed(0)
    return mace.modules.ScaleShiftMACE(
        **options | {"hidden_irreps": Irreps(options["hidden_irreps"])},
        r_max=water.CUTOFF,
        num_bessel=8,
        num_polynomial_cutoff=5,
        interaction_cls_first=blocks["RealAgnosticInteractionBlock"],
        interaction_cls=blocks["RealAgnosticResidualInteractionBlock"],
        num_elements=2,
        atomic_numbers=[1, 8],
        atomic_energies=np.zeros(2),
        avg_num_neighbors=water.NEIGHBOURS,
        MLP_irreps=Irreps("16x0e"),
        gate=torch.nn.functional.silu,
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
    )


def build(dtype, small=False, frames=4, stress=False, copies=(1, 1, 1), **sizes):
    torch.set_default_dtype(getattr(torch, dtype))
    module = model(**(SMALL if small else {}) | sizes)

    def call(inputs):
        found = module(inputs, training=module.training, compute_stress=stress)
        return found["energy"], found["forces"], found["stress"]

    def batch(atoms):
        graph = AtomicData.from_config(
            config_from_atoms(atoms), AtomicNumberTable([1, 8]), water.CUTOFF
        )
        return labelled(Batch.from_data_list([graph]).to_dict(), atoms)

    return Potential(module, call, list(map(batch, water.frames(frames, small, copies))))
