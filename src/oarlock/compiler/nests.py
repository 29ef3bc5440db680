"""The containers that a compiled function's arguments and results may be nested in."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any


def _is_record(nest: Any) -> bool:
    return dataclasses.is_dataclass(nest) and not callable(nest)


def items(nest: Any) -> list[tuple[Any, Any]] | None:
    """The keys and items of a tuple, list, dict or dataclass, in order. None for the rest."""
    if isinstance(nest, dict):
        return list(nest.items())
    if type(nest) in (tuple, list) or (isinstance(nest, tuple) and hasattr(nest, "_make")):
        return list(enumerate(nest))
    if _is_record(nest):
        names = [field.name for field in dataclasses.fields(nest)]
        names += [name for name in getattr(nest, "__dict__", ()) if name not in names]
        return [(name, getattr(nest, name)) for name in names if hasattr(nest, name)]
    return None


def leaves(nest: Any) -> list[Any]:
    found = items(nest)
    return [nest] if found is None else [leaf for _, item in found for leaf in leaves(item)]


def spell_key(nest: Any, key: Any) -> str:
    return f".{key}" if _is_record(nest) else f"[{key!r}]"


def rebuilt(nest: Any, keys: Sequence[Any], new: Sequence[Any]) -> Any:
    """A container like `nest` that holds other items."""
    kind = type(nest)
    if kind is tuple or kind is list:
        return kind(new)
    if kind is dict:
        return dict(zip(keys, new))
    if isinstance(nest, tuple):
        return kind._make(new)
    return refill(copy.copy(nest), keys, new)


def refill(nest: Any, keys: Sequence[Any], new: Sequence[Any]) -> Any:
    """Give a list, dict or dataclass other items, in place."""
    if isinstance(nest, list):
        nest[:] = new
    elif isinstance(nest, dict):
        nest.clear()
        for key, item in zip(keys, new):
            nest[key] = item
    else:
        for key, item in zip(keys, new):
            object.__setattr__(nest, key, item)
    return nest


def same_items(a: Sequence[tuple[Any, Any]], b: Sequence[tuple[Any, Any]]) -> bool:
    return len(a) == len(b) and all(j == k and x is y for (j, x), (k, y) in zip(a, b))
