"""The contract that every primitive fulfils, and `bind`, the one point where one is applied.

`bind` hands a call to the innermost transformation among the operands, which peels its own
wrappers and binds again. What is left is recorded, or run by the back end.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from oarlock.ir.dispatch import BASE_LEVEL, Params, Value, Wrapped, context
from oarlock.ir.dtypes import DType
from oarlock.ir.placements import Factors
from oarlock.ir.shapes import Shape, numel
from oarlock.ir.symbolic import Size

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


BUNDLE = Spec((), np.dtype(object))  # of a node whose value is a tuple of results


def is_costly(terms: Size, shape: Shape) -> bool:
    """Whether sums of that many terms, in that shape, take longer to make again than to keep."""
    count = numel(shape)
    return not isinstance(terms, int) or terms > 48 or (isinstance(count, int) and count < 1 << 16)


class Linearity(Enum):
    """How a result depends on the floating operands. Masks and indices count as parameters."""

    NONE = auto()
    ADDITIVE = auto()  # each element is a sum of theirs, with signs
    BILINEAR = auto()  # each is a sum of products of one element of each of two


class ZeroSign(Enum):
    """What becomes of the difference between a real operand's 0 and -0."""

    MATTERS = auto()  # as in `1 / x`
    PASSES = auto()  # only the signs of the result's own zeros can differ
    IGNORED = auto()  # as in `exp(x)`


class Primitive:
    """One operation, with all its rules and traits.

    Operands are values and everything else is a hashable keyword parameter. Rules other than
    `reference` compute only by binding primitives, so they too can be differentiated, batched and
    compiled. A tangent of None is a zero that costs nothing. Each primitive names its own operands
    and parameters, where the signatures here end in `*operands, **params`.
    """

    registry: ClassVar[dict[str, Primitive]] = {}

    is_view = False  # the result shares the first operand's memory
    is_cheap = False  # a backward pass makes the result again, and does not save it
    is_collective = False  # every rank must run it, in the same order
    is_composite = False  # see `Composite`
    has_bodies = False  # see `Nesting`
    is_structural = False  # see `Structural`
    has_slow_reference = False  # a large eager call is faster with generated code
    linearity = Linearity.NONE
    zero_sign = ZeroSign.MATTERS

    def __init__(self, name: str) -> None:
        if Primitive.registry.setdefault(name, self) is not self:
            raise ValueError(f"there is already a primitive named {name}")
        self.name = name

    def __call__(self, *operands: Value, **params: Any) -> Value:
        return bind(self, *operands, **params)

    def __repr__(self) -> str:
        return self.name

    def infer(self, *operands: Any, **params: Any) -> Spec:
        """Check the operands, and give the result's spec."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def reference(self, *arrays: Any, **params: Any) -> Any:
        """The result, computed with NumPy."""
        raise NotImplementedError(f"{self.name} has no reference")

    def jvp(self, tangents: Sequence[Value], out: Value, /, *operands: Any, **params: Any) -> Value:
        """The result's tangent."""
        raise NotImplementedError(f"{self.name} has no derivative")

    def transposes(self, i: int, params: Params) -> bool:
        """Whether `transpose` serves operand i. If not, the tape transposes what `jvp` does."""
        return False

    def transpose(self, i: int, g: Value, out: Value, /, *operands: Any, **params: Any) -> Value:
        """Operand i's cotangent. Complex cotangents are transposed, not conjugated."""
        raise NotImplementedError(f"{self.name} has no transpose")

    def reads(self, i: int, count: int, params: Params) -> Sequence[int]:
        """Whose data operand i's derivative needs. Of the rest, the tape keeps only specs."""
        return range(RESULT, count)

    def batch(self, mapped: Sequence[bool], /, *operands: Any, **params: Any) -> Value:
        """The primitive along a new first axis, which the `mapped` operands and the result have."""
        raise NotImplementedError(f"{self.name} has no batching rule")

    def shard(self, out: Value, /, *operands: Any, **params: Any) -> Factors:
        """Along which axes ranks can share the work. It must give the same on all of them."""
        raise NotImplementedError(f"{self.name} has no sharding rule")

    def device(self, operands: Sequence[Value], params: Params) -> str:
        """Where the result is: with an operand that is on a GPU, or else where the operator runs.

        Operands in the host's memory are constants, masks and the like, and are brought there.
        """
        for x in operands:
            if x.device != "cpu":
                return x.device  # type: ignore[no-any-return]
        return "cpu" if self.is_view and operands[0].shape else context.device

    def is_worth_saving(self, operands: Sequence[Value], params: Params) -> bool:
        """Whether a compiled function keeps the result as a residual for its backward pass."""
        return not (self.is_view or self.is_cheap)

    def steps_per_element(self, operands: Sequence[Value]) -> Size:
        """The multiply-adds that go into one element of the result."""
        return 0


