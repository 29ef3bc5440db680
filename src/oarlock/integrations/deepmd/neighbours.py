"""The neighbour searches of DeePMD-kit's statistics, in linear time. Its own compare all pairs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
from deepmd.dpmodel.utils import env_mat_stat
from deepmd.dpmodel.utils.update_sel import UpdateSel
from deepmd.utils import neighbor_stat
from numpy.typing import NDArray

from oarlock.integrations.deepmd.graph import Frame, Neighbourhood, Selection, pairs

_FARTHEST = 100.0  # Å, where DeePMD-kit stops looking for the closest pair


class NeighborStat(neighbor_stat.NeighborStat):
    def iterator(self, data: Any) -> Iterator[tuple[NDArray[Any], float, str]]:
        """For each frame, the most neighbours of each type and the least squared distance."""
        kinds = 1 if self.mixed_type else self.ntypes
        for system in data.data_systems:
            for part in system.dirs:
                arrays = system._load_set(part)
                for row in zip(arrays["type"], arrays["coord"], arrays["box"]):
                    frame = real_atoms(*row[:2], row[2] if system.pbc else None)
                    edges, vectors = pairs(frame, self.rcut)
                    counts = np.zeros((len(frame.types), kinds), int)
                    np.add.at(counts, (edges[:, 0], frame.types[edges[:, 1]] % kinds), 1)
                    reach = max(self.rcut, 1.0)
                    while not len(vectors) and reach < _FARTHEST:
                        _, vectors = pairs(frame, reach := 2 * reach)
                    closest = np.sum(vectors**2, axis=1).min(initial=np.inf)
                    yield counts.max(axis=0), float(closest), str(part)


@contextmanager
def searched_quickly() -> Iterator[None]:
    with (
        mock.patch.object(UpdateSel, "neighbor_stat", NeighborStat),
        mock.patch.object(env_mat_stat, "extend_input_and_build_neighbor_list", _extended),
    ):
        yield


def real_atoms(types: NDArray[Any], positions: NDArray[Any], cell: NDArray[Any] | None) -> Frame:
    """A frame without the padding, whose type is -1. A cell of zeros is none."""
    cell = np.zeros((3, 3)) if cell is None else np.asarray(cell, float).reshape(3, 3)
    real = types >= 0
    return Frame(
        types[real], np.asarray(positions, float).reshape(-1, 3)[real], cell, bool(cell.any())
    )


def _extended(
    coord: NDArray[Any],
    atype: NDArray[Any],
    rcut: float,
    sel: Sequence[int],
    mixed_types: bool,
    box: NDArray[Any] | None,
    pair_excl: Any,
) -> tuple[NDArray[Any], ...]:
    """Coordinates, types and owners with a ghost atom for each slot, and the list of those."""
    selection = Selection(rcut, sum(sel), slots=[sum(sel)] if mixed_types else sel)
    excludes = pair_excl.get_exclude_types() if pair_excl else ()
    search = Neighbourhood([selection], excludes, allows_overlap=True, warns=False)
    (frames, atoms), coord = atype.shape, coord.reshape(*atype.shape, 3)
    owners = np.full((frames, atoms, sum(sel)), -1)
    ghosts = np.zeros((*owners.shape, 3))
    for i in range(frames):
        graph = search.graph([real_atoms(atype[i], coord[i], None if box is None else box[i])])
        real, slots = np.flatnonzero(atype[i] >= 0), graph.lists["0.slots"]
        centres, columns = np.nonzero(slots >= 0)
        edges, places = slots[centres, columns], (i, real[centres], columns)
        owners[places] = real[graph.edges[edges, 1]]
        ghosts[places] = coord[i, real[centres]] + graph.vectors[edges]
    numbers = atoms + np.arange(atoms * sum(sel)).reshape(atoms, -1)
    mapping = np.hstack(
        [np.tile(np.arange(atoms), (frames, 1)), owners.reshape(frames, -1).clip(0)]
    )
    extended = np.hstack([coord, ghosts.reshape(frames, -1, 3)])
    types = np.take_along_axis(atype, mapping, 1)
    return extended, types, mapping, np.where(owners >= 0, numbers, -1)
