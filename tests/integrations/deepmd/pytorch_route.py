"""DeePMD-kit's PyTorch models and loss, which share no layer with those that Oarlock runs.

They take seconds to import, so only the tests that use them do it.
"""

import copy
import sys
from types import SimpleNamespace

import numpy as np
import torch

from oarlock.integrations.deepmd.arrays import weights_of
from oarlock.integrations.deepmd.models import deserialized

# Its compiled operators load only into the PyTorch that they were built for. No test needs them.
sys.modules.setdefault("deepmd.pt.cxx_op", SimpleNamespace(ENABLE_CUSTOMIZED_OP=False))


def converted(model):
    from deepmd.pt.model.model import BaseModel, LinearEnergyModel, SpinEnergyModel

    data = model.serialize()
    if data["type"] == "linear" and "inner_potential" not in str(data):
        return LinearEnergyModel.deserialize(data)
    is_dpa4 = "dpa4" in str(data).lower() or data["type"] == "linear"  # the latter with ZBL
    if type(model).__name__.startswith(("NativeSpin", "DPA4")) or is_dpa4:
        from deepmd.pt_expt.model import BaseModel as Exportable  # the other cannot read these

        return Exportable.deserialize(data)
    if hasattr(model, "backbone_model"):
        return SpinEnergyModel.deserialize(data)
    return BaseModel.deserialize(data)


def from_input(definition):
    """As `dp --pt train` builds it, with all weights moved off their first values."""
    from deepmd.pt.model.model import get_model, sezm_model

    sezm_model._select_neighbor_builder = lambda *_: SimpleNamespace(build=_neighbours)
    model, generator = get_model(copy.deepcopy(definition)), torch.Generator().manual_seed(0)
    for x in model.parameters():
        x.data += 0.1 * torch.randn(x.shape, generator=generator, dtype=x.dtype)
    return model.eval()


def _neighbours(*arguments, return_mode):
    """DeePMD-kit's plain search. Its DPA4 asks for one from a package that tests don't have."""
    from deepmd.dpmodel.utils.default_neighbor_list import DefaultNeighborList
    from deepmd.pt_expt.utils.edge_schema import edge_schema_from_extended

    coord, types, *rest = DefaultNeighborList().build(*arguments)
    return edge_schema_from_extended(
        coord.reshape(len(types), -1, 3), types, *rest, scatter_to_local=True
    )


def weights(torch_model):
    """By Oarlock's names."""
    return weights_of(deserialized(torch_model.serialize()))


def inputs(frames):
    coord, atype, box = (
        torch.stack([torch.tensor(getattr(x, name)) for x in frames])
        for name in ("positions", "types", "cell")
    )
    given = {
        name: torch.tensor(np.stack([x.parameters[name] for x in frames]))
        for name in frames[0].parameters
    }
    box = box.flatten(1) if frames[0].periodic else None
    return {"coord": coord, "atype": atype, "box": box, **given}


def loss(torch_model, batch, options, rate):
    """The loss and the learning curve's columns."""
    from deepmd.pt.loss.ener import EnergyStdLoss

    criterion = EnergyStdLoss(options["learning_rate"]["start_lr"], **options["loss"])
    labels = {name: torch.tensor(x) for name, x in (batch.labels | batch.found).items()}
    for name in batch.labels.keys() - {"energy", "virial"}:
        labels[name] = labels[name].unflatten(0, (len(batch.frames), -1))
    atoms = len(batch.frames[0].types)
    _, value, columns = criterion(inputs(batch.frames), torch_model, labels, atoms, rate)
    return value, {name: float(x) for name, x in columns.items() if "l2_" not in name}
