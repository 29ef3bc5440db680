"""Exports a model of atoms' energies as a potential.

The traced function gives the energies, and the slopes of their sum along the edges. `potential.c`
does the rest in float64, the same for every model.
"""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from importlib import import_module, resources
from operator import index
from pathlib import Path
from typing import Any

import numpy as np

import oarlock as ol
from oarlock.exporting.expressions import listed, string
from oarlock.integrations.potentials.model import Graph, Model, Pairs, Selection
from oarlock.tracebacks import hiding_frames

ENERGY_UNITS = ("eV", "kcal/mol")

_TYPICAL_ATOMS = 4096  # a plan for these is near the best from a molecule to millions of atoms
_TYPICAL_DENSITY = 0.1  # atoms in a cubic angstrom


@hiding_frames
def export_potential(
    energies: Callable[[Any, Any, Any], Any],
    folder: str | os.PathLike[str],
    *,
    cutoff: float,
    layers: int,
    elements: Sequence[str],
    dtype: Any,
    energy_unit: str = "eV",
    target: str = "host",
    threads: int | None = None,
) -> Path:
    """Write your own model to `folder`, for the ASE calculator, LAMMPS and C.

    `energies(types, edges, vectors)` gives each atom's energy. `types` is [atoms], positions in
    `elements`; `edges` is [edges, 2], each centre with each neighbour within `cutoff` angstrom; and
    `vectors` is [edges, 3], from the centre to the neighbour, in `dtype`. That is Oarlock's or
    PyTorch's, and so are the tensors. An atom's energy may depend on its own edges, and on those
    of the atoms that are fewer than `layers` edges away. The rest is as for `ol.export`.
    """

    def of_graph(graph: Graph) -> Any:
        return energies(graph.types, graph.edges, graph.vectors)

    model = Model(of_graph, dtype, float(cutoff), index(layers), elements, energy_unit)
    return export_model(model, Path(folder), target, threads)


def export_model(model: Model, folder: Path, target: str, threads: int | None) -> Path:
    from oarlock.exporting.folder import Interface, write  # late: brings in the planner and LLVM

    _check(model)
    is_pytorchs = type(model.dtype).__module__ == "torch"
    xp: Any = import_module("torch") if is_pytorchs else ol
    front_end = import_module(
        "oarlock.torch.exporting" if is_pytorchs else "oarlock.exporting.tracing"
    )
    if model.dtype not in (xp.float32, xp.float64):
        raise TypeError(f"export: a potential's dtype is float32 or float64, not {model.dtype}")

    def step(types: Any, edges: Any, vectors: Any, owned: Any, lists: dict[str, Any]) -> Any:
        with xp.enable_grad():
            vectors = vectors.detach().requires_grad_()
            energies = model.energies(Graph(types, edges, vectors, lists))
            if tuple(energies.shape) not in ((types.shape[0],), (types.shape[0], 1)):
                raise ValueError(
                    f"export: a potential gives one energy for each of {types.shape[0]} atoms, "
                    f"and this has shape {tuple(energies.shape)}"
                )
            energies = energies.reshape(types.shape[0])
            (slopes,) = xp.autograd.grad((energies * owned).sum(), [vectors])
        return {"energies": energies.detach().to(xp.float64), "slopes": slopes}

    def arguments(positions: Any, owned: int) -> tuple[Any, ...]:
        types = np.arange(len(positions)) % len(model.elements)
        graph = (
            model.graph_of(types, positions) if model.graph_of else _graph(model, types, positions)
        )
        reals = (
            xp.tensor(x, dtype=model.dtype) for x in (graph.vectors, np.arange(len(types)) < owned)
        )
        lists = {name: xp.tensor(graph.lists[name]) for name, _ in model.selections}
        return xp.tensor(graph.types), xp.tensor(graph.edges), *reals, lists

    chain = arguments(_chain(model), 1)
    _check_reach(model, *(x.numpy(force=True) for x in (chain[1], step(*chain)["slopes"])))
    example = arguments(_cluster(model), 1)
    dynamic = dict.fromkeys(("types", "edges", "vectors", "owned", "lists"), 0)
    files = resources.files(__package__)
    sources = {"potential.c": (files / "potential.c").read_text()}
    sources["model_lists.h"] = _constants(model, is_wide=model.dtype == xp.float64)
    described = {
        "cutoff": model.cutoff,
        "layers": model.layers,
        "reach": model.layers * model.cutoff,
        "elements": list(model.elements),
        "units": {"energy": model.energy_unit, "length": "angstrom"},
    }
    header = (files / "potential.h").read_text()
    interface = Interface(header, sources, {"potential": described}, _typical(model))
    return write(front_end.recorder(step, example, dynamic), folder, target, threads, interface)


