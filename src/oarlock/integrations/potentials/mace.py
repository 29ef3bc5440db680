"""The adapter for a `.model` file of MACE's."""

from typing import Any

import mace.modules  # before e3nn 0.4.4, whose constants load only with a setting that it makes
import torch
from ase.data import chemical_symbols

from oarlock.integrations.potentials.adapters import Unsupported, chosen_head
from oarlock.integrations.potentials.model import Graph, Model


def load(source: str, head: str | None, dtype: str | None) -> Model:
    model = torch.load(source, map_location="cpu", weights_only=False)
    if type(model) not in (mace.modules.MACE, mace.modules.ScaleShiftMACE):
        raise Unsupported(
            f"{source} holds a {type(model).__name__}, and only MACE and ScaleShiftMACE are local "
            "potentials; give the .model file that training wrote, and not the compiled one"
        )
    if hasattr(model, "joint_embedding"):
        raise Unsupported(f"the model takes {', '.join(model.embedding_specs)}, which LAMMPS lacks")
    real = getattr(torch, dtype) if dtype else next(model.parameters()).dtype
    torch.set_default_dtype(real)
    model = model.to(real).eval()
    heads = list(getattr(model, "heads", ["Default"]))
    chosen, count = heads.index(chosen_head(heads, head)), len(model.atomic_numbers)

    def energies(graph: Graph) -> Any:
        types, edges, vectors, _ = graph
        # Its messages go from the first row to the second, along their difference plus the shift.
        data = {
            "positions": vectors.new_zeros(types.shape[0], 3),
            "shifts": -vectors,
            "edge_index": torch.stack([edges[:, 1], edges[:, 0]]),
            "node_attrs": (types[:, None] == torch.arange(count)).to(real),
            "cell": vectors.new_zeros(3, 3),
            "batch": torch.zeros_like(types),
            "ptr": types.new_zeros(2),  # only its length is read
            "head": types.new_full((1,), chosen),
        }
        return model(data, compute_force=False)["node_energy"]

    elements = [chemical_symbols[z] for z in model.atomic_numbers.tolist()]
    return Model(energies, real, float(model.r_max), len(model.interactions), elements)
