"""The contract that every primitive fulfils."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from oarlock.ir.dispatch import Value, bind, context
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape

RESULT = -1  # stands for the result where operands are named by position


class Spec(NamedTuple):
    """A value's shape and dtype, without its data."""

    shape: Shape
    dtype: DType

    @property
    def device(self) -> str:
        """As for a literal, the other operands decide."""
        return "cpu"


class Outline(NamedTuple):
    """A spec that also says where the value is, for making zeros in its place."""

    shape: Shape
    dtype: DType
    device: str


def outline(value: Value) -> Outline:
    return Outline(value.shape, value.dtype, value.device)


class Primitive:
    """One operation, with all its rules.

    Operands are values and everything else is a hashable keyword parameter. There is one result.
    Rules other than `reference` compute only by binding primitives, so they too can be
    differentiated, batched and compiled. A tangent of None is a zero that costs nothing.

    The rules' signatures are left open here because each primitive names its own operands:

    - `infer(*operands, **params) -> Spec` checks the operands and gives the result's spec.
    - `reference(*arrays, **params)` computes the result with NumPy.
    - `jvp(tangents, out, *operands, **params)` gives the result's tangent.
    - `transpose(i, g, out, *operands, **params)` gives operand i's cotangent, for the operands
      that `transposes` accepts. For the others, the tape transposes what `jvp` does. Complex
      cotangents are transposed, not conjugated.
    - `batch(mapped, *operands, **params)` applies the primitive along a new first axis, which
      the operands flagged in `mapped` have, and the result has too.
    - `shard(out, *operands, **params)` gives the `Factors` that say along which axes the work can
      be split among ranks. Its operands are sharded values, and it must give the same on all.
    """

    registry: ClassVar[dict[str, Primitive]] = {}
    is_view = False  # whether the result shares the first operand's memory
    expand: Any = None  # see `Composite`
    infer: Any
    reference: Any
    jvp: Any
    transpose: Any
    batch: Any
    shard: Any

    def __init__(self, name: str) -> None:
        if Primitive.registry.setdefault(name, self) is not self:
            raise ValueError(f"there is already a primitive named {name}")
        self.name = name

    def __call__(self, *operands: Value, **params: Any) -> Value:
        return bind(self, *operands, **params)

    def __repr__(self) -> str:
        return self.name

    def device(self, operands: Sequence[Value], params: dict[str, Any]) -> str:
        """Where the result is: with an operand that is on a GPU, or else where the operator runs.

        Operands in the host's memory are constants, masks and the like, and are brought there.
        """
        for x in operands:
            if x.device != "cpu":
                return x.device  # type: ignore[no-any-return]
        return "cpu" if self.is_view and operands[0].shape else context.device

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return False

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        """Whose data operand i's derivative needs. Of the rest, the tape keeps only specs."""
        return range(RESULT, count)


class Linear(Primitive):
    """A primitive that is linear in its one operand, and so needs only its transpose."""

    def jvp(self, tangents: Sequence[Value], out: Value, x: Value, **params: Any) -> Value:
        return bind(self, tangents[0], **params)

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return ()


class Discrete(Primitive):
    """A primitive whose result is constant wherever it is differentiable."""

    def jvp(self, tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> None:
        return None


class Composite(Primitive):
    """A function of primitives that has a better derivative than theirs.

    It is one step for derivatives and batching. Beneath those, `expand(*operands, **params)` binds
    its primitives, so it needs no reference, sharding rule or code.
    """

    def __init__(self, name: str) -> None:
        self.name = name  # not registered, since no back end ever meets it
