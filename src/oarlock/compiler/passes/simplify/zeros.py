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
from oarlock.primitives.collectives import Collective
from oarlock.primitives.movement import broadcast

# These give the same for 0 and -0.
_BLIND = {"matmul", "contract", "overlap_add", "argreduce", "eq", "ne", "lt", "le", "sign", "abs"}
_BLIND |= {"exp", "log", "cos", "cosh", "sigmoid", "erfc", "hypot"}
# Of these, only the signs of the result's own zeros can differ.
_PASSING = {"add", "sub", "mul", "neg", "select", "maximum", "minimum", "convert", "floor", "rint"}
_PASSING |= {"sqrt", "sin", "tanh", "erf", "expm1", "log1p", "reduce", "scan", "linear_scan"}
_PASSING |= {"copy", "transfer", "concat", "pad", "gather", "index_put"}


def uniform(node: Node) -> Any:
    """The NumPy scalar that every element of `node` is known to be, or None."""
    if node.primitive is broadcast:
        node = node.operands[0]
    return node.data.reshape(())[()] if node.data is not None and node.data.size == 1 else None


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
        signed.update(x for i, x in enumerate(node.operands) if _sees_sign(node, i, node in signed))
    return {node for node in signed if node.dtype in dtypes.INEXACT}


def _sees_sign(node: Node, position: int, is_signed: bool) -> bool:
    assert node.primitive is not None
    name, operands = node.primitive.name, node.operands
    if operands[position].dtype in dtypes.COMPLEX:  # it may lie on a branch cut
        return True
    if name in _BLIND or (name == "reduce" and node.params["op"] == "add"):
        return False
    if name == "convert" and node.dtype not in dtypes.FLOATING:
        return node.dtype in dtypes.COMPLEX
    if name == "index_put" and position == 1 and node.params["accumulate"]:
        return is_signed and not is_positive_zero(operands[0])
    if name == "div" and position == 0:
        return is_signed
    if name == "pow" and (exponent := uniform(operands[1])) is not None and exponent >= 0:
        return is_signed
    is_move = node.primitive.is_view or isinstance(node.primitive, Collective)
    return is_signed or not (name in _PASSING or is_move)
