"""Optimizers, and schedules for their learning rates."""

from oarlock.optim.adam import Adam, AdamW
from oarlock.optim.optimizer import Optimizer
from oarlock.optim.rmsprop import RMSprop
from oarlock.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]
