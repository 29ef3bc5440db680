"""Contracts dense factors two at a time, in the order that does the least work.

w[u, v, t] * y[n, v] * x[n, u], at [n, t]    ->    (x * y)[n, (u v)] @ w[(u v), t]
"""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations
from typing import Any

from oarlock.compiler.passes.contractions.networks import Factor, Label, Labels, count, joined
from oarlock.compiler.passes.unrolling.terms import permuted, reshaped
from oarlock.ir.graph import Node
from oarlock.ir.shapes import estimate, numel
from oarlock.ir.symbolic import Size
from oarlock.primitives.elementwise import mul
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import broadcasted
from oarlock.primitives.reductions import reduce

# Work is counted in the multiply-adds of a GEMM.
STORED = 32  # for an element that goes through memory
_THIN_STEP = 6  # for a step of a product whose result is too thin for a register tile
_THIN = 8


def product_work(batch: Size, m: Size, k: Size, n: Size) -> Size:
    is_thin = min(estimate(m), estimate(n)) < _THIN and (estimate(batch) > 1 or estimate(k) < _THIN)
    return numel([batch, m, n]) * (STORED + k * (_THIN_STEP if is_thin else 1))


def arranged(x: Factor, axes: Sequence[Labels]) -> Node:
    """With these labels on its axes. An axis of which it has none has size 1."""
    labels = joined(axes)
    node = reshaped(x.node, [label.size for label in x.labels])
    node = permuted(node, [x.labels.index(label) for label in labels if label in x.labels])
    axes = [axis if any(label in x.labels for label in axis) else () for axis in axes]
    if len(labels := joined(axes)) > len(x.labels):
        node = reshaped(node, [label.size if label in x.labels else 1 for label in labels])
        node = broadcasted(node, tuple(label.size for label in labels))
    return reshaped(node, list(map(count, axes)))


def contracted(factors: Sequence[Factor], wanted: Labels) -> Factor:
    """The product, summed over all labels but those `wanted`, whose order it follows if it can."""
    order = joined([wanted, *(x.labels for x in factors)])
    everything = frozenset(range(len(factors)))

    @cache
    def kept(group: frozenset[int]) -> Labels:
        inside = joined(factors[i].labels for i in group)
        outside = joined([wanted, *(factors[i].labels for i in everything - group)])
        return tuple(x for x in order if x in inside and x in outside)

    @cache
    def cheapest(group: frozenset[int]) -> tuple[int, Any]:
        """Its work, and one of the two parts that it is made from."""
        first, *others = sorted(group)
        parts = (
            frozenset([first, *x]) for n in range(len(others)) for x in combinations(others, n)
        )
        options = (
            (
                cheapest(a)[0]
                + cheapest(group - a)[0]
                + _work(kept(a), kept(group - a), kept(group)),
                a,
            )
            for a in parts
        )
        return min(options, key=lambda option: option[0], default=(0, None))

    def made(group: frozenset[int]) -> Factor:
        if (part := cheapest(group)[1]) is None:
            return _reduced(factors[min(group)], kept(group))
        return _paired(made(part), made(group - part), kept(group))

    return made(everything)


def _sides(a: Labels, b: Labels, kept: Labels) -> tuple[Labels, ...]:
    """The batch, and m, k and n."""
    return (
        tuple(x for x in kept if x in a and x in b),
        tuple(x for x in kept if x not in b),
        tuple(x for x in a if x not in kept),
        tuple(x for x in kept if x not in a),
    )


def _work(a: Labels, b: Labels, kept: Labels) -> int:
    return estimate(product_work(*map(count, _sides(a, b, kept))))


def _reduced(x: Factor, kept: Collection[Label]) -> Factor:
    if not (axes := tuple(i for i, label in enumerate(x.labels) if label not in kept)):
        return x
    total = reduce(arranged(x, [(label,) for label in x.labels]), op="add", axes=axes)
    return Factor(total, tuple(label for label in x.labels if label in kept))


def _paired(a: Factor, b: Factor, kept: Labels) -> Factor:
    if next((x in b.labels for x in kept if (x in a.labels) != (x in b.labels)), False):
        a, b = b, a
    batch, m, k, n = _sides(a.labels, b.labels, kept)
    if not k:
        return Factor(mul(*(arranged(x, [(label,) for label in kept]) for x in (a, b))), kept)
    shared = [batch] if batch else []
    return Factor(matmul(arranged(a, [*shared, m, k]), arranged(b, [*shared, k, n])), batch + m + n)
