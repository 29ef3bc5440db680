"""Makes the graph of one eager call, in which every size and stride is a symbol.

Generated code then depends only on the function, the dtypes and the pattern of the layout. The
schedule also looks at each size's order of magnitude.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.ir.calls import inlined
from oarlock.ir.dispatch import Params, Value, changed
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Builder, Graph
from oarlock.ir.shapes import Shape, resolved
from oarlock.ir.symbolic import Size

_SIZE_PARAMETERS = ("shape", "size", "start")


class _Operand(NamedTuple):
    """`axes` go from the innermost in memory, each with the kind of its stride."""

    dtype: DType
    device: str
    magnitudes: tuple[int, ...]
    axes: tuple[tuple[int, str], ...]


class Pattern(NamedTuple):
    function: Callable[..., Value]  # a primitive, or a function that binds them
    operands: tuple[_Operand, ...]
    params: tuple[tuple[str, Any], ...]


def flattened(arrays: Sequence[Any], reshape: Callable[[Any, tuple[int]], Any]) -> Sequence[Any]:
    """An elementwise function's operands, as vectors if possible, so that calls share a kernel."""
    shaped = [x for x in arrays if x.shape]
    if all(x.flags.c_contiguous and x.shape == shaped[0].shape for x in shaped):
        return [reshape(x, (x.size,)) if x.shape else x for x in arrays]
    return arrays


def pattern_of(
    function: Callable[..., Value], arrays: Sequence[Any], params: Params, closely: bool = False
) -> tuple[Pattern, list[int]]:
    """The pattern of a call, and the values of its symbols. `closely` tells more sizes apart."""
    symbols: list[int] = []
    operands = tuple(_operand(x, symbols, closely) for x in arrays)
    named = _with_sizes(params.items(), lambda size: _magnitude(size, symbols, closely))
    return Pattern(function, operands, tuple(named.items())), symbols


def _with_sizes(params: Any, change: Callable[[int], Size]) -> Params:
    def changed_sizes(value: Any) -> Any:
        return tuple(map(change, value)) if isinstance(value, tuple) else change(value)

    return {name: changed_sizes(x) if name in _SIZE_PARAMETERS else x for name, x in params}


def _magnitude(size: int, symbols: list[int], closely: bool) -> int:
    """A number that is at least half of `size`. All sizes but 0 and 1 are added to `symbols`."""
    if size < 2:
        return size
    symbols.append(size)
    return 1 << size.bit_length() if closely else 4 << (size.bit_length() & -4)


def _operand(x: Any, symbols: list[int], closely: bool) -> _Operand:
    """Also adds the sizes, and then the strides that no size explains, to `symbols`."""
    magnitudes = tuple(_magnitude(size, symbols, closely) for size in x.shape)
    long = [axis for axis, size in enumerate(x.shape) if size > 1 and x.size]
    axes, dense = [], 1
    for axis in sorted(long, key=lambda axis: abs(x.strides[axis])):
        stride = x.strides[axis] // x.itemsize
        if stride not in (0, dense):
            symbols.append(abs(stride))
        kind = "dense" if stride == dense else "forward" if stride > 0 else "backward"
        axes.append((axis, kind if stride else "repeated"))
        dense = abs(stride) * x.shape[axis] or dense
    return _Operand(x.dtype, x.device, magnitudes, tuple(axes))


def graph_of(pattern: Pattern, device: str) -> tuple[Graph, list[Shape]]:
    """The graph, and the strides of its inputs."""
    builder = Builder()
    builder.line, scope = "", builder.scope

    def symbol(magnitude: int) -> Size:
        return magnitude if magnitude < 2 else scope.size("a size", magnitude)

    inputs, layouts = [], []
    for dtype, place, magnitudes, axes in pattern.operands:
        shape = tuple(map(symbol, magnitudes))
        strides: list[Size] = [0] * len(shape)
        dense: Any = 1
        for axis, kind in axes:
            if kind != "repeated":
                step = dense
                if kind != "dense":
                    step = scope.size("a stride", 2 * scope.estimate(dense))
                strides[axis], dense = -step if kind == "backward" else step, step * shape[axis]
        inputs.append(builder.input(shape, dtype, place))
        layouts.append(strides)
    with changed(record=builder.record, device=device):
        results = pattern.function(*inputs, **_with_sizes(pattern.params, symbol))
    graph = inlined(Graph(scope, inputs, results if isinstance(results, tuple) else [results]))
    return graph, [tuple(map(resolved, strides)) for strides in layouts]
