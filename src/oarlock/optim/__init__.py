"""Optimizers, and schedules for their learning rates."""

from oarlock.optim import lr_scheduler, swa_utils
from oarlock.optim.adam import Adam, AdamW
from oarlock.optim.lbfgs import LBFGS
from oarlock.optim.optimizer import Optimizer
from oarlock.optim.rmsprop import RMSprop
from oarlock.optim.sgd import SGD

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler", "swa_utils"]
