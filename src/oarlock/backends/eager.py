"""Runs each primitive as it is bound: with NumPy if it is small, and else with generated code."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, cast

from numpy import ndarray

from oarlock.backends import numpy
from oarlock.backends.gpu.devices import opened
from oarlock.ir.dispatch import Params, Value, context
from oarlock.ir.graph import Node, escaped
from oarlock.ir.primitive import Primitive, Structural
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import transfer

LARGE = 1 << 16  # elements


def interprets() -> bool:
    return os.environ.get("OARLOCK_INTERPRET", "0") not in ("", "0")


def run(primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
    if primitive.is_structural:
        return cast(Structural, primitive).evaluate(run, operands, params)
    most = 1  # no result is larger than the product of its operands' sizes
    for x in operands:
        if type(x) is Node:
            raise escaped(x)
        most *= x.size
    if opened and (
        (device := primitive.device(operands, params)) != "cpu" or primitive is transfer
    ):
        return _on_gpu(primitive, operands, params, device)
    if most >= LARGE and primitive.has_slow_reference and not primitive.is_view:
        result = _generated(primitive, operands, params)
        if result is not None:
            return result
    return numpy.run(primitive, operands, params)


def _on_gpu(primitive: Primitive, operands: Sequence[Any], params: Params, device: str) -> Any:
    from oarlock.backends.gpu import eager  # late: most programs have no use for it

    return eager.run(primitive, operands, params, device, interprets())


def _generated(primitive: Primitive, operands: Sequence[Any], params: Params) -> Any:
    if isinstance(primitive, Elementwise):
        first = operands[0]
        if first.size < LARGE and all(x.shape in (first.shape, ()) for x in operands):
            return None
    shape: Any = primitive.infer(*operands, **params).shape
    read = operands[1:] if primitive is gather else operands
    if max(math.prod(shape), *(x.size for x in read)) < LARGE or interprets():
        return None
    from oarlock.backends.cpu import single  # late: LLVM is a slow import

    return single.run(primitive, operands, params, shape)


def fused(function: Callable[..., Value], *operands: Value, **params: Any) -> Value:
    """An elementwise function made of primitives, in one pass over large arrays of one shape."""
    are_arrays = context.record is None and all(type(x) is ndarray for x in operands)
    if are_arrays and (first := operands[0]).size >= LARGE and not interprets():
        from oarlock.backends.cpu import single  # late: LLVM is a slow import

        if (result := single.run(function, operands, params, first.shape)) is not None:
            return result
    return function(*operands, **params)
