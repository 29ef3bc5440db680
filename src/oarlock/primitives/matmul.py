"""Matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params, Value
from oarlock.ir.placements import Factors
from oarlock.ir.primitive import Linearity, Primitive, Spec, ZeroSign, is_costly
from oarlock.ir.shapes import Shape, numel, shapes_agree
from oarlock.ir.symbolic import Size
from oarlock.primitives.elementwise import add_all, mul
from oarlock.primitives.movement import all_batched, permute, reshape, swapped


class Bilinear(Primitive):
    """A product of two operands."""

    has_slow_reference = True
    linearity = Linearity.BILINEAR
    zero_sign = ZeroSign.IGNORED

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, b: Value, **axes: int) -> Value:
        da, db = tangents
        return add_all(
            None if da is None else self(da, b, **axes), None if db is None else self(a, db, **axes)
        )

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return (1 - i,)


class Matmul(Bilinear):
    """[..., m, k] times [..., k, n], with equal batch shapes."""

    def steps_per_element(self, operands: Sequence[Value]) -> Size:
        return operands[0].shape[-1]  # type: ignore[no-any-return]

    def is_worth_saving(self, operands: Sequence[Value], params: Params) -> bool:
        return is_costly(self.steps_per_element(operands), self.infer(*operands).shape)

    def infer(self, a: Value, b: Value) -> Spec:
        if len(a.shape) < 2 or not shapes_agree((*a.shape[:-2], a.shape[-1]), b.shape[:-1]):
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        return Spec((*a.shape[:-1], b.shape[-1]), mul.result_dtype(a, b))

    def reference(self, a: Any, b: Any) -> Any:
        if a.dtype in dtypes.HALF:
            return np.matmul(a.astype(np.float32), b.astype(np.float32)).astype(a.dtype)
        return np.matmul(a, b)

    def transpose(self, i: int, g: Value, out: Value, a: Value, b: Value) -> Value:
        return matmul(swapped(a), g) if i else matmul(g, swapped(b))

    def batch(self, mapped: Sequence[bool], a: Value, b: Value) -> Value:
        if len(b.shape) == 2 and not mapped[1]:  # the examples' rows share one matrix
            size, m, k = a.shape
            return reshape(matmul(reshape(a, shape=(size * m, k)), b), shape=(size, m, b.shape[1]))
        return matmul(*all_batched(mapped, (a, b)))

    def shard(self, out: Value, a: Value, b: Value) -> Factors:
        return contract.shard(out, a, b, batch=len(a.shape) - 2, inner=1)


def contracted_shapes(a: Shape, b: Shape, batch: int, inner: int) -> tuple[Shape, ...]:
    """The shapes that a contraction's batch, m, k and n stand for."""
    split = len(a) - inner
    return a[:batch], a[batch:split], a[split:], b[batch + inner :]


class Contract(Bilinear):
    """A `matmul` whose m, k and n are any number of axes each; k is `inner` of them.

    Making one axis of several would copy overlapping windows, and the tape would keep the copy.
    """

    def infer(self, a: Value, b: Value, *, batch: int, inner: int) -> Spec:
        shared, m, k, n = contracted_shapes(a.shape, b.shape, batch, inner)
        if not shapes_agree((*shared, *k), b.shape[: batch + inner]):
            raise ValueError(f"cannot contract {inner} axes of shapes {a.shape} and {b.shape}")
        return Spec((*shared, *m, *n), mul.result_dtype(a, b))

    def reference(self, a: Any, b: Any, *, batch: int, inner: int) -> Any:
        shared, m, k, n = contracted_shapes(a.shape, b.shape, batch, inner)
        a, b = a.reshape(*shared, numel(m), numel(k)), b.reshape(*shared, numel(k), numel(n))
        return matmul.reference(a, b).reshape((*shared, *m, *n))

    def transpose(
        self, i: int, g: Value, out: Value, a: Value, b: Value, *, batch: int, inner: int
    ) -> Value:
        _, m, _, n = contracted_shapes(a.shape, b.shape, batch, inner)
        if i:
            return contract(_exchanged(a, batch, len(m)), g, batch=batch, inner=len(m))
        return contract(g, _exchanged(b, batch, inner), batch=batch, inner=len(n))

    def batch(self, mapped: Sequence[bool], a: Value, b: Value, *, batch: int, inner: int) -> Value:
        if not (batch or mapped[1]):  # the examples' rows share one matrix
            return contract(a, b, batch=0, inner=inner)
        return contract(*all_batched(mapped, (a, b)), batch=batch + 1, inner=inner)

    def shard(self, out: Value, a: Value, b: Value, *, batch: int, inner: int) -> Factors:
        left, split = range(len(a.shape)), len(a.shape) - inner
        n = range(len(left), len(left) + len(b.shape) - batch - inner)
        return Factors([left, [*left[:batch], *left[split:], *n]], [*left[:split], *n])


def _exchanged(x: Value, batch: int, rows: int) -> Value:
    """The transpose of matrices whose rows are that many axes."""
    axes = range(len(x.shape))
    return permute(x, axes=(*axes[:batch], *axes[batch + rows :], *axes[batch : batch + rows]))


matmul = Matmul("matmul")
contract = Contract("contract")