Handler: TypeAlias = Callable[[Primitive, Sequence[Value], Params], Value]


def _by_reference(primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
    return primitive.reference(*operands, **params)


_backend: Handler = _by_reference


def use_backend(run: Handler) -> Handler:
    """Have `run` apply the primitives that nothing records, in every thread. Returns the last."""
    global _backend
    last, _backend = _backend, run
    return last


def bind(primitive: Primitive, *operands: Value, **params: Any) -> Value:
    """Apply a primitive. One with several results gives a tuple."""
    top = None
    for x in operands:
        if type(x) is not ndarray and isinstance(x, Wrapped):
            if x.level.finished:
                return bind(primitive, *[x.leftover() if y is x else y for y in operands], **params)
            if top is None or x.level > top.level:
                top = x
    if primitive.is_composite and (top is None or top.level < BASE_LEVEL):
        return primitive.lowered(operands, params)  # type: ignore[attr-defined]
    if top is not None:
        return top.handle(primitive, operands, params)
    return (context.record or _backend)(primitive, operands, params)


class Several(Primitive):
    """A primitive with several results, which `bind` gives as a tuple.

    Its rules take and give tuples where others have one result, and a tangent in one may be None.
    Reverse mode transposes `jvp`, and saves every operand and result.
    """

    def infer_each(self, *operands: Any, **params: Any) -> tuple[Spec, ...]:
        """Check the operands, and give each result's spec."""
        raise NotImplementedError(f"{self.name} has no shape rule")

    def infer(self, *operands: Any, **params: Any) -> Spec:
        self.infer_each(*operands, **params)
        return BUNDLE


class Structural(Primitive):
    """A part of a graph's own structure, such as a call. No back end has code for one."""

    is_structural = True

    def evaluate(self, run: Handler, operands: Sequence[Value], params: Params) -> Value:
        """The result, where `run` applies any other primitives that it takes."""
        raise NotImplementedError


class Marker(Structural):
    """Gives operands back, and matters only to derivatives. Inlining drops it."""


class Nesting(Several, Structural):
    """A loop or a branch, whose parameter `bodies` has graphs.

    Its rules give results and what follows them together, since one loop computes both.
    """

    has_bodies = True

    def push_forward(
        self, tangents: Sequence[Value], operands: Sequence[Value], params: Params
    ) -> Sequence[tuple[Value, Value]]:
        """Each result, with its tangent or None."""
        raise NotImplementedError

    def mapped_over(
        self, mapped: Sequence[bool], operands: Sequence[Value], params: Params
    ) -> Sequence[tuple[Value, bool]]:
        """Each result, and whether it has the first axis that the `mapped` operands have."""
        raise NotImplementedError

    def for_tape(self, params: Params) -> tuple[Params, Sequence[int]]:
        """The parameters to record it with, which may add results, and the results to save."""
        return params, ()

    def pull_back(
        self,
        g: Sequence[Value],
        out: Sequence[Value],
        operands: Sequence[Value],
        wanted: Sequence[bool],
        params: Params,
    ) -> Sequence[Value]:
        """A cotangent or None for each operand, given the parameters of `for_tape`."""
        raise NotImplementedError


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
