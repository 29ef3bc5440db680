"""Forward mode: values that carry a tangent."""

from collections.abc import Sequence

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Level, Params, Value, Wrapped
from oarlock.ir.primitive import Nesting, Primitive, bind


class Dual(Wrapped):
    __slots__ = ("tangent",)

    def __init__(self, inner: Value, level: Level, tangent: Value) -> None:
        self.inner = inner
        self.level = level
        self.tangent = tangent

    def around(self, inner: Value) -> Value:
        return Dual(inner, self.level, self.tangent)

    def handle(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
        primals, tangents = zip(*[split(x, self.level) for x in operands])
        if isinstance(primitive, Nesting):
            both = primitive.push_forward(tangents, primals, params)
            return tuple(y if t is None else Dual(y, self.level, t) for y, t in both)
        out = bind(primitive, *primals, **params)
        if type(out) is tuple:
            pairs = zip(out, primitive.jvp(tangents, out, *primals, **params))
            return tuple(y if t is None else Dual(y, self.level, t) for y, t in pairs)
        if out.dtype not in dtypes.INEXACT:
            return out
        tangent = primitive.jvp(tangents, out, *primals, **params)
        return out if tangent is None else Dual(out, self.level, tangent)


def split(value: Value, level: Level) -> tuple[Value, Value]:
    """The primal of `value` at `level`, and its tangent or None."""
    if isinstance(value, Dual) and value.level is level:
        return value.inner, value.tangent
    return value, None
