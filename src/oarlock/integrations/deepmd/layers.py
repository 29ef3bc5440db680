"""A DeePMD-kit model's layers, as a function of graphs in any Array API library."""

import copy
from collections.abc import Callable, Mapping
from functools import singledispatch
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from deepmd.dpmodel.atomic_model import (
    DPAtomicModel,
    DPZBLLinearEnergyAtomicModel,
    LinearEnergyAtomicModel,
    PairTabAtomicModel,
)
from deepmd.dpmodel.atomic_model.inner_potential import InnerPotentialAtomicModel

from oarlock.integrations.deepmd import arrays
from oarlock.integrations.deepmd.descriptors import (
    Requests,
    cast,
    neighbor_graph,
    own_selection,
    routed,
    rows,
    totals,
)
from oarlock.integrations.deepmd.graph import Array, Graph, Neighbourhood, Selection

Fitted = Callable[[Graph], Array]


class Layers:
    """A copy of `model`, whose arrays `hold` replaces. `fitted` is `outputs` without the bias."""

    def __init__(self, model: Any, allows_overlap: bool = False) -> None:
        self._atomic = atomic = copy.deepcopy(model.atomic_model)
        _check(atomic)
        self.fitted = _fitted(atomic, requests := Requests())
        self.places = arrays.places(atomic)
        self.padding_has_a_type = requests.padding_has_a_type
        excludes = atomic.pair_exclude_types
        self.neighbourhood = Neighbourhood(
            requests.selections, excludes, allows_overlap, requests.sorted_types
        )
        widths = [x.array.dtype for x in self.places.values() if x.is_weight]
        is_tabulated = any(isinstance(x, PairTabAtomicModel) for x in arrays.parts(atomic))
        self.dtype = np.result_type(np.float64 if is_tabulated else np.float32, *widths)
        self.is_training = False
        for part in arrays.parts(atomic):
            if hasattr(part, "_in_training_mode"):  # DPA4 then turns each edge's frame at random
                part._in_training_mode = lambda: self.is_training

    def hold(self, values: Mapping[str, Array]) -> None:
        """Put these in the `places` of their names."""
        for name, value in values.items():
            self.places[name].holder[self.places[name].key] = value

    def outputs(self, graph: Graph) -> tuple[Array, Array]:
        """Each atom's output in float64, and 0 for the atoms that the model excludes, else 1."""
        return _finished(self._atomic, self.fitted(graph), graph)


def _finished(atomic: Any, fitted: Array, graph: Graph) -> tuple[Array, Array]:
    # An energy's bias is hundreds of eV an atom, which would leave float32 no digits for the rest.
    name = atomic.bias_keys[0]
    everyone = atomic.make_atom_mask(graph.types)
    done = atomic._finalize_atomic_ret({name: cast(fitted, "float64")}, everyone, graph.types)
    return done[name], done["mask"]


@singledispatch
def _fitted(atomic: Any, requests: Requests) -> Fitted:
    raise ValueError(f"not supported: the model {type(atomic).__name__}")


@_fitted.register(DPAtomicModel)
def _learned(atomic: Any, requests: Requests) -> Fitted:
    descriptor = routed(atomic.descriptor, requests, own_selection(atomic.descriptor))
    fitting, name = atomic.fitting_net, atomic.bias_keys[0]
    if not fitting.mixed_types:  # it would run every type's net on every atom, and mask the rest
        requests.sorted_types = fitting.ntypes
        fitting.by_type = [copy.copy(fitting) for _ in range(fitting.ntypes)]
        for kind, own in enumerate(fitting.by_type):
            own.mixed_types, own.nets = True, {(): fitting.nets[kind,]}

    def fitted(graph: Graph) -> Array:
        invariant, equivariant = descriptor(graph)
        inputs = {key: graph.parameters.get(key) for key in ("fparam", "aparam")}
        inputs |= {"descriptor": invariant, "gr": equivariant}
        given = {key: cast(x, fitting.precision) for key, x in inputs.items() if x is not None}
        given["atype"] = graph.types
        if fitting.mixed_types or "atoms.0" not in graph.lists:  # a simulator makes no such lists
            return fitting.call_graph(**given)[name]
        xp, parts = array_namespace(invariant), []
        for kind, own in enumerate(fitting.by_type):
            atoms = graph.lists[f"atoms.{kind}"]
            taken = {key: rows(x, atoms) for key, x in given.items()}
            values = own.call_graph(**taken)[name]
            is_own = xp.reshape(taken["atype"] == kind, (-1, *[1] * (values.ndim - 1)))
            parts.append(totals(xp.where(is_own, values, 0.0), atoms, len(graph.types)))
        return sum(parts)

    return fitted


