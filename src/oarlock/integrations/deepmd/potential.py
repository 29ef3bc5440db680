"""A model's outputs and their derivatives: forces, virials and Hessians."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

import oarlock as ol
from oarlock.integrations.deepmd import arrays, files, models, spins
from oarlock.integrations.deepmd.descriptors import rows, totals
from oarlock.integrations.deepmd.graph import Array, Frame, Graph
from oarlock.integrations.deepmd.layers import Layers
from oarlock.ops.dispatch.devices import dtypes_of, on

Tensors = dict[str, ol.Tensor]


def load(
    model: str | os.PathLike[str], device: str = "cpu", head: str | None = None
) -> "Potential":
    """The model in a `.dp` file, or its branch `head`.

    `potential.predict(potential.graph(frames))` gives its outputs. In a compiled function,
    `potential.layers.outputs(graph)` gives the atoms' energies as a function of `graph.vectors`.
    """
    return Potential(files.read(Path(model)).branch(head).model, device)


class Potential:
    """A DeePMD-kit `model`, with its arrays as tensors on `device`.

    Potentials that are given one dict `shared` have one tensor for a weight that they share.
    """

    def __init__(
        self, model: Any, device: str = "cpu", shared: dict[int, ol.Tensor] | None = None
    ) -> None:
        self._model, self._has_virtual_atoms = model, spins.backbone(model) is not model
        self.layers = Layers(spins.backbone(model), allows_overlap=self._has_virtual_atoms)
        self.type_map: list[str] = model.get_type_map()
        self.names, self._inputs = models.output_names(model), models.inputs(model)
        self._is_intensive = model.atomic_model.get_intensive()
        self.device, self._arrays = ol.device(device), arrays.weights_of(model)
        if lacking := {x.dtype for x in self._arrays.values()} - dtypes_of(device):
            raise ValueError(
                f"the model's precision is {lacking.pop()}, which {device} lacks; use another "
                'device, or a model with "precision": "float32" in its descriptor and fitting_net'
            )
        shared, places = {} if shared is None else shared, self.layers.places
        with self.placed():
            for name, x in self._arrays.items():
                shared.setdefault(id(x), ol.tensor(x, requires_grad=not places[name].is_frozen))
            self.weights = {name: shared[id(x)] for name, x in self._arrays.items()}
            constants = {name: ol.tensor(x.array) for name, x in places.items() if not x.is_weight}
            self.layers.hold(constants | self.weights)
            if model.has_spin():
                scales = model.virtual_scale_mask if self._has_virtual_atoms else model.spin_mask
                self._spin_scales = ol.tensor(scales)
        self.predict = ol.compile(self._predict, dynamic={"graph": 0})
        self._curved = ol.compile(self._curvature, dynamic={"graph": 0, "motion": 0})

    def placed(self) -> AbstractContextManager[None]:
        """Make tensors on the device. Meanwhile even WebGPU has float64, as energies need."""
        return on(self.device)

    def model(self, weights: Tensors | None = None) -> Any:
        """The DeePMD-kit model, brought up to date with the weights, or with those given."""
        for name, x in (self.weights | (weights or {})).items():
            self._arrays[name][...] = x.numpy(force=True)
        return self._model

    def completed(self, frame: Frame) -> Frame:
        """As the layers see it: with the parameters that they take, and any virtual atoms."""
        atoms, parameters = len(frame.types), {}
        if not atoms or not 0 <= frame.types.min() <= frame.types.max() < len(self.type_map):
            raise ValueError(f"a frame needs atoms, whose types are positions in {self.type_map}")
        for item in self._inputs:
            shape = (atoms, item.ndof) if item.atomic else (item.ndof,)
            if (given := frame.parameters.get(item.key)) is None and item.must:
                raise ValueError(f"the model needs {item.key}, of shape {shape}")
            value = np.full(shape, item.default) if given is None else np.asarray(given, float)
            if value.size != np.prod(shape) or (
                value.ndim == 2 == len(shape) and len(value) != atoms
            ):
                raise ValueError(f"{item.key} has shape {value.shape}, but the model needs {shape}")
            parameters[item.key] = value.reshape(shape)
        frame = frame._replace(parameters=parameters)
        return spins.doubled(self._model, frame) if self._has_virtual_atoms else frame

    def graph(self, frames: Iterable[Frame]) -> Graph:
        frames = [self.completed(frame) for frame in frames]
        if self.layers.padding_has_a_type and len({x.types[0] for x in frames}) > 1:
            raise ValueError(
                "this model gives empty neighbour slots the type of a frame's first atom, so the "
                "frames of a batch must begin with one type: use set_davg_zero, or batches of 1"
            )
        graph = self.layers.neighbourhood.graph(frames)

        def moved(x: Any) -> Any:
            if isinstance(x, dict):
                return {name: moved(item) for name, item in x.items()}
            dtype = self.layers.dtype if x.dtype.kind == "f" else x.dtype
            return ol.asarray(np.ascontiguousarray(x, dtype), device=self.device)

        return Graph(*map(moved, graph))

    def outputs(
        self, graph: Graph, *, create_graph: bool, component: ol.Tensor | None = None
    ) -> Tensors:
        """What DeePMD-kit's losses take, in float64, by atom or by frame. Call it in `placed`.

        An energy comes with its derivatives, and another output with those of its product with
        `component`, if that is given.
        """
        is_derived = self.names.key == "energy" or component is not None
        spin = [graph.parameters["spin"]] if "spin" in graph.parameters else []
        leaves = [x.detach().requires_grad_(is_derived) for x in (graph.vectors, *spin)]
        parameters = graph.parameters | dict(zip(["spin"], leaves[1:]))
        values, mask = self.layers.outputs(graph._replace(vectors=leaves[0], parameters=parameters))
        values = ol.reshape(values, (len(graph.types), -1))
        sums = totals(values, graph.frames, len(graph.sizes))
        if self._is_intensive:
            sums = (
                sums / totals(ol.astype(mask, sums.dtype), graph.frames, len(graph.sizes))[:, None]
            )
        outputs = {self.names.atomic: values, self.names.total: sums, "mask": mask}
        if not is_derived:
            return outputs
        total = ol.sum(values if component is None else values * component)
        slopes = ol.autograd.grad(total, leaves, create_graph=create_graph, materialize_grads=True)
        if self._has_virtual_atoms:
            outputs |= observables(graph._replace(vectors=spins.lever_arms(graph)), slopes[0], sums)
            return spins.merged(outputs, graph.types, self._spin_scales)
        if spin:
            assert slopes[1] is not None
            outputs["force_mag"] = -ol.astype(slopes[1], sums.dtype)
            outputs["mask_mag"] = rows(self._spin_scales, graph.types)[:, None] > 0
        return outputs | observables(graph, slopes[0], sums)

    def curvature(self, graph: Graph, motion: ol.Tensor, *, create_graph: bool) -> ol.Tensor:
        """The Hessian's product with the atoms' `motion`, [atoms, 3]. Call it in `placed`."""
        vectors = graph.vectors.detach().requires_grad_()
        energies, _ = self.layers.outputs(graph._replace(vectors=vectors))
        (slopes,) = ol.autograd.grad(ol.sum(energies), [vectors], create_graph=True)
        ends = rows(ol.astype(motion, vectors.dtype), graph.edges)
        change = ol.sum(slopes * (ends[:, 1] - ends[:, 0]))
        (second,) = ol.autograd.grad(change, [vectors], create_graph=create_graph)
        product: ol.Tensor = -observables(graph, second, energies)["force"]
        return product

    def hessian(self, frame: Frame) -> NDArray[np.float64]:
        """The energy's second derivatives in the positions, [3 atoms, 3 atoms]."""
        if self.names.key != "energy":
            raise ValueError(f"a model of the {self.names.key} has no Hessian")
        graph, size, copies = self.graph([frame]), 3 * len(frame.types), 1 + self._has_virtual_atoms
        hessian = np.empty((size, size))
        for i in range(size):
            motion = np.eye(1, size, i, self.layers.dtype).reshape(-1, 3).repeat(copies, axis=0)
            row = self._curved(graph, ol.asarray(motion, device=self.device)).numpy(force=True)
            hessian[i] = row.reshape(-1, copies, 3).sum(axis=1).ravel()
        return hessian

    def _predict(self, graph: Graph, component: ol.Tensor | None = None) -> Tensors:
        with ol.enable_grad(), self.placed():
            outputs = self.outputs(graph, create_graph=False, component=component)
        return {name: x.detach() for name, x in outputs.items()}

    def _curvature(self, graph: Graph, motion: ol.Tensor) -> ol.Tensor:
        with ol.enable_grad(), self.placed():
            return self.curvature(graph, motion, create_graph=False).detach()


def observables(graph: Graph, slopes: Array, like: Array) -> dict[str, Array]:
    """Forces and virials in the dtype of `like`, from the energy's `slopes` in the vectors."""
    xp, atoms = array_namespace(slopes), graph.types.shape[0]
    centres, neighbours = graph.edges[:, 0], graph.edges[:, 1]
    forces = totals(slopes, centres, atoms) - totals(slopes, neighbours, atoms)
    moments = xp.reshape(slopes[:, :, None] * graph.vectors[:, None, :], (-1, 9))
    virials = -xp.astype(totals(moments, neighbours, atoms), like.dtype)
    return {
        "force": xp.astype(forces, like.dtype),
        "atom_virial": virials,
        "virial": totals(virials, graph.frames, graph.sizes.shape[0]),
    }
