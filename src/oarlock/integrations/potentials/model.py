"""What an adapter says of a model: its function of a graph, and the graph that it needs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Pairs = Collection[Sequence[int]]  # of types, in either order


class Graph(NamedTuple):
    types: Any  # [atoms]
    edges: Any  # [edges, 2]: a centre and its neighbour, by centre
    vectors: Any  # [edges, 3], from the centre to that image of the neighbour
    lists: dict[str, Any]  # one for each `Selection`


@dataclass(frozen=True)
class Selection:
    """A list of each centre's nearest neighbours, for a model that sees only so many.

    Of the edges within `cutoff`, it takes the `limit` shortest, less the `hidden`. "slots" is a
    table of those, with `slots` columns for all types or for each, and -1 for none. "edges" lists
    them, less the `ignored`. "angles" has a centre and two positions in that list, for each pair
    among the first `angle_limit` that are within `angle_cutoff`.
    """

    kind: str
    cutoff: float
    limit: int | None = None
    hidden: Pairs = ()
    ignored: Pairs = ()
    slots: Sequence[int] = ()
    angle_cutoff: float = 0.0
    angle_limit: int = 0


@dataclass(frozen=True)
class Model:
    energies: Callable[[Graph], Any]  # one for each atom
    dtype: Any  # of the vectors: Oarlock's or PyTorch's, as are all the tensors
    cutoff: float
    layers: int
    elements: Sequence[str]
    energy_unit: str = "eV"
    selections: Sequence[tuple[str, Selection]] = ()  # by their names among a graph's lists
    narrowing: Selection | None = None  # the only edges that the graph has
    # With either of those: a cluster's graph in NumPy, from its types and positions.
    graph_of: Callable[[Any, Any], Graph] | None = None