@_fitted.register(LinearEnergyAtomicModel)
def _linear(atomic: Any, requests: Requests) -> Fitted:
    if any(part.get_type_map() != atomic.get_type_map() for part in atomic.models):
        raise ValueError("not supported: a linear model whose parts have other type maps")
    terms = [(part, _fitted(part, requests)) for part in atomic.models]
    is_switched = isinstance(atomic, DPZBLLinearEnergyAtomicModel)
    narrowed = requests.edges(own_selection(atomic)) if is_switched else None

    def fitted(graph: Graph) -> Array:
        weights = atomic.weights
        if narrowed:
            share = _table_share(atomic, narrowed(graph))
            weights = [1 - share, share]
        elif isinstance(weights, str):
            weights = [1 / len(terms) if weights == "mean" else 1] * len(terms)
        return sum(w * _finished(part, f(graph), graph)[0] for w, (part, f) in zip(weights, terms))

    return fitted


def _lengths(graph: Graph) -> Array:
    xp = array_namespace(graph.vectors)
    return xp.sqrt(xp.sum(graph.vectors * graph.vectors, axis=1, keepdims=True))


def _table_share(atomic: Any, graph: Graph) -> Array:
    """Falls from 1 to 0 as the soft minimum of an atom's distances crosses the switching range."""
    xp, lengths = array_namespace(graph.vectors), _lengths(graph)
    weights, owners = xp.exp(-lengths / atomic.smin_alpha), (graph.edges[:, 0], len(graph.types))
    norm = totals(weights, *owners)
    nearest = totals(weights * lengths, *owners) / xp.where(norm > 0, norm, 1.0)
    u = xp.clip((nearest - atomic.sw_rmin) / (atomic.sw_rmax - atomic.sw_rmin), 0.0, 1.0)
    return xp.where(norm > 0, 1 - u**3 * (10 - 15 * u + 6 * u * u), 0.0)


@_fitted.register(PairTabAtomicModel)
def _tabulated(atomic: Any, requests: Requests) -> Fitted:
    narrowed = requests.edges(own_selection(atomic))
    start, spacing, count = *map(float, atomic.tab_info[:2]), int(atomic.tab_info[2] + 0.1)
    atomic.tab_data = atomic.tab_data.reshape(-1, 4)

    def fitted(graph: Graph) -> Array:
        graph, xp = narrowed(graph), array_namespace(graph.vectors)
        steps = (_lengths(graph)[:, 0] - start) / spacing
        piece, kinds = xp.astype(steps, xp.int64), rows(graph.types, graph.edges)
        pair = kinds[:, 0] * atomic.ntypes + kinds[:, 1]
        cubics = rows(atomic.tab_data, pair * count + xp.clip(piece, 0, count - 1))
        energies = atomic._calculate_ener(cubics, steps - xp.astype(piece, steps.dtype))
        halves = xp.where(piece < count, energies / 2, 0.0)
        return totals(halves[:, None], graph.edges[:, 0], len(graph.types))

    return fitted


@_fitted.register(InnerPotentialAtomicModel)
def _analytic(atomic: Any, requests: Requests) -> Fitted:
    narrowed = requests.edges(Selection(atomic.get_rcut()))

    def fitted(graph: Graph) -> Array:
        return atomic.forward_atomic_graph(neighbor_graph(narrowed(graph)), graph.types)["energy"]

    return fitted


def _check(atomic: Any) -> None:
    """Refuse a model whose outputs would come out wrong here."""
    dtypes = {x.array.dtype.name for x in arrays.places(atomic).values() if x.is_weight}
    features = {
        "add_chg_spin_ebd": atomic.has_chg_spin_ebd(),
        "a layer of width 0": any(
            x.is_weight and x.key == "w" and not x.array.size
            for x in arrays.places(atomic).values()
        ),
        "compression": any(getattr(x, "compress", False) for x in arrays.parts(atomic)),
        "a precision other than float32 and float64": dtypes - {"float32", "float64"},
    }
    if used := [name for name, present in features.items() if present]:
        raise ValueError(f"the model uses what is not supported: {', '.join(used)}")
