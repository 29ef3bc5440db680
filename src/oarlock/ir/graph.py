"""Graphs of primitives: immutable nodes, the builder that interns them, and the printer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from textwrap import indent
from typing import Any

import numpy as np

from oarlock.ir.dispatch import Params, Value, context
from oarlock.ir.dtypes import DType
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.primitive import BUNDLE, Handler, Outline, Primitive, Several, Spec, Structural
from oarlock.ir.shapes import Shape
from oarlock.ir.sizes.programs import symbols_in
from oarlock.ir.symbolic import Scope, Symbolic, SymInt

_LARGEST_STEADY = 4096  # elements; each call compares them
_LARGEST_SPARSE = 1 << 22  # for a tensor of coefficients, which has several axes and few non-zeros


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A primitive applied to other nodes. With no primitive: a constant `data`, or an input.

    A node with several `results` has the spec `BUNDLE`. Its value is a tuple, which only `pick`
    nodes read. A parameter may be a `Graph`, whose inputs stand for the node's operands.
    """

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
    results: tuple[Spec, ...] = ()

    def __repr__(self) -> str:
        return f"%{self.number}: {spell_spec(self)}"

    def moved(self, number: int, operands: tuple[Node, ...], line: str) -> Node:
        """A copy in another place, for passes that only reorder a graph."""
        head = self.builder, number, self.shape, self.dtype, line, self.device
        return Node(*head, self.primitive, operands, self.params, self.data, self.results)


class Pick(Structural):
    """One of a node's several results."""

    def __call__(self, *operands: Value, **params: Any) -> Value:
        return operands[0][params["index"]]

    def infer(self, bundle: Node, *, index: int) -> Spec:
        return Spec(*bundle.results[index][:2])

    def evaluate(self, run: Handler, operands: Sequence[Value], params: Params) -> Value:
        return self(*operands, **params)

    def device(self, operands: Sequence[Value], params: Params) -> str:
        result = operands[0].results[params["index"]]  # it may say where it is
        return (result if type(result) is Outline else operands[0]).device

    def is_worth_saving(self, operands: Sequence[Value], params: Params) -> bool:
        return is_worth_saving(operands[0])


pick = Pick("pick")


def is_worth_saving(node: Node) -> bool:
    primitive = node.primitive
    return primitive is not None and primitive.is_worth_saving(node.operands, node.params)


def residuals_among(nodes: Iterable[Node]) -> list[Node]:
    """Those worth saving for a backward pass. Of a tuple that is all results, read or not."""
    costly = filter(is_worth_saving, nodes)
    return list(dict.fromkeys(y for x in costly for y in x.builder.picks(x) or [x]))


def is_mostly_zeros(array: Any) -> bool:
    """Whether a table of its non-zeros pays, even if it is too large to write out."""
    return bool(8 * np.count_nonzero(array) <= array.size)


