"""Takes a sum over a scan's steps, such as a weight's gradient, out of the loop.

    for t: total += a[t].T @ g[t]      ->      total += a.reshape(-1, m).T @ g.reshape(-1, n)

One long product is much faster than many short ones. It needs all of `a` and `g`, so this is done
only as far as that no more than doubles what the scan already holds for each step.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from oarlock.compiler.passes.control.panels import long_product
from oarlock.compiler.passes.control.pending import Pending
from oarlock.ir.graph import Graph, Node
from oarlock.ir.shapes import estimate, numel, same, same_shape
from oarlock.primitives.elementwise import add
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import permute, reshape, reshaped
from oarlock.primitives.reductions import reduce


class _Term(NamedTuple):
    """The product of two factors' transpose and the other, or the sum of one's rows."""

    node: Node
    factors: Sequence[Node]


def sunk(pending: Pending, bind: Callable[[Pending], Sequence[Node]]) -> Sequence[Node]:
    """The results of a loop or a branch, which `bind` adds to the graph."""
    params, body = pending.params, pending.bodies[0]
    count = params["carries"]
    rows = dict(zip(body.inputs[count : count + params["sliced"]], pending.operands[count:]))
    terms = _affordable(body, count, list(rows)) if "length" in params else {}
    if not terms:
        return bind(pending)
    kept = [i for i in range(len(body.outputs)) if i not in terms]
    read = [i for i in range(len(body.inputs)) if i not in terms]
    stacked = [x for term in terms.values() for x in term.factors if x not in rows]
    outputs = [*(body.outputs[i] for i in kept), *stacked]
    made: Sequence[Node] = []
    if outputs:
        body = replace(body, inputs=[body.inputs[i] for i in read], outputs=outputs)
        operands, fewer = [pending.operands[i] for i in read], {"carries": count - len(terms)}
        made = bind(Pending(pending.primitive, operands, [body], params | fewer))
    results, stacks = dict(zip(kept, made)), rows | dict(zip(stacked, made[len(kept) :]))
    for i, (node, factors) in terms.items():
        if node.primitive is reduce:
            axes = (0, *(axis + 1 for axis in node.params["axes"]))
            total = reduce(stacks[factors[0]], op="add", axes=axes)
        else:
            inner = params["length"] * node.operands[1].shape[0]
            a, b = (reshaped(stacks[x], (inner, n)) for x, n in zip(factors, node.shape))
            total = long_product(pending.primitive, a, b)
        results[i] = add(pending.operands[i], total)
    return [results[i] for i in sorted(results)]


def _affordable(body: Graph, count: int, rows: Sequence[Node]) -> dict[int, _Term]:
    """By the number of the carry that each is added to."""
    readers = Counter([*body.outputs, *(x for node in body.nodes() for x in node.operands)])
    held, found = {*rows, *body.outputs[count:]}, {}
    spare = sum(map(_bytes, held))
    sums = [
        (i, _added_term(x, y, readers))
        for i, (x, y) in enumerate(zip(body.inputs[:count], body.outputs))
    ]
    for i, term in sorted(sums, key=lambda pair: not pair[1] or len(pair[1].factors) < 2):
        if term is None:
            continue
        needed = sum(map(_bytes, set(term.factors) - held))
        if needed <= (spare if term.node.primitive is matmul else 0):
            found[i], spare = term, spare - needed
            held.update(term.factors)
    return found


def _bytes(x: Node) -> int:
    return estimate(numel(x.shape)) * x.dtype.itemsize


def _added_term(total: Node, new: Node, readers: Counter[Node]) -> _Term | None:
    if new.primitive is not add or total not in new.operands or readers[total] + readers[new] != 2:
        return None
    term = new.operands[new.operands[0] is total]
    if not same_shape(term.shape, total.shape) or term.dtype.itemsize < 4:
        return None
    if term.primitive is reduce and term.params["op"] == "add":
        return _Term(term, term.operands)
    if term.primitive is not matmul or len(term.shape) != 2:
        return None
    a, b = term.operands
    if a.primitive is permute or (a.primitive is reshape and same(a.shape[1], 1)):
        return _Term(term, [_unshaped(a.operands[0]), _unshaped(b)])
    return None


def _unshaped(x: Node) -> Node:
    return x.operands[0] if x.primitive is reshape else x
