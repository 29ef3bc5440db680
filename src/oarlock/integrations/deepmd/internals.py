"""All that relies on how DeePMD-kit is built inside.

Its descriptor finds edges and angles from padded masks, with sizes that depend on values. `Layers`
takes the place of that one step, and hands ready lists to DeePMD-kit's own layers.
"""

import copy
import math
from collections.abc import Iterator, Mapping
from functools import singledispatch
from importlib import metadata
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from deepmd.dpmodel.descriptor.dpa3 import DescrptDPA3
from deepmd.dpmodel.model.ener_model import EnergyModel
from deepmd.dpmodel.utils import env_mat, network
from numpy.typing import NDArray

import oarlock as ol
from oarlock.integrations.deepmd.graph import Array, Graph, Neighbourhood

SERIES = "3.2."

if not (_version := metadata.version("deepmd-kit")).startswith(SERIES):
    raise ImportError(f"Oarlock works with deepmd-kit {SERIES}*, not {_version}", name="deepmd")

# For a library that DeePMD-kit doesn't know, one is a Python loop and the other's slope overflows.
add_at = network.xp_add_at = singledispatch(network.xp_add_at)
sigmoid = network.xp_sigmoid = singledispatch(network.xp_sigmoid)
add_at.register(ol.Tensor, lambda x, rows, values: ol.index_put(x, (rows,), values, True))
sigmoid.register(ol.Tensor, ol.sigmoid)

# DPA3's guards against a zero length and a cosine of exactly 1, which its weights are trained with.
_EPSILON = 1e-6

Place = tuple[Any, str | int]  # a dict or a list, and the key of a weight in it


class Layers:
    """A copy of a DPA3 energy model, as a function of weights from any Array API library."""

    def __init__(self, model: Any) -> None:
        _check(model)
        atomic = copy.deepcopy(model.atomic_model)
        self._descriptor, self._fitting = atomic.descriptor, atomic.fitting_net
        self._places = dict(_weights(atomic))
        self._hold({})
        flows = self._descriptor.repflows
        for layer in flows.layers:
            if not layer.use_dynamic_sel:
                # With smooth updates, padded lists differ from compact ones only in these divisors.
                layer.dynamic_e_sel, layer.dynamic_a_sel = layer.nnei, layer.a_sel
            layer.use_dynamic_sel = layer._use_static_dynamic_sel = True

        self.dtype = np.dtype(flows.prec)
        reach = flows.e_rcut, flows.nnei, flows.a_rcut, flows.a_sel
        self.neighbourhood = Neighbourhood(*reach, atomic.pair_exclude_types, flows.exclude_types)

    def atom_energies(self, weights: Mapping[str, Array], graph: Graph) -> Array:
        """[atoms, 1], without the model's output bias."""
        xp = array_namespace(graph.vectors)
        try:
            self._hold(weights)
            features = xp.astype(self._features(xp, graph), getattr(xp, _name(self._fitting.prec)))
            return self._fitting.call_graph(features, graph.types)["energy"]
        finally:
            self._hold({})  # so that a compiled call has no change to repeat

    def _hold(self, weights: Mapping[str, Array]) -> None:
        for name, (holder, key) in self._places.items():
            holder[key] = weights.get(name)

    def _features(self, xp: Any, graph: Graph) -> Array:
        flows, vectors = self._descriptor.repflows, graph.vectors
        edges, angles = graph.edges.T, graph.angles.T
        switch = env_mat.compute_exp_sw if flows.use_exp_switch else env_mat.compute_smooth_weight
        lengths = xp.sqrt(xp.sum(vectors * vectors, axis=1, keepdims=True))
        edge_weights = switch(lengths, flows.e_rcut_smth, flows.e_rcut)
        arm_weights = switch(lengths[:, 0], flows.a_rcut_smth, flows.a_rcut)

        spread = xp.asarray(flows.stddev[:, 0].copy(), dtype=vectors.dtype, device=device(vectors))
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

        embedding = xp.take(self._descriptor.type_embedding.call(), graph.types, axis=0)
        node = flows.act(embedding)[None]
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
        if self._descriptor.concat_output_tebd:
            return xp.concat([node[0], embedding], axis=1)
        return node[0]


def weights_of(model: Any) -> dict[str, NDArray[Any]]:
    """The arrays that a model learns, not copied. Checkpoints store their names."""
    return {name: holder[key] for name, (holder, key) in _weights(model.atomic_model)}


def _weights(atomic: Any) -> Iterator[tuple[str, Place]]:
    flows = atomic.descriptor.repflows
    dense = {"edge_embd": flows.edge_embd, "angle_embd": flows.angle_embd}
    for prefix, net in (
        ("type_embedding", atomic.descriptor.type_embedding.embedding_net),
        ("fitting", atomic.fitting_net.nets[()]),
    ):
        dense |= {f"{prefix}.{i}": layer for i, layer in enumerate(net.layers)}
    for i, layer in enumerate(flows.layers):
        for name, member in vars(layer).items():
            if isinstance(member, network.NativeLayer):
                dense[f"layers.{i}.{name}"] = member
        for name in ("n_residual", "e_residual", "a_residual"):
            scales = getattr(layer, name)
            yield from ((f"layers.{i}.{name}.{j}", (scales, j)) for j in range(len(scales)))
    for name, layer in dense.items():
        for key in ("w", "b", "idt"):
            if layer[key] is not None:
                yield f"{name}.{key}", (layer, key)


def _name(dtype: Any) -> str:
    return str(np.dtype(dtype).name)


def _check(model: Any) -> None:
    """Refuse a model whose energy would come out wrong here."""
    descriptor: Any = getattr(getattr(model, "atomic_model", None), "descriptor", None)
    if type(model) is not EnergyModel or type(descriptor) is not DescrptDPA3:
        kind = type(model).__name__ + (f" on {type(descriptor).__name__}" if descriptor else "")
        raise ValueError(f"only energy models on the dpa3 descriptor are supported, not {kind}")
    flows, fitting = descriptor.repflows, model.atomic_model.fitting_net
    precisions = {_name(flows.prec), _name(fitting.prec)}
    features = {
        "smooth_edge_update = false": flows.update_angle and not flows.smooth_edge_update,
        "add_chg_spin_ebd": descriptor.add_chg_spin_ebd,
        "numb_fparam": fitting.numb_fparam,
        "numb_aparam": fitting.numb_aparam,
        "atom_exclude_types": model.atomic_model.atom_exclude_types,
        "a precision other than float32 and float64": precisions - {"float32", "float64"},
        "a nonzero davg": flows.mean.any(),
        "a dstd that differs between neighbours": (flows.stddev != flows.stddev[:, :1]).any(),
    }
    if used := [name for name, present in features.items() if present]:
        raise ValueError(f"the model uses what is not supported: {', '.join(used)}")
