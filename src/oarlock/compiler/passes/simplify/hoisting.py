"""Moves matrix products from many gathered rows to the few rows that those come from.

A layer on `concat([h[senders], h[receivers], ...])` multiplies each node's row once for each of
its edges. These rules multiply it once, and do the same for the transposes that derivatives make.

    v0 = gather(h, senders)          v0 = matmul(h, w)
    v1 = matmul(v0, w)         ->    v1 = gather(v0, senders)
    v2 = tanh(v1)                    v2 = tanh(v1)
"""

from functools import reduce
from itertools import filterfalse

from oarlock.compiler.passes.simplify.movement import parts_of
from oarlock.compiler.passes.simplify.rewriting import Rewriter, Rules
from oarlock.compiler.passes.simplify.sums import terms_of
from oarlock.compiler.passes.simplify.zeros import is_positive_zero
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Node
from oarlock.ir.shapes import estimate, replaced, same, same_shape
from oarlock.ir.symbolic import Size
from oarlock.primitives.conversion import convert
from oarlock.primitives.elementwise import add, ne, select
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import (
    broadcast,
    broadcasted,
    concat,
    full,
    narrow,
    permute,
    slice_,
    swapped,
)

_NARROWEST = 4  # with fewer columns, a product costs no more than moving its rows


def _is_plain(node: Node) -> bool:
    """Half types are left alone: a product rounds once, and a sum of products would not."""
    return node.primitive is matmul and len(node.shape) == 2 and node.dtype not in dtypes.HALF


def _repeats_rows(node: Node, first_index: int, rows: Size) -> bool:
    indices = node.operands[first_index:]
    is_by_row = node.params["axis"] == 0 and len(indices) == 1 and len(indices[0].shape) == 1
    return is_by_row and 2 * estimate(rows) <= estimate(indices[0].shape[0])


def _is_gathered(node: Node) -> bool:
    return node.primitive is gather and _repeats_rows(node, 1, node.operands[0].shape[0])


def _is_scatter(node: Node | None) -> bool:
    adds = node is not None and node.primitive is index_put and node.params["accumulate"]
    return adds and len(node.shape) == 2 and _repeats_rows(node, 2, node.shape[0])  # type: ignore[union-attr, arg-type]


def _has_cheap_part(node: Node) -> bool:
    by_columns = node.primitive is concat and node.params["axis"] == 1
    return by_columns and any(
        _is_gathered(x) or (x.primitive is broadcast and estimate(x.shape[1]) >= _NARROWEST)
        for x in node.operands
    )


def _scattered(values: Value, index: Node, rows: Size) -> Value:
    blank = full((rows, values.shape[1]), 0, values.dtype)
    return index_put(blank, values, index, axis=0, accumulate=True)


def _where_indexed(x: Value, index: Node, zero: float = 0.0) -> Value:
    """Zeros in the rows that `index` never names, whose infinities must not reach a sum."""
    visits = _scattered(full((index.shape[0], 1), 1, dtypes.int64), index, x.shape[0])
    return select(ne(visits, 0), x, zero)


def _of_repeats(node: Node, _: Rewriter) -> Value:
    """broadcast(row) @ w -> broadcast(row @ w), and so for columns. Zeros too still meet NaN."""
    for side, x in enumerate(node.operands):
        axis = len(x.shape) - 2 + side
        if x.primitive is broadcast and not same(x.shape[axis], 1):
            (source,) = x.operands
            if len(source.shape) < 2 - side or same(source.shape[side - 2], 1):
                operands = list(node.operands)
                operands[side] = broadcasted(source, replaced(x.shape, axis, 1))
                return matmul(*operands)
    return None


def _of_gathered_rows(node: Node, _: Rewriter) -> Value:
    """h[i] @ w -> (h @ w)[i], and concat(h[i], e) @ w -> h[i] @ w[:k] + e @ w[k:]"""
    a, b = node.operands
    if not _is_plain(node) or estimate(b.shape[1]) < _NARROWEST:
        return None
    if _is_gathered(a):
        return gather(matmul(a.operands[0], b), a.operands[1], axis=0)
    if _has_cheap_part(a):
        terms = (matmul(x, narrow(b, 0, start, stop - start)) for x, start, stop in parts_of(a))
        return reduce(add, terms)
    return None


