"""Graphs of primitives: immutable nodes, the builder that interns them, and the printer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.ir.dispatch import Params, Value
from oarlock.ir.dtypes import DType
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.primitive import Primitive, Spec
from oarlock.ir.shapes import Shape
from oarlock.ir.symbolic import Scope, Symbolic, SymInt


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A primitive applied to other nodes. With no primitive: a constant `data`, or an input."""

    builder: Builder
    number: int  # operands have lower numbers
    shape: Shape
    dtype: DType
    line: str
    device: str
    primitive: Primitive | None = None
    operands: tuple[Node, ...] = ()
    params: Any = None
    data: Any = None

    def __repr__(self) -> str:
        return f"%{self.number}: {spell_spec(self)}"


class Builder:
    """Makes nodes. Equal requests get the same node, so no subexpression is computed twice."""

    def __init__(self, scope: Scope | None = None) -> None:
        self.scope = Scope() if scope is None else scope
        self.line: str | None = None  # a pass sets it, to keep the lines of the nodes it rewrites
        self.counts: dict[Node, Any] = {}  # sizes and other numbers that the program computes
        self._nodes: dict[Any, Node] = {}

    def _make(self, key: Any, spec: Spec, *rest: Any) -> Node:
        line = user_line() if self.line is None else self.line
        node = Node(self, len(self._nodes), *spec, line, *rest)
        self._nodes[key] = node
        return node

    def input(self, shape: Shape, dtype: DType, device: str = "cpu") -> Node:
        return self._make(object(), Spec(shape, dtype), device)

    def node(self, value: Value) -> Node:
        """`value` as a node of this graph. Arrays and literals are copied in as constants."""
        if isinstance(value, Node):
            if value.builder is not self:
                raise escaped(value)
            return value
        key = (value.dtype, value.shape, value.tobytes())
        if key in self._nodes:
            return self._nodes[key]
        data = np.frombuffer(key[2], value.dtype).reshape(value.shape)
        return self._make(key, Spec(value.shape, value.dtype), "cpu", None, (), None, data)

    def record(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Node:
        nodes = tuple(map(self.node, operands))
        # A constant has no memory that a view would have to stay on.
        device = primitive.device([x if x.data is None else np.False_ for x in nodes], params)
        key = (primitive, nodes, device, *sorted(params.items()))
        if key in self._nodes:
            return self._nodes[key]
        spec = primitive.infer(*nodes, **params)
        return self._make(key, spec, device, primitive, nodes, params)

    def size_from(self, count: Node) -> SymInt:
        """A symbol for the value that the 0-d node `count` will have."""
        if count not in self.counts:
            self.counts[count] = self.scope.size(f"the size found at {user_line()}", None)
        return self.counts[count]  # type: ignore[no-any-return]

    def number_from(self, item: Node) -> Symbolic:
        """The same for an integer of either sign, or a float."""
        if item not in self.counts:
            make = self.scope.integer if item.dtype.kind in "iu" else self.scope.number
            self.counts[item] = make(f"the item() at {user_line()}", None)
        return self.counts[item]  # type: ignore[no-any-return]


def escaped(node: Node) -> TraceError:
    return TraceError(
        f"{user_line()}: this tensor was made at {node.line} while a compiled function was traced, "
        "and has no value outside it; return it from that function, or copy_ it into a tensor "
        "made beforehand"
    )


def ancestors(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The roots and all that they are computed from, as far as any `stop`. Operands come first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        for operand in () if stop and stop(node) else node.operands:
            if operand not in seen:
                seen.add(operand)
                pending.append(operand)
    return sorted(seen, key=lambda node: node.number)


@dataclass(frozen=True)
class Graph:
    """A function from `inputs` to `outputs`, which on the way finds the sizes in `counts`."""

    scope: Scope
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    counts: Sequence[tuple[Symbolic, Node]] = ()
    effects: Sequence[Node] = ()  # collectives, which run in this order whether used or not

    def nodes(self) -> list[Node]:
        return ancestors([*self.outputs, *self.effects, *(node for _, node in self.counts)])

    def __str__(self) -> str:
        names = {node: f"x{i}" for i, node in enumerate(self.inputs)}
        lines = [f"inputs {', '.join(f'{names[x]}: {spell_spec(x)}' for x in self.inputs)}"]
        for node in self.nodes():
            if node.data is not None:
                names[node] = f"constant({spell_spec(node)})" if node.shape else str(node.data)
            elif node.primitive is not None:
                names[node] = f"v{len(lines) - 1}"
                arguments = [names[x] for x in node.operands]
                arguments += [f"{name}={value}" for name, value in node.params.items()]
                call = f"{node.primitive.name}({', '.join(arguments)})"
                lines.append(f"  {names[node]}: {spell_spec(node)} = {call}")
        lines += [f"  {size} = {names[node]}" for size, node in self.counts]
        return "\n".join([*lines, f"return {', '.join(names[x] for x in self.outputs)}"])


def spell_spec(value: Value) -> str:
    place = "" if value.device == "cpu" else f" on {value.device}"
    return f"{value.dtype}[{', '.join(map(str, value.shape))}]{place}"
