"""Compiles the long loops of eager code. Short ones take less time to interpret.

The choice depends only on the loop, and never on earlier calls, so results repeat bit for bit.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from oarlock.backends import eager
from oarlock.ir.calls import holding, inlined
from oarlock.ir.dispatch import Params, Value, changed
from oarlock.ir.graph import Builder, Graph, Node, escaped
from oarlock.ir.interpreter import evaluator_of
from oarlock.ir.locking import tracing
from oarlock.ir.packing import Packed, pack
from oarlock.ir.primitive import Handler
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Scope
from oarlock.primitives.control import Control, grouped, row_of

_LONG = 10_000  # small nodes to evaluate, in all steps together
_TERMS_PER_NODE, _TERMS_PER_ELEMENT = 1 << 17, 32  # multiply-adds that take as long
_GUESSED_STEPS = 16  # of a while loop inside another
_KEPT_PROGRAMS = 64


def evaluated(
    primitive: Control,
    run: Handler,
    operands: Sequence[Value],
    params: Params,
    interpret: Callable[[Handler, Sequence[Value], Params], Value],
) -> Value:
    for x in operands:
        if type(x) is Node:
            raise escaped(x)
    is_plain = not params["symbols"] and primitive.device(operands, params) == "cpu"
    if not (primitive.repeats and is_plain and run is eager.run) or eager.interprets():
        return interpret(run, operands, params)
    (body,) = params["bodies"]
    steps = _LONG // max(_work(body), 1)
    if primitive.tests:
        step, (carries, _, rest) = evaluator_of(body, {}, run), grouped(operands, params)
        while steps and carries[0]:
            carries, steps = step([*carries, *rest]), steps - 1
        operands = [*carries, *rest]
    if not (operands[0] if primitive.tests else params["length"] > max(steps, 1)):
        return interpret(run, operands, params)
    packed = pack(inlined(body), body.scope)
    how = tuple((name, params[name]) for name in ("carries", "sliced", "reverse") if name in params)
    program = _program(primitive, packed.data, tuple(packed.outside), how)
    return tuple(program([np.asarray(x, order="C") for x in operands], [params.get("length")]))


def _work(body: Graph) -> int:
    total = 0
    for node in body.nodes():
        params = node.params or {}
        steps = params.get("length", _GUESSED_STEPS if getattr(node.primitive, "repeats", 0) else 1)
        total += 1 + steps * sum(map(_work, params.get("bodies", ())))
        if node.primitive is not None and not node.primitive.is_view:
            terms = node.primitive.steps_per_element(node.operands)
            total += int(numel(node.shape) * (_TERMS_PER_ELEMENT + terms)) // _TERMS_PER_NODE
    return total


@lru_cache(_KEPT_PROGRAMS)
def _program(primitive: Control, data: bytes, outside: Any, how: Any) -> Any:
    """One for all lengths."""
    from oarlock.compiler.runtime.program import Program  # late: most loops are short

    builder, params = Builder(), dict(how)
    scope: Scope = builder.scope
    length = scope.size("the length of a scan", 256)
    body = Packed(data, list(outside), scope).unpacked()
    carries, rows, rest = grouped(body.inputs, params)
    if not primitive.tests:
        params |= {"length": length, "history": False}
    stacks = [row_of(x)._replace(shape=(length, *x.shape)) for x in rows]
    inputs = [builder.input(x.shape, x.dtype) for x in (*carries, *stacks, *rest)]
    with tracing, changed(device="cpu", paused=-1):
        outputs = builder.record(primitive, inputs, params | holding([body]))
        return Program(Graph(scope, inputs, outputs))
