"""DeePMD-kit's older spin models, which see each spin as a virtual atom beside its own."""

from typing import Any

import numpy as np
from deepmd.dpmodel.model.spin_model import SpinModel

from oarlock.integrations.deepmd.descriptors import rows
from oarlock.integrations.deepmd.graph import Array, Frame, Graph


def backbone(model: Any) -> Any:
    """The model that runs: for a spin model of that kind, the one with the virtual types."""
    return model.backbone_model if isinstance(model, SpinModel) else model


def doubled(model: Any, frame: Frame) -> Frame:
    """Each atom is followed by its virtual one. "shift" is how far that lies from it."""
    parameters = dict(frame.parameters)
    parameters["shift"] = parameters.pop("spin") * model.virtual_scale_mask[frame.types, None]
    for name in parameters.keys() & {"shift", "aparam"}:
        pair = parameters[name], np.zeros_like(parameters[name])
        parameters[name] = _interleaved(*(pair[::-1] if name == "shift" else pair))
    return frame._replace(
        types=_interleaved(frame.types, frame.types + model.ntypes_real),
        positions=np.repeat(frame.positions, 2, axis=0) + parameters["shift"],
        parameters=parameters,
    )


def lever_arms(graph: Graph) -> Array:
    """The edges' vectors between the real atoms, since a strain does not stretch a spin."""
    shifts = rows(graph.parameters["shift"], graph.edges)
    return graph.vectors - shifts[:, 1] + shifts[:, 0]


def merged(outputs: dict[str, Array], types: Array, scales: Array) -> dict[str, Array]:
    """For the real atoms alone. The force on a virtual one also turns the spin."""
    pairs = {
        name: outputs[name].reshape(-1, 2, *outputs[name].shape[1:])
        for name in ("atom_energy", "mask", "force", "atom_virial")
    }
    scale = rows(scales, types.reshape(-1, 2)[:, 0])[:, None]
    return outputs | {
        **{name: pairs[name][:, 0] for name in ("atom_energy", "mask")},
        **{name: pairs[name].sum(axis=1) for name in ("force", "atom_virial")},
        "force_mag": pairs["force"][:, 1] * scale,
        "mask_mag": scale > 0,
    }


def _interleaved(first: Any, second: Any) -> Any:
    return np.stack([first, second], axis=1).reshape(-1, *first.shape[1:])
