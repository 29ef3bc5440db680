"""Makes the program of a trace a step that the caller's tapes can differentiate.

A trace keeps its own tape. When a backward pass outside reaches a call's results, that tape is
run backward in the same trace, which gives the next *stage*: a program from saved values and
cotangents to gradients. It is a step on the caller's tapes in its turn, and so on to any order.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oarlock.autodiff.backward import backpropagate, history
from oarlock.autodiff.tape import Applied, Custom, Entry, Leaf, Result, Tracked, is_variable
from oarlock.capture.call import Effects
from oarlock.capture.variations import History, Variations
from oarlock.compiler.capture.flattening import (
    Flattened,
    TreeDef,
    kind_of,
    settled,
    twin_of,
    unflatten,
)
from oarlock.compiler.capture.trace import Trace
from oarlock.ir.dispatch import Level, Value, changed, context
from oarlock.ir.graph import Graph, Node, ancestors, residuals_among
from oarlock.ir.locking import tracing
from oarlock.ir.origin import TraceError
from oarlock.ir.placements import Lengths
from oarlock.ir.sizes.programs import evaluator, symbols_in
from oarlock.ir.symbolic import Scope, Size, SymInt
from oarlock.tensor import wrap
from oarlock.tensor.outside import ledger

MOST_SPECIALIZATIONS = 32
_NOBODY = wrap(None)


def _is_input(node: Node) -> bool:
    return node.primitive is None and node.data is None


def cut_at(roots: Sequence[Node], inputs: Sequence[Node]) -> dict[Node, Node]:
    """What `roots` need, each node rewritten to take `inputs` as given."""
    given, needed, pending = set(inputs), set(), list(roots)
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += () if node in given else node.operands
    new: dict[Node, Node] = {}
    for node in sorted(needed, key=lambda node: node.number):
        if node in given and node.primitive is not None:
            new[node] = dataclasses.replace(node, primitive=None, operands=(), params=None)
        elif any(new[x] is not x for x in node.operands):
            new[node] = dataclasses.replace(node, operands=tuple(new[x] for x in node.operands))
        else:
            new[node] = node
    return new


def _awaited(counts: dict[Node, Any], nodes: Iterable[Node], scope: Scope) -> dict[Node, Any]:
    """The numbers that the program must stop and read. An `item()` that it only reports is not."""
    items = {x.symbol for x in counts.values()} & scope.of_kind("number", "integer")
    if items:
        items -= symbols_in([[(x.shape, x.params) for x in nodes], list(scope.checks)])
    return {node: number for node, number in counts.items() if number.symbol not in items}


def _is_spent(entry: Entry) -> bool:
    return isinstance(entry, Applied | Custom) and entry.saved is None


@dataclass(eq=False)
class Joint:
    """The results that one tape follows, and the entries that they depend on, by position."""

    results: dict[int, Tracked]
    is_spent: bool  # a backward pass in the function has freed their history
    parents: list[int] = field(default_factory=list)
    next_stages: dict[Any, deque[Derivative]] = field(default_factory=dict)
    history: History = field(default_factory=dict)  # of the numbers that backward passes read


def _joints(made: Flattened, chains: bool) -> list[Joint]:
    """With `chains`, a result is a parent of those computed from it, as it is eagerly."""
    results = {x.entry: i for i, x in made.followed.items() if not is_variable(x.entry)}
    positions = {x: i for i, x in enumerate(made.entries) if x is not None}
    ends = {x for x in positions if x not in results}
    spent: set[Entry | None] = set()
    depths: dict[Entry | None, int] = {}
    joints: dict[tuple[int, int, bool], Joint] = {}
    for entry in history(results, ends):
        if _is_spent(entry) or not spent.isdisjoint(entry.parents):
            spent.add(entry)
        depth = max((depths.get(parent, 0) for parent in entry.parents), default=0)
        depths[entry] = depth + (chains and entry in results)
        if entry in results:
            x, is_spent = made.followed[results[entry]], entry in spent
            key = 0 if is_spent else depth, id(x.level), is_spent
            joints.setdefault(key, Joint({}, is_spent)).results[results[entry]] = x
    ordered = [joints[key] for key in sorted(joints, key=lambda key: (key[2], key[0]))]
    for joint in ordered:
        own = [x.entry for x in joint.results.values()]
        reached = {parent for entry in history(own, ends) for parent in entry.parents}
        joint.parents = sorted(positions[x] for x in reached & ends if x is not None)
        ends.update(own if chains else ())
    return ordered


def trace_residuals(trace: Trace, add_results: Callable[[Flattened], object]) -> list[Node]:
    """Trace the first derivatives of the results now, and return the nodes that they need.

    The forward program then saves what they read, and is guarded for what they assume.
    """
    made = Flattened(trace.traced.levels, [], list(trace.traced.entries), shares_entries=True)
    add_results(made)
    needs = Flattened(list(trace.traced.levels))
    for joint in _joints(made, chains=True):
        if joint.is_spent:
            continue
        results = list(joint.results.values())
        seeds = [(x.entry, trace.builder.input(x.shape, x.dtype, x.device)) for x in results]
        targets = [made.entries[i] for i in joint.parents]
        # A failure belongs to the backward pass, which may never be asked for.
        with suppress(Exception), changed(paused=results[0].level):
            run = functools.partial(backpropagate, seeds, targets, stops=True)
            gradients, effects = trace.capture.backward(run, Variations({}))
            for value in (*gradients, *(x.value for x in effects.tensors)):
                needs.add(value)
    return [x for x in needs.arrays if isinstance(x, Node)]


class Stage:
    """A program from the arrays of `given` to those of `made`, which are traced values.

    The entries of `made` begin with those of `given`. `writes` gives new values to inputs. The
    forward stage saves values for the nodes `needs`. In later ones, the sizes `known` are given.
    """

    def __init__(
        self,
        trace: Trace,
        name: str,
        given: Flattened,
        made: Flattened,
        writes: dict[int, Node],
        needs: Sequence[Node] | None = None,
        known: Collection[Node] = (),
        reports_sizes: bool = False,
    ) -> None:
        self._trace, self._name, self._made = trace, name, made
        self._decisions = trace.decisions
        self._joints = _joints(made, chains=needs is not None)
        self._leaves = [i for i, x in made.followed.items() if is_variable(x.entry)]
        self._blanks = [None] * len(made.followed)
        self._saves = not all(joint.is_spent for joint in self._joints)
        outputs = [trace.builder.node(x) for x in made.arrays]
        inputs = given.arrays
        kept: list[int] = list(range(len(inputs)))
        copies: list[Node] = []
        if needs is not None and self._saves:
            kept, copies = self._to_save(inputs, outputs, writes, needs)
        self._kept, self._saved = kept, [*(inputs[i] for i in kept), *copies]
        self._copies = slice(len(outputs), len(outputs) + len(copies))

        counts = {
            node: size
            for node, size in trace.builder.counts.items()
            if node not in known and set(filter(_is_input, cut_at([node], inputs))) <= set(inputs)
        }
        self._known = {*known, *counts}
        reported = counts if reports_sizes or self._saves or made.sharded else {}
        self._reported = [size.symbol for size in reported.values()]
        outputs += [*copies, *reported, *writes.values()]
        new = cut_at([*outputs, *counts, *(inputs[i] for i in writes)], inputs)
        if not set(filter(_is_input, new)) <= set(inputs):
            raise TraceError(
                f"this derivative of the compiled function {name} needs a value that its first "
                "derivative does not; compile the differentiation too"
            )
        used = [i for i, node in enumerate(inputs) if node in new]
        self._used = None if len(used) == len(inputs) else used
        self.graph = Graph(
            trace.scope,
            [new[inputs[i]] for i in used],
            [new[node] for node in outputs],
            [(size, new[node]) for node, size in _awaited(counts, new, trace.scope).items()],
        )
        self._writes = [used.index(i) for i in writes]
        self.program: Any = None

    def compile(self) -> None:
        from oarlock.compiler.runtime.program import Program  # late: eager programs need no passes

        self.program = Program(self.graph, self._writes)

    def _to_save(
        self,
        inputs: list[Node],
        outputs: list[Node],
        writes: dict[int, Node],
        needs: Sequence[Node],
    ) -> tuple[list[int], list[Node]]:
        """The positions of the inputs to keep, and the nodes to copy out of the program."""
        from oarlock.compiler.passes.contractions import residuals  # late, as for `Program`

        nodes = ancestors(outputs)
        costly = residuals(residuals_among(nodes), nodes, outputs)
        reached = cut_at(needs, costly)
        # Higher derivatives may read anything on the tape, and recompute it from the inputs.
        read = Flattened(list(self._made.levels))
        roots = (x.entry for j in self._joints if not j.is_spent for x in j.results.values())
        for entry in history(roots):
            for value in getattr(entry, "saved", None) or ():
                read.add(value)
        sources = set(ancestors([*needs, *(x for x in read.arrays if isinstance(x, Node))]))
        used = [i for i, node in enumerate(inputs) if node in sources]
        copies = [node for node in costly if node in reached]
        return [i for i in used if i not in writes], copies + [
            inputs[i] for i in used if i in writes
        ]

    def inputs(self, arrays: list[Any]) -> list[Any]:
        """Those of a call's arrays that the program reads or writes."""
        return arrays if self._used is None else [arrays[i] for i in self._used]

    def follow(
        self,
        arrays: list[Any],
        results: list[Any],
        entries: list[Any],
        symbols: list[Any],
        levels: Sequence[Level],
    ) -> list[Any]:
        """Put a finished call on the tapes. Returns the entries that `made` names."""
        if self._reported:
            for i, count in zip(self._reported, results[self._copies.stop :]):
                symbols[i] = np.asarray(count).item()
        if not self._blanks:
            return entries
        entries = entries + self._blanks
        for i in self._leaves:
            entries[i] = Leaf(_NOBODY)
            entries[i].hooks = copy.copy(self._made.entries[i].hooks)
        keeper = ledger()
        saved = [keeper.kept(arrays[i]) for i in self._kept] if self._saves else []
        saved += results[self._copies]
        for joint in self._joints:
            parents = [entries[i] for i in joint.parents]
            if joint.is_spent:
                call = Custom(self._name, parents, len(joint.results), None, None)
            else:
                # A copy: its own results in the list would make a cycle that keeps `saved` alive.
                pull = functools.partial(self._pull_back, joint, saved, entries[:], symbols, levels)
                call = Custom(self._name, parents, len(joint.results), pull, saved, keeper)
            for index, i in enumerate(joint.results):
                entries[i] = Result(call, index)
        return entries

    def _pull_back(
        self,
        joint: Joint,
        saved: list[Any],
        entries: list[Any],
        symbols: list[Any],
        levels: Sequence[Level],
        cotangents: list[Value],
        wanted: list[bool],
        create_graph: bool,
    ) -> list[Value]:
        actual = Flattened(list(levels), saved.copy(), entries.copy())
        stack = tuple(map(actual.position, context.levels))
        treedefs = tuple(actual.add(settled(g)) for g in cotangents)
        kinds = tuple((*kind_of(level), level.finished) for level in actual.levels)
        key = treedefs, tuple(wanted), create_graph, context.paused, stack, kinds
        for derivative in tuple(joint.next_stages.get(key, ())):
            if (values := derivative.bind(symbols, actual)) is not None:
                return derivative(actual, *values)
        with tracing:
            derivative = self._differentiate(joint, actual, treedefs, wanted, create_graph, stack)
            if (values := derivative.bind(symbols, actual)) is None:
                raise TraceError(
                    f"a higher derivative of the compiled function {self._name} depends on sizes "
                    "in a way that its first does not; compile the differentiation too"
                )
            joint.next_stages.setdefault(key, deque(maxlen=MOST_SPECIALIZATIONS)).appendleft(
                derivative
            )
        return derivative(actual, *values)

    def _differentiate(
        self,
        joint: Joint,
        actual: Flattened,
        treedefs: Sequence[TreeDef],
        wanted: list[bool],
        create_graph: bool,
        stack: Sequence[int],
    ) -> Derivative:
        trace, made = self._trace, self._made
        trace.decisions = self._decisions  # whichever other derivatives this rank has traced
        earlier = [None if real is None else x for x, real in zip(made.entries, actual.entries)]
        twins = [*made.levels, *map(twin_of, actual.levels[len(made.levels) :])]
        given = Flattened(twins, list(self._saved), earlier)
        batch_sizes = {}
        for i, (twin, level) in enumerate(zip(twins, actual.levels)):
            twin.finished = level.finished
            if i >= len(made.levels) and hasattr(twin, "batch_size"):
                twin.batch_size = trace.scope.size("the batch size of a vmap", twin.batch_size)
                batch_sizes[twin.batch_size.symbol] = i

        def cut(size: Size, lengths: Any) -> Lengths:
            return trace.scope.shards("a cotangent", lengths)

        variations = Variations(joint.history)
        with trace.running([twins[i] for i in stack]):
            seeds = [
                (x.entry, given.add_input(treedef, x.shape, actual, trace.builder, cut))
                for x, treedef in zip(joint.results.values(), treedefs)
                if treedef is not None
            ]
            targets = [made.entries[i] for i, is_wanted in zip(joint.parents, wanted) if is_wanted]
            run = functools.partial(
                backpropagate, seeds, targets, create_graph=create_graph, stops=True
            )
            cotangents, effects = trace.capture.backward(run, variations)
            found, kept = iter(cotangents), [settled(x.value) for x in effects.tensors]
        joint.history = variations.history
        gradients = Flattened(twins, [], list(given.entries), shares_entries=True)
        results = [gradients.add(settled(next(found))) if w else None for w in wanted]
        results += map(gradients.add, kept)
        stage = Stage(
            trace, self._name, given, gradients, {}, None, self._known, effects.has_numbers
        )
        stage.compile()
        trace.derivatives += 1
        return Derivative(stage, results, batch_sizes, _lengths(given), effects)