class Builder:
    """Makes nodes. Equal requests get the same node, which eliminates common subexpressions."""

    finds_sizes = True  # whether `size_from` works

    def __init__(self, scope: Scope | None = None) -> None:
        self.scope = Scope() if scope is None else scope
        self.line: str | None = None  # a pass sets it, to keep the lines of the nodes it rewrites
        self.counts: dict[Node, Any] = {}  # sizes and other numbers that the program computes
        self.steady: dict[Node, Any] = {}  # copies of inputs that may never change
        self.bodies: dict[Any, Graph] = {}  # subgraphs, each traced once for all its calls
        self._nodes: dict[Any, Node] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def _make(self, key: Any, spec: tuple[Shape, DType], *rest: Any) -> Node:
        line = user_line() if self.line is None else self.line
        node = self._nodes[key] = Node(self, len(self._nodes), *spec, line, *rest)
        return node

    def input(self, shape: Shape, dtype: DType, device: str = "cpu") -> Node:
        return self._make(object(), Spec(shape, dtype), device)

    def note_steady(self, x: Node, array: Any) -> None:
        """An input is a buffer of the model's, which is not trained, and now holds `array`."""
        is_fixed = all(isinstance(size, int) for size in x.shape)
        if not is_fixed or type(array) is not np.ndarray or array.size > _LARGEST_SPARSE:
            return
        if array.size <= _LARGEST_STEADY or (array.ndim > 2 and is_mostly_zeros(array)):
            self.steady[x] = np.array(array, order="C")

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

    def add(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Node:
        """The one node that applies a primitive, however many results that has."""
        nodes = tuple(
            [x if type(x) is Node and x.builder is self else self.node(x) for x in operands]
        )
        device = _device(primitive, nodes, params)
        key = primitive, nodes, device, frozenset(params.items()) if params else None
        if (node := self._nodes.get(key)) is not None:
            return node
        if isinstance(primitive, Several):
            results = primitive.infer_each(*nodes, **params)
            return self._make(key, BUNDLE, device, primitive, nodes, params, None, results)
        return self._make(key, primitive.infer(*nodes, **params), device, primitive, nodes, params)

    def add_like(self, old: Node, operands: tuple[Node, ...], params: Params, shape: Shape) -> Node:
        """`add` for a pass that rebuilds `old` from equal operands, and so need not infer again."""
        primitive, device = old.primitive, old.device
        assert primitive is not None
        if old.results:
            return self.add(primitive, operands, params)
        for x in operands:
            if not x.device == device == "cpu":
                device = _device(primitive, operands, params)
                break
        key = primitive, operands, device, frozenset(params.items()) if params else None
        found = self._nodes.get(key)
        return found or self._make(key, (shape, old.dtype), device, primitive, operands, params)

    def record(self, primitive: Primitive, operands: Sequence[Value], params: Params) -> Value:
        """What `bind` gives: a node, or a tuple of them."""
        node = self.add(primitive, operands, params)
        return self.picks(node) if isinstance(primitive, Several) else node

    def picks(self, bundle: Node) -> tuple[Node, ...]:
        return tuple(self.add(pick, [bundle], {"index": i}) for i in range(len(bundle.results)))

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


def _device(primitive: Primitive, operands: Sequence[Node], params: Params) -> str:
    if primitive.is_view and operands[0].data is not None:
        return context.device  # a constant has no memory that a view would have to stay on
    return primitive.device(operands, params)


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
    return sorted(seen, key=attrgetter("number"))


@dataclass(frozen=True, eq=False)
class Graph:
    """A function from `inputs` to `outputs`, which on the way finds the sizes in `counts`."""

    scope: Scope
    inputs: Sequence[Node]
    outputs: Sequence[Node]
    counts: Sequence[tuple[Symbolic, Node]] = ()
    effects: Sequence[Node] = ()  # collectives, which run in this order whether used or not

    @cached_property
    def _nodes(self) -> list[Node]:
        return ancestors([*self.outputs, *self.effects, *(node for _, node in self.counts)])

    def nodes(self) -> list[Node]:
        """All that the outputs, effects and counts need, operands first."""
        return self._nodes.copy()

    @cached_property
    def free_symbols(self) -> list[int]:
        """The symbols whose values the graph must be given. A node lists those of its subgraph."""
        used = symbols_in([(node.shape, node.params) for node in self._nodes])
        return sorted(used - {size.symbol for size, _ in self.counts})

    def __str__(self) -> str:
        names = {node: f"x{i}" for i, node in enumerate(self.inputs)}
        lines = [f"inputs {', '.join(f'{names[x]}: {spell_spec(x)}' for x in self.inputs)}"]
        for node in self._nodes:
            if node.data is not None:
                names[node] = f"constant({spell_spec(node)})" if node.shape else str(node.data)
            elif node.primitive is not None:
                names[node] = f"v{len(lines) - 1}"
                arguments = [names[x] for x in node.operands]
                arguments += [f"{name}={_spell_parameter(x)}" for name, x in node.params.items()]
                call = f"{node.primitive.name}({', '.join(arguments)})"
                lines.append(f"  {names[node]}: {spell_spec(node)} = {call}")
        lines += [f"  {size} = {names[node]}" for size, node in self.counts]
        return "\n".join([*lines, f"return {', '.join(names[x] for x in self.outputs)}"])


def _spell_parameter(value: Any) -> str:
    if type(value) is tuple and value and isinstance(value[0], Graph):
        return " or ".join(map(_spell_parameter, value))
    return f"{{\n{indent(str(value), '    ')}\n  }}" if isinstance(value, Graph) else f"{value}"


def spell_spec(value: Value) -> str:
    place = "" if value.device == "cpu" else f" on {value.device}"
    if type(value) is Node and value.results:
        return f"({', '.join(map(spell_spec, value.results))}){place}"
    return f"{value.dtype}[{', '.join(map(str, value.shape))}]{place}"
