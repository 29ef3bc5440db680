"""ATen's arguments and results: values, and lists and tuples of them.

These are no pytrees: a `torch.Size` is a plain tuple here, a named tuple is a value, and keywords
keep their order.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

_SEQUENCES = (tuple, list, torch.Size)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    kind = type(nest)
    if kind in _SEQUENCES:
        items = [mapped(function, x) for x in nest]
        return items if kind is list else tuple(items)
    if kind is dict:
        return {key: mapped(function, x) for key, x in nest.items()}
    return function(nest)


def leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, (*_SEQUENCES, dict)):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(item)
    else:
        yield nest
