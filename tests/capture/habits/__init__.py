"""What real training scripts do with Python state, spelled so that any front end can run it.

A habit takes a tensor library and a way to `run` a function: as it is, or compiled. It yields what
its script sees. `traces` is the most that any of its functions may need.
"""

from tests.capture.habits import (  # noqa: F401
    advancing,
    hooks,
    optimizers,
    refused,
    settings,
    structure,
    swapping,
)
from tests.capture.habits.form import HABITS, assert_alike, recorded

__all__ = ["HABITS", "assert_alike", "recorded"]
