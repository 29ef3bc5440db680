"""Optimizers."""

from oarlock.optim.adamw import AdamW
from oarlock.optim.optimizer import Optimizer

__all__ = ["AdamW", "Optimizer"]
