"""The forms of a product that every device shares: as matrices, or as a sum of products."""

from oarlock.ir import dtypes
from oarlock.ir.shapes import Shape, estimate, numel, same
from oarlock.ir.symbolic import never_negative
from oarlock.kernels.ir.loops import View
from oarlock.kernels.lowering.building import LoopBuilder
from oarlock.primitives.matmul import contracted_shapes


def contraction(builder: LoopBuilder, a: View, b: View, batch: int, inner: int) -> View:
    """A product whose m, k and n are several axes each."""
    shared, m, k, n = contracted_shapes(a.shape, b.shape, batch, inner)
    if a.op.dtype not in dtypes.HALF and any(same(numel(side), 1) for side in (m, k, n)):
        return summed(builder, a, b, batch, inner)
    a, b = _matrices(builder, a, shared, m, k), _matrices(builder, b, shared, k, n)
    return builder.reshaped(builder.product(a, b), (*shared, *m, *n))


def _matrices(builder: LoopBuilder, view: View, batch: Shape, rows: Shape, columns: Shape) -> View:
    """One axis for the rows and one for the columns. A copy keeps the innermost side innermost."""
    axes, split = range(len(view.shape)), len(batch) + len(rows)
    own = [axis for axis in axes[len(batch) :] if view.varies(axis)]
    if min(own, key=lambda axis: abs(estimate(view.strides[axis])), default=split) >= split:
        return builder.reshaped(view, (*batch, numel(rows), numel(columns)))
    view = view.arranged([*axes[: len(batch)], *axes[split:], *axes[len(batch) : split]])
    return swapped(builder.reshaped(view, (*batch, numel(columns), numel(rows))))


def swapped(view: View) -> View:
    rank = len(view.shape)
    return view.arranged([*range(rank - 2), rank - 1, rank - 2])


def summed(builder: LoopBuilder, a: View, b: View, batch: int, inner: int) -> View:
    _, m, _, n = contracted_shapes(a.shape, b.shape, batch, inner)
    rank, shape = len(a.shape), (*a.shape, *n)
    a = a.arranged([*range(rank), *[None] * len(n)], shape)
    b = b.arranged([*range(batch), *[None] * len(m), *range(batch, len(b.shape))], shape)
    return builder.reduce(builder.map("mul", a.op.dtype, a, b), "add", range(rank - inner, rank))


def suits_blas(view: View) -> bool:
    return view.is_plain() and any(
        same(view.strides[inner], 1) and never_negative(view.strides[outer] - view.shape[inner])
        for outer, inner in ((1, 2), (2, 1))
    )
