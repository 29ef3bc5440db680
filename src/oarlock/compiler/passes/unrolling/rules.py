"""What each primitive does to grids. A rule raises `Irregular` where it has no answer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from oarlock.compiler.passes.unrolling import terms
from oarlock.compiler.passes.unrolling.alignment import Aligned, Place
from oarlock.compiler.passes.unrolling.grids import Digit, Grid, Irregular, Pieces, along, each
from oarlock.compiler.passes.unrolling.terms import Term
from oarlock.ir import dtypes
from oarlock.ir.graph import Node
from oarlock.ir.primitive import Primitive
from oarlock.ir.shapes import Shape, numel, replaced, same
from oarlock.ir.symbolic import Size, exact_quotient
from oarlock.primitives import elementwise as ew
from oarlock.primitives import movement
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.matmul import matmul
from oarlock.primitives.reductions import reduce

Unrolled: TypeAlias = Grid | Pieces

_MOST_PRODUCTS = 640  # that one contraction becomes
_LONGEST_SIDE = 96  # of a sparse matrix that is written out
_LONGEST_JOINED = 16  # a concat of unrolled parts up to this long is one grid
SUMMED = (dtypes.float32, dtypes.float64)  # others have an accumulator of their own


def is_sparse(data: Any) -> bool:
    """Whether a constant factor is worth writing out, term by term."""
    if data is None or data.dtype not in SUMMED or not np.isfinite(data).all():
        return False
    return bool(0 < 2 * np.count_nonzero(data) <= min(data.size, 2 * _MOST_PRODUCTS))


def _is_unrolled_factor(x: Grid) -> bool:
    is_short = all(isinstance(n, int) and n <= _LONGEST_SIDE for n in x.shape[-2:])
    return is_short and is_sparse(x.constant())


def _grid(x: Unrolled) -> Grid:
    if isinstance(x, Pieces):
        raise Irregular
    return x


def _slice(x: Unrolled, *, axis: int, start: Size, size: Size, step: int = 1) -> Unrolled:
    if isinstance(x, Grid):
        return x.sliced(axis, start, size, step)
    if axis != x.axis:
        return Pieces(x.axis, [grid.sliced(axis, start, size, step) for grid in x.grids])
    if step != 1 or not (isinstance(start, int) and isinstance(size, int) and size):
        raise Irregular
    spans = [(max(a, start), min(b, start + size), a) for a, b in pairwise(x.bounds)]
    grids = [y.sliced(axis, a - at, b - a) for y, (a, b, at) in zip(x.grids, spans) if a < b]
    return Pieces(axis, grids) if len(grids) > 1 else grids[0]


def _permute(x: Unrolled, *, axes: Sequence[int]) -> Unrolled:
    if isinstance(x, Grid):
        return x.permuted(axes)
    return Pieces(axes.index(x.axis), [grid.permuted(axes) for grid in x.grids])


def _reshape(x: Unrolled, *, shape: Shape) -> Unrolled:
    if isinstance(x, Grid):
        return x.reshaped(shape)
    before = numel(x.shape[: x.axis])
    for axis, size in enumerate(shape):
        if same(numel(shape[:axis]), before) and not same(size, 1):
            lengths = [exact_quotient(y.shape[x.axis] * size, x.shape[x.axis]) for y in x.grids]
            if all(isinstance(n, int) for n in lengths):
                shapes = (replaced(shape, axis, n) for n in lengths)  # type: ignore[arg-type]
                return Pieces(axis, list(map(Grid.reshaped, x.grids, shapes)))
    raise Irregular


def _concat(node: Node, *parts: Unrolled) -> Unrolled:
    axis, grids = node.params["axis"], list[Grid]()
    for x in parts:
        grids += x.grids if isinstance(x, Pieces) and x.axis == axis else [_grid(x)]
    lengths = [grid.shape[axis] for grid in grids]
    if not any(x.terms.ndim for x in grids) or not all(isinstance(n, int) for n in lengths):
        raise Irregular
    is_unrolled = any(x.leaf_axis is None for grid in grids for x in grid.axes[axis])
    is_mixed = any(x.terms.ndim and len({y[1] is None for y in x.axes[axis]}) > 1 for x in grids)
    if max(lengths) > _LONGEST_JOINED or is_mixed or not (is_unrolled or max(lengths) == 1):
        return Pieces(axis, grids)
    # Each position along the axis becomes an operand that lacks it.
    rows = [x.unrolled([(axis, i) for i in range(len(x.axes[axis]))]) for x in grids]
    rows = [x.sliced(axis, i, 1) for x in rows for i in range(x.shape[axis])]
    labels = range(len(node.shape))
    aligned = Aligned(rows, [labels] * len(rows))
    first, *rest = (aligned.grid(labels, made, node.dtype) for made in aligned.terms())
    made = np.stack([x.terms for x in (first, *rest)], first.grid_axis(axis))
    return Grid(replaced(first.axes, axis, (Digit(len(rows), None),)), made, node.dtype)  # type: ignore[arg-type]


def _piecewise(rule: Callable[..., Grid], operands: Sequence[Unrolled], first: int = 0) -> Unrolled:
    """`rule` for each piece of operands that have one rank, if those lie past axis `first`."""
    pieces = [x for x in operands if isinstance(x, Pieces)]
    if not pieces:
        return rule(*operands)
    axis = pieces[0].axis
    if axis < first or any(x.axis != axis for x in pieces):
        raise Irregular
    spans = pairwise(sorted({bound for x in pieces for bound in x.bounds}))

    def part(x: Unrolled, a: int, b: int) -> Unrolled:
        return x if same(x.shape[axis], 1) else _slice(x, axis=axis, start=a, size=b - a)

    return Pieces(axis, [rule(*(part(x, a, b) for x in operands)) for a, b in spans])


def _with_rank(x: Unrolled, rank: int) -> Unrolled:
    if (more := rank - len(x.shape)) == 0:
        return x
    if isinstance(x, Grid):
        return replace(x, axes=((),) * more + x.axes)
    return Pieces(x.axis + more, [_grid(_with_rank(grid, rank)) for grid in x.grids])


def _require_digits(aligned: Aligned) -> None:
    """Without any, the node is as good as it was."""
    is_deep = len(aligned.kept) > 2 and not aligned.is_gemm
    if not (aligned.unrolled or is_deep or any(i for _, i in aligned.sizes)):
        raise Irregular


def elementwise(node: Node, *operands: Unrolled) -> Unrolled:
    primitive: Any = node.primitive
    labels, zeros = range(len(node.shape)), [x.dtype.type(0) for x in node.operands]
    is_piece = any(isinstance(x, Pieces) for x in operands)

    def component(*given: Term | None) -> Term | None:
        if primitive is ew.mul:
            return _product(*given)
        if primitive is ew.neg and not all(given):
            return None
        if primitive is ew.add and not all(given):
            return given[0] or given[1]
        values = (zero if x is None else x.value() for x, zero in zip(given, zeros))
        return Term(primitive(*values, **node.params))

    def rule(*grids: Grid) -> Grid:
        aligned = Aligned(grids, [labels] * len(grids))
        if not is_piece:
            _require_digits(aligned)
        return aligned.grid(labels, each(component, *aligned.terms()), node.dtype)

    return _piecewise(rule, [_with_rank(x, len(labels)) for x in operands])


def _summed(aligned: Aligned, made: Any, labels: Sequence[int]) -> Any:
    """The totals over the unrolled digits of these labels."""
    own = [i for i, (label, _) in enumerate(aligned.unrolled) if label in labels]
    return along(lambda row: terms.total(filter(None, row)), made, own)


def _reduced(aligned: Aligned, made: Any, labels: Sequence[int]) -> tuple[Any, list[Place]]:
    """The totals over all digits of these labels, and the axes that their leaves have left."""
    made, shape = _summed(aligned, made, labels), [aligned.sizes[at] for at in aligned.kept]
    if axes := tuple(i for i, (label, _) in enumerate(aligned.kept) if label in labels):

        def over_leaf(x: Term | None) -> Term | None:
            return x and Term(reduce(movement.broadcasted(x.value(), shape), op="add", axes=axes))

        made = each(over_leaf, made)
    return made, [place for place in aligned.kept if place[0] not in labels]


def _reduce(node: Node, x: Unrolled) -> Grid:
    if (
        node.params["op"] != "add"
        or node.dtype not in SUMMED
        or node.operands[0].dtype != node.dtype
    ):
        raise Irregular
    labels, axes = range(len(x.shape)), node.params["axes"]
    _require_digits(aligned := Aligned([_grid(x)], [labels]))
    made, kept = _reduced(aligned, aligned.terms()[0], axes)
    return aligned.grid([axis for axis in labels if axis not in axes], made, node.dtype, kept)


def _matmul(node: Node, a: Unrolled, b: Unrolled) -> Grid:
    if node.dtype not in SUMMED:
        raise Irregular
    *batch, m, n, k = range(len(node.shape) + 1)
    grids, labels = [_grid(a), _grid(b)], [[*batch, m, k], [*batch, k, n]]
    sparse = next((i for i in (1, 0) if _is_unrolled_factor(grids[i])), None)
    forced = () if sparse is None else labels[sparse][-2:]
    _require_digits(aligned := Aligned(grids, labels, forced, (m, k, n)))
    left, right = operands = aligned.terms()
    if sparse is not None:
        factors = each(lambda x: x.wide.data, operands[sparse])
        if any(x.size != 1 for x in factors.flat):  # it differs along the batch
            raise Irregular
        left, right = operands[1 - sparse], each(lambda x: x.item() or None, factors)
    present = each(lambda x, y: x is not None and y is not None, left, right)
    if np.count_nonzero(present) > _MOST_PRODUCTS:
        raise Irregular
    if not aligned.is_gemm:
        made = each(_scaled if sparse is not None else _product, left, right)
        made, kept = _reduced(aligned, made, [k])
        return aligned.grid([*batch, m, n], made, node.dtype, kept)
    shared, rows, inner, columns = (
        [at for at in aligned.kept if at[0] in own] for own in (batch, [m], [k], [n])
    )
    if shared and aligned.kept[-1] in rows:  # the result is made in the order of its digits
        left, right, rows, columns = right, left, columns, rows
    groups = shared, rows, sorted(inner), columns
    made = each(lambda x, y: x and y and _multiplied(aligned, groups, x, y), left, right)
    kept = [*shared, *rows, *columns]
    return aligned.grid([*batch, m, n], _summed(aligned, made, [k]), node.dtype, kept)


def from_zero(sums: Unrolled) -> Grid:
    """A sum starts from 0, and so is never -0."""
    grid, zero = _grid(sums), _grid(sums).dtype.type(0)

    def started(x: Term | None) -> Term:
        is_done = x is not None and x == Term(x.wide) and x.wide.primitive in (reduce, matmul)
        return x if x and is_done else Term(ew.add(zero if x is None else x.value(), zero))

    return replace(grid, terms=each(started, grid.terms))


def _scaled(x: Term | None, factor: float | None) -> Term | None:
    if x is None or factor is None:
        return None
    x = x if x.factor == 1 else Term(x.value())
    return Term(x.wide, x.narrow, factor)


def _product(x: Term | None, y: Term | None) -> Term | None:
    return x and y and terms.product(x.value(), y.value())


def _multiplied(aligned: Aligned, groups: Sequence[list[Place]], a: Term, b: Term) -> Term:
    shared, rows, inner, columns = groups

    def matrices(x: Term, *sides: list[Place]) -> Node:
        own = [*shared, *(at for side in sides for at in side)]
        shape = [aligned.sizes[at] if at in own else 1 for at in aligned.kept]
        order = [
            aligned.kept.index(at) for at in (*own, *(x for x in aligned.kept if x not in own))
        ]
        leaf = terms.permuted(movement.broadcasted(x.value(), shape), order)
        merged = [*([at] for at in shared), *sides]
        return terms.reshaped(leaf, [numel([aligned.sizes[at] for at in x]) for x in merged])

    product = matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return Term(terms.reshaped(product, [aligned.sizes[at] for at in (*shared, *rows, *columns)]))


def _by_rows(grids: Sequence[Grid], is_piece: bool) -> list[Grid]:
    """The grids with the same digits, but for a first axis that is the first of all leaves."""
    rank = len(grids[0].axes)
    if any(len(x.axes[0]) != 1 or x.axes[0][0].leaf_axis is None for x in grids):
        raise Irregular
    # Each gets a first axis as long as the last one's, which only stands in while they align.
    rows = grids[-1].axes[0][0].size
    alike = [replace(x, axes=((x.axes[0][0]._replace(size=rows),), *x.axes[1:])) for x in grids]
    aligned = Aligned(alike, [range(rank)] * len(grids), first=(0, 0))
    if len(grids) > 1 and aligned.rolls(0):  # which would take the stand-in for its length
        raise Irregular
    if not is_piece:
        _require_digits(aligned)
    made = (aligned.grid(range(rank), own, x.dtype) for own, x in zip(aligned.terms(), grids))
    return [_with_rows(x, old.shape[0]) for x, old in zip(made, grids)]


def _with_rows(x: Grid, rows: Size) -> Grid:
    return replace(x, axes=((Digit(rows, 0),), *x.axes[1:]))


def _gather(node: Node, x: Unrolled, *indices: Unrolled) -> Unrolled:
    if not terms.is_row_gather(node) or same(node.shape[0], 1):
        raise Irregular
    index = indices[0].whole()

    def rule(grid: Grid) -> Grid:
        (table,) = _by_rows([grid], isinstance(x, Pieces))
        made = each(lambda term: Term(gather(table.leaf(term), index, axis=0)), table.terms)
        return _with_rows(replace(table, terms=made), node.shape[0])

    return _piecewise(rule, [x], first=1)


def _index_put(node: Node, x: Unrolled, values: Unrolled, *indices: Unrolled) -> Unrolled:
    is_by_rows = node.params["axis"] == 0 and len(indices) == 1 and len(indices[0].shape) == 1
    shape = (*indices[0].shape, *node.shape[1:])
    if not is_by_rows or len(values.shape) != len(shape) or not all(map(same, values.shape, shape)):
        raise Irregular
    index, is_piece = indices[0].whole(), isinstance(x, Pieces) or isinstance(values, Pieces)

    def rule(*grids: Grid) -> Grid:
        table, rows = _by_rows(grids, is_piece)

        def put(old: Term | None, new: Term | None) -> Term:
            return Term(index_put(table.leaf(old), rows.leaf(new), index, **node.params))

        return replace(table, terms=each(put, table.terms, rows.terms))

    return _piecewise(rule, [x, values], first=1)


def _moving(rule: Callable[..., Unrolled], node: Node, x: Unrolled) -> Unrolled:
    return rule(x, **node.params)


RULES: dict[Primitive | None, Callable[..., Unrolled]] = {
    movement.reshape: partial(_moving, _reshape),
    movement.permute: partial(_moving, _permute),
    movement.slice_: partial(_moving, _slice),
    movement.broadcast: lambda node, x: _grid(x).broadcast(node.shape),
    movement.concat: _concat,
    reduce: _reduce,
    matmul: _matmul,
    gather: _gather,
    index_put: _index_put,
}
