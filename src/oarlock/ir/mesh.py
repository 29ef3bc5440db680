"""Ranks arranged along axes, and the little that collectives need of a way to reach them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple, Protocol

import numpy as np

from oarlock.ir.fingerprints import Fingerprint
from oarlock.ir.origin import user_line
from oarlock.ir.shapes import normalize_axis

LEAVING = 0  # the signature of a rank whose program has ended
_PRIME = 2**31 - 1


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


def agree_on(
    world: Communicator, own_signature: int, is_program: bool = False, share: int = 0
) -> bool:
    """Raise on every rank, unless all give the same 32-bit signature.

    Returns whether the ranks' shares of a checksum cancel; see `share_of`.
    """
    # The mean of the squares is the square of the mean only if all are equal.
    halves = divmod(own_signature, 1 << 16)
    moments = np.array([*halves, *(half * half for half in halves), share % _PRIME], np.int64)
    own = moments * world.size
    world.sum(moments)
    if moments[:-1].tobytes() != own[:-1].tobytes():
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
    return not moments[-1] % _PRIME


class Claim(NamedTuple):
    """That a value which was used at `line` is the same on the ranks of `group`."""

    group: Group
    fingerprint: Fingerprint
    line: str


def share_of(group: Group, checksum: int) -> int:
    """This rank's term of a sum over all ranks, which is 0 if each group has one checksum."""
    return checksum if group.index else checksum * (1 - group.size)


def agree(mesh: DeviceMesh, own_signature: int, is_program: bool = False, share: int = 0) -> bool:
    """`agree_on`, which in the same message checks the claims that have been left with `mesh`."""
    claims, mesh.claims = mesh.claims, []  # a new list, by which values know that theirs are done
    for i, (group, fingerprint, _) in enumerate(claims):
        share += share_of(group, signature(i, fingerprint.dtype.num, *fingerprint[1:]))
    try:
        is_same = agree_on(mesh._world, own_signature, is_program, share)
    except Disagreement as error:
        mesh.claims = claims if error.among_programs else []  # the call is then tried again
        raise
    if not is_same:
        compare(mesh, claims)
    return is_same


def compare(mesh: DeviceMesh, claims: Sequence[Claim]) -> None:
    """Raise on every rank, unless the claims hold within rounding."""
    lists = mesh._world.gather([(x.group.first, x.fingerprint, x.line) for x in claims])
    for row in zip(*lists):
        for rank, (first, fingerprint, line) in enumerate(row):
            if not (model := row[first][1]).matches(fingerprint, mesh.is_mixed):
                raise Disagreement(
                    f"a {model.dtype}{list(model.shape)} counts as replicated at {line}, but "
                    f"differs between ranks {first} and {rank}. Give each rank's own data to "
                    "from_local, as Shard or Partial, and its own gradients to "
                    "to_local(grad_placements=[Partial()]). Make the mesh before any weights or "
                    "random values, and seed, load and update them alike on all ranks; "
                    "distribute_tensor and distribute_module copy the first rank's"
                )
    if len(counts := list(map(len, lists))) > counts.count(counts[0]):
        rank = counts.index(max(counts))
        raise Disagreement(
            f"rank {rank} used more plain values on the mesh than others did, the last at "
            f"{lists[rank][-1][2]}; every rank must run the same operations on sharded tensors"
        )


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
        self.claims: list[Claim] = []  # those that the next collective is to check
        self.calls = 0  # of compiled programs
        self.is_mixed = False  # whether the ranks' machines differ, and so may round differently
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
        self.mesh, self.axes, self.world, own = mesh, axes, mesh._world, mesh.get_coordinate()
        ranges = [range(n) if i in axes else (own[i],) for i, n in enumerate(mesh.shape)]
        self.members = list(product(*ranges))  # their coordinates
        self.size, self.index = len(self.members), self.members.index(own)
        self.first = position(mesh, self.members[0], range(mesh.ndim))  # its rank in the world
        self._communicator = self.world if self.is_world else None

    @property
    def is_world(self) -> bool:
        return self.size == self.world.size

    @property
    def communicator(self) -> Communicator:
        if self._communicator is None:
            self._communicator = self.world.split(self.first)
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
