"""Chooses how a CPU multiplies matrices: as a sum of products, a generated GEMM, or by BLAS."""

from oarlock.ir import dtypes
from oarlock.ir.shapes import Shape, estimate, numel, same
from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.accumulators import combined, per_chunk_shape
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.loops import Map, Matmul, View, dense_strides, unsqueezed_axes, whole
from oarlock.kernels.ir.rows import MANY_ROWS
from oarlock.kernels.lowering.building import LoopBuilder
from oarlock.kernels.lowering.contractions import suits_blas, summed, swapped

_RESIDENT_SHARE = 4  # a matrix that every tile reads may take this fraction of the cache
_THIN = 128  # with a side this short, it may be larger
_FEW_ROWS = 64


def matmul(builder: LoopBuilder, machine: Machine, workers: Size, a: View, b: View) -> View:
    """[..., m, k] times [..., k, n]."""
    dtype = a.op.dtype
    if dtype in dtypes.HALF:
        a, b = (builder.converted(view, dtypes.float32) for view in (a, b))
        return builder.converted(matmul(builder, machine, workers, a, b), dtype)
    *batch, m, k = a.shape
    n, count = b.shape[-1], numel(batch)
    lanes = machine.vector_bytes // dtype.itemsize
    narrow = all(isinstance(size, int) and size < lanes for size in (m, n))
    if dtype not in dtypes.FLOATING or narrow or any(same(size, 1) for size in (m, k, n)):
        return summed(builder, a, b, len(batch), 1)
    a, b = builder.reshaped(a, (count, m, k)), builder.reshaped(b, (count, k, n))
    if _runs_transposed(count, m, k, n, lanes):
        result = _tiled(builder, machine, workers, swapped(b), swapped(a))
        return swapped(builder.reshaped(result, (*batch, n, m)))
    return builder.reshaped(_tiled(builder, machine, workers, a, b), (*batch, m, n))


def _length(size: Size) -> int:
    """For choosing the axis to divide: one that varies between calls counts as long."""
    return size if isinstance(size, int) else max(estimate(size), 4 * MANY_ROWS)


def _runs_transposed(count: Size, m: Size, k: Size, n: Size, lanes: int) -> bool:
    """Vectors run along n and threads along m, unless another axis is the long one."""
    rows, inner, columns = map(_length, (m, k, n))
    if same(count, 1) and max(rows, columns) >= max(inner, MANY_ROWS):
        # With few terms, the time goes to writing the result, which is read by its rows.
        return columns > 4 * rows and (inner >= lanes or rows < _FEW_ROWS)
    return columns < lanes <= rows


def _tiled(builder: LoopBuilder, machine: Machine, workers: Size, a: View, b: View) -> View:
    count, m, k = a.shape
    n, dtype = b.shape[-1], a.op.dtype

    def resident(rows: Size, columns: Size) -> bool:
        size = rows * columns * dtype.itemsize
        if not isinstance(size, int):
            return False
        # BLAS wants tiles of many rows, and so would send the wide side's through memory.
        is_thin = min(rows, columns) <= _THIN and same(count, 1)
        return size <= (
            2 * machine.cache_bytes if is_thin else machine.cache_bytes // _RESIDENT_SHARE
        )

    # A convolution's weight gradient reads the windows in place, which repays fewer terms.
    sides_of_sum = (m, n) if a.is_dense() or _uncopied(a) is None else (n,)
    if not same(count, 1):
        axes, generated = "bmkn", isinstance(m, int) and resident(k, n)
    elif _length(k) >= max(MANY_ROWS, *(2 * _length(x) for x in sides_of_sum)) and resident(m, n):
        axes, generated = "kmn", True
    else:
        axes, generated = "mkn", resident(k, n)
    if generated:
        a = a if a.is_plain() else _stored(builder, a, transposed=axes == "kmn")
        b = b if b.is_plain() and same(b.strides[2], 1) else builder.dense(b)
    else:
        a, b = (view if suits_blas(view) else builder.dense(view) for view in (a, b))

    sides: dict[str, Shape] = {"b": (count,), "m": (m,), "k": (k,), "n": (n,)}
    source = _uncopied(a) if generated and axes != "bmkn" else None
    if source is not None:
        a, sides["m"], sides["k"] = source
    shape, domain = (count, m, n), tuple(size for axis in axes for size in sides[axis])

    def spread(view: View, own: str) -> View:
        steps = [
            (own.index(axis) if axis in own else None, step)
            for axis in axes
            for step in dense_strides(sides[axis])
        ]
        return view.restrided(domain, steps)

    if source is None:
        a = spread(a, "bmk")
    else:
        rows, inner = range(len(sides["m"])), range(len(sides["m"]), len(a.shape))
        a = a.arranged([*inner, *rows, None] if axes == "kmn" else [*rows, *inner, None], domain)
    per_chunk = axes == "kmn"
    op = Matmul(
        axes="".join(axis * len(sides[axis]) for axis in axes),
        by_library=not generated,
        dtype=dtype,
        shape=per_chunk_shape(workers, shape) if per_chunk else shape[axes == "mkn" :],
        domain=domain,
        operands=(a, spread(b, "bkn")),
        target=spread(builder.place(shape), "bmn"),
        per_chunk=per_chunk,
    )
    op = builder.add(op)
    return combined(builder, op, shape, "add", dtype) if per_chunk else whole(op, shape)


def _uncopied(matrix: View) -> tuple[View, Shape, Shape] | None:
    """What `matrix` is a copy of, if the copy repeats elements, and the shapes of its two sides."""
    op = matrix.op
    if not (isinstance(op, Map) and op.function == "copy" and op.operands[0].is_plain()):
        return None
    (source,), transposed = op.operands, not matrix.is_dense()
    stored = swapped(matrix) if transposed else matrix
    if not stored.is_dense() or op.likely_bytes <= source.op.likely_bytes:
        return None
    axes = unsqueezed_axes(source.shape)
    for split in range(1, len(axes)):
        if same(numel(source.shape[axis] for axis in axes[:split]), stored.shape[1]):
            first, second = source.runs(axes[:split]), source.runs(axes[split:])
            m, k = (second, first) if transposed else (first, second)
            lengths, loops = zip(*m, *k)
            return source.arranged(loops, lengths), lengths[: len(m)], lengths[len(m) :]
    return None


def _stored(builder: LoopBuilder, view: View, *, transposed: bool) -> View:
    return swapped(builder.dense(swapped(view))) if transposed else builder.dense(view)
