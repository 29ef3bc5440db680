"""Rules for elementwise work: constants, identities and powers.

v0 = mul(x0, 1.0)
v1 = pow(v0, 2.0)       ->    v0 = mul(x0, x0)
v2 = sub(v1, 0.0)
"""

import math
from collections import defaultdict

import numpy as np

from oarlock.backends import numpy
from oarlock.compiler.passes.simplify.rewriting import Rewriter, Rule
from oarlock.compiler.passes.simplify.zeros import is_positive_zero, uniform
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.graph import Node
from oarlock.ir.primitive import Primitive
from oarlock.ir.shapes import numel
from oarlock.primitives import elementwise as ew
from oarlock.primitives import movement
from oarlock.primitives.conversion import convert, converted
from oarlock.primitives.creation import scalar

_FOLDED_ELEMENTS = 4096
_HIGHEST_POWER = 16  # each multiplication rounds, so higher ones are left to `pow`


def _folded(node: Node, _: Rewriter) -> Value:
    """f(constants) -> a constant"""
    assert node.primitive is not None
    for x in node.operands:
        if x.data is None and x.primitive is not movement.broadcast:
            return None
    if isinstance(node.primitive, ew.Elementwise):
        scalars = [uniform(x) for x in node.operands]
        if all(x is not None for x in scalars):
            return numpy.run(node.primitive, list(map(np.asarray, scalars)), node.params)
    count, operands = numel(node.shape), [x.data for x in node.operands]
    is_small = isinstance(count, int) and count <= _FOLDED_ELEMENTS
    if is_small and all(x is not None for x in operands) and _are_fixed(node):
        return numpy.run(node.primitive, operands, node.params)
    return None


def _are_fixed(node: Node) -> bool:
    return all(isinstance(node.params.get(name, 0), int) for name in ("start", "size"))


def _known_scalar(node: Node, _: Rewriter) -> Value:
    """scalar(value=3) -> 3, for a size that has turned out to be fixed"""
    value = node.params["value"]
    return scalar.reference(**node.params) if isinstance(value, int) else None


def _in_order(node: Node, _: Rewriter) -> Value:
    """b + a -> a + b, where a is the older, so that CSE finds both"""
    a, b = node.operands
    return node.primitive(b, a) if a.number > b.number else None  # type: ignore[misc]


def _plus_nothing(node: Node, rewriter: Rewriter) -> Value:
    """x + 0 -> x, unless x could be a -0 whose sign matters."""
    a, b = node.operands
    return a if rewriter.adds_nothing(b) else b if rewriter.adds_nothing(a) else None


def _minus_nothing(node: Node, _: Rewriter) -> Value:
    """x - 0 -> x"""
    a, b = node.operands
    return a if is_positive_zero(b) else None


def _times_one(node: Node, _: Rewriter) -> Value:
    """x * 1 -> x, and x / 1 -> x"""
    a, b = node.operands
    if node.dtype in dtypes.COMPLEX:  # inf * (1 + 0j) is not inf
        return None
    if uniform(b) == 1:
        return a
    return b if node.primitive is ew.mul and uniform(a) == 1 else None


def _twice(node: Node, _: Rewriter) -> Value:
    """-(-x) -> x, and ~~x -> x"""
    (x,) = node.operands
    return x.operands[0] if x.primitive is node.primitive else None


def _decided(node: Node, _: Rewriter) -> Value:
    """select(true, a, b) -> a, select(false, a, b) -> b, and select(c, a, a) -> a"""
    condition, a, b = node.operands
    if a is b:
        return a
    return None if uniform(condition) is None else a if uniform(condition) else b


def _no_conversion(node: Node, _: Rewriter) -> Value:
    """convert(x, its own dtype) -> x, also by way of a wider float"""
    (x,) = node.operands
    if x.dtype == node.dtype:
        return x
    if x.primitive is convert and x.operands[0].dtype == node.dtype:
        are_floats = {x.dtype, node.dtype} <= dtypes.FLOATING
        return x.operands[0] if are_floats and x.dtype.itemsize > node.dtype.itemsize else None
    return None


def _power(node: Node, _: Rewriter) -> Value:
    """x ** 3 -> x * x * x, x ** -2 -> 1 / (x * x), and x ** 1.5 -> |x| * sqrt(x)"""
    x, exponent = node.operands[0], uniform(node.operands[1])
    if exponent is None or node.dtype in dtypes.COMPLEX:
        return None
    exponent = float(exponent)
    if not abs(exponent) <= _HIGHEST_POWER or exponent * 2 % 1:
        return None
    if exponent == 0:
        return node.dtype.type(1)
    if exponent < 0 and node.dtype not in dtypes.FLOATING:
        return None
    x = converted(x, dtypes.working(node.dtype))
    if exponent % 1:
        root = ew.select(ew.eq(x, -math.inf), math.inf, ew.abs_(ew.sqrt(x)))  # as `pow` has it
        whole = int(abs(exponent))
        result = ew.mul(_repeated(ew.abs_(x), whole), root) if whole else root
    else:
        result = _repeated(x, int(abs(exponent)))
    return converted(ew.div(1, result) if exponent < 0 else result, node.dtype)


def _repeated(x: Value, count: int) -> Value:
    if count == 1:
        return x
    half = _repeated(x, count // 2)
    return ew.mul(ew.mul(half, half), x) if count % 2 else ew.mul(half, half)


_ELEMENTWISE = [p for p in Primitive.registry.values() if isinstance(p, ew.Elementwise)]
RULES: dict[Primitive, list[Rule]] = defaultdict(list)
for _rule, _primitives in (
    (_folded, _ELEMENTWISE),
    (_folded, [movement.reshape, movement.permute, movement.slice_, movement.flip]),
    (_known_scalar, [scalar]),
    (_plus_nothing, [ew.add]),
    (_minus_nothing, [ew.sub]),
    (_times_one, [ew.mul, ew.div]),
    (_in_order, [p for p in _ELEMENTWISE if p.commutes]),
    (_twice, [ew.neg, ew.not_]),
    (_decided, [ew.select]),
    (_no_conversion, [convert]),
    (_power, [ew.pow_]),
):
    for _primitive in _primitives:
        RULES[_primitive].append(_rule)
