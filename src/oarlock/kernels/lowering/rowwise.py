"""Lowers sorting, searching, factorizations and transforms for a CPU, each to one `Rowwise` op.

Their leading axes become rows, so they join regions as any other op does.

    v0: [n, 4, 3, 3] = tanh(x)             %1 = Map tanh(x[r, d, i, j])
    v1: [n, 4] = det(v0)            ->     %2 = Rowwise det(%1[4r + d]) for 4n rows

A complex value is a real view with one more axis, of its two parts.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Node, pick
from oarlock.ir.shapes import Shape, estimate, numel, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.ir.kernel import SHORT_SORT
from oarlock.kernels.ir.loops import Rowwise, View, Workspace, whole
from oarlock.kernels.lowering.building import LoopBuilder
from oarlock.primitives.conversion import complex_, imag, real
from oarlock.primitives.factorizations import cholesky
from oarlock.primitives.fourier import fft, irfft, rfft
from oarlock.primitives.matrices import cofactors, det, slogdet, solve
from oarlock.primitives.movement import broadcast
from oarlock.primitives.searching import argsort, nonzero, searchsorted

_SMALL_MATRIX = 32  # rows; a vector of such matrices stays in a core's own cache
_FEW_MATRICES, _FEW_ELEMENTS = 4, 256  # fewer matrices with more elements leave lanes idle


class Lowering(Protocol):
    loops: LoopBuilder

    def check(self, name: str) -> int:
        """The number by which a kernel reports that the primitive `name` has failed."""


def has_rule(node: Node) -> bool:
    primitive, operands = node.primitive, node.operands
    if primitive is pick:
        return has_rule(operands[0])
    if primitive in (real, imag, complex_, broadcast, rfft, irfft):
        return True
    if primitive is fft:
        return len(node.params["axes"]) == 1
    if primitive is cofactors and len(operands) > 1:
        return False
    return primitive in RULES and operands[0].dtype not in dtypes.COMPLEX


def _rows(loops: LoopBuilder, view: View, *shape: Size) -> View:
    """`view` in that shape, and in memory."""
    view = loops.reshaped(view, shape)
    return view if view.is_plain() else loops.dense(view)


def _routine(
    loops: LoopBuilder,
    name: str,
    operands: Sequence[View],
    dtype: DType,
    row: Shape,
    cycles: Size,
    words: Size = 0,
    **rest: Any,
) -> View:
    """Each row of the result has the shape `row`, takes about `cycles`, and needs `words` more."""
    count = operands[0].shape[0]
    if not same(words, 0):
        workspace = Workspace(dtype=dtypes.int64, shape=(count, words), domain=(count,))
        operands = *operands, whole(loops.add(workspace, shared=False))
    op = Rowwise(
        routine=name,
        dtype=dtype,
        shape=(count, *row),
        domain=(count, cycles),
        operands=tuple(operands),
        target=loops.place((count, *row)),
        **rest,
    )
    return whole(loops.add(op))


def _argsort(lowering: Lowering, shape: Shape, x: View) -> View:
    loops, n = lowering.loops, shape[-1]
    words = 0 if isinstance(n, int) and n <= SHORT_SORT else 4 * n
    rows = _rows(loops, x, numel(shape[:-1]), n)
    return whole(_routine(loops, "argsort", [rows], dtypes.int64, (n,), 30 * n, words).op, shape)


def _nonzero(lowering: Lowering, shape: Shape, mask: View, *, size: Size) -> View:
    """Each position is written and then kept or not, so a row has room for one more."""
    loops, n = lowering.loops, mask.shape[-1]
    rows = _rows(loops, mask, numel(shape[:-1]), n)
    found = _routine(loops, "nonzero", [rows], dtypes.int64, (shape[-1] + 1,), 2 * n)
    return loops.reshaped(found.sliced(1, 0, shape[-1], 1), shape)


def _search(lowering: Lowering, shape: Shape, table: View, values: View, *, right: bool) -> View:
    loops, count, m, n = lowering.loops, numel(shape[:-1]), shape[-1], table.shape[-1]
    table = _rows(loops, table, count, n)
    if same(count, 1):  # threads can still share the values
        count, m, table = m, 1, table.broadcast((m, n))
    operands, side = [table, _rows(loops, values, count, m)], "right" if right else "left"
    return whole(_routine(loops, f"search {side}", operands, dtypes.int64, (m,), 30 * m).op, shape)


def _of_matrices(
    lowering: Lowering, name: str, views: Sequence[View], row: Shape, *functions: str, **rest: Any
) -> View:
    """A routine on a stack of square matrices, and perhaps one of right-hand sides."""
    loops, (*batch, n, _) = lowering.loops, views[0].shape
    count, m = numel(batch), sum(view.shape[-1] for view in views[1:])
    operands = [_rows(loops, view, count, *view.shape[-2:]) for view in views]
    is_idle = estimate(count) < _FEW_MATRICES and estimate(n * (n + m)) > _FEW_ELEMENTS
    rest["across_rows"] = isinstance(n, int) and n <= _SMALL_MATRIX and not is_idle
    cycles, words = n * (n + m) * (n // 8 + 3), n * (n + m + 3) + 1
    dtype = views[0].op.dtype
    return _routine(loops, name, operands, dtype, row, cycles, words, functions=functions, **rest)


def _solve(lowering: Lowering, shape: Shape, a: View, b: View, *, part: str) -> View:
    rows = len(shape) - 2
    if part == "upper":
        a, b = a.flipped(rows).flipped(rows + 1), b.flipped(rows)
        return _solve(lowering, shape, a, b, part="lower").flipped(rows)
    if part == "lower":
        x = _of_matrices(lowering, "substitute", [a, b], shape[-2:], "dtrsm")
    else:
        check = lowering.check("solve")
        x = _of_matrices(lowering, "solve", [a, b], shape[-2:], "dgetrf", "dgetrs", check=check)
    return whole(x.op, shape)


def _cholesky(lowering: Lowering, shape: Shape, a: View) -> View:
    check = lowering.check("cholesky")
    return whole(
        _of_matrices(lowering, "cholesky", [a], shape[-2:], "dpotrf", check=check).op, shape
    )


def _det(lowering: Lowering, shape: Shape, a: View) -> View:
    return whole(_of_matrices(lowering, "det", [a], (1,), "dgetrf").op, shape)


def _cofactors(lowering: Lowering, shape: Shape, a: View) -> View:
    return whole(_of_matrices(lowering, "cofactors", [a], shape[-2:], "dgetrf").op, shape)


def _slogdet(lowering: Lowering, _: Shape, a: View) -> View:
    """Its results lie along a last axis."""
    return whole(_of_matrices(lowering, "slogdet", [a], (2,), "dgetrf").op, (*a.shape[:-2], 2))


def _last_axis_at(view: View, index: int) -> View:
    last = len(view.shape) - 1
    return view.sliced(last, index, 1, 1).arranged(range(last))


def _complex(lowering: Lowering, shape: Shape, *parts: View) -> View:
    loops = lowering.loops
    writes = [
        loops.part(part.broadcast(shape[:-1]), _last_axis_at(loops.place(shape), i))
        for i, part in enumerate(parts)
    ]
    return loops.join(writes, shape)


def _transform(lowering: Lowering, name: str, shape: Shape, x: View, axis: int) -> View:
    """The routine sees [rows, points, signals of a row, parts]."""
    loops, dtype = lowering.loops, x.op.dtype
    given, made = 2 - (name == "rfft"), 2 - (name == "irfft")
    count, signals = numel(shape[:axis]), numel(shape[axis + 1 : len(shape) + 1 - made])
    x = _rows(loops, x, count, x.shape[axis], signals, given)
    if given == 2 and not same(x.strides[3], 1):
        x = loops.dense(x)
    turns = same(count, 1) and not same(signals, 1)  # so that threads can share the signals
    if turns:
        x, signals = x.arranged([2, 1, 0, 3]), 1
    loop_names = ["rfft_n_even", "rfft_n_odd"] if name == "rfft" else [name]
    functions = tuple(
        f"pocketfft {loop} {dtype}{end}" for loop in loop_names for end in ("", " data")
    )
    row, cycles = (shape[axis], signals, made), 12 * shape[axis] * signals
    y = _routine(
        loops, name, [x], dtype, row, cycles, functions=functions, check=lowering.check("fft")
    )
    return loops.reshaped(y.arranged([2, 1, 0, 3]) if turns else y, shape)


def _fft(lowering: Lowering, shape: Shape, x: View, *, axes: tuple[int], inverse: bool) -> View:
    return _transform(lowering, "ifft" if inverse else "fft", shape, x, *axes)


RULES: dict[Any, Callable[..., View]] = {
    argsort: _argsort,
    nonzero: _nonzero,
    searchsorted: _search,
    solve: _solve,
    cholesky: _cholesky,
    det: _det,
    cofactors: _cofactors,
    slogdet: _slogdet,
    pick: lambda _, __, results, index: _last_axis_at(results, index),
    real: lambda _, __, x: _last_axis_at(x, 0),
    imag: lambda _, __, x: _last_axis_at(x, 1),
    complex_: _complex,
    fft: _fft,
    rfft: lambda lowering, shape, x, axis: _transform(lowering, "rfft", shape, x, axis),
    irfft: lambda lowering, shape, x, axis, size: _transform(lowering, "irfft", shape, x, axis),
}
