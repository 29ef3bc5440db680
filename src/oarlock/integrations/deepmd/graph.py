"""Edge and angle lists, which are built outside the compiled step."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import vesin
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Array = Any  # of any Array API library


class Frame(NamedTuple):
    types: NDArray[Any]  # [atoms], positions in the model's type map
    positions: NDArray[Any]  # [atoms, 3]
    cell: NDArray[Any]  # [3, 3], a vector a row
    periodic: bool | NDArray[Any]  # for all three vectors, or for each


class Graph(NamedTuple):
    """Frames laid end to end. Only the first axes differ from one batch to the next."""

    sizes: Array  # [frames], the number of atoms in each
    frames: Array  # [atoms], the frame of each
    types: Array  # [atoms]
    edges: Array  # [edges, 2]: the centre and its neighbour
    vectors: Array  # [edges, 3], from the centre to that image of the neighbour
    angles: Array  # [angles, 3]: the centre and two of its edges, which may be the same


@dataclass(frozen=True)
class Neighbourhood:
    """Which neighbours a model sees: the nearest within a cutoff, up to a limit."""

    edge_cutoff: float
    edge_limit: int
    angle_cutoff: float
    angle_limit: int
    # Pairs of types. In DeePMD-kit both still count towards `edge_limit`, and those that the
    # descriptor excludes towards `angle_limit` too.
    model_excludes: Collection[Sequence[int]] = ()
    descriptor_excludes: Collection[Sequence[int]] = ()
    _reported: set[str] = field(default_factory=set, init=False, compare=False)

    def graph(self, frames: Iterable[Frame]) -> Graph:
        frames = list(frames)
        sizes = np.array([len(frame.types) for frame in frames])
        types = np.concatenate([frame.types for frame in frames]).astype(np.int64)
        pairs, images = zip(*map(self._pairs, frames))
        edges = np.concatenate([x + first for x, first in zip(pairs, _starts(sizes))])
        vectors = np.concatenate(images)
        lengths = np.linalg.norm(vectors, axis=1)
        if not lengths.all():
            first, second = edges[lengths.argmin()]
            raise ValueError(f"atoms {first} and {second} are at the same place")

        for option, count in self._most(edges[:, 0], lengths).items():
            self._report(option, count, "an atom")

        order = np.lexsort((lengths, edges[:, 0]))
        order = order[_ranks(np.bincount(edges[:, 0])) < self.edge_limit]
        order = order[_none_of(self.model_excludes, types[edges[order]])]
        near = _ranks(np.bincount(edges[order, 0])) < self.angle_limit
        near &= lengths[order] < self.angle_cutoff
        seen = _none_of(self.descriptor_excludes, types[edges[order]])
        edges, vectors, arms = edges[order[seen]], vectors[order[seen]], np.flatnonzero(near[seen])
        angles = _angles(arms, edges[arms, 0])
        return Graph(sizes, np.repeat(np.arange(len(sizes)), sizes), types, edges, vectors, angles)

    def survey(self, frames: Iterable[tuple[str, Frame]]) -> None:
        """Report the most crowded atoms of these frames, each of which comes with its source."""
        found = []
        for source, frame in frames:
            try:
                pairs, vectors = self._pairs(frame)
            except ValueError as error:
                raise ValueError(f"{source}: {error}") from None
            most = self._most(pairs[:, 0], np.linalg.norm(vectors, axis=1))
            found += [(count, option, source) for option, count in most.items()]
        for count, option, source in sorted(found, reverse=True):
            self._report(option, count, f"an atom of {source}")

    def _most(self, centres: NDArray[Any], lengths: NDArray[Any]) -> dict[str, int]:
        groups = {"e_sel": centres, "a_sel": centres[lengths < self.angle_cutoff]}
        return {option: int(np.bincount(x).max(initial=0)) for option, x in groups.items()}

    def _report(self, option: str, count: int, atom: str) -> None:
        """Warn, once for each limit, of neighbours that the model will not see."""
        is_edge = option == "e_sel"
        limit = self.edge_limit if is_edge else self.angle_limit
        if count > limit and option not in self._reported:
            self._reported.add(option)
            cutoff = self.edge_cutoff if is_edge else self.angle_cutoff
            log.warning(
                f"{option} is not enough: {atom} has {count} neighbours within {cutoff:g} Å, and "
                f"the model sees only the nearest {limit}, so its energy is not smooth"
            )

    def _pairs(self, frame: Frame) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        if not (np.isfinite(frame.positions).all() and np.isfinite(frame.cell).all()):
            raise ValueError("a frame has a position or a cell that is not finite")
        repeated = frame.cell[np.broadcast_to(frame.periodic, 3)]
        if len(repeated) and np.linalg.matrix_rank(repeated) < len(repeated):
            raise ValueError(f"a periodic frame has the flat cell {frame.cell.tolist()}")
        # One thread, because a second pool would spin against the compiled step's.
        search = vesin.NeighborList(cutoff=self.edge_cutoff, full_list=True, n_threads=1)
        pairs, vectors = search.compute(frame.positions, frame.cell, frame.periodic, "PD")
        return pairs.astype(np.int64), vectors


def _none_of(excluded: Collection[Sequence[int]], pairs: NDArray[Any]) -> NDArray[np.bool_]:
    """Which `pairs` are not among the `excluded`, in either order."""
    allowed = np.ones(len(pairs), dtype=bool)
    for pair in excluded:
        allowed &= (pairs != pair).any(axis=1) & (pairs != pair[::-1]).any(axis=1)
    return allowed


def _starts(counts: NDArray[Any]) -> NDArray[Any]:
    starts: NDArray[Any] = np.cumsum(counts) - counts
    return starts


def _ranks(counts: NDArray[Any]) -> NDArray[Any]:
    """0 to n - 1 for each n in turn."""
    ranks: NDArray[Any] = np.arange(counts.sum()) - np.repeat(_starts(counts), counts)
    return ranks


def _angles(arms: NDArray[Any], centres: NDArray[Any]) -> NDArray[Any]:
    """Every ordered pair of `arms` with one centre. `centres` are theirs, and are sorted."""
    counts = np.bincount(centres)
    partners = counts[centres]
    second = np.repeat(_starts(counts)[centres], partners) + _ranks(partners)
    return np.stack([np.repeat(centres, partners), np.repeat(arms, partners), arms[second]], axis=1)
