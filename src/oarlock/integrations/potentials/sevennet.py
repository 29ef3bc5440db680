"""The adapter for a checkpoint of SevenNet's."""

from typing import Any

import torch
from ase.data import chemical_symbols
from sevenn import _keys as keys
from sevenn.util import load_checkpoint

from oarlock.integrations.potentials.adapters import chosen_head
from oarlock.integrations.potentials.model import Graph, Model


def load(source: str, head: str | None, dtype: str | None) -> Model:
    torch.set_default_dtype(torch.float32)  # a checkpoint loads in no other
    checkpoint = load_checkpoint(source)
    model, config = checkpoint.build_model().eval(), checkpoint.config
    model.set_is_batch_data(False)
    model.delete_module_by_key("force_output")
    model.eval_type_map, model.key_grad = False, None
    if (modality := chosen_head(list(model.modal_map or ()), head)) is not None:
        model.prepare_modal_deploy(modality)

    def energies(graph: Graph) -> Any:
        data = {
            keys.NODE_FEATURE: graph.types,
            keys.EDGE_IDX: graph.edges.T,
            keys.EDGE_VEC: graph.vectors,
        }
        return model(data)[keys.ATOMIC_ENERGY]

    types = config[keys.TYPE_MAP]
    elements = [chemical_symbols[z] for z in sorted(types, key=types.get)]
    return Model(
        energies, torch.float32, config[keys.CUTOFF], config[keys.NUM_CONVOLUTION], elements
    )
