"""Runs DeePMD-kit's descriptors on lists that were made beforehand.

A descriptor begins by sorting and cutting its neighbour list, with sizes that depend on values.
That one step is replaced here: each block states the `Selection` that it needs, and its own layers
then get the result. To them a whole batch is one frame without ghost atoms.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, device
from deepmd.dpmodel import descriptor as kinds
from deepmd.dpmodel.descriptor.dpa4 import DescrptDPA4
from deepmd.dpmodel.descriptor.dpa4c import DescrptDPA4C
from deepmd.dpmodel.utils import env_mat, network
from deepmd.dpmodel.utils.neighbor_graph import NeighborGraph
from deepmd.dpmodel.utils.safe_gradient import safe_for_sqrt

from oarlock.integrations.deepmd.graph import Array, Graph, Selection
from oarlock.integrations.deepmd.overrides import add_at

# DPA3's guards against a zero length and a cosine of exactly 1, which its weights are trained with.
_EPSILON = 1e-6


class Features(NamedTuple):
    invariant: Array  # [atoms, channels]
    equivariant: Array | None  # [atoms, channels, 3], which dipoles and polarizabilities are fit to


Descriptor = Callable[[Graph], Features]


class Requests:
    """Collects the selections of a model's parts, and gives each part a way to its own."""

    def __init__(self) -> None:
        self.selections: list[Selection] = []
        self.padding_has_a_type = False
        self.sorted_types = 0

    def edges(self, selection: Selection) -> Callable[[Graph], Graph]:
        """Narrows a graph to the selection's edges, and its lists to the selection's."""
        prefix = f"{len(self.selections)}."
        self.selections.append(selection)

        def narrowed(graph: Graph) -> Graph:
            own = {
                k.removeprefix(prefix): x for k, x in graph.lists.items() if k.startswith(prefix)
            }
            if "edges" not in own:
                return graph._replace(lists=own)
            edges, vectors = (rows(x, own["edges"]) for x in (graph.edges, graph.vectors))
            return graph._replace(edges=edges, vectors=vectors, lists=own)

        return narrowed

    def slots(self, block: Any, selection: Selection) -> Callable[[Graph], tuple[Array, Array]]:
        """Gives `block` its neighbours, and the vectors to them in place of coordinates."""
        narrowed = self.edges(replace(selection, slots=tuple(block.get_sel())))
        block.env_mat = _EnvironmentMatrix(**block.env_mat.serialize())

        def filled(graph: Graph) -> tuple[Array, Array]:
            xp, slots = array_namespace(graph.vectors), narrowed(graph).lists["slots"]

            def spread(x: Array, padding: int) -> Array:
                last = xp.full((1, *x.shape[1:]), padding, dtype=x.dtype, device=device(x))
                return rows(xp.concat([x, last]), slots)[None]

            return spread(graph.edges[:, 1], -1), spread(cast(graph.vectors, block.precision), 0)

        return filled


class _EnvironmentMatrix(env_mat.EnvMat):
    def call(
        self,
        vectors: Array,
        types: Array,
        neighbours: Array,
        mean: Array,
        spread: Array,
        radial_only: bool = False,
    ) -> tuple[Array, Array, Array]:
        xp = array_namespace(vectors)
        real = xp.astype(neighbours >= 0, vectors.dtype)[..., None]
        lengths = safe_for_sqrt(xp.sum(vectors * vectors, axis=-1, keepdims=True)) + (1 - real)
        weights = env_mat.compute_smooth_weight(lengths, self.rcut_smth, self.rcut) * real
        inverse = 1 / (lengths + self.protection)
        matrix = inverse * weights
        if not radial_only:
            matrix = xp.concat([matrix, vectors * (inverse * matrix)], axis=-1)
        mean, spread = (xp.astype(rows(x, types), vectors.dtype) for x in (mean, spread))
        return (matrix - mean) / spread, vectors * real, weights


def rows(x: Array, index: Array) -> Array:
    xp = array_namespace(index)
    found = xp.take(x, xp.reshape(index, (-1,)), axis=0)
    return xp.reshape(found, (*index.shape, *x.shape[1:]))


def totals(values: Array, owners: Array, count: int) -> Array:
    """The sum of the rows that each of `count` owners has."""
    xp = array_namespace(values)
    zeros = xp.zeros((count, *values.shape[1:]), dtype=values.dtype, device=device(values))
    return add_at(zeros, owners, values)


def cast(x: Array, precision: str) -> Array:
    xp = array_namespace(x)
    name = np.dtype(network.PRECISION_DICT[precision.lower()]).name
    return xp.astype(x, getattr(xp, name), copy=False)


def own_selection(descriptor: Any) -> Selection:
    return Selection(descriptor.get_rcut(), descriptor.get_nsel())


@singledispatch
def routed(descriptor: Any, requests: Requests, selection: Selection) -> Descriptor:
    """`descriptor`, which is changed, as a function of graphs. It is offered `selection`."""
    raise ValueError(f"not supported: the descriptor {type(descriptor).__name__}")


