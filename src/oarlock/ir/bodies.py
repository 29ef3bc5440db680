"""The graphs that loops and branches hold, which are differentiated after they were traced.

Such a graph must say where derivatives stop, as they do at `detach` and under `no_grad`:

    y = x * x.detach()    ->    v0 = stop_gradient(x0, in_both_modes=True)
                                v1 = mul(x0, v0)
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params, Value, context
from oarlock.ir.graph import Builder, Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.placements import Factors, labels
from oarlock.ir.primitive import Handler, Linear, Marker, Primitive, Spec
from oarlock.ir.symbolic import Scope


class StopGradient(Marker, Linear):
    """Its operand, as a constant for reverse mode, and for forward mode if `in_both_modes`."""

    is_view = True

    def infer(self, x: Value, **modes: bool) -> Spec:
        return Spec(x.shape, x.dtype)

    def evaluate(self, run: Handler, operands: Sequence[Value], params: Params) -> Value:
        return operands[0]

    def device(self, operands: Sequence[Value], params: Params) -> str:
        return operands[0].device  # type: ignore[no-any-return]

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **modes: Any) -> Value:
        return None if modes["in_both_modes"] else self(tangents[0], **modes)

    def transpose(self, i: int, g: Value, out: Value, x: Value, **modes: bool) -> None:
        return None

    def batch(self, mapped: Sequence[bool], x: Value, **modes: bool) -> Value:
        return self(x, **modes)

    def shard(self, out: Value, x: Value, **modes: bool) -> Factors:
        return Factors([labels(x)], labels(x), linear=(0,))


stop_gradient = StopGradient("stop_gradient")


class BodyBuilder(Builder):
    """`paused` is the grad mode around the body. Whatever pauses more tapes leaves marks."""

    finds_sizes = False

    def __init__(self, scope: Scope, paused: int) -> None:
        super().__init__(scope)
        self.paused = paused
        self.is_opaque = False  # inside a function that brings its own derivatives
        self._stopped: dict[Node, bool] = {}  # each with whether that is so in both modes

    def stopped(self, x: Node, in_both_modes: bool = True) -> Node:
        is_constant = x.dtype not in dtypes.INEXACT or x.data is not None
        if is_constant or self._stopped.get(x, -1) >= in_both_modes:
            return x
        mark = self.add(stop_gradient, [x], {"in_both_modes": in_both_modes})
        self._stopped[mark] = in_both_modes
        return mark

    def record(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
        if not self.is_opaque and context.paused <= self.paused:
            return super().record(primitive, operands, params)
        operands = [self.stopped(self.node(x), self.is_opaque) for x in operands]
        result = super().record(primitive, operands, params)
        for node in result if type(result) is tuple else [result]:
            self._stopped[node] = self.is_opaque or self._stopped.get(node, False)
        return result

    def size_from(self, count: Node) -> NoReturn:
        raise TraceError(
            f"{user_line()}: inside a loop, a branch or a checkpoint, no size may depend on a "
            "tensor's values; use ol.where, or find the size beforehand"
        )

    def number_from(self, item: Node) -> NoReturn:
        raise TraceError(
            f"{user_line()}: the function of a loop, a branch or a checkpoint is traced once, so "
            "its tensors have no values to read; compute with the tensor, or return it"
        )


def stopped(value: Value) -> Value:
    """A raw value, as a constant for every derivative of the body that it is in, if any."""
    if type(value) is Node and isinstance(value.builder, BodyBuilder):
        return value.builder.stopped(value)
    return value
