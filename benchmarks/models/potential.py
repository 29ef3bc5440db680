"""The two steps that are measured, the same for every interatomic potential."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass
class Potential:
    module: torch.nn.Module
    call: Callable  # from a batch to the module's energy, forces and stress, which may be None
    batches: list  # dicts of tensors, one for each frame, with the true forces as "labels"

    def infer(self, batch):
        """The "energy", the "forces", and the "stress" if there is one."""
        return {name: x.detach() for name, x in self._predictions(batch, False).items()}

    def train(self, batch):
        """The same, with a "loss" on the forces and the weights' "gradients" by name."""
        found = self._predictions(batch, True)
        loss = torch.mean((found["forces"] - batch["labels"]) ** 2)
        weights = {name: x for name, x in self.module.named_parameters() if x.requires_grad}
        slopes = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
        gradients = {name: x for name, x in zip(weights, slopes) if x is not None}
        found["loss"] = loss
        return {name: x.detach() for name, x in found.items()} | {"gradients": gradients}

    def _predictions(self, batch, training):
        if self.module.training != training:
            self.module.train(training)
        # The models write to what they are given, and set `requires_grad` on its tensors.
        found = self.call({name: x.detach() for name, x in batch.items() if name != "labels"})
        return {name: x for name, x in zip(("energy", "forces", "stress"), found) if x is not None}


def labelled(tensors, atoms):
    """A batch: the tensors among a model's inputs, and the frame's forces."""
    found = {name: x for name, x in tensors.items() if isinstance(x, torch.Tensor)}
    return found | {"labels": torch.tensor(atoms.get_forces(), dtype=torch.get_default_dtype())}