@routed.register(kinds.DescrptSeA)
@routed.register(kinds.DescrptSeR)
@routed.register(kinds.DescrptSeT)
def _smooth_edition(descriptor: Any, requests: Requests, selection: Selection) -> Descriptor:
    filled = requests.slots(descriptor, selection)
    by_centre = not getattr(descriptor, "type_one_side", True)
    descriptor.type_one_side = True  # the other branch sorts and counts the atoms

    def features(graph: Graph) -> Features:
        neighbours, vectors = filled(graph)
        if by_centre:
            descriptor.cal_g = partial(_embedded_by_centre, descriptor, graph.types)
        try:
            invariant, equivariant, *_ = descriptor.call(vectors, graph.types[None], neighbours)
        finally:
            vars(descriptor).pop("cal_g", None)
        return Features(invariant[0], None if equivariant is None else equivariant[0])

    return features


def _embedded_by_centre(descriptor: Any, types: Array, x: Array, neighbour: tuple[int]) -> Array:
    """Each atom's slots, through the net for its own type and theirs, as one batched product."""
    xp = array_namespace(x)
    nets = [descriptor.embeddings[centre, *neighbour] for centre in range(descriptor.ntypes)]

    def own(layers: tuple[Any, ...], key: str) -> Array:
        return rows(xp.stack([layer[key] for layer in layers]), types)

    for layers in zip(*(net.layers for net in nets)):
        activation = network.get_activation_fn(layers[0].activation_function)
        y = activation(x @ own(layers, "w") + own(layers, "b")[:, None])
        if layers[0].idt is not None:
            y = y * own(layers, "idt")[:, None]
        repeats, rest = divmod(y.shape[-1], x.shape[-1])
        is_residual = layers[0].resnet and not rest and repeats <= 2
        x = y + xp.concat([x] * repeats, axis=-1) if is_residual else y
    return x


def _typed_block(block: Any, requests: Requests, selection: Selection) -> Callable[..., Features]:
    """A block that takes the atoms' embeddings, and the table of all types'."""
    filled = requests.slots(block, selection)
    if (mode := getattr(block, "tebd_input_mode", None)) and block.mean.any():
        requests.padding_has_a_type |= mode == "concat" or not block.smooth

    def features(graph: Graph, embeddings: Array, table: Array) -> Features:
        neighbours, vectors = filled(graph)
        invariant, _, _, equivariant, _ = block.call(
            neighbours, vectors, graph.types[None], embeddings[None], type_embedding=table
        )
        return Features(invariant[0], None if equivariant is None else equivariant[0])

    return features


def _with_types(descriptor: Any, features: Features, embeddings: Array) -> Features:
    if not descriptor.concat_output_tebd:
        return features
    joined = array_namespace(embeddings).concat([features.invariant, embeddings], axis=1)
    return features._replace(invariant=joined)


@routed.register(kinds.DescrptDPA1)
@routed.register(kinds.DescrptSeTTebd)
def _one_block(descriptor: Any, requests: Requests, selection: Selection) -> Descriptor:
    is_dpa1 = isinstance(descriptor, kinds.DescrptDPA1)
    block = _typed_block(
        descriptor.se_atten if is_dpa1 else descriptor.se_ttebd, requests, selection
    )

    def features(graph: Graph) -> Features:
        table = descriptor.type_embedding.call()
        embeddings = rows(table, graph.types)
        return _with_types(descriptor, block(graph, embeddings, table), embeddings)

    return features


@routed.register(kinds.DescrptDPA2)
def _dpa2(descriptor: Any, requests: Requests, selection: Selection) -> Descriptor:
    def block(name: str, option: str) -> Callable[..., Features]:
        part = getattr(descriptor, name)
        return _typed_block(part, requests, Selection(part.get_rcut(), selection.limit, option))

    first = [block("repinit", "repinit.nsel")]
    if descriptor.use_three_body:
        first.append(block("repinit_three_body", "repinit.three_body_sel"))
    repformers = block("repformers", "repformer.nsel")
    descriptor.repformers._exchange_ghosts = lambda nodes, *_: nodes

    def features(graph: Graph) -> Features:
        xp, table = array_namespace(graph.vectors), descriptor.type_embedding.call()
        embeddings = rows(table, graph.types)
        nodes = xp.concat([x(graph, embeddings, table).invariant for x in first], axis=1)
        nodes = descriptor.g1_shape_tranform(nodes)
        if descriptor.add_tebd_to_repinit_out:
            nodes = nodes + descriptor.tebd_transform(embeddings)
        return _with_types(descriptor, repformers(graph, nodes, table), embeddings)

    return features


