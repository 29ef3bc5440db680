"""Reverse-mode derivatives of tensors that require grad."""

from oarlock.autodiff.gradients import backward, grad
from oarlock.autograd import functional
from oarlock.autograd.anomaly import detect_anomaly
from oarlock.autograd.checks import gradcheck, gradgradcheck
from oarlock.autograd.function import Function

__all__ = [
    "Function",
    "backward",
    "detect_anomaly",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
]
