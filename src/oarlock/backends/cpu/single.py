"""Runs one primitive, or one function made of primitives, on large arrays, with generated code.

Every size and stride is a symbol, so the machine code depends only on the primitive, the dtypes
and the pattern of the layout. The schedule also looks at each size's order of magnitude.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.cpu.executable import Executable, generates
from oarlock.ir.dispatch import Params, Value, changed
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Builder, Graph
from oarlock.ir.shapes import Shape, resolved
from oarlock.ir.symbolic import Size
from oarlock.primitives.elementwise import Elementwise


class _Pattern(NamedTuple):
    """`axes` go from the innermost in memory, each with the kind of its stride."""

    dtype: DType
    magnitudes: tuple[int, ...]
    axes: tuple[tuple[int, str], ...]


def run(function: Callable[..., Value], operands: Sequence[Any], params: Params, shape: Any) -> Any:
    """The result, which has `shape`, or None if only the reference can compute it."""
    arrays = [np.asarray(x) for x in operands]
    if not all(x.size and x.flags.aligned for x in arrays):
        return None
    if isinstance(function, Elementwise) and all(
        x.flags.c_contiguous and x.shape in (shape, ()) for x in arrays
    ):
        arrays = [x.reshape(-1) if x.shape else x for x in arrays]
    symbols: list[int] = []
    patterns = tuple(_pattern(x, symbols) for x in arrays)
    executable = _executable(function, tuple(params.items()), patterns)
    return None if executable is None else executable(arrays, symbols)[0].reshape(shape)


def _pattern(x: Any, symbols: list[int]) -> _Pattern:
    """Also adds the sizes, and then the strides that no size explains, to `symbols`."""
    long = [axis for axis, size in enumerate(x.shape) if size != 1]
    symbols += [x.shape[axis] for axis in long]
    axes, dense = [], 1
    for axis in sorted(long, key=lambda axis: abs(x.strides[axis])):
        stride = x.strides[axis] // x.itemsize
        if stride not in (0, dense):
            symbols.append(abs(stride))
        kind = "dense" if stride == dense else "forward" if stride > 0 else "backward"
        axes.append((axis, kind if stride else "repeated"))
        dense = abs(stride) * x.shape[axis] or dense
    magnitudes = tuple(1 if size == 1 else 4 << (size.bit_length() & -4) for size in x.shape)
    return _Pattern(x.dtype, magnitudes, tuple(axes))


@lru_cache(1024)
def _executable(
    function: Callable[..., Value],
    params: tuple[tuple[str, Any], ...],
    patterns: tuple[_Pattern, ...],
) -> Executable | None:
    builder = Builder()
    builder.line, scope = "", builder.scope
    inputs, layouts = [], []
    for dtype, magnitudes, axes in patterns:
        shape = tuple(1 if size == 1 else scope.size("a size", size) for size in magnitudes)
        strides: list[Size] = [0] * len(shape)
        dense: Any = 1
        for axis, kind in axes:
            if kind != "repeated":
                step = dense
                if kind != "dense":
                    step = scope.size("a stride", 2 * scope.estimate(dense))
                strides[axis], dense = -step if kind == "backward" else step, step * shape[axis]
        inputs.append(builder.input(shape, dtype))
        layouts.append(strides)
    with changed(record=builder.record):
        graph = Graph(scope, inputs, [function(*inputs, **dict(params))])
    if not all(generates(node) for node in graph.nodes() if node.primitive):
        return None
    given: list[Shape] = [tuple(map(resolved, strides)) for strides in layouts]
    return Executable(graph, strides=given)
