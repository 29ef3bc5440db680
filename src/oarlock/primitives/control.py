"""Loops and branches: what they take and give, and how Python runs them.

Their derivatives and batching rules trace new bodies, and so are in `oarlock.control`.

The operands are `carries` values that each step replaces, `sliced` ones of which each step gets a
row, and last those that never change. Each of the `bodies` has an input for every operand. Its
outputs are the next carries, and then what a loop stacks or a branch returns.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.calls import symbols_among
from oarlock.ir.dispatch import Params, Value, changed
from oarlock.ir.graph import Graph, spell_spec
from oarlock.ir.interpreter import evaluator_of
from oarlock.ir.placements import Factors
from oarlock.ir.primitive import Handler, Nesting, Outline
from oarlock.ir.sizes.programs import evaluator
from oarlock.primitives.movement import broadcast, concat, copy, reshape, slice_, transfer

_MOST_PARTS = 32  # of one concat, since a GPU builds a kernel for each

Item = TypeVar("Item")
Function: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]


def grouped(items: Sequence[Item], params: Params) -> tuple[list[Item], list[Item], list[Item]]:
    """What belongs to the carries, to the sliced operands, and to the rest."""
    first, second = params["carries"], params["carries"] + params["sliced"]
    return list(items[:first]), list(items[first:second]), list(items[second:])


def row_of(x: Value) -> Outline:
    return Outline(x.shape[1:], x.dtype, x.device)


def _move(x: Value, like: Value) -> Params:
    return {"device": like.device, "source": x.device}


class Control(Nesting):
    """A loop or a branch."""

    repeats = False
    tests = False  # the first operand is a 0-d bool

    def infer_each(self, *operands: Value, **params: Any) -> tuple[Any, ...]:
        carries, xs, rest = grouped(operands, params)
        given = [*carries, *map(row_of, xs), *rest]
        for body in params["bodies"]:
            for x, y in zip(body.inputs, given, strict=True):
                if x.dtype != y.dtype or len(x.shape) != len(y.shape):
                    raise TypeError(f"the body takes {spell_spec(x)}, not {spell_spec(y)}")
        if self.tests and (operands[0].shape or operands[0].dtype != dtypes.bool_):
            raise TypeError(f"{self.name} cannot test {spell_spec(operands[0])}")
        made = params["bodies"][0].outputs[len(carries) :]
        steps = (params["length"],) if "length" in params else ()
        stacks = (Outline((*steps, *y.shape), y.dtype, y.device) for y in made)
        places = (x.device for x in params["bodies"][0].inputs)
        return (*(Outline(x.shape, x.dtype, place) for x, place in zip(carries, places)), *stacks)

    def device(self, operands: Sequence[Value], params: Params) -> str:
        nodes = (x for body in params["bodies"] for x in (*body.inputs, *body.outputs))
        return next((x.device for x in nodes if x.device != "cpu"), "cpu")

    def shard(self, out: Value, *operands: Value, **params: Any) -> Factors:
        """Every rank does all of the work."""
        return Factors([[None] * len(x.shape) for x in operands], ())

    def evaluate(self, run: Handler, operands: Sequence[Value], params: Params) -> Value:
        symbols = dict(zip(symbols_among(params["bodies"]), params["symbols"]))
        functions = [evaluator_of(body, symbols, run) for body in params["bodies"]]
        return self.drive(functions, run, operands, params)

    def drive(
        self, functions: Sequence[Function], run: Handler, operands: Sequence[Value], params: Params
    ) -> tuple[Value, ...]:
        """The results in fresh memory, given a function of arrays for each body."""
        with changed(device="cpu"):
            operands = [  # a pass may have made a constant, on the host, of what was on a GPU
                x if x.device == y.device else run(transfer, [x], _move(x, y))
                for x, y in zip(operands, params["bodies"][0].inputs)
            ]
            results = self._results(functions, run, operands, params)
            return tuple(run(copy, [y], {}) for y in results)

    def _results(
        self, functions: Sequence[Function], run: Handler, operands: Sequence[Value], params: Params
    ) -> Sequence[Value]:
        raise NotImplementedError


class Scan(Control):
    """Takes `length` steps, from the last row to the first if `reverse`.

    With `history`, the body's last outputs are the carries that it was given.
    """

    repeats = True

    def _results(
        self, functions: Sequence[Function], run: Handler, operands: Sequence[Value], params: Params
    ) -> Sequence[Value]:
        (step,), length, reverse = functions, params["length"], params["reverse"]
        carries, xs, rest = grouped(operands, params)
        if not length:
            return [*carries, *_empty_stacks(run, params)]
        rows = []
        for i in reversed(range(length)) if reverse else range(length):
            where = {"axis": 0, "start": i, "size": 1, "step": 1}
            row = [run(reshape, [run(slice_, [x], where)], {"shape": x.shape[1:]}) for x in xs]
            made = step([*carries, *row, *rest])
            carries = list(made[: len(carries)])
            rows.append([run(reshape, [y], {"shape": (1, *y.shape)}) for y in made[len(carries) :]])
        return [*carries, *(_joined(run, ys[::-1] if reverse else ys) for ys in zip(*rows))]


def _empty_stacks(run: Handler, params: Params) -> list[Value]:
    body: Graph = params["bodies"][0]
    symbols: Any = dict(zip(body.free_symbols, params["symbols"]))
    stacks = []
    for y in body.outputs[params["carries"] :]:
        with changed(device=y.device):
            shape = (0, *evaluator(y.shape)(symbols))
            stacks.append(run(broadcast, [y.dtype.type(0)], {"shape": shape}))
    return stacks


def _joined(run: Handler, parts: Sequence[Value]) -> Value:
    while len(parts) > 1:
        groups = (parts[i : i + _MOST_PARTS] for i in range(0, len(parts), _MOST_PARTS))
        parts = [run(concat, group, {"axis": 0}) for group in groups]
    return parts[0]


class While(Control):
    """Takes steps while the first carry is true."""

    repeats = tests = True

    def _results(
        self, functions: Sequence[Function], run: Handler, operands: Sequence[Value], params: Params
    ) -> Sequence[Value]:
        carries, _, rest = grouped(operands, params)
        while np.asarray(carries[0]):
            carries = list(functions[0]([*carries, *rest]))
        return carries


class Cond(Control):
    """Runs the first body if the first operand is true, and otherwise the second."""

    tests = True

    def _results(
        self, functions: Sequence[Function], run: Handler, operands: Sequence[Value], params: Params
    ) -> Sequence[Value]:
        return functions[not np.asarray(operands[0])](operands)


class Checkpoint(Control):
    """Runs its body once. A tape saves only the operands, and no pass looks through it."""

    def _results(
        self, functions: Sequence[Function], run: Handler, operands: Sequence[Value], params: Params
    ) -> Sequence[Value]:
        return functions[0](operands)