def _lengths(parts: Flattened) -> list[Any]:
    return [n for x in parts.sharded for cut in x.sharding.lengths for n in cut or ()]


class Derivative:
    """A backward stage, with the treedefs of its gradients, and then of what its effects keep."""

    def __init__(
        self,
        stage: Stage,
        treedefs: list[TreeDef],
        batch_sizes: dict[int, int],
        lengths: list[SymInt],
        effects: Effects,
    ) -> None:
        self._effects = effects
        scope = stage.graph.scope
        self._stage, self._treedefs, self._batch_sizes = stage, treedefs, batch_sizes
        self._lengths = [size.symbol for size in lengths]
        self._count = len(scope.symbols)
        self._guards = [(condition.symbols, evaluator([condition])) for condition in scope.guards]

    def bind(self, earlier: list[Any], actual: Flattened) -> tuple[list[Any], list[Any]] | None:
        """The symbols' values and the effects' objects, or None if the stage does not serve."""
        symbols = earlier + [None] * (self._count - len(earlier))
        if (objects := self._effects.bind(symbols)) is None:
            return None
        for symbol, level in self._batch_sizes.items():
            symbols[symbol] = actual.levels[level].batch_size
        for symbol, length in zip(self._lengths, _lengths(actual)):
            symbols[symbol] = length
        for mentioned, holds in self._guards:
            if all(symbols[i] is not None for i in mentioned) and not holds(symbols)[0]:
                return None
        return symbols, objects

    def __call__(self, actual: Flattened, symbols: list[Any], objects: list[Any]) -> list[Value]:
        stage, levels = self._stage, actual.levels
        arrays = [a if a.flags.c_contiguous else np.copy(a, order="C") for a in actual.arrays]
        results = stage.program(stage.inputs(arrays), symbols)
        entries = stage.follow(arrays, results, actual.entries, symbols, levels)
        values = [
            unflatten(treedef, results, entries, levels, symbols) for treedef in self._treedefs
        ]
        count = len(values) - len(self._effects.tensors)
        self._effects.repeat(objects, list(map(wrap, values[count:])), symbols)
        return values[:count]