@routed.register(kinds.DescrptDPA3)
def _dpa3(descriptor: Any, requests: Requests, selection: Selection) -> Descriptor:
    flows = descriptor.repflows
    faults = {
        "smooth_edge_update = false": flows.update_angle and not flows.smooth_edge_update,
        "a nonzero davg": flows.mean.any(),
        "a dstd that differs between neighbours": (flows.stddev != flows.stddev[:, :1]).any(),
    }
    if found := [name for name, present in faults.items() if present]:
        raise ValueError(f"the model uses what is not supported: {', '.join(found)}")
    for layer in flows.layers:
        if not layer.use_dynamic_sel:
            # With smooth updates, padded lists differ from compact ones only in these divisors.
            layer.dynamic_e_sel, layer.dynamic_a_sel = layer.nnei, layer.a_sel
        layer.use_dynamic_sel = layer._use_static_dynamic_sel = True
    flows.stddev = flows.stddev[:, 0].copy()
    angles = {"angle_cutoff": flows.a_rcut, "angle_limit": flows.a_sel}
    narrowed = requests.edges(
        replace(selection, limit=flows.nnei, option="e_sel", excludes=flows.exclude_types, **angles)
    )
    return lambda graph: _flowed(descriptor, narrowed(graph))


def _flowed(descriptor: Any, graph: Graph) -> Features:
    flows, vectors = descriptor.repflows, cast(graph.vectors, descriptor.precision)
    xp, edges, angles = array_namespace(vectors), graph.edges.T, graph.lists["angles"].T
    switch = env_mat.compute_exp_sw if flows.use_exp_switch else env_mat.compute_smooth_weight
    lengths = xp.sqrt(xp.sum(vectors * vectors, axis=1, keepdims=True))
    edge_weights = switch(lengths, flows.e_rcut_smth, flows.e_rcut)
    arm_weights = switch(lengths[:, 0], flows.a_rcut_smth, flows.a_rcut)

    spread = xp.asarray(flows.stddev, dtype=vectors.dtype, device=device(vectors))
    spread = xp.take(spread, xp.take(graph.types, edges[0], axis=0), axis=0)
    protected = lengths + flows.env_protection
    directions = vectors / protected**2 * edge_weights / spread[:, 1:]
    if flows.edge_init_use_dist:
        edge = flows.edge_embd(lengths)
    else:
        edge = flows.act(flows.edge_embd(edge_weights / protected / spread[:, :1]))

    def across(x: Array) -> Array:
        return xp.take(x, angles[1], axis=0) * xp.take(x, angles[2], axis=0)

    cosines = xp.sum(across(vectors / (lengths + _EPSILON)), axis=1, keepdims=True)
    angle = flows.angle_embd(cosines * ((1 - _EPSILON) / math.sqrt(math.pi)))

    embeddings = xp.take(descriptor.type_embedding.call(), graph.types, axis=0)
    node = flows.act(embeddings)[None]
    lists = {
        "h2": directions,
        "sw": edge_weights[:, 0],
        "a_sw": across(arm_weights),
        "edge_index": edges,
        "angle_index": angles,
        "nlist": node,  # only its first two sizes are read
        **dict.fromkeys(["nlist_mask", "a_nlist", "a_nlist_mask"]),
    }
    for layer in flows.layers:
        node, edge, angle = layer.call(node, edge, angle_ebd=angle, **lists)
    moments = (edge * edge_weights)[:, :, None] * directions[:, None, :]
    equivariant = totals(moments, edges[0], node.shape[1]) * flows.layers[0].dynamic_e_sel ** -0.5
    return _with_types(descriptor, Features(node[0], equivariant), embeddings)


@routed.register(DescrptDPA4)
@routed.register(DescrptDPA4C)
def _dpa4(descriptor: Any, requests: Requests, selection: Selection) -> Descriptor:
    narrowed = requests.edges(Selection(descriptor.get_rcut()))

    def features(graph: Graph) -> Features:
        spins = {"spin": graph.parameters["spin"]} if "spin" in graph.parameters else {}
        table = descriptor.graph_type_embedding_table()
        theirs = neighbor_graph(narrowed(graph))
        return Features(*descriptor.call_graph(theirs, graph.types, type_embedding=table, **spins))

    return features


def neighbor_graph(graph: Graph) -> Any:
    """As DeePMD-kit holds compact lists: the neighbour comes first."""
    xp, centres = array_namespace(graph.vectors), graph.edges[:, 0]
    edges = xp.stack([graph.edges[:, 1], centres])
    return NeighborGraph(graph.sizes, edges, graph.vectors, xp.ones_like(centres, dtype=xp.bool))


@routed.register(kinds.DescrptHybrid)
def _hybrid(descriptor: Any, requests: Requests, selection: Selection) -> Descriptor:
    parts = [
        routed(x, requests, replace(selection, reach=x.get_rcut())) for x in descriptor.descrpt_list
    ]

    def features(graph: Graph) -> Features:
        xp, (invariant, equivariant) = (
            array_namespace(graph.vectors),
            zip(*(x(graph) for x in parts)),
        )
        present = [x for x in equivariant if x is not None]
        return Features(
            xp.concat(invariant, axis=1), xp.concat(present, axis=1) if present else None
        )

    return features
