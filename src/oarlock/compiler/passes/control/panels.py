"""Cuts a large matrix into panels of columns, once, for all the products that a loop makes with it.

    h: [32, 256] @ w: [256, 1024]      ->      h: [16, 32, 256] @ panels: [16, 256, 64]

A library would pack the matrix again in each step, for only a few rows. A panel stays in the cache
while a register tile goes over it, and each thread keeps to its own panels.
"""

from oarlock.compiler.passes.control.pending import Pending, copied
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, Graph, Node
from oarlock.ir.shapes import estimate, same
from oarlock.primitives.control import Control
from oarlock.primitives.elementwise import add
from oarlock.primitives.matmul import matmul
from oarlock.primitives.movement import (
    broadcast,
    compact,
    full,
    narrow,
    permute,
    reshape,
    swapped,
)

_PANEL_BYTES = 256  # of one row: the widest register tile
_LONGEST_PANEL = 1024  # rows
_LARGE = 1 << 18  # bytes; a smaller matrix stays in the cache as it is
_MOST_ROWS = 256  # more would repay a library's packing
_BLOCKS = range(320, 127, -1)  # how many rows of a long sum are packed at a time, the best first


def _is_large(rows: object, columns: object, like: Node) -> bool:
    if not (isinstance(rows, int) and isinstance(columns, int) and like.device == "cpu"):
        return False
    size = columns * like.dtype.itemsize
    is_native = like.dtype.kind == "f" and like.dtype.itemsize >= 4
    return is_native and size % _PANEL_BYTES == 0 and size > _PANEL_BYTES and rows * size > _LARGE


def _by_panels(a: Node, b: Node) -> Node:
    """`a @ b` as [panels, rows, columns of a panel]."""
    width = _PANEL_BYTES // b.dtype.itemsize
    count = b.shape[1] // width
    panels = permute(reshape(b, shape=(b.shape[0], count, width)), axes=(1, 0, 2))
    return matmul(broadcast(a, shape=(count, *a.shape)), compact(panels))  # type: ignore[no-any-return]


def _joined(panels: Node) -> Node:
    count, rows, width = panels.shape
    return reshape(permute(panels, axes=(1, 0, 2)), shape=(rows, count * width))  # type: ignore[no-any-return]


def with_panels(pending: Pending) -> Pending:
    """The packing is invariant, and so leaves the loop in the next step."""
    body, params = pending.bodies[0], pending.params
    fixed, products = set(body.inputs[params["carries"] + params["sliced"] :]), set()
    for node in body.nodes() if pending.primitive.repeats else ():
        if node.primitive and fixed.issuperset(node.operands):
            fixed.add(node)
        elif node.primitive is matmul and len(node.shape) == 2 and node.operands[1] in fixed:
            (rows, inner), columns = node.operands[0].shape, node.shape[1]
            are_few = isinstance(rows, int) and 1 < rows <= _MOST_ROWS
            if are_few and _is_large(inner, columns, node) and inner <= _LONGEST_PANEL:
                products.add(node)
    if not products:
        return pending
    builder = Builder(body.scope)
    new = {x: builder.input(x.shape, x.dtype, x.device) for x in body.inputs}
    with changed(record=builder.record):
        for node in body.nodes():
            builder.line = node.line
            if node in products:
                new[node] = _joined(_by_panels(*(new[x] for x in node.operands)))
            copied([node], new, builder)
    inputs, outputs = ([new[x] for x in nodes] for nodes in (body.inputs, body.outputs))
    return pending._replace(bodies=[Graph(body.scope, inputs, outputs)])


def long_product(scan: Control, a: Node, b: Node) -> Node:
    """`a.T @ b`, where both have many rows. A large result is summed over blocks of them."""
    (rows, m), n = a.shape, b.shape[1]
    is_fixed = isinstance(m, int) and isinstance(n, int)
    if estimate(rows) < 2 * _BLOCKS[0] or not (is_fixed and _is_large(min(m, n), max(m, n), b)):
        return matmul(swapped(a), b)  # type: ignore[no-any-return]
    if m > n:  # the first factor is read across its rows, which had better be short
        return swapped(long_product(scan, b, a))  # type: ignore[no-any-return]
    size = next((x for x in _BLOCKS if same(rows % x, 0)), _BLOCKS[0])
    builder = Builder(a.builder.scope)
    builder.line = a.builder.line
    blocks = [builder.input((size, x.shape[1]), x.dtype) for x in (a, b)]
    with changed(record=builder.record):
        term = _by_panels(swapped(blocks[0]), blocks[1])
        total = builder.input(term.shape, term.dtype)
        body = Graph(builder.scope, [total, *blocks], [add(total, term)])
    count, left = divmod(rows, size)
    whole = [narrow(x, 0, left, count * size) for x in (a, b)]
    stacks = [reshape(x, shape=(count, size, x.shape[1])) for x in whole]
    first = full(term.shape, 0, term.dtype)
    params = {"carries": 1, "sliced": 2, "length": count, "reverse": False, "history": False}
    total = _joined(Pending(scan, [first, *stacks], [body], params).bound()[0])
    if same(left, 0):
        return total
    return add(total, matmul(swapped(narrow(a, 0, 0, left)), narrow(b, 0, 0, left)))  # type: ignore[no-any-return]
