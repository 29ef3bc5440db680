"""Compiles PyTorch's modules and functions: derivatives of any order, for sizes that change."""

from oarlock.torch.compiled import compile, explain, profile, stats
from oarlock.torch.exporting import export

__all__ = ["compile", "explain", "export", "profile", "stats"]
