"""The symbols of one trace, their values in it, and what the trace has assumed about them."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.sizes import algebra
from oarlock.ir.sizes.expressions import (
    FUNCTIONS,
    POLYNOMIAL,
    SYMBOLS,
    WORKERS,
    Expression,
    Integer,
    Number,
    formula,
    in_order,
)
from oarlock.ir.sizes.spelling import spell

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_UNKNOWN_SIZE_GUESS = 1024


@dataclass
class Symbol:
    kind: str  # "size"; "integer", of either sign; or "number", a float
    label: str  # what it stands for
    hint: Any  # its value in the traced call, or None if the program itself will compute it
    is_declared: bool = False  # as dynamic, by the user
    typical: int | None = None  # what to plan for, if not the hint


class _Values(dict[Expression, Any]):
    """Of expressions, given those of the symbols. One that mentions an unknown is None."""

    def __init__(self, of_symbol: Callable[[int], Any]) -> None:
        self._of_symbol = of_symbol

    def __missing__(self, root: Expression) -> Any:
        for x in in_order([root], self):
            self[x] = self._of_symbol(*x.arguments) if x.function in SYMBOLS else self._of_node(x)
        return self[root]

    def _of_node(self, x: Expression) -> Any:
        arguments = [self[y] if isinstance(y, Expression) else y for y in x.arguments]
        if any(y is None for y in arguments):
            return None
        if x.function == WORKERS:
            return arguments[0]
        if x.function == POLYNOMIAL:
            return sum(math.prod((self[y] for y in m), start=f) for m, f in x.terms.items())
        try:
            return FUNCTIONS[x.function](*arguments)
        except ZeroDivisionError:
            return math.nan


@dataclass
class _Planning:
    """The call that estimates are for: its values, and those with each symbol rounded."""

    owner: "Assumptions"
    given: dict[int, Any]
    exact: _Values
    rounded: _Values
    likely: dict[Expression, int] = field(default_factory=dict)


_planning: ContextVar[_Planning | None] = ContextVar("planning", default=None)


def _is_integer(x: Number) -> bool:
    return x.is_integer if isinstance(x, Expression) else isinstance(x, int)


class Assumptions:
    """Answers comparisons of expressions, and remembers each answer as a guard."""

    def __init__(self) -> None:
        self.symbols: list[Symbol] = []
        self.guards: dict[Expression, str] = {}  # condition -> the line that relied on it
        self.checks: dict[Expression, str] = {}  # the same, for sizes that data decides
        self.equalities: dict[Expression, Integer] = {}  # each with its simpler spelling
        self.consulted: dict[Expression, int] = {}  # each estimate that has been given
        self._resolved: dict[Expression, Integer] = {}
        self._traced = self._values_in({})

    def hint(self, x: Number) -> Any:
        """Its value in the traced call, or None if data decides it."""
        return self._traced.exact[x] if isinstance(x, Expression) else x

    def describe(self, x: Any) -> str:
        """An expression or a symbolic number, with what each symbol stands for."""
        return spell(getattr(x, "expression", x), lambda number: self.symbols[number].label)

    def simplest(self, x: Any) -> Any:
        """An integer in its simplest form, given every equality assumed so far."""
        if not (self.equalities and isinstance(x, Expression) and x.is_integer):
            return x
        known = self._resolved
        if x not in known:
            for part in in_order([x], known):
                if part not in known:
                    known[part] = part  # ends the recursion where equalities form a ring
                    known[part] = self.simplest(self._rewritten(part, known))
        return known[x]

    def _rewritten(self, x: Expression, known: dict[Expression, Integer]) -> Integer:
        if x in self.equalities:
            return self.equalities[x]
        if all(known.get(y, y) is y for y in x.arguments):
            shorter = (algebra.with_factor(x, *pair) for pair in self.equalities.items() if x.terms)
            return next((y for y in shorter if y is not x), x)
        if x.function == POLYNOMIAL:
            return algebra.substituted(x, known)
        return algebra.rebuilt(x.function, *(known.get(y, y) for y in x.arguments))

    def _proven(self, a: Any, sign: str, b: Any) -> bool:
        if not (_is_integer(a) and _is_integer(b)):
            return False
        if sign == "==":
            return bool(a == b)
        if sign == "!=":
            return self._proven(a, "<", b) or self._proven(a, ">", b)
        gap = algebra.subtract(a, b) if ">" in sign else algebra.subtract(b, a)
        return algebra.never_negative(gap if "=" in sign else algebra.subtract(gap, 1))

    def holds(self, a: Number, sign: str, b: Number) -> bool:
        """Whether `a sign b` in the traced call. The program is then valid only if so."""
        a, b = self.simplest(a), self.simplest(b)
        if self._proven(a, sign, b):
            return True
        if self._proven(a, _OPPOSITE[sign], b):
            return False
        condition = formula(sign, a, b)
        if (answer := self.hint(condition)) is None:
            raise TraceError(
                f"{user_line()}: `{self.describe(condition)}` depends on a tensor's "
                "values, so it has no answer while tracing; use ol.where, or decide outside "
                "the compiled function"
            )
        if (guard := condition if answer else formula("not", condition)) not in self.guards:
            self.guards[guard] = user_line()
        if (sign if answer else _OPPOSITE[sign]) == "==":
            self._unify(a, b)
        return bool(answer)

    def must_hold(self, a: Number, sign: str, b: Number) -> bool:
        """Like `holds`, where False is an error: what data decides is checked as it runs."""
        a, b = self.simplest(a), self.simplest(b)
        if self.hint(a) is not None and self.hint(b) is not None:
            return self.holds(a, sign, b)
        if self._proven(a, _OPPOSITE[sign], b):
            return False
        if not self._proven(a, sign, b):
            self.checks.setdefault(formula(sign, a, b), user_line())
            if sign == "==":
                self._unify(a, b)
        return True

    def _unify(self, a: Any, b: Any) -> None:
        """From now on, spell the more awkward of two equal sizes as the other."""

        def awkwardness(x: Integer) -> tuple[bool, int, int]:
            if isinstance(x, int):
                return False, -1, 0
            return self.hint(x) is None, max(x.symbols, default=-1), x.weight

        if _is_integer(a) and _is_integer(b):
            kept, dropped = sorted((a, b), key=awkwardness)
            if isinstance(dropped, Expression) and dropped not in in_order([kept]):
                self.equalities[dropped] = kept
                self._resolved = {}

    def fixed(self, x: Expression, *, declared: bool = False) -> Any:
        """The traced call's value of `x`, which the program is from now on bound to.

        That is an error for a size that is declared dynamic, unless `declared` allows it.
        """
        if isinstance(x := self.simplest(x), int):
            return x
        value = self.hint(x)
        if value is None or (not declared and any(self.symbols[i].is_declared for i in x.symbols)):
            reason = "depends on a tensor's values" if value is None else "is declared dynamic"
            raise TraceError(
                f"{user_line()}: {self.describe(x)} {reason}, so it cannot become a "
                "Python number (int, range, iteration); compute with x.shape[i] "
                "itself, or use ol.arange"
            )
        self.holds(x, "==", value)
        return value

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back whatever is assumed from now until it is called."""
        guards, equalities = dict(self.guards), dict(self.equalities)

        def roll_back() -> None:
            self.guards, self.equalities, self._resolved = guards, equalities, {}

        return roll_back

    def facts(self) -> list[Any]:
        """All that a pass can learn from here, short of estimates that rounding would upset."""
        symbols = [
            (x.kind, x.hint is None, x.kind != "number" and self.guess(i))
            for i, x in enumerate(self.symbols)
        ]
        return [symbols, *map(list, (self.guards, self.checks, self.equalities.items()))]

    def moment(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        """Makes blocks in which what is assumed and estimated is as it is now.

        A later trace, such as that of a derivative, assumes things for its own program alone.
        """
        then = dict(self.guards), dict(self.checks), dict(self.equalities)
        call = _planning.get()

        @contextlib.contextmanager
        def revisited() -> Iterator[None]:
            now, token = (self.guards, self.checks, self.equalities), _planning.set(call)
            self.guards, self.checks, self.equalities = (dict[Any, Any](x) for x in then)
            self._resolved = {}
            try:
                yield
            finally:
                _planning.reset(token)
                (self.guards, self.checks, self.equalities), self._resolved = now, {}

        return revisited

    def guess(self, number: int) -> Any:
        """What plans take a symbol to be: its nearest power of two, so like sizes plan alike."""
        symbol, given = self.symbols[number], self._planned().given
        value = given.get(
            number, symbol.hint if given or symbol.typical is None else symbol.typical
        )
        if value is None:
            return _UNKNOWN_SIZE_GUESS
        return 1 << round(math.log2(value)) if isinstance(value, int) and value > 0 else value

    def likely(self, x: Expression) -> int:
        """A likely value, for choices that affect speed and rounding alone."""
        call = self._planned()
        if (value := call.likely.get(x)) is None:
            value = call.likely[x] = self._likely(call, x)
        self.consulted[x] = value
        return value

    def _likely(self, call: _Planning, x: Expression) -> int:
        value = call.rounded[x]
        value = value if value == value else 0
        if value * (exact := call.exact[x] or 0) > 0 or call.exact[x] is None or exact != exact:
            return int(value)
        is_typical = not call.given and any(self.symbols[i].typical is not None for i in x.symbols)
        return int(value if value > 0 and is_typical else exact)  # rounding upset a difference

    def _planned(self) -> _Planning:
        call = _planning.get()
        return call if call is not None and call.owner is self else self._traced

    def _values_in(self, given: dict[int, Any]) -> _Planning:
        exact = _Values(lambda number: given.get(number, self.symbols[number].hint))
        return _Planning(self, given, exact, _Values(self.guess))

    @contextlib.contextmanager
    def planning_for(self, values: Sequence[Any]) -> Iterator[None]:
        """Within this, this thread's estimates are for a later call, whose symbols are given."""
        token = _planning.set(
            self._values_in({i: n for i, n in enumerate(values) if n is not None})
        )
        try:
            yield
        finally:
            _planning.reset(token)
