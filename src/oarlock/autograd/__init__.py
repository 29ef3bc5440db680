"""Reverse-mode derivatives of tensors that require grad."""

from oarlock.autodiff.gradients import backward, grad
from oarlock.autograd.checks import gradcheck, gradgradcheck

__all__ = ["backward", "grad", "gradcheck", "gradgradcheck"]
