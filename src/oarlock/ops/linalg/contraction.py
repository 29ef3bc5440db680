"""Sums of products over labelled axes, which `einsum`, `tensordot` and batched `matmul` share.

Each pairwise step is one matrix product. An axis that only one operand has joins that operand's
rows or columns, so nothing is ever broadcast over a batch.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from oarlock.ir.dispatch import Value
from oarlock.ir.shapes import agree, broadcast_shapes, estimate, numel, same
from oarlock.ir.symbolic import Size
from oarlock.primitives.elementwise import mul
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import copy, diagonal, permute, reshaped
from oarlock.primitives.reductions import reduce


class Term(NamedTuple):
    """A value with a label for each axis."""

    value: Value
    labels: Sequence[str]


def contract(terms: Sequence[Term], output: Sequence[str]) -> Value:
    """The product of the terms, summed over the labels that `output` lacks, in fresh memory.

    The terms have one dtype. Axes with one label broadcast.
    """
    pending = [_diagonals(term) for term in terms]
    sizes: dict[str, Size] = {}
    for value, labels in pending:
        for label, size in zip(labels, value.shape):
            try:
                (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
            except ValueError:
                raise ValueError(f"axis {label} has sizes {sizes[label]} and {size}") from None
    pending = [_squeezed(term) for term in pending]
    wanted = [label for label in output if not same(sizes[label], 1)]

    def needed(others: Iterable[Term]) -> set[str]:
        return set(wanted).union(*(other.labels for other in others))

    pending = [_summed(t, needed(pending[:i] + pending[i + 1 :])) for i, t in enumerate(pending)]
    estimates = {label: max(estimate(size), 1) for label, size in sizes.items()}
    inputs = tuple(frozenset(term.labels) for term in pending)
    for pair in _path(inputs, frozenset(wanted), tuple(estimates.items())):
        b, a = (pending.pop(i) for i in sorted(pair, reverse=True))
        order = wanted
        if pending:  # kernels tile a long leading axis, so intermediate results keep it first
            kept = needed(pending)
            order = [label for label in dict.fromkeys((*a.labels, *b.labels)) if label in kept]
            longest = max(order, key=estimates.__getitem__, default=None)
            order.sort(key=lambda label: label != longest)
        pending.append(_multiplied(a, b, order, sizes))
    (last,) = pending
    result = _arranged(last, wanted)
    if len(terms) == 1 or result is not last.value:
        result = copy(result)
    return reshaped(result, [sizes[label] for label in output])


@lru_cache(maxsize=1024)
def _path(
    inputs: tuple[frozenset[str], ...], output: frozenset[str], sizes: tuple[tuple[str, int], ...]
) -> Sequence[tuple[int, ...]]:
    """The positions of the two terms to multiply at each step. Their product goes last."""
    if len(inputs) < 3:
        return [(0, 1)] * (len(inputs) - 1)
    from opt_einsum import paths

    return paths.auto(list(inputs), output, dict(sizes))  # type: ignore[no-any-return]


def _arranged(term: Term, order: Iterable[str]) -> Value:
    axes = tuple(term.labels.index(label) for label in order if label in term.labels)
    return term.value if list(axes) == sorted(axes) else permute(term.value, axes=axes)


def _diagonals(term: Term) -> Term:
    """`term` with each label once."""
    value, labels = term.value, list(term.labels)
    for label in term.labels:
        while labels.count(label) > 1:
            i, j = [axis for axis, other in enumerate(labels) if other == label][:2]
            if not agree(value.shape[i], value.shape[j]):
                raise ValueError(f"axis {label} has sizes {value.shape[i]} and {value.shape[j]}")
            rest = [axis for axis in range(len(labels)) if axis not in (i, j)]
            value = diagonal(permute(value, axes=(*rest, i, j)))
            labels = [labels[axis] for axis in (*rest, i)]
    return Term(value, labels)


def _squeezed(term: Term) -> Term:
    kept = {label: n for label, n in zip(term.labels, term.value.shape) if not same(n, 1)}
    return Term(reshaped(term.value, list(kept.values())), list(kept))


def _summed(term: Term, kept: set[str]) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    value = reduce(term.value, op="add", axes=axes) if axes else term.value
    return Term(value, [label for label in term.labels if label in kept])


def _multiplied(a: Term, b: Term, order: Sequence[str], sizes: dict[str, Size]) -> Term:
    """The product of two terms over the labels in `order`, as near to that order as is free."""
    summed = [label for label in a.labels if label not in order]
    if not summed:
        x, y = (
            reshaped(_arranged(t, order), [sizes[k] if k in t.labels else 1 for k in order])
            for t in (a, b)
        )
        return Term(mul(x, y), order)
    batch = [label for label in order if label in a.labels and label in b.labels]
    free = [label for label in order if label not in batch]
    if free and free[0] in b.labels:
        a, b = b, a
    rows, columns = ([label for label in free if label in t.labels] for t in (a, b))

    def matrices(term: Term, *groups: Sequence[str]) -> Value:
        shape = [*map(sizes.__getitem__, batch), *(numel(sizes[k] for k in g) for g in groups)]
        return reshaped(_arranged(term, [*batch, *groups[0], *groups[1]]), shape)

    product = matmul(matrices(a, rows, summed), matrices(b, summed, columns))
    labels = [*batch, *rows, *columns]
    return Term(reshaped(product, [sizes[label] for label in labels]), labels)
