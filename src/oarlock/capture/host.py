"""What a front end tells of its tensors and its own code."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from oarlock.capture.packages import Packages
from oarlock.capture.values import Scheduled
from oarlock.capture.variations import Variations
from oarlock.ir.symbolic import Scope, Symbolic


@dataclass(frozen=True)
class Host:
    tensor: type  # its instances are the trace's business: here only their identity counts
    packages: Packages
    scope: Scope
    variations: Variations
    # Real tensors are computed with in this block, though a trace is in progress.
    untraced: Callable[[], AbstractContextManager[Any]] = contextlib.nullcontext
    is_untraced: Callable[[], bool] = bool  # whether such a block is running
    # Makes the tensor that the function gets for a NumPy array among its arguments.
    from_numpy: Callable[[Any], Any] | None = None
    # Whether the floats in a container are expected to change, and so are symbols at once.
    is_scheduled: Callable[[Any], bool] = lambda thing: type(thing) is Scheduled
    # Whether a function of C is one of its operators, which reads only what it is given.
    is_operator: Callable[[Any], bool] = lambda function: False
    # A symbol as the function gets it, and the reverse, which leaves all else as it is.
    wrap: Callable[[Symbolic], Any] = lambda symbol: symbol
    unwrap: Callable[[Any], Any] = lambda thing: thing
    # `float(x)` or `int(x)` for a tensor, as a symbol, given `float` or `int` and the tensor.
    as_number: Callable[[type, Any], Any] = operator.call
