"""Graphs as bytes that are the same in every process, for the disk cache's keys and entries.

What differs between processes stays *outside* the bytes, which refer to it by position: the lines
of source, and objects that a pass can only hand on, such as a user's operator or a group of ranks.
"""

from __future__ import annotations

import io
import marshal
import pickle
from collections.abc import Collection, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from oarlock.ir.graph import Builder, Graph, Node, ancestors
from oarlock.ir.primitive import Primitive
from oarlock.ir.sizes import algebra, expressions
from oarlock.ir.sizes.expressions import POLYNOMIAL, SYMBOLS, WORKERS, Expression, in_order
from oarlock.ir.symbolic import Scope, Symbolic

_LITERALS = {int, float, bool, bytes, type(None)}
_CONTAINERS = {tuple, list, dict}
_PLAIN = _LITERALS | _CONTAINERS
_FIELDS = [x.name for x in fields(Node)]


class Packed(NamedTuple):
    data: bytes
    outside: list[Any]
    scope: Scope

    def unpacked(self) -> Any:
        table, stream = marshal.loads(self.data)
        things: list[Any] = []
        for kind, *details in table:
            things.append(self._made(things, kind, *details))
        return _Unpacker(stream, things).load()

    def _made(self, things: list[Any], kind: str, *details: Any) -> Any:
        match kind, details:
            case "outside", [place]:
                return self.outside[place]
            case "primitive", [name]:
                return Primitive.registry[name]
            case "dtype", [name]:
                return np.dtype(name)
            case "array", [dtype, shape, data, is_scalar]:
                array = np.frombuffer(data, dtype).reshape(shape)
                return array[()] if is_scalar else array
            case "name", [name]:  # it only tells graphs apart
                return name
            case "scope", []:
                return self.scope
            case "symbolic", [place]:
                return self.scope.number_of(things[place])
            case "polynomial", terms:
                return expressions.polynomial({tuple(things[i] for i in m): f for m, f in terms})
            case _, [is_integer, *given]:
                arguments = [things[x[0]] if type(x) is tuple else x for x in given]
        if kind in SYMBOLS or kind == WORKERS:
            is_symbol = kind in SYMBOLS
            return expressions.symbol(kind, *given) if is_symbol else expressions.workers(*given)
        return (algebra.rebuilt if is_integer else expressions.formula)(kind, *arguments)


class _Unpacker(pickle.Unpickler):
    def __init__(self, stream: bytes, things: list[Any]) -> None:
        super().__init__(io.BytesIO(stream))
        self._things = things

    def persistent_load(self, place: int) -> Any:
        return self._things[place]