def _check(model: Model) -> None:
    elements = model.elements
    if not (0 < model.cutoff < math.inf and model.layers >= 1):
        raise ValueError(
            f"export: the cutoff and the layers must be positive, not {model.cutoff} and "
            f"{model.layers}"
        )
    are_names = not isinstance(elements, str) and all(isinstance(x, str) for x in elements)
    if not are_names or not 0 < len(elements) == len(set(elements)):
        raise ValueError(
            f'export: elements are different names, as in ["O", "H"], not {elements!r}'
        )
    if model.energy_unit not in ENERGY_UNITS:
        raise ValueError(
            f"export: the energy unit is one of {ENERGY_UNITS}, not {model.energy_unit!r}"
        )


def _graph(model: Model, types: Any, positions: Any) -> Graph:
    vectors = positions - positions[:, None]
    lengths = np.linalg.norm(vectors, axis=2)
    are_near = (lengths > 0) & (lengths < model.cutoff)
    return Graph(types, np.argwhere(are_near), vectors[are_near], {})


def _cluster(model: Model) -> Any:
    """Enough atoms that no list is short."""
    sites = np.array(list(itertools.product(range(3), range(3), range(2))))
    return (sites + np.random.default_rng(0).uniform(-0.1, 0.1, sites.shape)) * 0.3 * model.cutoff


def _chain(model: Model) -> Any:
    """Atoms that are each near the one before and the one after."""
    steps = np.arange(model.layers + 3)
    helix = 0.52 * steps, 0.08 * np.cos(steps), 0.08 * np.sin(steps)
    return np.stack(helix, axis=1) * model.cutoff


def _check_reach(model: Model, edges: Any, slopes: Any) -> None:
    """Too few layers would give right forces on one rank, and wrong ones on several."""
    if not np.isfinite(slopes).all():
        raise ValueError("export: the potential's forces on a chain of atoms are not finite")
    if (farthest := edges[slopes.any(axis=1), 0].max(initial=0)) >= model.layers:
        raise ValueError(
            f"export: an atom's energy depends on the edges of an atom that is {farthest} edges "
            f"away, so layers is at least {farthest + 1}, and not {model.layers}; a model that "
            "sees the whole system cannot be exported as a potential"
        )


def _typical(model: Model) -> dict[str, int]:
    def neighbours(cutoff: float, limit: int | None = None) -> int:
        count = min(_TYPICAL_DENSITY * 4 / 3 * math.pi * cutoff**3, limit or math.inf)
        return max(round(count), 1)

    each = {"types": 1, "owned": 1} | dict.fromkeys(("edges", "vectors"), neighbours(model.cutoff))
    for name, x in model.selections:
        angles = neighbours(x.angle_cutoff, x.angle_limit) ** 2
        each[f"lists.{name}"] = {"slots": 1, "angles": angles}.get(
            x.kind, neighbours(x.cutoff, x.limit)
        )
    return {name: _TYPICAL_ATOMS * count for name, count in each.items()}


def _constants(model: Model, is_wide: bool) -> str:
    """What `potential.c` knows of the model."""
    count = len(model.elements)

    def table(pairs: Pairs) -> str:
        given = {tuple(x) for x in pairs}
        flags = (int((i, j) in given or (j, i) in given) for i, j in np.ndindex(count, count))
        return f"(const char[]){listed(flags)}" if given else "NULL"

    def spelled(x: Selection) -> str:
        cutoffs = float(x.cutoff).hex(), float(x.angle_cutoff).hex()
        limits = "INT64_MAX" if x.limit is None else int(x.limit), int(x.angle_limit)
        slots = len(x.slots), f"(const int64_t[]){listed(np.cumsum([0, *x.slots]))}"
        return listed(
            [x.kind.upper(), *cutoffs, *limits, *slots, table(x.hidden), table(x.ignored)]
        )

    elements = f"(const char *const[]){listed(map(string, model.elements))}"
    potential = float(model.cutoff).hex(), model.layers, count, elements, string(model.energy_unit)
    narrowing = f"&(const List){spelled(model.narrowing)}" if model.narrowing else "NULL"
    return (
        f"static const oarlock_potential POTENTIAL = {listed(potential)};\n"
        f"typedef {'double' if is_wide else 'float'} Real;\n"
        f"#define REAL OARLOCK_FLOAT{64 if is_wide else 32}\n"
        f"#define LIST_COUNT {len(model.selections)}\n"
        f"static const List LISTS[] = {listed(spelled(x) for _, x in model.selections)};\n"
        f"static const List *const NARROWING = {narrowing};\n"
    )
