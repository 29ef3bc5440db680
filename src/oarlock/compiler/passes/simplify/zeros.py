"""Finds the values whose zeros must keep their signs.

Derivatives add many zeros, and dropping those lets other rules apply. But `-0 + 0` is `0`, so
`x + 0 -> x` is right only where nothing can tell the two apart:

    v0 = add(x, zeros)
    v1 = matmul(v0, w)    a sum starts from 0, so it is the same with -0 for a term
    v2 = atan2(x, v0)     the result differs by pi
"""

from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.graph import Graph, Node
from oarlock.ir.primitive import ZeroSign
from oarlock.primitives.conversion import convert
from oarlock.primitives.elementwise import div, pow_
from oarlock.primitives.indexing import index_put
from oarlock.primitives.movement import broadcast
from oarlock.primitives.reductions import reduce


def uniform(node: Node) -> Any:
    """The NumPy scalar that every element of `node` is known to be, or None."""
    if node.primitive is broadcast:
        node = node.operands[0]
    return node.data.flat[0] if node.data is not None and node.data.size == 1 else None


def is_blank(node: Node) -> bool:
    """Whether `node` is zeros with a shape, as derivatives make."""
    return node.primitive is broadcast and uniform(node) == 0


def is_positive_zero(node: Node) -> bool:
    """Whether `node` is the one number that changes nothing that it is subtracted from."""
    value = uniform(node)
    return value is not None and not any(value.tobytes())


def is_negative_zero(node: Node) -> bool:
    """Whether `node` is the one floating number that changes nothing that it is added to."""
    value = uniform(node)
    return node.dtype in dtypes.FLOATING and value == 0 and bool(np.signbit(float(value)))


def signed_nodes(graph: Graph) -> set[Node]:
    """The nodes where a -0 in place of a 0 could change a result."""
    signed = set(graph.outputs)
    for node in reversed(graph.nodes()):
        is_signed = node in signed
        for i, x in enumerate(node.operands):
            # A complex number may lie on a branch cut.
            if x not in signed and (x.dtype.kind == "c" or _sees_sign(node, i, is_signed)):
                signed.add(x)
    return {node for node in signed if node.dtype in dtypes.INEXACT}


def _sees_sign(node: Node, position: int, is_signed: bool) -> bool:
    primitive, operands = node.primitive, node.operands
    assert primitive is not None
    if primitive.zero_sign is ZeroSign.IGNORED:
        return False
    if primitive is reduce and node.params["op"] == "add":
        return False
    if primitive is convert and node.dtype not in dtypes.FLOATING:
        return node.dtype in dtypes.COMPLEX
    if primitive is index_put and position == 1 and node.params["accumulate"]:
        return is_signed and not is_positive_zero(operands[0])
    if primitive is div and position == 0:
        return is_signed
    if primitive is pow_ and (exponent := uniform(operands[1])) is not None and exponent >= 0:
        return is_signed
    return is_signed or primitive.zero_sign is ZeroSign.MATTERS