class _Packer(pickle.Pickler):
    """Sizes, dtypes, arrays and what is outside go in a table, where equal things are one."""

    def __init__(self, outside: list[Any], whole: Collection[Node], is_result: bool) -> None:
        self._is_result = is_result  # which is read with its source's `outside`, and no more
        self._stream, self._outside, self._whole = io.BytesIO(), outside, whole
        super().__init__(self._stream)
        self._places = {_identity(x): i for i, x in enumerate(outside)}
        self._equal: dict[Any, int] = {}
        self._table: dict[bytes, tuple[int, Any]] = {}
        self._seen: dict[Any, tuple[int | None, Any]] = {}  # with the object, which keeps its id
        self._sizes: dict[Expression, int] = {}

    def packed(self, thing: Any, scope: Scope) -> Packed:
        self.dump(thing)
        table = [description for _, description in self._table.values()]
        return Packed(marshal.dumps((table, self._stream.getvalue()), 2), self._outside, scope)

    def persistent_id(self, x: Any) -> int | None:
        if type(x) in _PLAIN or (type(x) is str and x not in self._places):
            return None
        if (seen := self._seen.get(id(x))) is None:
            seen = self._seen[id(x)] = self._place_in_table(x), x
        return seen[0]

    def _place_in_table(self, x: Any) -> int | None:
        if (place := self._places.get(_identity(x))) is not None:
            return self._entry("outside", place)
        if isinstance(x, Symbolic):
            return self._entry("symbolic", self._size(x.expression))
        if isinstance(x, Expression):
            return self._size(x)
        if isinstance(x, np.dtype):
            return self._entry("dtype", str(x))
        if isinstance(x, np.ndarray | np.generic):
            is_scalar = isinstance(x, np.generic)
            return self._entry("array", str(x.dtype), x.shape, x.tobytes(), is_scalar)
        if isinstance(x, Primitive):
            return self._entry("primitive", x.name)
        return self._entry("scope") if isinstance(x, Scope) else None

    def _entry(self, *description: Any) -> int:
        key = marshal.dumps(description, 2)  # which tells 1 from 1.0, and 0.0 from -0.0
        return self._table.setdefault(key, (len(self._table), description))[0]

    def _size(self, root: Expression) -> int:
        places = self._sizes
        for x in in_order([root], places):
            if x.function == POLYNOMIAL:
                terms = ((tuple(places[y] for y in m), f) for m, f in x.terms.items())
                places[x] = self._entry(POLYNOMIAL, *terms)
            else:
                arguments = ((places[y],) if y in places else y for y in x.arguments)
                places[x] = self._entry(x.function, x.is_integer, *arguments)
        return places[root]

    def reducer_override(self, x: Any) -> Any:
        if type(x) is Graph:
            return _graph, self._listed(x)
        if type(x) is not Node:
            return NotImplemented
        cut = {} if x in self._whole else {"primitive": None, "operands": (), "params": None}
        values = {name: getattr(x, name) for name in _FIELDS} | cut | {"builder": None}
        return Node, tuple(values.values())

    def _listed(self, graph: Graph) -> tuple[Any, ...]:
        """The arguments of `_graph`. An input may have operands, which are none of its business."""
        given, counted = set(graph.inputs), [node for _, node in graph.counts]
        roots = [*graph.inputs, *graph.outputs, *graph.effects, *counted]
        places = {node: i for i, node in enumerate(ancestors(roots, given.__contains__))}
        rows = []
        for node in places:
            if node.line and node.line not in self._places and not self._is_result:
                self._keep_outside(node.line)
            row: tuple[Any, ...] = node.shape, node.dtype, node.line, node.device
            if node not in given:
                if (primitive := node.primitive) is not None and _takes_objects(primitive):
                    self._keep_objects_outside([primitive, node.params])
                    self._entry("name", f"{type(primitive).__qualname__} {primitive.name}")
                operands = [places[x] for x in node.operands]
                row += primitive, operands, node.params, node.data, node.results
            rows.append(row)
        lists = graph.inputs, graph.outputs, graph.effects, counted
        sizes = [size for size, _ in graph.counts]
        return graph.scope, rows, sizes, *([places[x] for x in nodes] for nodes in lists)

    def _keep_objects_outside(self, pending: list[Any]) -> None:
        for x in pending:
            if type(x) in _CONTAINERS:
                pending += x.values() if type(x) is dict else x
            elif not (type(x) in _LITERALS or isinstance(x, str | Symbolic | Graph)):
                self._keep_outside(x)

    def _keep_outside(self, x: Any) -> None:
        """Equal parameters share a place, since passes take them for one."""
        if _identity(x) not in self._places:
            place = self._equal.setdefault((type(x), x), len(self._outside))
            self._outside += [x] * (place == len(self._outside))
            self._places[_identity(x)] = place


def _takes_objects(primitive: Primitive) -> bool:
    """Whether it is a collective, or runs the code of a user or of another framework."""
    is_ours = type(primitive).__module__.startswith(("oarlock.ir.", "oarlock.primitives."))
    return primitive.is_collective or not is_ours


def _identity(x: Any) -> Any:
    return x if type(x) is str else id(x)


def _graph(scope: Scope, rows: Sequence[Any], sizes: Sequence[Symbolic], *lists: Any) -> Graph:
    builder, nodes = Builder(scope), list[Node]()
    for row in rows:
        node = Node(builder, len(nodes), *row[:4])
        if len(row) > 4:
            node.primitive, operands, node.params, node.data, node.results = row[4:]
            node.operands = tuple([nodes[i] for i in operands])
        nodes.append(node)
    inputs, outputs, effects, counted = ([nodes[i] for i in places] for places in lists)
    return Graph(scope, inputs, outputs, list(zip(sizes, counted)), effects)


def pack(thing: Any, scope: Scope) -> Packed:
    """Graphs, sizes and containers of them. Equal ones give equal bytes."""
    packer = _Packer([], (), is_result=False)
    packer.fast = True  # no memo, whose bytes would depend on which tuples are shared
    return packer.packed(thing, scope)


def pack_result(thing: Any, source: Packed, whole: Collection[Node] = ()) -> Packed:
    """What was made from `source`. A node keeps its primitive and operands only if it is `whole`.

    Those must each come after the ones that they read.
    """
    return _Packer(source.outside.copy(), whole, is_result=True).packed(thing, source.scope)
