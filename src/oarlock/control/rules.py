"""The primitives of control flow, with their derivatives and batching rules.

Each rule traces the bodies again under its transformation, and binds a loop or a branch with the
result. So the set is closed: a derivative of any order is more loops and branches.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from typing import Any

import numpy as np

from oarlock.control import eager
from oarlock.control.tracing import Body, Groups, bound, traced
from oarlock.control.transformations import (
    Reversed,
    Values,
    for_all,
    over_examples,
    pulled_back,
    replayed,
    spread,
    with_tangents,
)
from oarlock.ir import dtypes
from oarlock.ir.calls import holding
from oarlock.ir.dispatch import Params, Value, changed, raw
from oarlock.ir.graph import Builder, Graph, Node, ancestors, is_worth_saving
from oarlock.ir.primitive import Handler, Outline, outline
from oarlock.ir.symbolic import Scope, Size
from oarlock.primitives import control
from oarlock.primitives import elementwise as ew
from oarlock.primitives.control import grouped
from oarlock.primitives.conversion import converted
from oarlock.primitives.creation import iota
from oarlock.primitives.indexing import gather
from oarlock.primitives.movement import batch_size, dense, moved, with_batched_rank
from oarlock.primitives.reductions import reduce

_CHECKPOINTS = 32  # that a while loop keeps for its backward pass, where no size can be its count

Marks = Sequence[bool]


def _scope(params: Params) -> Scope:
    return params["bodies"][0].scope  # type: ignore[no-any-return]


def _order(params: Params) -> Params:
    """What a rule hands on to a scan over the same rows."""
    if "length" not in params:
        return {}
    return {"length": params["length"], "reverse": params["reverse"], "history": False}


def _present(values: Values) -> list[Value]:
    return [x for x in values if x is not None]


def _either(marks: Marks, more: Marks) -> list[bool]:
    """`marks`, of which the first are also set where `more` are."""
    return [*(a or b for a, b in zip(marks, more)), *marks[len(more) :]]


class _Rules(control.Control):
    """What loops and branches share. A carry is marked if it is so in any step."""

    def evaluate(self, run: Handler, operands: Sequence[Value], params: Params) -> Value:
        return eager.evaluated(self, run, operands, params, super().evaluate)

    def push_forward(
        self, tangents: Values, operands: Values, params: Params
    ) -> list[tuple[Value, Value]]:
        count, marks = params["carries"], [t is not None for t in tangents]

        def step(graph: Graph, *groups: Values) -> list[tuple[Value, Value]]:
            inputs, slopes = list[Value](), list[Value]()
            for group, own in zip(groups, grouped(marks, params)):
                inputs += group[: len(own)]
                slopes += spread(own, group[len(own) :])
            return with_tangents(graph, inputs, slopes)

        while True:
            given = [dense(t, x) if m else None for t, x, m in zip(tangents, operands, marks)]
            pairs = zip(grouped(operands, params), grouped(given, params))
            groups: Any = [[*primals, *_present(slopes)] for primals, slopes in pairs]
            bodies = [traced(_scope(params), partial(step, x), groups) for x in params["bodies"]]
            found = [any(t is not None for _, t in ys) for ys in zip(*(x.made for x in bodies))]
            if (wider := _either(marks, found[:count])) == marks:
                break
            marks = wider
        found[:count] = marks[:count]

        def outputs_of(made: Sequence[tuple[Value, Value]]) -> list[Value]:
            primals = [y for y, _ in made]
            slopes = [dense(t, y) if m else None for (y, t), m in zip(made, found)]
            return _present([*primals[:count], *slopes[:count], *primals[count:], *slopes[count:]])

        out = iter(bound(self, bodies, groups, outputs_of, **_order(params)))
        results: list[tuple[Value, Value]] = []
        for own in (found[:count], found[count:]):
            primals = [next(out) for _ in own]
            results += zip(primals, [next(out) if mark else None for mark in own])
        return results

    def mapped_over(
        self, mapped: Marks, operands: Values, params: Params
    ) -> list[tuple[Value, bool]]:
        count, size, marks = params["carries"], batch_size(mapped, operands), list(mapped)

        def step(graph: Graph, *groups: Values) -> list[tuple[Value, bool]]:
            return over_examples(graph, list(chain(*groups)), marks)

        while True:
            if self.tests and marks[0]:
                return [(y, True) for y in self._masked(mapped, operands, params)]
            given = [for_all(x, m, size) if k else x for x, m, k in zip(operands, mapped, marks)]
            carries, xs, rest = grouped(given, params)
            xs = [moved(x, 0, 1) if m else x for x, m in zip(xs, marks[count:])]
            groups = carries, xs, rest
            bodies = [traced(_scope(params), partial(step, x), groups) for x in params["bodies"]]
            found = [any(m for _, m in ys) for ys in zip(*(x.made for x in bodies))]
            if (wider := _either(marks, found[:count])) == marks:
                break
            marks = wider
        found[:count] = marks[:count]

        def outputs_of(made: Sequence[tuple[Value, bool]]) -> list[Value]:
            return [for_all(y, m, size) if k else y for (y, m), k in zip(made, found)]

        out = list(bound(self, bodies, groups, outputs_of, **_order(params)))
        if "length" in params:
            out[count:] = [moved(y, 1, 0) if m else y for y, m in zip(out[count:], found[count:])]
        return list(zip(out, found))

    def _masked(self, mapped: Marks, operands: Values, params: Params) -> Values:
        """The results for all examples, where each has a test of its own."""
        raise NotImplementedError


def _any(mask: Value) -> Value:
    return ew.lt(0, reduce(converted(mask, dtypes.int32), op="add", axes=(0,)))


def _for_some(graph: Graph, mask: Value, inputs: Values, mapped: Marks) -> list[Value]:
    """The outputs for all examples, of which at least one is in `mask`.

    Those outside it get the inputs of one inside. So they meet no bad index and no endless loop,
    and the cotangents of 0 that they get meet no NaN.
    """
    size = mask.shape[0]
    with changed(device=mask.device):
        own = iota(size=size)
        chosen = reduce(ew.select(mask, own, 0), op="max", axes=(0,))
        rows = ew.select(mask, own, chosen)
    inputs = [gather(x, rows, axis=0) if m else x for x, m in zip(inputs, mapped)]
    return [for_all(y, m, size) for y, m in over_examples(graph, inputs, mapped)]


def _where(mask: Value, first: Values, second: Values) -> list[Value]:
    pairs = zip(first, second, strict=True)
    return [ew.select(with_batched_rank(mask, len(a.shape) - 1), a, b) for a, b in pairs]


class _Branch(_Rules):
    def pull_back(
        self, g: Values, out: Values, operands: Values, wanted: Marks, params: Params
    ) -> Values:
        """The same branch runs again, and backward."""
        count, given = len(operands), [x is not None for x in g]

        def step(graph: Graph, _: Values, __: Values, rest: Values) -> list[tuple[Value, Value]]:
            found, _ = pulled_back(graph, rest[:count], wanted, spread(given, rest[count:]))
            return list(zip(found, rest))

        groups: Groups = (), (), [*operands, *_present(g)]
        bodies = [traced(_scope(params), partial(step, x), groups) for x in params["bodies"]]
        marks = [any(x is not None for x, _ in xs) for xs in zip(*(x.made for x in bodies))]
        made = bound(self, bodies, groups, lambda made: [dense(*x) for x in compress(made, marks)])
        return spread(marks, made)


class Checkpoint(_Branch, control.Checkpoint):
    pass


class Cond(_Branch, control.Cond):
    def _masked(self, mapped: Marks, operands: Values, params: Params) -> Values:
        size, sides = operands[0].shape[0], []

        def some(graph: Graph, rest: Values) -> Values:
            return _for_some(graph, rest[0], rest[1:], mapped)

        def none(graph: Graph, rest: Values) -> Values:
            return [
                dense(None, Outline((size, *y.shape), y.dtype, y.device)) for y in graph.outputs
            ]

        for graph, mask in zip(params["bodies"], (operands[0], ew.eq(operands[0], False))):
            functions = partial(some, graph), partial(none, graph)
            sides.append(branched(graph.scope, _any(mask), functions, [mask, *operands]))
        return _where(operands[0], *sides)


def branched(
    scope: Scope, test: Value, functions: Sequence[Callable[[Values], Values]], operands: Values
) -> Values:
    """`cond` for two functions of values."""

    def call(function: Any, _: Values, __: Values, rest: Values) -> Any:
        return function(rest[1:])

    groups: Groups = (), (), [test, *operands]
    return bound(cond, [traced(scope, partial(call, x), groups) for x in functions], groups)


def scanned(
    scope: Scope, step: Callable[..., Values], groups: Groups, length: Size, reverse: bool = False
) -> Values:
    """`scan` for a function of the three groups of values."""
    order: Params = {"length": length, "reverse": reverse, "history": False}
    return bound(scan, [traced(scope, step, groups)], groups, **order)


def repeated(
    scope: Scope,
    holds: Callable[[Values, Values], Value],
    step: Callable[[Values, Values], Values],
    carries: Values,
    rest: Values,
) -> Values:
    """`while_loop` for functions of the carries and the rest."""

    def counted(carries: Values, _: Values, rest: Values) -> Values:
        new = step(carries[2:], rest)
        return [holds(new, rest), ew.add(carries[1], 1), *new]

    groups: Groups = [holds(carries, rest), np.int64(0), *carries], (), rest
    return bound(while_loop, [traced(scope, counted, groups)], groups)[2:]


class _BackwardStep:
    """One step of a loop, run again and then backward.

    It carries the cotangents of the loop's carries, and the sums of those of its fixed operands.
    """

    def __init__(self, g: Values, operands: Values, wanted: Marks, params: Params) -> None:
        self._graph: Graph = params["bodies"][0]
        self._params, self._count = params, params["carries"]
        self._active, self._seeded = list(wanted), [x is not None for x in g]
        count, inputs = self._count, self._graph.inputs
        while True:
            body = Body(self._graph.scope, [*inputs, *compress(self._graph.outputs, self._seeded)])
            given, seeds = body.inputs[: len(inputs)], body.inputs[len(inputs) :]
            with body.running():
                found, followed = pulled_back(
                    self._graph, given, self._active, spread(self._seeded, seeds)
                )
            self._reached = [x is not None for x in found]
            active = _either(self._active, followed[:count])
            seeded = _either(self._seeded, self._reached[:count])
            if (active, seeded) == (self._active, self._seeded):
                break
            self._active, self._seeded = active, seeded
        self._carried = [a and b for a, b in zip(active[:count], seeded)]
        self._summed = grouped(self._reached, params)[2]
        self._fixed = list(compress(grouped(operands, params)[2], self._summed))
        self.carries = [dense(*pair) for pair in compress(zip(g, operands), self._carried)]
        self.carries += [
            dense(None, outline(x)._replace(dtype=dtypes.working(x.dtype))) for x in self._fixed
        ]

    def __call__(
        self, carries: Values, inputs: Values, seeds: Values = (), known: Any = None
    ) -> Values:
        """The next carries, and the cotangents of rows. `seeds` are those of what was stacked."""
        cotangents, sums = carries[: sum(self._carried)], carries[sum(self._carried) :]
        seeds = [*spread(self._carried, cotangents), *spread(self._seeded[self._count :], seeds)]
        found, _ = pulled_back(self._graph, inputs, self._active, seeds, known)
        found = [dense(g, x) if m else None for g, x, m in zip(found, inputs, self._kept())]
        earlier, rows, terms = map(_present, grouped(found, self._params))
        return [*earlier, *(ew.add(x, converted(y, x.dtype)) for x, y in zip(sums, terms)), *rows]

    def _kept(self) -> list[bool]:
        return [*self._carried, *self._reached[self._count :]]

    def cotangents(self, results: Values) -> Values:
        """One for each operand, or None, from the results of the backward loop."""
        first, second = sum(self._carried), len(self.carries)
        sums = [converted(x, like.dtype) for x, like in zip(results[first:second], self._fixed)]
        return spread(self._kept(), [*results[:first], *results[second:], *sums])


class Scan(_Rules, control.Scan):
    """The tape saves each step's carries, and the backward pass computes the rest again."""

    def for_tape(self, params: Params) -> tuple[Params, Sequence[int]]:
        (graph,), count = params["bodies"], params["carries"]
        if not params["history"]:
            graph = replace(graph, outputs=[*graph.outputs, *graph.inputs[:count]])
            params = params | {"history": True} | holding([graph])
        return params, list(_reused(graph, count).values())

    def pull_back(
        self, g: Values, out: Values, operands: Values, wanted: Marks, params: Params
    ) -> Values:
        (graph,), count = params["bodies"], params["carries"]
        backward, reused = _BackwardStep(g, operands, wanted, params), _reused(graph, count)
        _, xs, rest = grouped(operands, params)

        def step(carries: Values, rows: Values, rest: Values) -> Values:
            known, first = dict(zip(reused, rows)), len(reused)
            inputs = [*(known[x] for x in graph.inputs[:count]), *rows[first : first + len(xs)]]
            return backward(carries, [*inputs, *rest], rows[first + len(xs) :], known)

        stacks = [*(out[i] for i in reused.values()), *xs, *_present(g[count:])]
        groups, order = (backward.carries, stacks, rest), (params["length"], not params["reverse"])
        return backward.cotangents(scanned(graph.scope, step, groups, *order))


