"""The adapter for a checkpoint or a package of NequIP's."""

from typing import Any

import torch
from nequip.data import AtomicDataDict as keys
from nequip.model.saved_models.load_utils import load_saved_model
from nequip.utils.global_state import set_global_state

from oarlock.integrations.potentials.adapters import chosen_head
from oarlock.integrations.potentials.model import Graph, Model


def load(source: str, head: str | None, dtype: str | None) -> Model:
    set_global_state()
    models = load_saved_model(source, model_key=None)
    return adapted(models[chosen_head(list(models), head)])


def adapted(model: Any) -> Model:
    # A package has its own copies of the classes, so they are known by name.
    kinds = [(type(x).__name__, x) for x in model.eval().modules()]
    for name, module in kinds:
        if name == "ForceStressOutput":
            module.do_derivatives = False

    def energies(graph: Graph) -> Any:
        data = {
            keys.ATOM_TYPE_KEY: graph.types,
            keys.EDGE_INDEX_KEY: graph.edges.T,
            keys.EDGE_VECTORS_KEY: graph.vectors,
        }
        return model(data)[keys.PER_ATOM_ENERGY_KEY]

    layers = max(1, sum(name == "InteractionBlock" for name, _ in kinds))
    cutoff, elements = float(model.metadata["r_max"]), model.metadata["type_names"].split()
    return Model(energies, torch.float64, cutoff, layers, elements)
