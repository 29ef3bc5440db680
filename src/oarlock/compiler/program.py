"""Runs a traced graph: simplified, as native segments with Python's steps between them."""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from oarlock.backends import eager
from oarlock.compiler.collectives import (
    Agreement,
    describe_collective,
    is_collective,
    scheduled,
    within_last_segment,
)
from oarlock.compiler.profile import Profile, Recorder
from oarlock.compiler.replicas import replicas_of
from oarlock.compiler.segments import Count, Segment, Step, split
from oarlock.compiler.simplify import simplify
from oarlock.compiler.targets import target_of
from oarlock.ir.graph import Graph, Node, spell_spec
from oarlock.ir.scope import symbols_in
from oarlock.primitives.creation import scalar


class Program:
    """A graph, ready to be called for any sizes that its scope's guards allow.

    The last `len(writes)` outputs overwrite the inputs at those positions, after every check has
    passed, and are not returned. An input that is written must overlap no other input.
    """

    def __init__(self, graph: Graph, writes: Sequence[int] = ()) -> None:
        interprets = eager.interprets()
        replicas = replicas_of(graph, writes)
        graph = scheduled(graph)
        self.graph = graph = graph if interprets else simplify(graph)
        self._agree = Agreement(graph, replicas) if graph.effects or replicas else None
        self.writes, scope = writes, graph.scope
        self._target = target = target_of(graph)

        within = [] if interprets else within_last_segment(graph, target.is_native)

        def is_native(node: Node) -> bool:
            return (
                not interprets
                and target.is_native(node)
                and (bool(within) or not is_collective(node))
            )

        self._kept = len(graph.outputs) - len(writes)
        self._is_native = [is_native(node) for node in graph.outputs]
        results = list(compress(graph.outputs, self._is_native))
        self._steps, last = split(graph, is_native, [*results, *within])
        self._native = {
            id(step): target.executable(Graph(scope, *step))
            for step in self._steps
            if isinstance(step, Segment)
        }
        given = [node for node in graph.inputs if node.device == target.device]
        self._operands = list(dict.fromkeys([*given, *last.inputs]))
        own_writes = compress(writes, self._is_native[self._kept :])
        self._last: Any = None
        if results or within:
            positions = {node: i for i, node in enumerate(given)}
            written = [positions[graph.inputs[i]] for i in own_writes]
            self._last = target.executable(
                Graph(scope, self._operands, results, (), within), written
            )
        self._is_all_native = (
            bool(results) and not self._steps and all(self._is_native) and target.device == "cpu"
        ) and self._agree is None
        self._within = within
        self._unknown = [None] * len(scope.labels)
        self._constants = {node: node.data for node in graph.nodes() if node.data is not None}
        self._params = {step: self._reader(step) for step in self._steps if isinstance(step, Node)}
        self._checks = dict(self._checks_by_count())
        self._dead = self._last_uses([*self._operands, *graph.outputs])

    def _reader(self, node: Node) -> Callable[[Sequence[Any]], dict[str, Any]]:
        """A function from the symbols' values to the node's parameters."""
        names = [name for name, value in node.params.items() if symbols_in(value)]
        evaluate = self.graph.scope.evaluator(node.params[name] for name in names)
        return lambda symbols: node.params | dict(zip(names, evaluate(symbols)))

    def _checks_by_count(self) -> Iterator[tuple[str, list[tuple[str, Callable[..., Any]]]]]:
        """Each assumption about sizes that data decides, at the last count that it mentions."""
        scope, pending = self.graph.scope, dict(self.graph.scope.checks)
        for step in reversed(self._steps):
            if isinstance(step, Count):
                own = [check for check in pending if step.size.text in symbols_in(check)]
                yield step.size.text, [(check, scope.evaluator([check])) for check in own]
                pending = {check: line for check, line in pending.items() if check not in own}

    def _last_uses(self, needed: Sequence[Node]) -> list[list[Node]]:
        seen, dead = set(needed), []
        for step in reversed(self._steps):
            dead.append([node for node in dict.fromkeys(_reads(step)) if node not in seen])
            seen.update(dead[-1])
        return dead[::-1]

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        """Fresh C-contiguous results, from aligned C-contiguous arrays.

        `symbols` has the value of each of the scope's symbols in order of creation, with None for
        sizes that data decides and for symbols that the graph does not use.
        """
        if len(symbols) < len(self._unknown):
            symbols = [*symbols, *self._unknown[len(symbols) :]]
        if self._is_all_native:
            return self._last(arrays, symbols)  # type: ignore[no-any-return]
        return self._run(arrays, list(symbols), operator.call, self._target.run)

    def _run(
        self, arrays: Sequence[Any], symbols: list[Any], native: Any, reference: Any
    ) -> list[Any]:
        if self._agree is not None:
            self._agree(symbols, arrays)
        target, values = self._target, self._constants | dict(zip(self.graph.inputs, arrays))
        for step, dead in zip(self._steps, self._dead):
            if isinstance(step, Node):
                operands = [values[node] for node in step.operands]
                try:
                    values[step] = reference(step, operands, self._params[step](symbols))
                except (IndexError, ValueError) as error:
                    raise type(error)(f"{step.primitive}: {error}, at {step.line}") from None
            elif isinstance(step, Count):
                self._found(step, np.asarray(values[step.node]).item(), symbols)
            else:
                operands = [target.operand(values[node]) for node in step.inputs]
                values.update(zip(step.outputs, native(self._native[id(step)], operands, symbols)))
            for node in dead:
                del values[node]

        # What Python made is copied first, since it may be a view of an input that is written.
        outputs = zip(self.graph.outputs, self._is_native)
        results = [None if done else target.fresh(values[x], x.device) for x, done in outputs]
        if self._last is not None:
            operands = [target.operand(values[node]) for node in self._operands]
            made = iter(native(self._last, operands, symbols))
            results = [next(made, None) if result is None else result for result in results]
        for position, result in zip(self.writes, results[self._kept :]):
            if result is not None:
                np.copyto(arrays[position], result)
        target.finish()
        return results[: self._kept]

    def _found(self, count: Count, size: float, symbols: list[Any]) -> None:
        scope = self.graph.scope
        symbols[int(count.size.text[1:])] = size
        for check, evaluate in self._checks[count.size.text]:
            if not evaluate(symbols)[0]:
                raise ValueError(
                    f"{scope.checks[check]}: this needs {scope.describe(check)}, "
                    f"but {scope.describe(count.size.text)} is {size}"
                )

    def profile(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> Profile:
        """Time one call, after another that warms the caches. Neither writes to `arrays`."""
        for _ in range(2):
            copies = [
                np.copy(x, order="C") if i in self.writes else x for i, x in enumerate(arrays)
            ]
            recorder = Recorder(self._target)
            known = [*symbols, *self._unknown[len(symbols) :]]
            self._run(copies, known, recorder.native, recorder.reference)
        return recorder.finish()

    def explain(self, symbols: Sequence[Any] = ()) -> str:
        """The segments, regions and kernels, and what runs through its reference."""
        lines, known = [], [*symbols, *self._unknown[len(symbols) :]]
        for step in self._steps:
            if isinstance(step, Segment):
                lines.append(self._native[id(step)].describe())
            elif isinstance(step, Count):
                lines.append(f"find {step.size}, {self.graph.scope.describe(step.size.text)}")
            elif is_collective(step):
                lines.append(describe_collective(step, known))
            elif step.primitive is not scalar:
                route = self._target.route(step)
                lines.append(f"{route} {step.primitive}: {spell_spec(step)}, at {step.line}")
        if self._within:
            lines.append(self._last.describe(lambda i: describe_collective(self._within[i], known)))
        elif self._last:
            lines.append(self._last.describe())
        return "\n".join(lines)


def _reads(step: Step) -> Sequence[Node]:
    if isinstance(step, Node):
        return step.operands
    return [step.node] if isinstance(step, Count) else step.inputs
