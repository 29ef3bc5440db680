"""Finds the arrays in a DeePMD-kit model, and tells its weights from its constants."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Beside these, every array is learned whose name begins with "adam" or ends with "_residual".
_LEARNED = {
    *("w", "b", "idt", "weight", "bias", "bias0", "weight_m", "weight_m0", "channel_basis"),
    *("focus_compete_bias", "residual_scale", "spin_gate", "spin_scale", "projectors"),
    *("film_scale_strength_log", "film_shift_strength_log"),
}


class Place(NamedTuple):
    """Where a model holds an array."""

    holder: Any  # a dict or a list
    key: Any
    is_weight: bool
    is_frozen: bool  # by `trainable: false` on anything that it belongs to

    @property
    def array(self) -> NDArray[Any]:
        array: NDArray[Any] = self.holder[self.key]
        return array


def places(thing: Any) -> dict[str, Place]:
    """By paths of attributes, such as "descriptor.repflows.edge_embd.w". Checkpoints hold those."""
    return dict(_places(thing, "", "", False, set()))


def weights_of(model: Any) -> dict[str, NDArray[Any]]:
    """The arrays that a model can learn, not copied."""
    return {name: x.array for name, x in places(model.atomic_model).items() if x.is_weight}


def parts(thing: Any) -> Iterator[Any]:
    """`thing` and all of DeePMD-kit's objects inside it."""
    if _is_part(thing):
        yield thing
    for item in thing if isinstance(thing, list) else vars(thing).values():
        if isinstance(item, list) or _is_part(item):
            yield from parts(item)


def _is_part(thing: Any) -> bool:
    modules = (kind.__module__ for kind in type(thing).__mro__)
    return any(x.startswith("deepmd.dpmodel") for x in modules) and hasattr(thing, "__dict__")


def _places(
    thing: Any, path: str, attribute: str, is_frozen: bool, seen: set[int]
) -> Iterator[tuple[str, Place]]:
    if id(thing) in seen:
        return
    seen.add(id(thing))
    is_part = _is_part(thing)
    holder = vars(thing) if is_part else thing
    is_frozen = is_frozen or (is_part and not np.any(holder.get("trainable", True)))
    for key, item in enumerate(holder) if isinstance(holder, list) else holder.items():
        name = str(key) if is_part else attribute
        if isinstance(item, np.ndarray):
            is_learned = name in _LEARNED or name.startswith("adam") or name.endswith("_residual")
            yield f"{path}{key}", Place(holder, key, is_learned, is_frozen)
        elif isinstance(item, list | dict) or _is_part(item):
            yield from _places(item, f"{path}{key}.", name, is_frozen, seen)
