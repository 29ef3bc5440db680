"""How a running total takes in the next element.

A part's own product can overflow where the running product, which may already be 0, does not. So
the products of parts are *guarded*: the largest number stands for an overflow and the least for an
underflow, and either lasts until a true zero, infinity or NaN comes, as it would in one thread.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.gpu.code import Code, Variable
from oarlock.ir.dtypes import DType
from oarlock.kernels.ir.loops import neutral


def start(name: str, dtype: DType) -> Any:
    name = name.removeprefix("guarded ")
    return 0 if name == "linear" else neutral(name, dtype)


def combined(code: Code, name: str, total: Variable, operands: Sequence[Variable]) -> Variable:
    if name == "guarded mul":
        return _guarded_product(code, total, operands[0])
    if name == "guarded linear":
        kept = unguarded(code, _guarded_product(code, total, operands[0]))
        return code.apply("add", kept, operands[1])
    if name == "linear":
        return code.apply("add", code.apply("mul", operands[0], total), operands[1])
    return code.apply(name, total, operands[0])


def _limits(code: Code, dtype: DType) -> list[Variable]:
    """0, the marks of underflow and of overflow, and infinity."""
    limits = np.finfo(dtype)
    return [code.literal(x, dtype) for x in (0, limits.smallest_subnormal, limits.max, math.inf)]


def _guarded_product(code: Code, total: Variable, x: Variable) -> Variable:
    zero, least, most, infinity = _limits(code, x.dtype)

    def between(low: Variable, value: Variable, high: Variable) -> Variable:
        return code.apply("and", code.apply("lt", low, value), code.apply("lt", value, high))

    product, sizes = code.apply("mul", total, x), [code.apply("abs", y) for y in (total, x)]
    size = code.apply("minimum", code.apply("maximum", code.apply("abs", product), least), most)
    for own in reversed(sizes):
        size = code.apply("select", between(least, own, most), size, own)
    are_ordinary = code.apply("and", *(between(zero, own, infinity) for own in sizes))
    return code.apply("select", are_ordinary, code.apply("copysign", size, product), product)


def unguarded(code: Code, x: Variable) -> Variable:
    zero, least, most, infinity = _limits(code, x.dtype)
    size = code.apply("abs", x)
    for mark, meaning in (least, zero), (most, infinity):
        x = code.apply(
            "select", code.apply("eq", size, mark), code.apply("copysign", meaning, x), x
        )
    return x
