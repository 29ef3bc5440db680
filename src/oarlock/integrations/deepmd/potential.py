"""A DPA3 model's energies, forces and virials."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat

import oarlock as ol
from oarlock.integrations.deepmd.graph import Array, Frame, Graph
from oarlock.integrations.deepmd.internals import Layers, add_at, weights_of
from oarlock.ops.dispatch.devices import dtypes_of, on


class Potential:
    """A DeePMD-kit `model`, with its weights as tensors on `device`."""

    def __init__(self, model: Any, device: str = "cpu") -> None:
        self._model, self._layers = model, Layers(model)
        self.neighbourhood = self._layers.neighbourhood
        self.type_map: list[str] = model.get_type_map()
        self.device, arrays = ol.device(device), weights_of(model)
        if lacking := {x.dtype for x in arrays.values()} - dtypes_of(device):
            raise ValueError(
                f"the model's precision is {lacking.pop()}, which {device} lacks; use another "
                'device, or a model with "precision": "float32" in its descriptor and fitting_net'
            )
        with self.placed():
            self._bias = ol.tensor(model.get_out_bias()[0], dtype=ol.float64)
            self.weights = {name: ol.tensor(x, requires_grad=True) for name, x in arrays.items()}
        self.predict = ol.compile(self._predict, dynamic={"graph": 0})

    def placed(self) -> AbstractContextManager[None]:
        """Make tensors on the device. Meanwhile even WebGPU has float64, as energies need."""
        return on(self.device)

    def model(self) -> Any:
        """The DeePMD-kit model, brought up to date with the weights."""
        for name, array in weights_of(self._model).items():
            array[...] = self.weights[name].numpy(force=True)
        return self._model

    def graph(self, frames: Iterable[Frame]) -> Graph:
        graph = self._layers.neighbourhood.graph(frames)
        graph = graph._replace(vectors=graph.vectors.astype(self._layers.dtype))
        return Graph(*(ol.asarray(x, device=self.device) for x in graph))

    def outputs(self, graph: Graph, *, create_graph: bool) -> dict[str, ol.Tensor]:
        """What DeePMD-kit's losses take, in float64. Call it inside `placed`."""
        vectors = graph.vectors.detach().requires_grad_()
        energies = self._layers.atom_energies(self.weights, graph._replace(vectors=vectors))
        (slopes,) = ol.autograd.grad(
            ol.sum(energies), [vectors], create_graph=create_graph, materialize_grads=True
        )
        # The bias is hundreds of eV an atom, which would leave float32 no digits for the rest.
        energies = ol.astype(energies, ol.float64) + self._bias[graph.types]
        return observables(graph, energies, slopes)

    def _predict(self, graph: Graph) -> dict[str, ol.Tensor]:
        with ol.enable_grad(), self.placed():
            outputs = self.outputs(graph, create_graph=False)
        return {name: x.detach() for name, x in outputs.items()}


def observables(graph: Graph, energies: Array, slopes: Array) -> dict[str, Array]:
    """From the atoms' energies, and in their dtype. `slopes` are the total's, in the vectors."""
    xp, device = array_api_compat.array_namespace(energies), array_api_compat.device(energies)
    centres, neighbours = graph.edges[:, 0], graph.edges[:, 1]

    def totals(values: Array, owners: Array, like: Array) -> Array:
        zeros = xp.zeros((like.shape[0], values.shape[1]), dtype=values.dtype, device=device)
        return add_at(zeros, owners, values)

    forces = totals(slopes, centres, energies) - totals(slopes, neighbours, energies)
    moments = xp.reshape(slopes[:, :, None] * graph.vectors[:, None, :], (-1, 9))
    virials = -xp.astype(totals(moments, centres, energies), energies.dtype)
    return {
        "n_node": graph.sizes,
        "atom_energy": energies,
        "energy": totals(energies, graph.frames, graph.sizes),
        "force": xp.astype(forces, energies.dtype),
        "virial": totals(virials, graph.frames, graph.sizes),
    }