def _over_gathered_rows(node: Node, _: Rewriter) -> Value:
    """h[i].T @ g -> h.T @ scatter(g, i), and concat(h[i], e).T @ g -> concat(h[i].T @ g, e.T @ g)

    That is a weight's gradient: both factors have a row for each edge, and the sum runs over those.
    """
    if not _is_plain(node) or min(map(estimate, node.shape)) < _NARROWEST:
        return None
    factors = [swapped(node.operands[0]), node.operands[1]]
    for side, x in enumerate(factors):
        other = factors[1 - side]

        def product(own: Value, other: Value, side: int = side) -> Value:
            return matmul(swapped(other), own) if side else matmul(swapped(own), other)

        if _is_gathered(x):
            table, index = x.operands
            return product(_where_indexed(table, index), _scattered(other, index, table.shape[0]))
        if _has_cheap_part(x):
            return concat(*[product(part, other) for part in x.operands], axis=side)
    return None


def _is_better_in_columns(x: Node, rewriter: Rewriter) -> bool:
    """Whether `x` is read only in slices of columns, which leave some out or are scattered."""
    readers = rewriter.readers_of(x)
    slices = [r for r in readers if r and r.primitive is slice_ and r.params["axis"] == 1]
    if not slices or len(slices) < len(readers):
        return False
    spare = estimate(x.shape[1]) - sum(estimate(reader.shape[1]) for reader in slices)
    scatters = any(_is_scatter(r) for reader in slices for r in rewriter.readers[reader])
    return spare > 0 or (spare == 0 and scatters)


def _by_columns(node: Node, rewriter: Rewriter) -> Value:
    """(a @ w + b)[:, s] -> a @ w[:, s] + b[:, s]"""
    (x,) = node.operands
    if x.primitive not in (matmul, add) or len(x.shape) != 2 or node.params["axis"] != 1:
        return None
    if not rewriter.fact(_is_better_in_columns, x):
        return None
    terms = terms_of(x, rewriter)
    own = {term for term in terms if _is_plain(term) and (term is x or rewriter.is_read_once(term))}
    if not own or not all(same_shape(term.shape, x.shape) for term in terms):
        return None

    def columns(term: Node) -> Value:
        if term in own:
            return matmul(term.operands[0], slice_(term.operands[1], **node.params))
        return slice_(term, **node.params)

    return reduce(add, list(map(columns, terms)))


def _scatter_first(node: Node, rewriter: Rewriter) -> Value:
    """scatter(base, a @ w + b, i) -> scatter(base, b, i) + scatter(0, a, i) @ w"""
    if not _is_scatter(node) or estimate(node.shape[1]) < _NARROWEST:
        return None
    base, values, index = node.operands
    shape = index.shape[0], node.shape[1]
    terms = terms_of(values, rewriter) if rewriter.is_read_once(values) else []
    own = [
        term
        for term in terms
        if _is_plain(term) and rewriter.is_read_once(term) and same_shape(term.shape, shape)
    ]
    if not own:
        return None
    if rest := list(filterfalse(set(own).__contains__, terms)):
        base = index_put(base, reduce(add, rest), index, **node.params)
    products = (matmul(_scattered(t.operands[0], index, node.shape[0]), t.operands[1]) for t in own)
    if is_positive_zero(base):
        return _where_indexed(reduce(add, products), index)
    return add(base, _where_indexed(reduce(add, products), index, -0.0))


def _made_transposed(node: Node, rewriter: Rewriter) -> Value:
    """(x.T @ g).T -> g.T @ x, also through sums, concats and casts: a linear layer's gradient"""
    (x,) = node.operands
    if len(x.shape) != 2 or not _is_from_transposed(x, rewriter):
        return None
    if x.primitive is matmul:
        return matmul(*map(swapped, reversed(x.operands)))
    if x.primitive is convert:
        return convert(swapped(x.operands[0]), **x.params)
    if x.primitive is concat:
        return concat(*map(swapped, x.operands), axis=1 - x.params["axis"])
    return reduce(add, (swapped(broadcasted(term, x.shape)) for term in terms_of(x, rewriter)))


def _is_from_transposed(node: Node, rewriter: Rewriter) -> bool:
    """Whether `node` is a product with a transposed left factor, or is made of such."""
    pending = [node]
    while pending:
        x = pending.pop()
        if rewriter.is_read_once(x):
            if x.primitive is matmul and x.operands[0].primitive is permute:
                return True
            if x.primitive in (add, concat, convert) and all(len(y.shape) == 2 for y in x.operands):
                pending += x.operands
    return False


RULES: Rules = {
    matmul: [_of_repeats, _of_gathered_rows, _over_gathered_rows],
    slice_: [_by_columns],
    index_put: [_scatter_first],
}
LAST_RULES: Rules = {permute: [_made_transposed]}  # merging sums would undo these
