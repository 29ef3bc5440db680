"""The training step: energies, forces, virials, loss, gradients, clipping and update."""

from typing import Any

import numpy as np

import oarlock as ol
from oarlock.integrations.deepmd.data import Batch
from oarlock.integrations.deepmd.graph import Graph
from oarlock.integrations.deepmd.options import Options
from oarlock.integrations.deepmd.potential import Potential

Errors = dict[str, float]  # by the names of the learning curve's columns
Tensors = dict[str, ol.Tensor]


class Step:
    """Fits `potential` to batches by DeePMD-kit's `loss`, with one program for them all.

    In a job of several ranks each gives its own batch, and the gradients are averaged.
    """

    def __init__(self, potential: Potential, loss: Any, options: Options) -> None:
        self._potential, self._loss = potential, loss
        ranks = ol.distributed.get_world_size()
        self._mesh = ol.distributed.init_device_mesh("cpu", (ranks,)) if ranks > 1 else None
        self._max_norm = options["training"].get("gradient_max_norm") or 0.0
        chosen = options["optimizer"]
        self._optimizer = {"Adam": ol.optim.Adam, "AdamW": ol.optim.AdamW}[chosen["type"]](
            potential.weights.values(),
            betas=(chosen["adam_beta1"], chosen["adam_beta2"]),
            weight_decay=chosen["weight_decay"],
        )
        self.program = ol.compile(self._update, dynamic={"graph": 0, "labels": 0})

    def __call__(self, batch: Batch, rate: float) -> Errors:
        """Update the weights. Returns the errors from before."""
        self._optimizer.param_groups[0]["lr"] = rate
        graph = self._potential.graph(batch.frames)
        with self._potential.placed():
            labels, found = _tensors(batch.labels), _tensors(batch.found)
            scheduled = ol.tensor(rate, dtype=ol.float64)
            loss, norm, errors = self.program(graph, labels, found, scheduled)
        for name, value in (("loss", loss.item()), ("gradient's norm", norm.item())):
            if not np.isfinite(value):
                raise FloatingPointError(f"the {name} is {value}")
        return _numbers(errors)

    def errors(self, batch: Batch, rate: float) -> Errors:
        outputs = self._potential.predict(self._potential.graph(batch.frames))
        with self._potential.placed():
            return _numbers(self._judged(outputs, _tensors(batch.labels | batch.found), rate)[1])

    @property
    def optimizer_state(self) -> dict[str, Tensors]:
        return {name: self._optimizer.state[x] for name, x in self._potential.weights.items()}

    def _update(
        self, graph: Graph, labels: Tensors, found: Tensors, rate: ol.Tensor
    ) -> tuple[ol.Tensor, ol.Tensor, Tensors]:
        outputs = self._potential.outputs(graph, create_graph=True)
        loss, errors = self._judged(outputs, labels | found, rate)
        weights = list(self._potential.weights.values())
        self._optimizer.zero_grad()
        loss.backward(inputs=weights)
        for x in weights if self._mesh else ():
            x.grad = None if x.grad is None else self._averaged(x.grad)
        if self._max_norm > 0:
            norm = ol.nn.utils.clip_grad_norm_(weights, self._max_norm)
        else:
            norm = ol.nn.utils.get_total_norm([x.grad for x in weights if x.grad is not None])
        self._optimizer.step()
        self._optimizer.zero_grad()  # so that the gradients never leave the program's arena
        return loss.detach(), norm, {name: x.detach() for name, x in errors.items()}

    def _averaged(self, x: ol.Tensor) -> ol.Tensor:
        assert self._mesh is not None
        total = ol.distributed.from_local(x, self._mesh, [ol.distributed.Partial()])
        return total.full_tensor() / self._mesh.size()

    def _judged(self, outputs: Tensors, labels: Tensors, rate: Any) -> tuple[ol.Tensor, Tensors]:
        # The count of atoms goes unused, because `outputs` gives one for each frame.
        loss, errors = self._loss(rate, 1, outputs, labels)
        return loss, errors


def _tensors(arrays: dict[str, Any]) -> Tensors:
    return {name: ol.asarray(x) for name, x in arrays.items()}


def _numbers(errors: Tensors) -> Errors:
    return {name: float(errors[name].item()) for name in sorted(errors)}
