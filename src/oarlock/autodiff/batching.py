"""Batching: values that stand for one example and hold all of them along a first axis."""

from collections.abc import Sequence
from typing import Any

from oarlock.ir.dispatch import Level, Params, Value, Wrapped
from oarlock.ir.primitive import Nesting, Primitive
from oarlock.ir.shapes import Shape
from oarlock.primitives.creation import iota


class Batched(Wrapped):
    __slots__ = ()

    def __init__(self, inner: Value, level: Level) -> None:
        self.inner = inner
        self.level = level

    @property
    def shape(self) -> Shape:
        return self.inner.shape[1:]  # type: ignore[no-any-return]

    def around(self, inner: Value) -> Value:
        return Batched(inner, self.level)

    def handle(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
        mapped = [isinstance(x, Batched) and x.level is self.level for x in operands]
        inners = [x.inner if is_mapped else x for x, is_mapped in zip(operands, mapped)]
        if isinstance(primitive, Nesting):
            results = primitive.mapped_over(mapped, inners, params)
            return tuple(self.around(y) if is_mapped else y for y, is_mapped in results)
        out = primitive.batch(mapped, *inners, **params)
        return tuple(map(self.around, out)) if type(out) is tuple else Batched(out, self.level)

    def after_write(self, old: Wrapped | None, new: Wrapped | None) -> Wrapped | None:
        if old is None:
            raise RuntimeError(
                "under vmap, cannot write each example's own values into one tensor that all "
                "share; make it with zeros_like(example) or example.new_zeros(shape)"
            )
        return new

    def leftover(self) -> Value:
        raise RuntimeError("a tensor from inside vmap was used after it; return it instead")


def example_number(level: Any) -> Value:
    """Each example's position in its batch. A loop's body gets it from outside."""
    if hasattr(level, "example"):
        return level.example()
    return Batched(iota(size=level.batch_size), level)
