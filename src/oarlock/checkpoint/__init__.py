"""Checkpoints: tensors and nested state in safetensors files."""

from oarlock.checkpoint.files import load, save

__all__ = ["load", "save"]
