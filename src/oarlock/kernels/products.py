"""Chooses how each matrix product runs: as a sum of products, a register tile, or by BLAS."""

from oarlock.ir import dtypes
from oarlock.ir.shapes import estimate, numel, same
from oarlock.ir.symbolic import Size, never_negative
from oarlock.kernels.building import LONG, LoopBuilder
from oarlock.kernels.loops import View, whole

_RESIDENT_SHARE = 4  # a matrix that every tile reads may take this fraction of the cache


def product(builder: LoopBuilder, a: View, b: View) -> View:
    """[..., m, k] times [..., k, n]."""
    dtype = a.op.dtype
    if dtype in dtypes.HALF:
        a, b = (builder.converted(view, dtypes.float32) for view in (a, b))
        return builder.converted(product(builder, a, b), dtype)
    *batch, m, k = a.shape
    n, count = b.shape[-1], numel(batch)
    lanes = builder.machine.vector_bytes // dtype.itemsize
    narrow = all(isinstance(size, int) and size < lanes for size in (m, n))
    if dtype not in dtypes.FLOATING or narrow or any(same(size, 1) for size in (m, k, n)):
        return _summed(builder, a, b)
    a, b = builder.reshaped(a, (count, m, k)), builder.reshaped(b, (count, k, n))
    if _runs_transposed(count, m, k, n, lanes):
        result = _tiled(builder, _swapped(b), _swapped(a))
        return _swapped(builder.reshaped(result, (*batch, n, m)))
    return builder.reshaped(_tiled(builder, a, b), (*batch, m, n))


def _swapped(view: View) -> View:
    rank = len(view.shape)
    return view.arranged([*range(rank - 2), rank - 1, rank - 2])


def _summed(builder: LoopBuilder, a: View, b: View) -> View:
    rank = len(a.shape)
    batch, shape = range(rank - 2), (*a.shape, b.shape[-1])
    a = a.arranged([*batch, rank - 2, rank - 1, None], shape)
    b = b.arranged([*batch, None, rank - 2, rank - 1], shape)
    return builder.reduce(builder.map("mul", a.op.dtype, a, b), "add", (rank - 1,))


def _length(size: Size) -> int:
    """For choosing the axis to divide: one that varies between calls counts as long."""
    return size if isinstance(size, int) else max(estimate(size), 4 * LONG)


def _runs_transposed(count: Size, m: Size, k: Size, n: Size, lanes: int) -> bool:
    """Vectors run along n and threads along m, unless another axis is the long one."""
    rows, inner, columns = map(_length, (m, k, n))
    if same(count, 1) and max(rows, columns) >= max(inner, LONG):
        return columns > 4 * rows
    return columns < lanes <= rows


def _tiled(builder: LoopBuilder, a: View, b: View) -> View:
    count, m, k = a.shape
    n, dtype = b.shape[-1], a.op.dtype
    sizes = {"b": count, "m": m, "k": k, "n": n}

    def resident(rows: Size, columns: Size) -> bool:
        size = rows * columns * dtype.itemsize
        return isinstance(size, int) and size <= builder.machine.cache_bytes // _RESIDENT_SHARE

    if not same(count, 1):
        axes, generated = "bmkn", isinstance(m, int) and resident(k, n)
    elif _length(k) >= max(LONG, 2 * _length(m), 2 * _length(n)) and resident(m, n):
        axes, generated = "kmn", True
    else:
        axes, generated = "mkn", resident(k, n)
    if generated:
        a = a if a.is_plain() else _stored(builder, a, transposed=axes == "kmn")
        b = b if b.is_plain() and same(b.strides[2], 1) else builder.dense(b)
    else:
        a, b = (view if _suits_blas(view) else builder.dense(view) for view in (a, b))

    shape, domain = (count, m, n), tuple(sizes[axis] for axis in axes)

    def spread(view: View, own: str) -> View:
        return view.arranged([own.index(axis) if axis in own else None for axis in axes], domain)

    private = axes == "kmn"
    stored = builder.private_shape(shape) if private else shape[axes == "mkn" :]
    op = builder.op(
        "product",
        axes,
        dtype,
        stored,
        domain,
        [spread(a, "bmk"), spread(b, "bkn")],
        target=spread(builder.place(shape), "bmn"),
        detail="generated" if generated else "blas",
        private=private,
    )
    return builder.combined(op, shape, "add") if private else whole(op, shape)


def _stored(builder: LoopBuilder, view: View, *, transposed: bool) -> View:
    return _swapped(builder.dense(_swapped(view))) if transposed else builder.dense(view)


def _suits_blas(view: View) -> bool:
    return view.is_plain() and any(
        same(view.strides[inner], 1) and never_negative(view.strides[outer] - view.shape[inner])
        for outer, inner in ((1, 2), (2, 1))
    )
