"""The writes of a body to tensors from outside.

Dropout writes to its generator, and batch normalization to its statistics. Each such tensor becomes
one more carry or result, and is written once the loop or the branch has run.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from oarlock.backends.gpu.arrays import ARRAYS
from oarlock.compiler.capture.layouts import root_of
from oarlock.control.tracing import Body, Captured, Groups
from oarlock.ir.dispatch import Value, changed, raw
from oarlock.ir.origin import TraceError, user_line
from oarlock.primitives.movement import copy
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.writes import assign, check_writable


class Writes:
    """The captured tensors that any of the traced `bodies` writes."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        captured = [x for body in bodies for x in body.captured.values()]
        written = (x for x in captured if x.written_in is not None)
        self._written = {x.tensor: x for x in sorted(written, key=lambda x: -(x.written_in or 0))}
        distinct = {x.tensor: x for x in captured}.values()
        for a, b in combinations(distinct, 2) if self._written else ():
            if (a.tensor in self._written or b.tensor in self._written) and _overlap(a, b):
                raise TraceError(
                    f"{user_line()}: this function writes to a tensor from outside, and also uses "
                    "another on the same memory; take the views inside the function"
                )
        # A tape saves the operands, which must outlast the write.
        for x in self._written.values():
            x.value = copy(x.value)

    def latest(self, body: Body) -> list[Value]:
        """Their values at the end of a body."""
        with body.running():
            values = [body.result(x) for x in self._written]
        for tensor, x in self._written.items():
            body.captured[tensor].value = x.value
        return values

    def carried(self, body: Body, groups: Groups) -> Groups:
        """Make them the last carries of a loop, whose body has `made` its outputs."""
        count, latest = len(groups[0]), self.latest(body)
        body.made[count:count] = latest
        body.inputs[count:count] = [body.captured.pop(x).node for x in self._written]
        return [*groups[0], *(x.value for x in self._written.values())], *groups[1:]

    def commit(self, results: Sequence[Value], start: int) -> list[Tensor]:
        """Write the results from `start` on, as many as there are tensors. Returns the others."""
        end = start + len(self._written)
        for x in self._written.values():
            with changed(paused=x.written_in):
                check_writable(x.tensor)
        for x, value in zip(self._written.values(), results[start:end]):
            with changed(paused=x.written_in):
                assign(x.tensor, value)
        return [wrap(y) for y in (*results[:start], *results[end:])]


def _overlap(a: Captured, b: Captured) -> bool:
    first, second = raw(a.value), raw(b.value)
    if isinstance(first, ARRAYS) and isinstance(second, ARRAYS):
        return bool(np.may_share_memory(first, second))
    return root_of(a.tensor) is root_of(b.tensor)
