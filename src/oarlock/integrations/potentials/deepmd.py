"""The adapter for a `.dp` file of DeePMD-kit's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import oarlock as ol
from oarlock.integrations.deepmd import arrays, files, graph, models
from oarlock.integrations.deepmd.potential import Potential
from oarlock.integrations.potentials.adapters import Unsupported
from oarlock.integrations.potentials.model import Graph, Model, Selection


def load(source: str, head: str | None, dtype: str | None) -> Model:
    return adapted(files.read(Path(source)).branch(head).model)


def adapted(model: Any) -> Model:
    potential, inputs = Potential(model), models.inputs(model)
    layers, near = potential.layers, potential.layers.neighbourhood
    faults = {
        f"gives the {potential.names.key}, and not the energy": potential.names.key != "energy",
        **{f"takes {x.key}": x.must or x.key == "spin" for x in inputs},
        # A domain's first atom would decide the energy.
        "gives empty neighbour slots the type of the first atom": layers.padding_has_a_type,
    }
    if found := [fault for fault, is_present in faults.items() if is_present]:
        raise Unsupported(f"cannot export a model that {' and '.join(found)}")
    defaults = {x.key: ol.tensor(np.asarray(x.default, layers.dtype)) for x in inputs}

    def energies(given: Graph) -> Any:
        atoms = given.types.shape[0]
        frames = ol.full((1,), atoms, dtype=ol.int64), ol.zeros_like(given.types)
        parameters = {key: ol.broadcast_to(x, (atoms, *x.shape)) for key, x in defaults.items()}
        return layers.outputs(graph.Graph(*frames, *given, parameters))[0]

    def graph_of(types: Any, positions: Any) -> Graph:
        quiet = graph.Neighbourhood(near.selections, near.excludes, warns=False)
        made = quiet.graph([graph.Frame(types, positions, np.zeros((3, 3)), False)])
        return Graph(made.types, made.edges, made.vectors, made.lists)

    selections = dict(_selections(near))
    narrowing = selections.pop("0.edges", None) if len(near.selections) == 1 else None
    depth = max(map(_layers, arrays.parts(model.atomic_model)))
    facts = float(near.cutoff), depth, potential.type_map, "eV"
    return Model(energies, layers.dtype, *facts, list(selections.items()), narrowing, graph_of)


def _selections(near: graph.Neighbourhood) -> Iterator[tuple[str, Selection]]:
    for i, x in enumerate(near.selections):
        kinds = ["slots"] if x.slots else ["edges", *["angles"] * (x.angle_cutoff is not None)]
        given = x.cutoff, x.limit, near.excludes, x.excludes, x.slots, x.angle_cutoff or 0.0
        yield from ((f"{i}.{kind}", Selection(kind, *given, x.angle_limit)) for kind in kinds)


def _layers(part: Any) -> int:
    """Through how many edges in turn one part of a model passes what it knows."""
    match type(part).__name__:
        case "DescrptDPA2":
            return 1 + len(part.repformers.layers)
        case "DescrptDPA3":
            return len(part.repflows.layers)
        case "DescrptDPA4":
            return 1 + int(part.n_blocks)
    return 1
