"""Mixed precision: `autocast` for the forward pass, and `GradScaler` for float16 gradients."""

from oarlock.amp.mode import autocast
from oarlock.amp.scaler import GradScaler

__all__ = ["GradScaler", "autocast"]
