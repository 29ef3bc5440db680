"""Evaluates a product with a sparse constant from a table of its non-zeros.

    u[o, i, j, k] * x[n, c, i] * x[n, c, j] * w[n, c, k]   ->   for n, t, c:
        out[n, o[t], c] += u[t] * x[n, i[t], c] * x[n, j[t], c] * w[n, k[t], c]

The table is read by gathers and a scatter, so the code's length does not depend on the table's.
Vectors run along c. Terms that differ only in the order of equal factors become one.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from oarlock.ir.graph import Node
from oarlock.primitives.elementwise import add, mul
from oarlock.primitives.indexing import gather, index_put
from oarlock.primitives.movement import compact

_USES_OF_A_PAIR = 8  # terms, on average, that must read a product of two factors for it to be kept
_GROUP_SIZES = (8, 4, 2, 1)  # terms that one step adds up before it scatters
_SCATTER_LOADS = 6  # that take as long as a scatter


class Terms(NamedTuple):
    coefficients: Any
    places: Any  # in the result
    indices: list[Any]  # for each operand


def added_to(total: Node, operands: Sequence[Node], tables: Sequence[Terms]) -> Node:
    """All are [rows, components, channels]. Equal operands are adjacent."""
    terms = _collected(operands, tables)
    factors = _with_pairs(list(zip(operands, terms.indices)))
    groups = min(
        (_grouped(terms.places, size) for size in _GROUP_SIZES),
        key=lambda x: len(x) * (x.shape[1] * len(factors) + _SCATTER_LOADS),
    )
    # A group is filled up with its first term, times 0. That adds no NaN to a finite result.
    chosen = np.where(groups < 0, groups[:, :1], groups)
    coefficients = np.where(groups < 0, 0, terms.coefficients[groups]).astype(total.dtype)
    products = (
        reduce(mul, (gather(x, index[own], axis=1) for x, index in factors), scale[:, None])
        for own, scale in zip(chosen.T, coefficients.T)
    )
    values, places = reduce(add, products), terms.places[groups[:, 0]]
    return index_put(total, values, places, axis=1, accumulate=True)  # type: ignore[no-any-return]


def _collected(operands: Sequence[Node], tables: Sequence[Terms]) -> Terms:
    """Like terms as one, sorted by place. Those that cancel stay, since they pass a NaN on."""
    keys = np.concatenate([[x.places, *x.indices] for x in tables], axis=1)
    for x in dict.fromkeys(operands):
        first = 1 + operands.index(x)
        keys[first : first + operands.count(x)].sort(axis=0)
    (places, *indices), which = np.unique(keys, axis=1, return_inverse=True)
    totals = np.bincount(which.ravel(), np.concatenate([x.coefficients for x in tables]))
    return Terms(totals, places, indices)


def _with_pairs(factors: list[tuple[Node, Any]]) -> list[tuple[Node, Any]]:
    """Multiplies two operands beforehand, where many terms have the same two components."""
    while len(factors) > 2:
        options = (
            (pair, *np.unique([factors[i][1] for i in pair], axis=1, return_inverse=True))
            for pair in combinations(range(len(factors)), 2)
        )
        pair, distinct, which = min(options, key=lambda x: x[1].size)
        if distinct.shape[1] * _USES_OF_A_PAIR > which.size:
            break
        both = mul(*(gather(factors[i][0], own, axis=1) for i, own in zip(pair, distinct)))
        factors = [
            *(x for i, x in enumerate(factors) if i not in pair),
            (compact(both), which.ravel()),
        ]
    return factors


def _grouped(places: Any, size: int) -> Any:
    """The terms' numbers in rows of `size`, each for one place, with -1 where a row is short."""
    _, starts, counts = np.unique(places, return_index=True, return_counts=True)
    lengths = -(-counts // size) * size
    groups = np.full(lengths.sum(), -1)
    numbers = np.arange(len(places))
    groups[numbers + np.repeat(np.cumsum(lengths) - lengths - starts, counts)] = numbers
    return groups.reshape(-1, size)
