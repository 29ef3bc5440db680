"""Makes sure that what counts as replicated is the same on all ranks.

A model's tensors take the first rank's values when they are first used on a mesh. For those and
for all else, each use leaves a claim with the mesh, which the next collective checks in passing.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from oarlock.backends import versions
from oarlock.ir.dispatch import Value, context, raw
from oarlock.ir.fingerprints import Fingerprint, fingerprint
from oarlock.ir.mesh import Claim, Communicator, DeviceMesh, agree, group_of, shared, signature
from oarlock.ir.origin import user_line
from oarlock.primitives.collectives import replica

MOST_CLAIMS = 4096  # that may wait for a collective


class Holder(Protocol):
    """A tensor, of which this layer knows only that it holds a value."""

    @property
    def value(self) -> Value: ...


# The tensors of the process's models, and a function from one of them to its optimizers' state.
Inventory: TypeAlias = tuple[Sequence[Holder], Callable[[Any], Sequence[Holder]]]


def claimed(value: Value, mesh: DeviceMesh, axes: Sequence[int]) -> Value:
    """The raw `value`, which must be the same on the ranks along some mesh axes."""
    axes = tuple(i for i in axes if mesh.shape[i] > 1)
    if not axes:
        return value
    group = group_of(mesh, axes)
    if context.record is not None:
        return replica(value, group=group)
    held = model_memory(mesh, value) if group.is_world else None
    found = fingerprint(value) if held is None else held.fingerprint(value)
    mesh.claims.append(Claim(group, found, user_line()))
    if len(mesh.claims) >= MOST_CLAIMS:
        check_claims(mesh)
    return value


def check_claims(mesh: DeviceMesh) -> None:
    agree(mesh, signature("claims"))


@dataclass
class ModelMemory:
    """A block of memory that holds weights or buffers. They are seldom written, but often read."""

    tensors: list[weakref.ref[Holder]] = field(default_factory=list)
    is_broadcast: bool = False
    _time: int = 0
    _fingerprints: dict[Any, Fingerprint] = field(default_factory=dict)  # of views, since then

    def fingerprint(self, view: Any) -> Fingerprint:
        if versions.written_since(view, self._time) or len(self._fingerprints) > MOST_CLAIMS:
            self._time, self._fingerprints = versions.tick(), {}
        key = view.ctypes.data, view.dtype, view.shape, view.strides
        if key not in self._fingerprints:
            self._fingerprints[key] = fingerprint(view)
        return self._fingerprints[key]


class Models:
    """The models that exist when a plain tensor is first used on a mesh."""

    def __init__(self, inventory: Callable[[], Inventory]) -> None:
        self._inventory = inventory
        self._memory: dict[int, ModelMemory] | None = None  # by `storage_id`

    def memory_of(self, array: Any, world: Communicator) -> ModelMemory | None:
        if self._memory is None:
            tensors, self._state_of = self._inventory()
            self._memory = {}
            for x in tensors:
                self._memory.setdefault(_storage(x), ModelMemory()).tensors.append(weakref.ref(x))
        storage = versions.storage_id(array)
        if (memory := self._memory.get(storage)) is None:
            return None
        found = (ref() for ref in memory.tensors)
        alive = [x for x in found if x is not None and _storage(x) == storage]
        if not alive:  # other memory has come by the same id
            del self._memory[storage]
            return None
        if not memory.is_broadcast:
            memory.is_broadcast = True
            alive.sort(key=lambda x: raw(x.value).ctypes.data)
            broadcast(world, [raw(x.value) for x in alive])
            broadcast(world, [raw(y.value) for x in alive for y in self._state_of(x)])
        return memory


models: weakref.WeakKeyDictionary[DeviceMesh, Models] = weakref.WeakKeyDictionary()


def _storage(x: Holder) -> int:
    return versions.storage_id(raw(x.value))


def model_memory(mesh: DeviceMesh, array: Any) -> ModelMemory | None:
    """The model's memory that `array` lies in, if any. The first time, this is a collective."""
    if type(array) is not np.ndarray or (known := models.get(mesh)) is None:
        return None
    return known.memory_of(array, group_of(mesh, ()).world)


def checksum(array: Any) -> int:
    return zlib.crc32(_bytes(array))


def _bytes(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def broadcast(world: Communicator, arrays: Sequence[Any]) -> None:
    """Give each array the first rank's values, if the ranks have arrays that can take them."""
    own = [(x.dtype.name, x.shape, x.flags.writeable) for x in arrays], list(map(checksum, arrays))
    specs, checksums = zip(*shared(world, "a model's first use", own))
    if any(spec != specs[0] for spec in specs):
        return
    for x, found in zip(arrays, zip(*checksums)):
        if len(set(found)) > 1 and x.flags.writeable:
            content = _bytes(x).copy() if world.rank == 0 else np.zeros(x.nbytes, np.uint8)
            world.sum(content)
            versions.note_write(x)
            x[...] = content.view(x.dtype).reshape(x.shape)
