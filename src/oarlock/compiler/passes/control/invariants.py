"""Loop-invariant code motion: what is the same in every step is computed before the loop.

That includes a weight's transpose, which a product would otherwise copy in each step.
"""

from collections.abc import Callable

from oarlock.compiler.passes.control.pending import Pending, copied
from oarlock.ir.graph import Builder, Graph, Node, ancestors, pick
from oarlock.ir.symbolic import never_negative
from oarlock.primitives.creation import iota, scalar
from oarlock.primitives.indexing import gather
from oarlock.primitives.matmul import Bilinear
from oarlock.primitives.movement import broadcast
from oarlock.primitives.reductions import reduce
from oarlock.primitives.windows import windows


def hoisted(pending: Pending, outer: Builder) -> Pending:
    """A branch keeps its work, but for the symbolic numbers, which generated code must be given."""
    params, line = pending.params, outer.line
    varying, pinned = params["carries"] + params["sliced"], int(pending.primitive.tests)
    may_move: Callable[[Node], bool] = _is_number
    if pending.primitive.repeats:
        is_sure_to_run = "length" in params and never_negative(params["length"] - 1)
        may_move = bool if is_sure_to_run else _cannot_fail
    given = [dict(zip(x.inputs[varying:], pending.operands[varying:])) for x in pending.bodies]
    fixed = [_invariants(body, new, may_move) for body, new in zip(pending.bodies, given)]
    for nodes, new in zip(fixed, given):
        copied(ancestors(nodes), new, outer)
    outer.line = line
    first = max(varying, pinned)
    extra = list(dict.fromkeys(new[x] for nodes, new in zip(fixed, given) for x in nodes))
    bodies = []
    for body, nodes, outside in zip(pending.bodies, fixed, given):
        builder = Builder(body.scope)
        inputs = [builder.input(x.shape, x.dtype, x.device) for x in (*body.inputs[:first], *extra)]
        passed = dict(zip(extra, inputs[first:]))
        new = dict(zip(body.inputs[:first], inputs)) | {x: passed[outside[x]] for x in nodes}
        copied(ancestors(body.outputs, new.__contains__), new, builder)
        bodies.append(Graph(body.scope, inputs, [new[x] for x in body.outputs]))
    return pending._replace(operands=[*pending.operands[:first], *extra], bodies=bodies)


def _invariants(
    body: Graph, given: dict[Node, Node], may_move: Callable[[Node], bool]
) -> list[Node]:
    """Those that the rest of the body reads."""
    invariant, free = set(given), set[Node]()
    for node in body.nodes():
        primitive = node.primitive
        if node.data is not None or (
            primitive and invariant.issuperset(node.operands) and may_move(node)
        ):
            invariant.add(node)
            # These take no memory, unless they are made operands.
            is_view_of_free = primitive and primitive.is_view and node.operands[0] in free
            if primitive in (None, broadcast, iota, windows) or is_view_of_free:
                free.add(node)
    moved = invariant - free
    return [x for x in ancestors(body.outputs, moved.__contains__) if x in moved]


def _is_number(node: Node) -> bool:
    return node.primitive is scalar


def _cannot_fail(node: Node) -> bool:
    """A loop of no steps must raise no error."""
    primitive = node.primitive
    assert primitive is not None
    is_simple = primitive.is_view or primitive.is_cheap or primitive in (reduce, pick)
    return (is_simple and primitive is not gather) or isinstance(primitive, Bilinear)
