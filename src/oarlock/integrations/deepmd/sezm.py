"""Reads the DPA4 (SeZM) models that `dp convert-backend` takes from the PyTorch back end.

That back end has classes of its own for them, whose layout in a file the portable ones don't know.
"""

import numpy as np
from deepmd.utils.version import check_version_compatibility

from oarlock.integrations.deepmd.options import Options


def portable(data: Options) -> Options:
    """A serialized model as the portable classes take it."""
    if (atomic := data.get("atomic_model", {})).get("type") != "sezm_atomic":
        return data
    check_version_compatibility(data["@version"], 1, 1)
    check_version_compatibility(atomic["@version"], 3, 2)
    is_bridged = str(data.get("bridging_method")).lower() not in ("none", "")
    features = {
        "lora": data.get("lora") is not None,
        "a dens fitting": atomic.get("dens_fitting") is not None,
        # There it misses a virtual atom whose own lies beyond the cutoff.
        "DPA4 with virtual atoms for spins": data["type"] == "sezm_spin",
        # There the other atom of a pair loses its half too.
        "bridging_method with atom_exclude_types": is_bridged and atomic["atom_exclude_types"],
    }
    if used := [name for name, present in features.items() if present]:
        raise ValueError(f"not supported from the PyTorch back end: {', '.join(used)}")
    model = {key: x for key, x in atomic.items() if key not in ("dens_fitting", "active_mode")}
    variables = {key: atomic["@variables"][key] for key in ("out_bias", "out_std")}
    model |= {"type": "standard", "@version": 2, "@variables": variables}
    if is_bridged:
        model = _bridged(model, data["bridging_method"])
    if data["type"] == "sezm_native_spin":
        return model | {"type": "native_spin", "backbone_type": model["type"], "spin": data["spin"]}
    return model


def _bridged(model: Options, method: str) -> Options:
    """The sum of `model` and a pair potential, which takes over its bias and its exclusions."""
    whole = {key: x for key, x in model.items() if key not in ("descriptor", "fitting")}
    bias, config = model["@variables"]["out_bias"], model["descriptor"]["config"]
    unbiased = {"out_bias": np.zeros_like(bias), "out_std": np.ones_like(bias)}
    bare = {"atom_exclude_types": [], "pair_exclude_types": [], "@variables": unbiased}
    pairs = {"type": "inner_potential", "@version": 1, "mode": method}
    reach = {key: config[key] for key in ("rcut", "sel")}
    parts = [x | bare for x in (model, whole | pairs | reach)]
    return whole | {"type": "linear", "@version": 3, "models": parts, "weights": "sum"}