def _reused(graph: Graph, count: int) -> dict[Node, int]:
    """The stacked results that a backward step reads: the carries, and what was costly to make."""
    read = {x for node in graph.nodes() for x in node.operands}
    history = len(graph.outputs) - count
    found = {
        y: i
        for i, y in enumerate(graph.outputs[count:history], count)
        if y in read and any(map(is_worth_saving, ancestors([y])))
    }
    return found | {y: i for i, y in enumerate(graph.outputs[history:], history)}


class While(_Rules, control.While):
    """Its second carry counts the steps."""

    def for_tape(self, params: Params) -> tuple[Params, Sequence[int]]:
        return params, [1]

    def _masked(self, mapped: Marks, operands: Values, params: Params) -> Values:
        (graph,), count = params["bodies"], params["carries"]
        size, marks = batch_size(mapped, operands), [*[True] * count, *mapped[count:]]

        def step(carries: Values, rest: Values) -> Values:
            return _where(
                carries[0], _for_some(graph, carries[0], [*carries, *rest], marks), carries
            )

        carries = [for_all(x, m, size) for x, m in zip(operands[:count], mapped)]
        return repeated(graph.scope, lambda x, _: _any(x[0]), step, carries, operands[count:])

    def pull_back(
        self, g: Values, out: Values, operands: Values, wanted: Marks, params: Params
    ) -> Values:
        counts = raw(out[1])
        if isinstance(counts, Node) and not counts.builder.finds_sizes:
            return self._from_checkpoints(g, out[1], operands, wanted, params)
        return self._as_scan(g, counts, operands, wanted, params)

    def _as_scan(
        self, g: Values, counts: Value, operands: Values, wanted: Marks, params: Params
    ) -> Values:
        """The count is now known. Under vmap it is the largest, and each example tests its own."""
        (graph,), count = params["bodies"], params["carries"]
        are_several = bool(counts.shape)

        def step(carries: Values, _: Values, rest: Values) -> Values:
            if not are_several:
                return replayed(graph, [*carries, *rest])
            functions = partial(replayed, graph), lambda inputs: inputs[:count]
            return branched(graph.scope, carries[0], functions, [*carries, *rest])

        if are_several:
            counts = ew.maximum(reduce(counts, op="max", axes=tuple(range(len(counts.shape)))), 0)
        builder: Builder | None = getattr(counts, "builder", None)
        length = int(np.asarray(counts)) if builder is None else builder.size_from(counts)
        tape = Reversed(operands, wanted)
        with tape as variables:
            results = scanned(graph.scope, step, (variables[:count], (), variables[count:]), length)
        return tape.cotangents(results, g)

    def _from_checkpoints(
        self, g: Values, steps: Value, operands: Values, wanted: Marks, params: Params
    ) -> Values:
        """Memory is fixed: each step's carries are made again from the checkpoint before them."""
        (graph,), count, scope = params["bodies"], params["carries"], _scope(params)
        backward, fixed = _BackwardStep(g, operands, wanted, params), operands[count:]
        apart = ew.maximum(ew.floor_divide(ew.add(steps, _CHECKPOINTS - 1), _CHECKPOINTS), 1)

        def advanced(carries: Values, until: Value, fixed: Values) -> Values:
            return repeated(
                scope,
                lambda x, rest: ew.and_(x[0], ew.lt(x[1], rest[0])),
                lambda x, rest: replayed(graph, [*x, *rest[1:]]),
                carries,
                [until, *fixed],
            )

        def keep(carries: Values, _: Values, rest: Values) -> Values:
            return [*advanced(carries, ew.add(carries[1], rest[0]), rest[1:]), *carries]

        def undo(carries: Values, rest: Values) -> Values:
            step, apart, kept, fixed = ew.sub(carries[0], 1), rest[0], rest[1:], rest[1 + count :]
            start = [gather(x, ew.floor_divide(step, apart), axis=0) for x in kept[:count]]
            return [step, *backward(carries[1:], [*advanced(start, step, fixed), *fixed])]

        kept = scanned(scope, keep, (operands[:count], (), [apart, *fixed]), _CHECKPOINTS)[count:]
        carries, rest = [steps, *backward.carries], [apart, *kept, *fixed]
        return backward.cotangents(
            repeated(scope, lambda x, _: ew.lt(0, x[0]), undo, carries, rest)[1:]
        )


scan = Scan("scan_loop")
while_loop = While("while_loop")
cond = Cond("cond")
checkpoint = Checkpoint("checkpoint")
