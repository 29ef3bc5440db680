"""The reference back end: runs one primitive with NumPy."""

import contextvars
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from oarlock.ir.dispatch import Params
from oarlock.ir.primitive import Primitive, Structural
from oarlock.primitives.elementwise import Elementwise


class _Quiet(threading.local):
    """Calls NumPy with its warnings about NaN and overflow off, ten times faster than errstate."""

    def __init__(self) -> None:
        self.run = contextvars.Context().run
        self.run(np.seterr, all="ignore")

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Let a reference run others, although a context can be entered only once at a time."""
        outer, self.run = self.run, contextvars.copy_context().run
        try:
            yield
        finally:
            self.run = outer


quiet = _Quiet()
_checked: set[tuple[Any, ...]] = set()


def run(primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
    """The primitive's result: a view if it is one, and otherwise fresh and C-contiguous."""
    # NumPy checks an elementwise primitive's shapes itself, so its rule runs once per dtype.
    if type(primitive) is not Elementwise or (primitive, operands[0].dtype) not in _checked:
        if primitive.is_structural:
            return cast(Structural, primitive).evaluate(run, operands, params)
        primitive.infer(*operands, **params)
        if type(primitive) is Elementwise:
            _checked.add((primitive, operands[0].dtype))
    try:
        out = quiet.run(primitive.reference, *operands, **params)
    except ValueError:
        primitive.infer(*operands, **params)  # says it in the same words as a compiled call
        raise
    if type(out) is not np.ndarray:
        return (
            tuple(np.asarray(x, order="C") for x in out)
            if isinstance(out, tuple)
            else np.array(out)
        )
    return out if primitive.is_view or out.flags.c_contiguous else np.array(out, order="C")
