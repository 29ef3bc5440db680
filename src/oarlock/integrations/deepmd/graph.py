"""Neighbour lists, which are built outside the compiled step."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import vesin
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Array = Any  # of any Array API library
Pairs = Collection[Sequence[int]]  # of types


class Frame(NamedTuple):
    types: NDArray[Any]  # [atoms], positions in the model's type map
    positions: NDArray[Any]  # [atoms, 3]
    cell: NDArray[Any]  # [3, 3], a vector a row
    periodic: bool | NDArray[Any]  # for all three vectors, or for each
    # "fparam" has a row for the frame; "aparam" and "spin" have one for each atom.
    parameters: Mapping[str, NDArray[Any]] = MappingProxyType({})


class Graph(NamedTuple):
    """Frames laid end to end. Only the first axes differ from one batch to the next."""

    sizes: Array  # [frames], the number of atoms in each
    frames: Array  # [atoms], the frame of each
    types: Array  # [atoms]
    edges: Array  # [edges, 2]: the centre and its neighbour, by centre and then by length
    vectors: Array  # [edges, 3], from the centre to that image of the neighbour
    lists: dict[str, Array]  # those of each `Selection`, under its position, as in "0.slots"
    parameters: dict[str, Array]  # a row for each atom


@dataclass(frozen=True)
class Selection:
    """The neighbours that one part of a model sees: the nearest within a cutoff, up to a limit.

    It makes the list "slots", [atoms, sum(slots)], of edges padded with -1. Without `slots` it
    makes "edges", unless the graph has no others, and with an `angle_cutoff` also "angles",
    [angles, 3]: a centre and two of those edges, which may be the same.
    """

    cutoff: float
    limit: int | None = None
    option: str = "sel"  # the input's name for the limit
    slots: Sequence[int] = ()  # how many for all types together, or for each
    excludes: Pairs = ()  # as in DeePMD-kit, they still count towards both limits
    angle_cutoff: float | None = None
    angle_limit: int = 0
    reach: float | None = None  # beyond which a neighbour has no weight, if short of the cutoff


class _Crowd(NamedTuple):
    """The most neighbours that an atom has, of those that a limit counts."""

    most: int
    limit: int
    option: str
    cutoff: float


@dataclass(frozen=True)
class Neighbourhood:
    """All the neighbours that a model sees."""

    selections: Sequence[Selection]
    excludes: Pairs = ()  # they count towards a selection's `limit`, and towards nothing else
    allows_overlap: bool = False
    # For each of so many types, the list "atoms.0" and so on has its atoms. DeePMD-kit's layers
    # cannot take an empty batch, so an absent type has the first atom.
    sorted_types: int = 0
    warns: bool = True
    _reported: set[str] = field(default_factory=set, init=False, compare=False)

    @property
    def cutoff(self) -> float:
        return max(selection.cutoff for selection in self.selections)

    def graph(self, frames: Iterable[Frame]) -> Graph:
        frames = list(frames)
        sizes = np.array([len(frame.types) for frame in frames])
        types = np.concatenate([frame.types for frame in frames]).astype(np.int64)
        found, images = zip(*(pairs(frame, self.cutoff) for frame in frames))
        edges = np.concatenate([x + first for x, first in zip(found, _starts(sizes))])
        vectors = np.concatenate(images)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        if not (lengths.all() or self.allows_overlap):
            first, second = edges[lengths.argmin()]
            raise ValueError(f"atoms {first} and {second} are at the same place")
        for crowd in self._crowds(edges, lengths, types) if self.warns else ():
            self._report(crowd, "an atom")

        order = np.lexsort((lengths, edges[:, 0].astype(np.min_scalar_type(len(types)))))
        edges, vectors, lengths = edges.take(order, 0), vectors.take(order, 0), lengths[order]
        lists = {
            f"{i}.{name}": x
            for i, selection in enumerate(self.selections)
            for name, x in self._lists(selection, edges, lengths, types)
        }
        if len(self.selections) == 1 and (only := lists.pop("0.edges", None)) is not None:
            edges, vectors = edges.take(only, 0), vectors.take(only, 0)
        for kind in range(self.sorted_types):
            atoms = np.flatnonzero(types == kind)
            lists[f"atoms.{kind}"] = atoms if len(atoms) else np.zeros(1, np.int64)
        parameters = {
            name: np.concatenate([_by_atom(x.parameters[name], len(x.types)) for x in frames])
            for name in frames[0].parameters
        }
        owners = np.repeat(np.arange(len(sizes)), sizes)
        return Graph(sizes, owners, types, edges, vectors, lists, parameters)

    def survey(self, frames: Iterable[tuple[str, Frame]]) -> None:
        """Report the most crowded atoms of these frames, each of which comes with its source."""
        found = []
        for source, frame in frames:
            try:
                edges, vectors = pairs(frame, self.cutoff)
            except ValueError as error:
                raise ValueError(f"{source}: {error}") from None
            crowds = self._crowds(edges, np.linalg.norm(vectors, axis=1), frame.types)
            found += [(crowd, source) for crowd in crowds]
        for crowd, source in sorted(found, reverse=True):
            self._report(crowd, f"an atom of {source}")

    def _lists(
        self, selection: Selection, edges: NDArray[Any], lengths: NDArray[Any], types: NDArray[Any]
    ) -> Iterator[tuple[str, NDArray[Any]]]:
        centres = edges[:, 0]
        chosen = np.flatnonzero(lengths < selection.cutoff)
        if selection.limit is not None:
            chosen = chosen[_places(centres[chosen]) < selection.limit]
        if self.excludes:
            chosen = chosen[_none_of(self.excludes, types[edges[chosen]])]
        if selection.slots:
            table = np.full((len(types), sum(selection.slots)), -1)
            starts, is_typed = _starts(np.array(selection.slots)), len(selection.slots) > 1
            for kind, (start, count) in enumerate(zip(starts, selection.slots)):
                group = chosen[types[edges[chosen, 1]] == kind] if is_typed else chosen
                places = _places(centres[group])
                group, places = group[places < count], places[places < count]
                table[centres[group], start + places] = group
            yield "slots", table
            return
        seen = _none_of(selection.excludes, types[edges[chosen]])
        yield "edges", chosen[seen]
        if selection.angle_cutoff is not None:
            near = _places(centres[chosen]) < selection.angle_limit
            near &= lengths[chosen] < selection.angle_cutoff
            arms = np.flatnonzero(near[seen])
            yield "angles", _angles(arms, centres[chosen[seen]][arms])

    def _crowds(
        self, edges: NDArray[Any], lengths: NDArray[Any], types: NDArray[Any]
    ) -> Iterator[_Crowd]:
        def crowd(limit: int, option: str, cutoff: float, among: Any = True) -> _Crowd:
            most = np.bincount(edges[(lengths < cutoff) & among, 0]).max(initial=0)
            return _Crowd(int(most), limit, option, cutoff)

        for x in self.selections:
            cutoff = x.reach or x.cutoff
            if len(x.slots) > 1:
                kinds = types[edges[:, 1]]
                for kind, count in enumerate(x.slots):
                    if count:  # 0 is how an input hides a type
                        yield crowd(count, f"{x.option}[{kind}]", cutoff, kinds == kind)
            elif limit := sum(x.slots) or x.limit:
                yield crowd(limit, x.option, cutoff)
            if x.angle_cutoff is not None:
                yield crowd(x.angle_limit, "a_sel", x.angle_cutoff)

    def _report(self, crowd: _Crowd, atom: str) -> None:
        """Warn, once for each limit, of neighbours that the model will not see."""
        most, limit, option, cutoff = crowd
        if most > limit and option not in self._reported:
            self._reported.add(option)
            log.warning(
                f"{option} is not enough: {atom} has {most} neighbours within {cutoff:g} Å, and "
                f"the model sees only the nearest {limit}, so its energy is not smooth"
            )


def pairs(frame: Frame, cutoff: float) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each atom with each image of another within the cutoff, and the vectors to those."""
    if not (np.isfinite(frame.positions).all() and np.isfinite(frame.cell).all()):
        raise ValueError("a frame has a position or a cell that is not finite")
    repeated = frame.cell[np.broadcast_to(frame.periodic, 3)]
    if len(repeated) and np.linalg.matrix_rank(repeated) < len(repeated):
        raise ValueError(f"a periodic frame has the flat cell {frame.cell.tolist()}")
    # One thread, because a second pool would spin against the compiled step's.
    search = vesin.NeighborList(cutoff=float(cutoff), full_list=True, n_threads=1)
    found, vectors = search.compute(frame.positions, frame.cell, frame.periodic, "PD")
    return found.astype(np.int64), vectors


