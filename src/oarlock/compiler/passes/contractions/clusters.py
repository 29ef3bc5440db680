"""Finds the chains of products and sums that pass through values larger than their factors.

    v0: [n, 128, 128] = y @ w           is inflated, and stays a product of y and w
    v1: [n, 128, 3] = v0 @ x            is an exit: a product of y, w and x

A cluster is the exits that share inflated values. It is ordered anew as a whole, or left alone.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from oarlock.compiler.passes.contractions.evaluation import Sparse
from oarlock.compiler.passes.contractions.networks import Product, joined
from oarlock.compiler.passes.unrolling.grids import Irregular
from oarlock.compiler.passes.unrolling.rules import SUMMED, is_sparse
from oarlock.ir.graph import Node, ancestors
from oarlock.ir.shapes import estimate, numel, same_shape
from oarlock.primitives.elementwise import add, mul
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import broadcast, copy, permute, reshape
from oarlock.primitives.reductions import reduce

_MOST_FACTORS = 9
_MOST_PRODUCTS = 128
_MOVES = (reshape, permute, broadcast, copy)

Sum = list[Product]


@dataclass(eq=False)
class Cluster:
    exits: dict[Node, Sum] = field(default_factory=dict)
    spared: list[Node] = field(default_factory=list)  # what only its exits need, and they too


def clusters_in(nodes: Sequence[Node], roots: Sequence[Node], sparse: Sparse) -> list[Cluster]:
    """The `roots` are needed in any case."""
    readers = Counter([*roots, *(x for node in nodes for x in node.operands)])
    finder = _Finder(sparse, readers)
    for node in nodes:
        finder.visit(node)
    inlined = Counter(x for operands in finder.inlines.values() for x in operands)
    needed = [x for x in finder.inlines if inlined[x] < readers[x]]
    exits = [x for x in needed if x not in finder.inflated]
    kept = {x for x in needed if x in finder.inflated}
    kept = set(ancestors(kept, lambda x: x not in finder.inflated)) & finder.inflated

    leaders = {x: x for x in finder.inlines}

    def leader(x: Node) -> Node:
        while leaders[x] is not x:
            leaders[x] = x = leaders[leaders[x]]
        return x

    for node, operands in finder.inlines.items():
        for x in operands:
            leaders[leader(x)] = leader(node)
    clusters = {leader(x): Cluster() for x in exits}
    for x in exits:
        clusters[leader(x)].exits[x] = finder.sums[x]
    for x in finder.inlines:
        if x not in kept and leader(x) in clusters:
            clusters[leader(x)].spared.append(x)
    return [x for x in clusters.values() if not _is_for_unrolling(x, sparse)]


def _is_for_unrolling(cluster: Cluster, sparse: Sparse) -> bool:
    products = [x for products in cluster.exits.values() for x in products]
    has_constant = any(sparse(y.node) is not None for x in products for y in x.factors)
    return has_constant and not any(_needs_table(x, sparse) for x in products)


def _needs_table(product: Product, sparse: Sparse) -> bool:
    """A small constant between two operands is better written out, and fused with its loops."""
    for constant in product.factors:
        if (values := sparse(constant.node)) is not None:
            meeting = sum(not set(constant.labels).isdisjoint(x.labels) for x in product.factors)
            return meeting > 3 or not is_sparse(values)
    return False


class _Finder:
    def __init__(self, sparse: Sparse, readers: Counter[Node]) -> None:
        self.sums: dict[Node, Sum] = {}
        self.inflated: set[Node] = set()
        self.inlines: dict[Node, list[Node]] = {}  # the clusters' nodes, and such operands of each
        self._views: dict[Node, Product] = {}  # the moves of any other node
        self._sparse, self._readers = sparse, readers

    def visit(self, node: Node) -> None:
        is_summed = node.dtype in SUMMED and all(x.dtype == node.dtype for x in node.operands)
        if not is_summed or not all(map(estimate, node.shape)):
            return
        primitive = node.primitive
        try:
            if primitive in _MOVES:
                self._move(node, *node.operands)
            elif primitive is add:
                self._add(node)
            elif primitive in (mul, matmul) or (primitive is reduce and node.params["op"] == "add"):
                self._multiply(node)
        except Irregular:
            pass

    def _as_factor(self, x: Node) -> Sum:
        return self.sums[x] if x in self.inflated else [self._views.get(x) or Product.of(x)]

    def _is_open(self, x: Node) -> bool:
        """Whether it is a polynomial that may yet be added to others, and share their terms."""
        is_own = x in self.sums and x not in self.inflated and self._readers[x] == 1
        return is_own and any(_needs_table(product, self._sparse) for product in self.sums[x])

    def _note(self, node: Node, made: Sum, inlined: list[Node], is_inflated: bool) -> None:
        if len(made) <= _MOST_PRODUCTS:
            self.sums[node], self.inlines[node] = made, inlined
            self.inflated.update([node] if is_inflated else [])

    def _move(self, node: Node, x: Node) -> None:
        def moved(product: Product) -> Product:
            if node.primitive is permute:
                return product.permuted(node.params["axes"])
            is_broadcast = node.primitive is broadcast
            return product.broadcast(node.shape) if is_broadcast else product.reshaped(node.shape)

        if x in self.inflated or (self._is_open(x) and node.primitive is not broadcast):
            self._note(node, list(map(moved, self.sums[x])), [x], x in self.inflated)
        else:
            self._views[node] = moved(*self._as_factor(x))

    def _add(self, node: Node) -> None:
        """Other sums are not opened: `(a - b) * c` may be exact where `a * c - b * c` is not."""
        operands = node.operands
        if not all(same_shape(x.shape, node.shape) for x in operands):
            return
        is_inflated = self.inflated.issuperset(operands)
        if is_inflated or any(map(self._is_open, operands)):
            inlined = [x for x in operands if x in self.inflated or self._is_open(x)]
            parts = (self.sums[x] if x in inlined else [Product.of(x)] for x in operands)
            self._note(node, [x for part in parts for x in part], inlined, is_inflated)

    def _multiply(self, node: Node) -> None:
        first, *second = map(self._as_factor, node.operands)
        if not all(estimate(size) for x in node.operands for size in x.shape):
            return
        if not second:
            made = [x.summed(node.params["axes"]) for x in first]
        elif len(first) * len(second[0]) <= _MOST_PRODUCTS:
            combine = Product.times if node.primitive is mul else Product.matmul
            made = [combine(a, b) for a in first for b in second[0]]
        else:
            return
        for x in made:
            constants = sum(self._sparse(y.node) is not None for y in x.factors)
            if constants > 1 or len(x.factors) > _MOST_FACTORS:
                return
        inlined = [x for x in node.operands if x in self.inflated]
        dense = [y for x in made for y in x.factors if self._sparse(y.node) is None]
        largest = max((estimate(numel(y.node.shape)) for y in dense), default=0)
        # A sum over the rows is no larger than its factors if the rows are many, but has more axes.
        is_deeper = len(joined(made[0].axes)) > max((len(y.labels) for y in dense), default=0)
        is_inflated = estimate(numel(node.shape)) > largest or (bool(inlined) and is_deeper)
        is_exit = node.primitive is not mul and (inlined or _needs_table(made[0], self._sparse))
        if is_inflated or is_exit:
            self._note(node, made, inlined, is_inflated)
