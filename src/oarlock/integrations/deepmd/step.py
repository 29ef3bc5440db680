"""The training step: outputs, derivatives, loss, gradients, clipping and update."""

from typing import Any

import numpy as np

import oarlock as ol
from oarlock.integrations.deepmd.data import Batch
from oarlock.integrations.deepmd.graph import Graph, padded
from oarlock.integrations.deepmd.losses import Loss
from oarlock.integrations.deepmd.muon import HybridMuon
from oarlock.integrations.deepmd.options import Options
from oarlock.integrations.deepmd.potential import Potential, Tensors

Errors = dict[str, float]  # by the names of the learning curve's columns
Probes = tuple[Graph, ol.Tensor]  # a copy of a frame for each coordinate, in which that one moves


class Update:
    """What follows the backward pass of any task, for all tasks' named `weights`.

    In a job of several ranks each gives its own batch, and the gradients are averaged.
    """

    def __init__(self, weights: Tensors, options: Options) -> None:
        if not weights:
            raise ValueError("no weight of the model is trainable")
        self._weights, training, chosen = weights, options["training"], options["optimizer"]
        ranks = ol.distributed.get_world_size()
        self._mesh = ol.distributed.init_device_mesh("cpu", (ranks,)) if ranks > 1 else None
        self._max_norm = training.get("gradient_max_norm") or 0.0
        self._optimizer: Any
        if chosen["type"] == "HybridMuon":
            self._optimizer = HybridMuon(weights, chosen)
        else:
            self._optimizer = {"Adam": ol.optim.Adam, "AdamW": ol.optim.AdamW}[chosen["type"]](
                weights.values(),
                betas=(chosen["adam_beta1"], chosen["adam_beta2"]),
                weight_decay=chosen["weight_decay"],
            )
        self._decay = training["ema_decay"]
        self.averages = {x: x.detach().clone() for x in weights.values() if training["enable_ema"]}

    def set_rate(self, rate: float) -> None:
        if isinstance(self._optimizer, HybridMuon):
            self._optimizer.set_rate(rate)
        else:
            self._optimizer.param_groups[0]["lr"] = rate

    @property
    def state(self) -> dict[str, Tensors]:
        """All that a restart needs beside the weights, by their names."""
        return {
            name: self._optimizer.state[x] | ({"ema": self.averages[x]} if self.averages else {})
            for name, x in self._weights.items()
        }

    def restore(self, saved: dict[str, dict[str, Any]]) -> None:
        for name, state in self.state.items():
            if not state.keys() - {"ema"} <= saved.get(name, {}).keys():
                raise ValueError(
                    f"the checkpoint has no state of this optimizer for {name}: use --init-model"
                )
            for key in state.keys() & saved[name].keys():
                state[key].copy_(ol.asarray(saved[name][key]))

    def __call__(self, loss: ol.Tensor) -> ol.Tensor:
        """Returns the gradient's norm before clipping."""
        weights = list(self._weights.values())
        loss.backward(inputs=weights)
        for x in weights if self._mesh else ():
            x.grad = None if x.grad is None else self._averaged(x.grad)
        if self._max_norm > 0:
            norm = ol.nn.utils.clip_grad_norm_(weights, self._max_norm)
        else:
            norm = ol.nn.utils.get_total_norm([x.grad for x in weights if x.grad is not None])
        self._optimizer.step()
        for x in weights:
            x.grad = None  # so that the gradients never leave the program's arena
            if self.averages:
                self.averages[x].add_((x.detach() - self.averages[x]) * (1 - self._decay))
        return norm

    def _averaged(self, x: ol.Tensor) -> ol.Tensor:
        assert self._mesh is not None
        total = ol.distributed.from_local(x, self._mesh, [ol.distributed.Partial()])
        return total.full_tensor() / self._mesh.size()


class Step:
    """Fits `potential` to batches by `loss`, with one program for them all."""

    def __init__(self, potential: Potential, loss: Loss, update: Update) -> None:
        self.potential, self._loss, self._update = potential, loss, update
        sizes: dict[str, Any] = {"graph": 0, "labels": 0, "atoms": (0, 1), "probes": 0}
        self.program = ol.compile(self._fitted, dynamic=sizes)

    def __call__(self, batch: Batch, rate: float) -> Errors:
        """Update the weights. Returns the errors from before."""
        self._update.set_rate(rate)
        graph = self.potential.graph(batch.frames)
        self.potential.layers.is_training = True
        try:
            with self.potential.placed():
                scheduled = ol.tensor(rate, dtype=ol.float64)
                probes = self._probes(batch) if self._loss.needs_hessian else None
                loss, norm, errors = self.program(graph, *_labels(batch), probes, scheduled)
        finally:
            self.potential.layers.is_training = False
        for name, value in (("loss", loss.item()), ("gradient's norm", norm.item())):
            if not np.isfinite(value):
                raise FloatingPointError(f"the {name} is {value}")
        return _numbers(errors)

    def errors(self, batch: Batch, rate: float) -> Errors:
        outputs = self.potential.predict(self.potential.graph(batch.frames))
        with self.potential.placed():
            if self._loss.needs_hessian:
                outputs["hessian"] = ol.asarray(
                    np.stack([*map(self.potential.hessian, batch.frames)])
                )
            labels, found, atoms = _labels(batch)
            return _numbers(self._loss(outputs, labels | found, atoms, rate)[1])

    def _probes(self, batch: Batch) -> Probes:
        size = batch.frames[0].positions.size
        if batch.labels["hessian"].size != len(batch.frames) * size**2:
            raise ValueError("a loss of the Hessian needs batches of whole frames of one size")
        copies = self.potential.graph(frame for frame in batch.frames for _ in range(size))
        return copies, ol.asarray(np.tile(np.eye(size), (len(batch.frames), 1)).reshape(-1, 3))

    def _fitted(
        self,
        graph: Graph,
        labels: Tensors,
        found: Tensors,
        atoms: ol.Tensor,
        probes: Probes | None,
        rate: ol.Tensor,
    ) -> tuple[ol.Tensor, ol.Tensor, Tensors]:
        outputs = self.potential.outputs(graph, create_graph=True)
        if probes is not None:
            outputs["hessian"] = self.potential.curvature(*probes, create_graph=True)
        loss, errors = self._loss(outputs, labels | found, atoms, rate)
        norm = self._update(loss)
        return loss.detach(), norm, {name: x.detach() for name, x in errors.items()}


def _labels(batch: Batch) -> tuple[Tensors, Tensors, ol.Tensor]:
    labels = {
        name: ol.asarray(x.ravel() if name == "hessian" else x) for name, x in batch.labels.items()
    }
    atoms = padded(np.array([len(frame.types) for frame in batch.frames]))
    return labels, {name: ol.asarray(x) for name, x in batch.found.items()}, ol.asarray(atoms)


def _numbers(errors: Tensors) -> Errors:
    return {name: float(errors[name].item()) for name in sorted(errors)}
