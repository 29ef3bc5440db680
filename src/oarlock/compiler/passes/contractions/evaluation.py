"""Makes the nodes of a sum of products: by tables for a sparse constant, and otherwise in pairs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from oarlock.compiler.passes.contractions.networks import Factor, Labels, Product, count, joined
from oarlock.compiler.passes.contractions.ordering import arranged, contracted
from oarlock.compiler.passes.contractions.polynomials import Terms, added_to
from oarlock.ir.graph import Node
from oarlock.ir.shapes import Shape, estimate
from oarlock.primitives.elementwise import add
from oarlock.primitives.movement import broadcasted, compact, full

Sparse = Callable[[Node], Any]  # the values of a sparse constant, or None for any other node


class _Tabled(NamedTuple):
    """A product: a polynomial in `operands`, at the three `axes`, times the `rest`."""

    operands: tuple[Node, ...]
    terms: Terms
    axes: tuple[Labels, Labels, Labels]
    rest: Product

    def ending(self) -> Hashable:
        """It is equal for products whose polynomials may be added first."""
        labels = joined([*self.axes, self.rest.labels()])
        groups = *self.axes, *self.rest.axes, *(x.labels for x in self.rest.factors)
        spelling = tuple(tuple(map(labels.index, group)) for group in groups)
        return (
            spelling,
            tuple(str(x.size) for x in labels),
            tuple(x.node for x in self.rest.factors),
        )


def evaluated(
    products: Sequence[Product], shape: Shape, sparse: Sparse, new: Callable[[Node], Node]
) -> Node:
    """`new` gives the node that stands for a factor."""
    dense: list[Product] = []
    polynomials: dict[Hashable, list[_Tabled]] = defaultdict(list)
    for product in products:
        factors = tuple(Factor(new(x.node), x.labels) for x in product.factors)
        at = next((i for i, x in enumerate(product.factors) if sparse(x.node) is not None), None)
        product, old = product._replace(factors=factors), product
        if at is not None and (tabled := _tabled(product, at, sparse(old.factors[at].node))):
            polynomials[tabled.ending()].append(tabled)
        else:
            dense.append(product)
    dense += map(_summed, polynomials.values())
    made = (arranged(contracted(x.factors, joined(x.axes)), x.axes) for x in dense)
    return broadcasted(reduce(add, made), shape)  # type: ignore[no-any-return]


def _tabled(product: Product, at: int, values: Any) -> _Tabled | None:
    """Factor `at` has these values. None if there are no rows and channels to run along."""
    own, wanted = product.factors[at].labels, joined(product.axes)
    others = [x for i, x in enumerate(product.factors) if i != at]
    indexed = [x for x in others if any(label in own for label in x.labels)]
    rest = [x for x in others if not any(label in own for label in x.labels)]
    # A sum that concerns one operand alone comes first: w[e, k, c] * y[n, e] is one operand.
    groups: list[list[Factor]] = []
    for i, x in enumerate(indexed):
        shared = joined([own, wanted, *(y.labels for j, y in enumerate(indexed) if j != i)])
        meets = [any(n in x.labels and n not in shared for n in y.labels) for y in rest]
        groups.append([x, *(y for y, does in zip(rest, meets) if does)])
        rest = [y for y, does in zip(rest, meets) if not does]
    if not groups:  # all the others make one operand, with one component
        groups, rest = [rest], []
    spans = [joined(x.labels for x in group) for group in groups]
    uses = Counter(x for labels in (wanted, *spans, *(y.labels for y in rest)) for x in labels)
    lanes = [x for x in joined(spans) if x not in own and uses[x] > 1]
    if len(lanes) < 2:
        return None
    leading = Counter(next((n for n in x.labels if n in lanes), None) for x in indexed)
    leading.update([next((x for x in wanted if x in lanes), None)])
    first = max(lanes, key=lambda x: (not isinstance(x.size, int), leading[x], estimate(x.size)))
    channel = max((x for x in lanes if x is not first), key=lambda x: estimate(x.size))
    rows = (first, *(x for x in lanes if x not in (first, channel)))

    values = values.reshape([label.size for label in own])
    found = dict(zip(own, np.nonzero(values)))

    def positions(labels: Labels) -> Any:
        start = np.zeros_like(found[own[0]])
        return reduce(lambda so_far, x: so_far * x.size + found[x], labels, start)

    operands = []
    for group in groups:
        components = tuple(x for x in group[0].labels if x in own)
        axes = rows, components, (channel,)
        operand = compact(arranged(contracted(group, joined(axes)), axes))
        operands.append((operand, positions(components)))
    nodes, indices = zip(*sorted(operands, key=lambda x: x[0].number))
    places = tuple(x for x in wanted if x in own)
    terms = Terms(values[values != 0], positions(places), list(indices))
    return _Tabled(nodes, terms, (rows, places, (channel,)), Product(tuple(rest), product.axes))


def _summed(products: Sequence[_Tabled]) -> Product:
    """Products with one ending, as a single dense one."""
    tables: dict[tuple[Node, ...], list[Terms]] = defaultdict(list)
    for x in products:
        tables[x.operands].append(x.terms)
    operands, _, axes, rest = products[0]
    total = full(tuple(map(count, axes)), 0, operands[0].dtype)
    for operands, terms in tables.items():
        total = added_to(total, operands, terms)
    return rest._replace(factors=(Factor(total, joined(axes)), *rest.factors))