def padded(sizes: NDArray[Any]) -> NDArray[Any]:
    """[frames, most atoms]: each frame's atoms, and then -1."""
    columns = np.arange(sizes.max())
    return np.where(columns < sizes[:, None], _starts(sizes)[:, None] + columns, -1)


def _by_atom(rows: NDArray[Any], atoms: int) -> NDArray[np.float64]:
    return np.broadcast_to(rows, (atoms, rows.shape[-1])).astype(np.float64)


def _none_of(excluded: Pairs, kinds: NDArray[Any]) -> NDArray[np.bool_]:
    """Which pairs of `kinds` are not among the `excluded`, in either order."""
    allowed = np.ones(len(kinds), dtype=bool)
    for pair in excluded:
        allowed &= (kinds != pair).any(axis=1) & (kinds != pair[::-1]).any(axis=1)
    return allowed


def _starts(counts: NDArray[Any]) -> NDArray[Any]:
    starts: NDArray[Any] = np.cumsum(counts) - counts
    return starts


def _ranks(counts: NDArray[Any]) -> NDArray[Any]:
    """0 to n - 1 for each n in turn."""
    ranks: NDArray[Any] = np.arange(counts.sum()) - np.repeat(_starts(counts), counts)
    return ranks


def _places(centres: NDArray[Any]) -> NDArray[Any]:
    """Each edge's position among those of its centre. `centres` are sorted."""
    return _ranks(np.bincount(centres))


def _angles(arms: NDArray[Any], centres: NDArray[Any]) -> NDArray[Any]:
    """Every ordered pair of `arms` with one centre. `centres` are theirs, and are sorted."""
    counts = np.bincount(centres)
    partners = counts[centres]
    second = np.repeat(_starts(counts)[centres], partners) + _ranks(partners)
    return np.stack([np.repeat(centres, partners), np.repeat(arms, partners), arms[second]], axis=1)
