"""Runs TorchScript in Python, so that a trace sees each operator and sizes stay symbolic.

PyTorch's own interpreter holds integers as machine words: it would turn every size that a
scripted module reads into a constant.
"""

from oarlock.torch.script.interpreter import interpret
from oarlock.torch.script.state import Attributes

__all__ = ["Attributes", "interpret"]
