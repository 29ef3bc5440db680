"""The matrix product."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.primitive import Primitive, Spec
from oarlock.ir.shapes import shapes_agree
from oarlock.primitives.elementwise import add_all, mul
from oarlock.primitives.movement import all_batched, reshape, swapped


class Matmul(Primitive):
    """[..., m, k] times [..., k, n], with equal batch shapes."""

    def infer(self, a: Value, b: Value) -> Spec:
        if len(a.shape) < 2 or not shapes_agree((*a.shape[:-2], a.shape[-1]), b.shape[:-1]):
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        return Spec((*a.shape[:-1], b.shape[-1]), mul.result_dtype(a, b))

    def reference(self, a: Any, b: Any) -> Any:
        if a.dtype in dtypes.HALF:
            return np.matmul(a.astype(np.float32), b.astype(np.float32)).astype(a.dtype)
        return np.matmul(a, b)

    def jvp(self, tangents: Sequence[Value], out: Value, a: Value, b: Value) -> Value:
        da, db = tangents
        return add_all(None if da is None else matmul(da, b), None if db is None else matmul(a, db))

    def transposes(self, i: int, params: dict[str, Any]) -> bool:
        return True

    def reads(self, i: int, count: int, params: dict[str, Any]) -> Sequence[int]:
        return (1 - i,)

    def transpose(self, i: int, g: Value, out: Value, a: Value, b: Value) -> Value:
        return matmul(swapped(a), g) if i else matmul(g, swapped(b))

    def batch(self, mapped: Sequence[bool], a: Value, b: Value) -> Value:
        if len(b.shape) == 2 and not mapped[1]:  # the examples' rows share one matrix
            size, m, k = a.shape
            return reshape(matmul(reshape(a, shape=(size * m, k)), b), shape=(size, m, b.shape[1]))
        return matmul(*all_batched(mapped, (a, b)))


matmul = Matmul("matmul")
