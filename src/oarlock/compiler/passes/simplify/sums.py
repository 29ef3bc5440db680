"""Merges the terms of a sum that are the same linear function of different values.

Cotangents meet in sums, so these are common, and so are padded slices that together are one concat.

    v0 = matmul(x0, w)
    v1 = matmul(x1, w)    ->    v0 = add(x0, x1)
    v2 = add(v0, v1)            v1 = matmul(v0, w)
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from itertools import pairwise

from oarlock.compiler.passes.simplify.movement import parts_of
from oarlock.compiler.passes.simplify.rewriting import Rewriter, Rules
from oarlock.compiler.passes.simplify.zeros import is_blank, is_positive_zero
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Node
from oarlock.ir.shapes import estimate, numel, same_shape
from oarlock.primitives.elementwise import add
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import broadcasted, concat, narrow, permute, reshape


def terms_of(node: Node, rewriter: Rewriter) -> list[Node]:
    """The terms of a sum, through the partial sums that nothing else reads."""
    terms, pending = [], [node]
    while pending:
        term = pending.pop()
        is_partial = term is node or (
            rewriter.is_read_once(term) and same_shape(term.shape, node.shape)
        )
        if term.primitive is add and is_partial:
            pending += reversed(term.operands)
        else:
            terms.append(term)
    return terms


def _merged(node: Node, rewriter: Rewriter) -> Value:
    """f(a) + f(b) -> f(a + b) for a linear f, and concat(a, 0) + concat(0, b) -> concat(a, b)"""
    reader = rewriter.only_reader()
    is_partial = (
        reader and reader.primitive is add and same_shape(reader.shape, rewriter.current.shape)
    )
    if node.dtype in dtypes.HALF or is_partial:
        return None
    terms = terms_of(node, rewriter)
    merged = _fewer_terms(terms, node, rewriter)
    return None if len(merged) == len(terms) else _chain(merged, rewriter)


def _is_zeros(term: Node) -> bool:
    return is_blank(term) and is_positive_zero(term)


def _chain(terms: Sequence[Node], rewriter: Rewriter) -> Node:
    """Adds terms in the order in which they are made, with no further look at them."""
    needed = [term for term in terms if not rewriter.adds_nothing(term)]
    if zeros := dict.fromkeys(filter(_is_zeros, needed)):
        needed = [next(iter(zeros)), *(x for x in needed if x not in zeros)]  # one does it all
    terms = sorted(needed, key=lambda term: term.number) or terms[:1]
    return reduce(lambda a, b: rewriter.builder.add(add, (a, b), {}), terms)


def _total(values: Sequence[Node], rewriter: Rewriter) -> Node:
    terms = [
        term
        for value in values
        for term in (terms_of(value, rewriter) if rewriter.is_read_once(value) else [value])
    ]
    total = _chain(_fewer_terms(terms, values[0], rewriter), rewriter)
    return broadcasted(total, values[0].shape)  # type: ignore[no-any-return]


def _fewer_terms(terms: list[Node], like: Node, rewriter: Rewriter) -> list[Node]:
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for i, term in enumerate(terms):
        is_padded = term.primitive is concat and any(map(is_blank, term.operands))
        if (is_padded or rewriter.is_read_once(term)) and same_shape(term.shape, like.shape):
            for key in _kinds(term, rewriter):
                groups[key].append(i)
    left, merged = set(range(len(terms))), []
    for key, members in sorted(groups.items(), key=lambda group: -len(group[1])):
        members = [i for i in members if i in left]
        if len(members) > 1:
            left -= set(members)
            merged.append(_as_one([terms[i] for i in members], key[0], rewriter))  # type: ignore[index]
    return [terms[i] for i in sorted(left)] + merged


def _kinds(term: Node, rewriter: Rewriter) -> Iterator[Hashable]:
    """For each operand that `term` is linear in: its position, and all else about the term."""
    primitive, operands = term.primitive, term.operands
    if primitive is concat:
        axis = term.params["axis"]
        if all(isinstance(part.shape[axis], int) for part in operands):
            yield None, concat, axis
        return
    positions: Sequence[int] = ()
    if primitive is matmul:
        positions = 0, 1
    elif primitive in (permute, reshape):
        positions = (0,) if operands[0].primitive in (matmul, concat, add, permute, reshape) else ()
    elif primitive is gather:
        positions = (0,) if _size(operands[0]) <= _size(term) else ()
    elif primitive is index_put and term.params["accumulate"] and is_blank(operands[0]):
        positions = (1,)
    for i in positions:
        # Summing before shrinking keeps the larger values alive, so they must be made together.
        when = rewriter.depth(operands[i]) if _size(operands[i]) > 4 * _size(term) else None
        rest = operands[:i], operands[i + 1 :], operands[i].shape, *term.params.items()
        yield i, primitive, when, *rest


def _size(node: Node) -> int:
    return estimate(numel(node.shape))


def _as_one(terms: Sequence[Node], position: int | None, rewriter: Rewriter) -> Node:
    first = terms[0]
    assert first.primitive is not None
    if position is not None:
        operands = list(first.operands)
        operands[position] = _total([term.operands[position] for term in terms], rewriter)
        return first.primitive(*operands, **first.params)  # type: ignore[no-any-return]
    axis = first.params["axis"]
    spans = [span for term in terms for span in parts_of(term)]
    cuts = sorted({0, first.shape[axis], *(start for _, start, _ in spans)})
    place = {cut: i for i, cut in enumerate(cuts)}
    pieces: list[list[Node]] = [[] for _ in cuts[1:]]
    padded = 0  # the pieces before this one have their zeros, of which one term does it all
    for part, start, stop in sorted(spans, key=lambda span: _is_zeros(span[0]) and span[1]):
        if not rewriter.adds_nothing(part):
            begin, end = place[start], place[stop]
            if _is_zeros(part):
                begin, padded = max(begin, padded), max(end, padded)
            for i in range(begin, end):
                pieces[i].append(narrow(part, axis, cuts[i] - start, cuts[i + 1] - cuts[i]))
    parts = [
        _total(own, rewriter) if own else narrow(first, axis, start, stop - start)
        for own, (start, stop) in zip(pieces, pairwise(cuts))
    ]
    return concat(*parts, axis=axis) if parts else first


RULES: Rules = {add: [_merged]}
