"""Rewrites each complex node as a pair of real ones.

                                  v0, v1 = real(x0), imag(x0)
    v0 = mul(x0, x0)        ->    v2 = sub(mul(v0, v0), mul(v1, v1))
    v1 = real(v0)

A primitive with no rule gets its operands whole again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock.compiler.passes.complex import functions
from oarlock.compiler.passes.complex.functions import Pair
from oarlock.compiler.passes.rebuilding import Rebuilder
from oarlock.compiler.passes.simplify.zeros import uniform
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph, Node
from oarlock.ir.primitive import Linearity, Primitive
from oarlock.ir.verifier import graph_pass
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import complex_, conj, convert, converted, imag, real
from oarlock.primitives.creation import scalar
from oarlock.primitives.movement import broadcasted
from oarlock.primitives.reductions import reduce
from oarlock.primitives.scans import scan


@graph_pass
def split_complex(graph: Graph) -> Graph:
    return _Splitter(graph).run()


class _Splitter(Rebuilder):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._pairs: dict[Node, Pair] = {}

    def visit(self, node: Node) -> None:
        is_complex = any(x.dtype in dtypes.COMPLEX for x in (node, *node.operands))
        if not is_complex or (rule := _rule_for(node)) is None:
            self.keep(node)
            return

        def spread(value: Value) -> Node:
            return broadcasted(self.builder.node(value), node.shape)  # type: ignore[no-any-return]

        made = rule(*map(self._operand, node.operands), **node.params)
        if isinstance(made, Pair):
            self._pairs[node] = Pair(*map(spread, made))
        else:
            self.values[node] = spread(made)

    def _operand(self, node: Node) -> Pair | Node:
        if node.dtype not in dtypes.COMPLEX:
            return self.values[node]
        if node.data is not None:
            return Pair(*map(self.builder.node, (node.data.real, node.data.imag)))
        return self._pairs.get(node) or Pair(real(self.values[node]), imag(self.values[node]))

    def whole(self, node: Node) -> Node:
        if node not in self.values:
            self.values[node] = complex_(*self._pairs[node])
        return self.values[node]


def _rule_for(node: Node) -> Callable[..., Any] | None:
    primitive = node.primitive
    assert primitive is not None
    if primitive in _RULES:
        return _RULES[primitive]
    if primitive is ew.pow_:
        exponent = uniform(node.operands[1])
        if exponent is None or exponent not in functions.WHOLE_EXPONENTS:
            return None
        return lambda z, _: functions.power(z, int(exponent.real))
    if primitive.linearity is Linearity.BILINEAR:
        return lambda z, w, **params: functions.multiply(z, w, partial(primitive, **params))
    is_sum = primitive in (reduce, scan) and node.params["op"] == "add"
    is_additive = primitive.is_view or primitive.linearity is Linearity.ADDITIVE or is_sum
    return partial(_separately, primitive) if is_additive and not primitive.is_collective else None


def _separately(primitive: Primitive, *operands: Pair | Node, **params: Any) -> Pair:
    sides = zip(*(x if isinstance(x, Pair) else (x, x) for x in operands))
    return Pair(*(primitive(*side, **params) for side in sides))


def _converted(x: Pair | Node, *, dtype: DType) -> Pair | Value:
    part = dtypes.to_real(dtype)
    if not isinstance(x, Pair):
        return Pair(converted(x, part), part.type(0))
    if dtype == dtypes.bool_:
        return ew.or_(ew.ne(x.re, 0), ew.ne(x.im, 0))
    return Pair(converted(x.re, part), converted(x.im, part))


def _scalar(*, value: Any, dtype: DType) -> Pair:
    part = dtypes.to_real(dtype)
    return Pair(scalar(value=value, dtype=part), part.type(0))


_RULES: dict[Primitive, Callable[..., Any]] = {
    real: lambda z: z.re,
    imag: lambda z: z.im,
    complex_: Pair,
    conj: lambda z: Pair(z.re, ew.neg(z.im)),
    convert: _converted,
    scalar: _scalar,
    ew.eq: lambda z, w: ew.and_(*map(ew.eq, z, w)),
    ew.ne: lambda z, w: ew.or_(*map(ew.ne, z, w)),
    ew.div: functions.divide,
    ew.sqrt: functions.sqrt,
    ew.exp: functions.exp,
    ew.log: functions.log,
    ew.sin: functions.sin,
    ew.cos: functions.cos,
    ew.tan: functions.tan,
    ew.sinh: functions.sinh,
    ew.cosh: functions.cosh,
    ew.tanh: functions.tanh,
}
