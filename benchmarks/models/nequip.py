"""NequIP: 4 layers, l ≤ 2, 32 features, no parity. It keeps positions and results in float64."""

from nequip.data import AtomicDataDict, from_ase
from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
from nequip.model import NequIPGNNModel
from nequip.utils.global_state import set_global_state

from benchmarks.models import water
from benchmarks.models.potential import Potential, labelled

SMALL = {"num_layers": 2, "num_features": 8, "radial_mlp_width": 16}
SPECIES = ["H", "O"]


def model(dtype, **sizes):
    set_global_state()
    return NequIPGNNModel(
        **{"num_layers": 4, "l_max": 2, "num_features": 32, "parity": False} | sizes,
        seed=0,
        model_dtype=dtype,
        type_names=SPECIES,
        r_max=water.CUTOFF,
        avg_num_neighbors=water.NEIGHBOURS,
        per_type_energy_scales=1.0,
        per_type_energy_shifts=0.0,
    )


def transforms():
    return [
        ChemicalSpeciesToAtomTypeMapper(SPECIES, dict(zip(SPECIES, SPECIES))),
        NeighborListTransform(r_max=water.CUTOFF),
    ]


def build(dtype, small=False, frames=4, stress=False, copies=(1, 1, 1), **sizes):
    module = model(dtype, **(SMALL if small else {}) | sizes)

    def call(inputs):
        found = module(inputs)
        return found["total_energy"], found["forces"], found["stress"] if stress else None

    def batch(atoms):
        data = from_ase(atoms.copy())
        for transform in transforms():
            data = transform(data)
        return labelled(AtomicDataDict.batched_from_list([data]), atoms)

    return Potential(module, call, list(map(batch, water.frames(frames, small, copies))))
