"""Compiles PyTorch's modules and functions: derivatives of any order, for sizes that change."""

from oarlock.torch.compiled import compile, explain, profile, stats

__all__ = ["compile", "explain", "profile", "stats"]
