"""A differential tester: recorded Paddle calls, replayed on a target and on PyTorch.

The names here, and those in `oarlock.verify.constraints`, serve files of rules and the scripts that
reproduce faults.
"""

from oarlock.verify.judge import reproduce
from oarlock.verify.registry import Unsupported, custom_op, dtype_of, renames, require, rule

__all__ = ["Unsupported", "custom_op", "dtype_of", "renames", "reproduce", "require", "rule"]
