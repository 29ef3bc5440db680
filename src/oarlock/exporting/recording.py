"""What a front end's trace gives to an export, and the further traces for sizes of 0 and 1."""

import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from oarlock.capture.state import State
from oarlock.capture.values import is_constant, same
from oarlock.exporting.examples import Example, mapped, require_exportable
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Builder, Node
from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.shapes import Shape
from oarlock.ir.sizes.expressions import Expression
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import Scope, Symbolic, SymInt
from oarlock.primitives.creation import number

Sizes = Mapping[int, Sequence[int]]  # the shapes of some arguments, by position
_MOST_CROSSED = 2  # with more free sizes, they are made small one at a time, and all together


class Input(NamedTuple):
    name: str
    dtype: DType
    example: tuple[int, ...]
    dynamic: set[int]
    node: Node | None  # if the function has looked at it


class Weight(NamedTuple):
    """A tensor that the function captures."""

    name: str
    tensor: Any  # which tells it from others, in any trace
    array: Any
    node: Node
    new: Node | None  # what a call leaves in it, if it is written


class Probe(NamedTuple):
    """Numbers that guards and sizes need, which are worked out from the inputs first."""

    symbols: list[int]
    nodes: list[Node]


@dataclass
class Recording:
    builder: Builder
    inputs: list[Input]
    weights: list[Weight]
    outputs: list[tuple[str, Node]]
    probes: list[Probe] = field(default_factory=list)

    @property
    def scope(self) -> Scope:
        return self.builder.scope

    def axes(self) -> Iterator[tuple[int, int, SymInt]]:
        """Each dynamic axis, after its input's position and before its symbol."""
        for i, x in enumerate(self.inputs):
            shape: Shape = () if x.node is None else x.node.shape
            yield from ((i, axis, n) for axis, n in enumerate(shape) if isinstance(n, SymInt))

    def free_sizes(self) -> list[SymInt]:
        """Those that no guard has made a function of others."""
        return [n for *_, n in self.axes() if self.scope.simplest(n.expression) is n.expression]

    def symbols_given(self, free: Mapping[int, int]) -> list[Any]:
        """The symbols in a call that is like the traced one, but for these free sizes."""
        values = [free.get(i, x.hint) for i, x in enumerate(self.scope.symbols)]
        sizes = [n for *_, n in self.axes()]
        found = evaluator([self.scope.simplest(n.expression) for n in sizes])(values)
        for size, value in zip(sizes, found):
            values[size.symbol] = value
        return values

    def takes(self, sizes: Sizes) -> bool:
        """Whether its guards on the inputs' sizes hold."""
        values = {n.symbol: sizes[i][axis] for i, axis, n in self.axes() if i in sizes}
        guards = (x for x in self.scope.guards if x.symbols <= values.keys())
        with suppress(ArithmeticError):
            return all(evaluator([x])(values)[0] for x in guards)  # type: ignore[arg-type]
        return False


def refuse(what: str, way_round: str) -> NoReturn:
    raise TraceError(f"cannot export a function that {what}; {way_round}")


def refuse_write(name: str) -> NoReturn:
    refuse(f"writes to its argument {name}", "return the new value")


def refuse_grad(name: str) -> NoReturn:
    refuse(f"changes the .grad of {name}", "use autograd.grad, or set it to None before returning")


class Changes:
    """What a function has done to Python's state. It is made before that is undone."""

    def __init__(self, state: State, example: Example) -> None:
        own = set(map(id, example.containers))
        things = (x.arguments[0] for x in state.changes() if id(x.arguments[0]) not in own)
        self._left = [(x, state.found(x), dict(x) if type(x) is dict else None) for x in things]

    def require_none(self) -> None:
        """Afterwards. A function may write what was there already, or put it back."""
        for thing, found, left in self._left:
            if left is None or not _are_alike(left, thing):
                label = found.label if found else "a module"
                refuse(f"changes the Python state of {label}", "do that outside the function")


def _are_alike(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    pairs = zip(a.values(), b.values())
    return list(a) == list(b) and all(x is y or (is_constant(x) and same(x, y)) for x, y in pairs)


def outputs_of(result: Any, state: State, node_of: Callable[[Any], Node]) -> list[tuple[str, Node]]:
    """The tensors and numbers in a function's result, given before its changes are undone."""
    outputs: list[tuple[str, Node]] = []

    def add(name: str, x: Any) -> None:
        x, name = state.host.unwrap(x), name or "output"
        if isinstance(x, Symbolic | numbers.Real | np.bool_):
            is_whole = isinstance(x, SymInt | numbers.Integral)
            dtype = dtypes.int64 if is_whole else dtypes.float64
            x = number(x, dtypes.bool_ if isinstance(x, bool | np.bool_) else dtype)
        elif x is None:
            return
        elif not isinstance(x, state.host.tensor):
            refuse(f"returns a {type(x).__name__}", "return tensors, or containers of them")
        outputs.append((name, node := node_of(x)))
        require_exportable(name, node.dtype, len(node.shape))

    mapped(result, "", add, [])
    return outputs


def recordings(record: Callable[[Sizes], Recording]) -> list[Recording]:
    """A trace of the example, and one of each cut of it to sizes of 0 and 1 that none serves."""
    found = [first := record({})]
    for x in first.inputs:
        require_exportable(x.name, x.dtype, len(x.example))
    for i, axis, size in first.axes():
        if not isinstance(fixed := first.scope.simplest(size.expression), Expression):
            lines = (at for x, at in first.scope.guards.items() if size.symbol in x.symbols)
            raise TraceError(
                f"{next(lines, user_line())}: axis {axis} of {first.inputs[i].name} is declared "
                f"dynamic, but this holds it to {fixed}"
                + "; export with an example that has 2 or more there"
                * (fixed < 2)
            )
    for sizes in _small_sizes(first):
        if not any(x.takes(sizes) for x in found):
            # Eager code fails at many such sizes too. The library then reports the first's guard.
            with suppress(Exception):
                if _signature(new := record(sizes)) == _signature(first):
                    found.append(new)
    return found


def _signature(x: Recording) -> list[Any]:
    return [(name, node.dtype) for name, node in x.outputs]


def _small_sizes(first: Recording) -> Iterator[Sizes]:
    free = [size.symbol for size in first.free_sizes()]
    choices: list[dict[int, int]] = [{i: n} for i in free for n in (0, 1)]
    if len(free) <= _MOST_CROSSED:
        choices += (dict(zip(free, x)) for x in itertools.product((0, 1), repeat=len(free)))
    else:
        choices += (dict.fromkeys(free, n) for n in (0, 1))
    for choice in choices:
        values, sizes = first.symbols_given(choice), dict[int, list[int]]()
        for i, axis, size in first.axes():
            sizes.setdefault(i, list(first.inputs[i].example))[axis] = values[size.symbol]
        pairs = (pair for i, x in sizes.items() for pair in zip(x, first.inputs[i].example))
        if all(0 <= new <= old for new, old in pairs):
            yield sizes
