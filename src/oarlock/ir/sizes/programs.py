"""Size programs: straight-line code that works out many expressions, each shared part once.

Python runs one through `evaluator`, and a program image holds one that runs natively.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any

from oarlock.ir.sizes.expressions import (
    FUNCTIONS,
    POLYNOMIAL,
    SYMBOLS,
    WORKERS,
    Expression,
    in_order,
)

CONSTANT, SYMBOL = "constant", "symbol"


class SizeProgram:
    """Step i computes value i: a constant, a symbol, or a function of earlier values.

    2*s0 + s0//4  ->  [("symbol", 0), ("constant", 4), ("//", 0, 1), ("constant", 2), ...]
    """

    def __init__(self) -> None:
        self.steps: list[tuple[Any, ...]] = []
        self._numbers: dict[Any, int] = {}  # of the steps
        self._values: dict[Expression, int] = {}
        self._workers: int | None = None

    def step(self, function: Any, *arguments: Any) -> int:
        key = function, *arguments
        if (number := self._numbers.setdefault(key, len(self.steps))) == len(self.steps):
            self.steps.append(key)
        return number

    def set_workers(self, value: int) -> None:
        """From now on, that value stands for the number of threads. Until then it is 1."""
        self._workers, self._values = value, {}

    def value(self, x: Any) -> int:
        """The number of the step that computes an expression, or that holds anything else."""
        x = getattr(x, "expression", x)
        if type(x) is int:
            return self.step(CONSTANT, x)
        if not isinstance(x, Expression):
            self.steps.append((CONSTANT, x))
            return len(self.steps) - 1
        if x not in self._values:
            for part in in_order([x], self._values):
                self._values[part] = self._node(part)
        return self._values[x]

    def folded(self, function: str, values: Iterable[int]) -> int:
        return reduce(partial(self.step, function), values)

    def _node(self, x: Expression) -> int:
        if x.function in SYMBOLS:
            return self.step(SYMBOL, x.arguments[0])
        if x.function == WORKERS:
            return self.value(1) if self._workers is None else self._workers
        if x.function != POLYNOMIAL:
            return self.step(x.function, *map(self.value, x.arguments))
        terms = ([*atoms, f] if f != 1 or not atoms else atoms for atoms, f in x.terms.items())
        return self.folded("+", [self.folded("*", map(self.value, term)) for term in terms])


def items_of(thing: Any) -> Iterable[Any] | None:
    """What a container among a node's parameters holds."""
    if isinstance(thing, tuple | list):
        return thing
    if isinstance(thing, slice):
        return thing.start, thing.stop, thing.step
    return thing.values() if isinstance(thing, dict) else None


def symbols_in(thing: Any) -> set[int]:
    """The numbers of the symbols in an expression, a symbolic number or containers of them."""
    found: set[int] = set()
    pending = [thing]
    for x in pending:
        if type(x) is int:
            continue
        if (items := items_of(x)) is not None:
            pending += items
        elif isinstance(x := getattr(x, "expression", x), Expression):
            found |= x.symbols
    return found


def _maker(container: Any) -> Callable[..., Any]:
    kind = type(container)
    if isinstance(container, dict):
        return lambda *items: dict(zip(container, items))
    if kind is slice or hasattr(kind, "_make"):
        return kind
    return (lambda *items: items) if isinstance(container, tuple) else lambda *items: list(items)


def _getter(numbers: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(numbers) > 1:
        return itemgetter(*numbers)
    return itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))


def evaluator(things: Iterable[Any]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """A function from the symbols' values to those of `things`, which `symbols_in` could take."""
    program = SizeProgram()

    def value(x: Any) -> int:
        if (items := items_of(x)) is None:
            return program.value(x)
        is_fixed = type(x) is tuple and all(type(item) is int for item in x)
        return program.value(x) if is_fixed else program.step(_maker(x), *map(value, items))

    results = _getter(list(map(value, things)))
    start = [step[1] if step[0] is CONSTANT else None for step in program.steps]
    loads = [(i, step[1]) for i, step in enumerate(program.steps) if step[0] is SYMBOL]
    steps = [
        (i, FUNCTIONS.get(function, function), _getter(arguments))
        for i, (function, *arguments) in enumerate(program.steps)
        if function not in (CONSTANT, SYMBOL)
    ]
    if not (loads or steps):
        fixed = tuple(results(start))
        return lambda symbols: fixed

    def evaluate(symbols: Sequence[Any]) -> tuple[Any, ...]:
        values = start.copy()
        for i, number in loads:
            values[i] = symbols[number]
        for i, function, arguments in steps:
            values[i] = function(*arguments(values))
        return tuple(results(values))

    return evaluate


def reader(params: dict[str, Any]) -> Callable[[Sequence[Any]], dict[str, Any]]:
    """A function from the symbols' values to a node's parameters, with numbers for their sizes."""
    names = [name for name, value in params.items() if symbols_in(value)]
    evaluate = evaluator(params[name] for name in names)
    return lambda symbols: params | dict(zip(names, evaluate(symbols)))
