"""`softmax`, whose own derivative rounds half as much at second order as that of its steps."""

from collections.abc import Sequence
from typing import Any

from oarlock.ir.calls import Composite
from oarlock.ir.dispatch import Value
from oarlock.ir.primitive import RESULT, Spec
from oarlock.primitives import elementwise as ew
from oarlock.primitives.movement import reshaped
from oarlock.primitives.reductions import kept_shape, reduce


def _over(x: Value, op: str, axis: int) -> Value:
    return reshaped(reduce(x, op=op, axes=(axis,)), kept_shape(x.shape, (axis,)))


class Softmax(Composite):
    """Its Jacobian is symmetric."""

    def infer(self, x: Value, *, axis: int) -> Spec:
        return Spec(x.shape, x.dtype)

    def expand(self, x: Value, *, axis: int) -> Value:
        weights = ew.exp(ew.sub(x, _over(x, "max", axis)))
        return ew.div(weights, _over(weights, "add", axis))

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, *, axis: int) -> Value:
        return self.transpose(0, tangents[0], out, x, axis=axis)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return (RESULT,)

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, axis: int) -> Value:
        return ew.mul(out, ew.sub(g, _over(ew.mul(g, out), "add", axis)))

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int) -> Value:
        return self(x, axis=axis + 1)


softmax = Softmax("softmax")
