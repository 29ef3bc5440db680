"""Primitives that make values out of sizes."""

from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.placements import Factors, stacks
from oarlock.ir.primitive import Discrete, Spec
from oarlock.ir.symbolic import Size, Symbolic
from oarlock.primitives.movement import reshaped


class Source(Discrete):
    is_cheap = True

    def batch(self, mapped: Any, **params: Any) -> Value:
        """With no operands, nothing can be mapped."""
        raise AssertionError(f"{self.name} has no operands")

    def shard(self, out: Value, **params: Any) -> Factors:
        return stacks(0, out)


class Iota(Source):
    """0, 1, ... size - 1 as int64."""

    def infer(self, *, size: Size) -> Spec:
        return Spec((size,), dtypes.int64)

    def reference(self, *, size: int) -> Any:
        return np.arange(size, dtype=np.int64)


class Scalar(Source):
    """A symbolic number as a 0-d value."""

    def device(self, operands: Any, params: dict[str, Any]) -> str:
        return "cpu"

    def infer(self, *, value: Any, dtype: DType) -> Spec:
        return Spec((), dtype)

    def reference(self, *, value: Any, dtype: DType) -> Any:
        return np.array(value, dtype)


iota = Iota("iota")
scalar = Scalar("scalar")


def number(value: Any, dtype: DType) -> Value:
    """A Python number, or a symbolic one, as an operand of the given dtype."""
    if isinstance(value, Symbolic):
        return scalar(value=value, dtype=dtype)
    if dtype.itemsize < 8 or dtype == dtypes.complex64:
        magnitude = abs(value)
        if magnitude > 65504 and dtype in dtypes.INEXACT:
            with np.errstate(over="ignore"):
                return np.array(value, dtypes.promote(dtype, dtypes.float64)).astype(dtype)[()]
    return dtype.type(value)


def positions(size: Size, axis: int, ndim: int) -> Value:
    """An `iota` that runs along one of `ndim` axes and broadcasts along the others."""
    return reshaped(iota(size=size), [size if i == axis else 1 for i in range(ndim)])
