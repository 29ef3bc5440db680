"""Ranks arranged along axes, and the little that collectives need of a way to reach them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from itertools import product
from typing import Any, Protocol

import numpy as np

from oarlock.ir.origin import user_line
from oarlock.ir.shapes import normalize_axis

LEAVING = 0  # the signature of a rank whose program has ended


class Communicator(Protocol):
    """Some ranks, all of which call each method together. Arrays are C-contiguous."""

    rank: int
    size: int

    def split(self, colour: int) -> Communicator:
        """The ranks that give the same colour, in their present order."""

    def sum(self, array: Any) -> None:
        """Replace `array` by its sum over the ranks, with the same bits on each."""

    def exchange(self, sent: dict[int, Any], received: dict[int, Any]) -> None:
        """Send arrays to other ranks, and fill arrays with what they send."""

    def gather(self, item: Any) -> list[Any]:
        """A small Python object from each rank."""


class Disagreement(RuntimeError):
    """The ranks are about to do different things."""

    among_programs: Communicator | None = None  # the ranks, if each was to run a compiled program


def signature(*facts: object) -> int:
    return zlib.crc32(repr(facts).encode()) | 1


def agree_on(world: Communicator, own_signature: int, is_program: bool = False) -> None:
    """Raise on every rank, unless all give the same 32-bit signature."""
    # The mean of the squares is the square of the mean only if all are equal.
    halves = divmod(own_signature, 1 << 16)
    moments = np.array([*halves, *(half * half for half in halves)], np.int64)
    own = moments * world.size
    world.sum(moments)
    if moments.tobytes() != own.tobytes():
        place = "has ended" if own_signature == LEAVING else f"is at {user_line()}"
        places, programs = zip(*world.gather((place, is_program)))
        firsts = {place: places.index(place) for place in places}
        where = ", ".join(f"rank {rank} {place}" for place, rank in firsts.items())
        error = Disagreement(
            f"the ranks are at different collectives ({where}); every rank must run the same "
            "operations on sharded tensors, reading their values included, and plain tensors "
            "among those must be the same on all"
        )
        error.among_programs = world if all(programs) else None
        raise error


def shared(world: Communicator, topic: str, item: Any) -> list[Any]:
    """A small Python object from each rank, once all have come to the same `topic`."""
    agree_on(world, signature(topic))
    return world.gather(item)


class DeviceMesh:
    """All ranks, in row-major order along one or more axes. `init_device_mesh` makes one."""

    device_type = "cpu"

    def __init__(
        self, world: Communicator, shape: Sequence[int], names: Sequence[str] | None = None
    ) -> None:
        self.shape, self.ndim = tuple(shape), len(shape)
        self.mesh_dim_names = None if names is None else tuple(names)
        self._world = world
        self._coordinate = tuple(map(int, np.unravel_index(world.rank, self.shape)))
        self._groups: dict[tuple[int, ...], Group] = {}

    def size(self, mesh_dim: int | str | None = None) -> int:
        """The number of ranks, or of those along one axis."""
        return self._world.size if mesh_dim is None else self.shape[self._axis(mesh_dim)]

    def get_rank(self) -> int:
        """This process's number among all ranks."""
        return self._world.rank

    def get_local_rank(self, mesh_dim: int | str = 0) -> int:
        """This process's position along one axis."""
        return self._coordinate[self._axis(mesh_dim)]

    def get_coordinate(self) -> tuple[int, ...]:
        """This process's position along each axis."""
        return self._coordinate

    def _axis(self, mesh_dim: int | str) -> int:
        if not isinstance(mesh_dim, str):
            return normalize_axis(mesh_dim, self.ndim)
        if mesh_dim not in (names := self.mesh_dim_names or ()):
            raise ValueError(f"{self} has no axis named {mesh_dim!r}")
        return names.index(mesh_dim)

    def __deepcopy__(self, memo: Any) -> DeviceMesh:
        return self

    def __repr__(self) -> str:
        names = f", mesh_dim_names={self.mesh_dim_names}" if self.mesh_dim_names else ""
        return f"DeviceMesh('cpu', {self.shape}{names})"


class Group:
    """This rank, and those whose coordinates differ from its own only along some mesh axes."""

    def __init__(self, mesh: DeviceMesh, axes: tuple[int, ...]) -> None:
        self.axes, self.world, own = axes, mesh._world, mesh.get_coordinate()
        ranges = [range(n) if i in axes else (own[i],) for i, n in enumerate(mesh.shape)]
        self.members = list(product(*ranges))  # their coordinates
        self.size, self.index = len(self.members), self.members.index(own)
        self._colour = position(mesh, self.members[0], range(mesh.ndim))
        self._communicator = self.world if self.is_world else None

    @property
    def is_world(self) -> bool:
        return self.size == self.world.size

    @property
    def communicator(self) -> Communicator:
        if self._communicator is None:
            self._communicator = self.world.split(self._colour)
        return self._communicator

    def __repr__(self) -> str:
        return f"{self.size} ranks" + ("" if self.is_world else f" along {list(self.axes)}")


def group_of(mesh: DeviceMesh, axes: Sequence[int]) -> Group:
    key = tuple(sorted(axes))
    if key not in mesh._groups:
        mesh._groups[key] = Group(mesh, key)
    return mesh._groups[key]


def position(mesh: DeviceMesh, coordinate: Sequence[int], axes: Sequence[int]) -> int:
    """Where a rank comes among those along ascending `axes`."""
    return sum(coordinate[i] * math.prod(mesh.shape[k] for k in axes if k > i) for i in axes)
