"""Finds this process's weights, buffers and optimizer state, however they were made."""

import gc
import weakref
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from oarlock.nn import Module, Parameter
from oarlock.optim import Optimizer
from oarlock.sharding.replicas import Inventory
from oarlock.sharding.values import core
from oarlock.tensor import Tensor


def inventory() -> Inventory:
    gc.collect()  # or the ranks would differ in what garbage they find
    optimizers = sorted(_instances(Optimizer), key=lambda x: type(x).__name__)
    tensors = [
        *_instances(Parameter),
        *(x for module in _instances(Module) for x in module.buffers(recurse=False)),
        *(x for each in optimizers for group in each.param_groups for x in group["params"]),
    ]
    references = list(map(weakref.ref, optimizers))

    def state_of(x: Tensor) -> list[Tensor]:
        states: Any = [each.state.get(x) for ref in references if (each := ref()) is not None]
        import optree  # slow to import, and most programs never need it

        return [y for y in optree.tree_leaves(states) if _is_plain(y)]

    return list(filter(_is_plain, dict.fromkeys(tensors))), state_of


def _is_plain(x: Any) -> bool:
    return isinstance(x, Tensor) and type(core(x._value)) is np.ndarray


def _family(kind: Any) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _family(subclass)


def _instances(kind: type) -> list[Any]:
    """The collector knows them all, copies and unpickled ones too."""
    kinds, objects = set(map(id, _family(kind))), gc.get_objects()
    return list(compress(objects, map(kinds.__contains__, map(id, map(type, objects)))))
