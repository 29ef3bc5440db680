"""The symbols of one trace, and what the trace has assumed about them."""

from __future__ import annotations

import contextlib
import hashlib
import math
import operator
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from oarlock.ir.origin import TraceError, user_line
from oarlock.ir.symbolic import (
    FUNCTIONS,
    Audience,
    Size,
    Symbolic,
    SymFloat,
    SymInt,
    never_negative,
    terms_of,
)

_COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_SYMBOL = re.compile(r"\bs\d+\b")
_ABBREVIATION = re.compile(r"\b(size_[0-9a-f]{16})\([^()]*\)")
_LONGEST_ATOM = 160  # characters
_LONGEST_FORMULA = 400
_UNKNOWN_SIZE_GUESS = 1024

# A scope, the values of its symbols, and the estimates made from those.
_planned_call: ContextVar[tuple[Scope, dict[str, Any], dict[str, int]] | None] = ContextVar(
    "planned_call", default=None
)


def symbols_in(expression: object) -> set[str]:
    """The symbols that a size, a shape or a tuple of them mentions."""
    return set(_SYMBOL.findall(repr(expression)))


def _abbreviations_in(source: str) -> list[str]:
    return [match[0] for match in _ABBREVIATION.finditer(source)]


def _nearest_power(number: Any) -> Any:
    return 1 << round(math.log2(number)) if isinstance(number, int) and number > 0 else number


class Scope:
    """Makes symbols, answers comparisons of them and remembers each answer as a guard."""

    def __init__(self) -> None:
        self.labels: dict[str, str] = {}  # symbol -> what it stands for
        self.declared: set[str] = set()
        self.numbers: set[str] = set()  # symbols that are floats, and so never sizes
        self.integers: set[str] = set()  # symbols for integers that are not sizes of inputs
        self.audience: Callable[[FrameType], Audience] | None = None  # while user code runs
        self.hints: dict[str, Any] = {}
        self._typical: dict[str, int] = {}  # what to plan for, where that is not the hint
        self.signed: set[str] = set()  # atoms that may be negative
        self.guards: dict[str, str] = {}  # condition -> the line that relied on it
        self.checks: dict[str, str] = {}  # the same, for sizes that data decides
        self.results: dict[tuple[str, str, str], Size] = {}  # of arithmetic, which repeats a lot
        self.proofs: dict[tuple[str, int], bool] = {}  # of `never_negative`, likewise
        self.recipes: dict[str, tuple[Callable[..., Size], tuple[Size, ...]]] = {}
        self._definitions: dict[str, tuple[str, frozenset[str]]] = {}  # source, and what it uses
        self._estimates: dict[str, int] = {}
        self._equal_to: dict[str, Size] = {}
        self._resolved: dict[str, Size] = {}

    def _name(self, label: str, hint: Any) -> str:
        name = f"s{len(self.labels)}"
        self.labels[name], self.hints[name] = label, hint
        return name

    def size(self, label: str, hint: int | None, *, declared: bool = False) -> SymInt:
        """A new symbol for a size. With no hint, the program itself will compute it."""
        name = self._name(label, hint)
        if declared:
            self.declared.add(name)
        return SymInt(self, {(name,): 1})

    def shards(self, label: str, lengths: Sequence[int]) -> tuple[SymInt, ...]:
        """New symbols for the shards of an axis. All count as the mean, so ranks plan alike."""
        sizes = tuple(self.size(f"shard {i} of {label}", n) for i, n in enumerate(lengths))
        self._typical |= {size.text: -(-sum(lengths) // len(lengths)) for size in sizes}
        return sizes

    def integer(self, label: str, hint: int | None) -> SymInt:
        """A new symbol for an integer of either sign."""
        name = self._name(label, hint)
        self.integers.add(name)
        self.signed.add(name)
        return SymInt(self, {(name,): 1})

    def number(self, label: str, hint: float | None) -> SymFloat:
        """A new symbol for a float that is read at every call, or that the program computes."""
        name = self._name(label, hint)
        self.numbers.add(name)
        return SymFloat(self, name, hint)

    def atom(
        self,
        text: str,
        hint: int | None,
        recipe: Callable[..., Size],
        *arguments: Size,
        signed: bool = True,
    ) -> SymInt:
        """`recipe(*arguments)`, which is no polynomial, as a variable of polynomials."""
        if len(text) > _LONGEST_ATOM:
            text = self._abbreviated(text)
        self.hints[text], self.recipes[text] = hint, (recipe, arguments)
        if signed and not all(map(never_negative, arguments)):
            self.signed.add(text)
        return SymInt(self, {(text,): 1})

    def formula(self, source: str) -> str:
        """The text of a float, which a loop would otherwise nest deeper than Python can parse."""
        return self._abbreviated(source) if len(source) > _LONGEST_FORMULA else source

    def _abbreviated(self, source: str) -> str:
        """A short spelling that still lists the symbols, and is the same in every process.

        An atom may hold an earlier one twice, so their full texts can double with each operation.
        """
        name = f"size_{hashlib.blake2b(source.encode(), digest_size=8).hexdigest()}"
        text = f"{name}({', '.join(sorted(symbols_in(source)))})"
        self._definitions[text] = source, frozenset(_abbreviations_in(source))
        return text

    def _needed_by(self, source: str, known: Container[str] = ()) -> list[str]:
        """The abbreviations behind `source` that are not `known`, each after those behind it."""
        if not (needed := {text for text in _abbreviations_in(source) if text not in known}):
            return []
        for text, (_, uses) in reversed(self._definitions.items()):
            if text in needed and text not in known:
                needed |= uses
        return [text for text in self._definitions if text in needed and text not in known]

    def _standalone(self, source: str) -> str:
        """`source` as an expression of symbols alone, which works out each abbreviation once."""
        if not (needed := self._needed_by(source)):
            return source
        steps = "".join(f"{text} := {self._definitions[text][0]}, " for text in needed)
        return _ABBREVIATION.sub(r"\1", f"({steps}{source})[-1]")

    def source(self, number: Symbolic) -> str:
        """An expression of symbols and `FUNCTIONS` alone."""
        return self._standalone(number.text)

    def workers(self, hint: int) -> SymInt:
        """The number of threads that share one run of a program."""
        return self.atom("workers", hint, lambda: self.workers(hint))

    def resolve(self, size: Size) -> Size:
        """`size` in its simplest form, given every equality assumed so far."""
        if isinstance(size, int) or not self._equal_to:
            return size
        if size.text not in self._resolved:
            # From the innermost out, or a long chain would exhaust Python's stack.
            for text in self._needed_by(size.text, self._resolved):
                self._resolved[text] = self._substitute(SymInt(self, {(text,): 1}))
            self._resolved[size.text] = self._substitute(size)
        return self._resolved[size.text]

    def _substitute(self, size: SymInt) -> Size:
        self._resolved[size.text] = size  # ends the recursion where equalities form a ring
        if size.text in self._equal_to:
            return self.resolve(self._equal_to[size.text])
        atoms: dict[str, Size] = {}
        for atom in {atom for monomial in size.terms for atom in monomial}:
            if atom in self._equal_to:
                atoms[atom] = self.resolve(self._equal_to[atom])
            elif atom != size.text and atom in self._resolved:
                atoms[atom] = self._resolved[atom]
            elif atom in self.recipes:
                recipe, arguments = self.recipes[atom]
                atoms[atom] = recipe(*map(self.resolve, arguments))
            else:
                atoms[atom] = SymInt(self, {(atom,): 1})
        result: Size = size.evaluate(atoms)
        return self.resolve(result)

    def _proven(self, a: Any, sign: str, b: Any) -> bool:
        if not (isinstance(a, int | SymInt) and isinstance(b, int | SymInt)):
            return False
        gap = self.resolve(a) - self.resolve(b)
        if sign == "==":
            return not terms_of(gap)
        if sign == "!=":
            return never_negative(gap - 1) or never_negative(-gap - 1)
        return never_negative((gap if ">" in sign else -gap) - (0 if "=" in sign else 1))

    def decide(self, a: Symbolic, sign: str, b: Any) -> bool:
        """Whether `a sign b` holds in the traced call. The program is then valid only if so."""
        if self._proven(a, sign, b):
            return True
        if self._proven(a, _OPPOSITE[sign], b):
            return False
        a, b = (self.resolve(n) if isinstance(n, SymInt) else n for n in (a, b))  # type: ignore[assignment]
        left, right = (n.hint if isinstance(n, Symbolic) else n for n in (a, b))
        if left is None or right is None:
            raise TraceError(
                f"{user_line()}: `{self.describe(f'{a} {sign} {b}')}` depends on a tensor's "
                "values, so it has no answer while tracing; use ol.where, or decide outside "
                "the compiled function"
            )
        holds = _COMPARE[sign](left, right)
        condition = self._standalone(f"{a} {sign} {b}")
        self.guards.setdefault(condition if holds else f"not {condition}", user_line())
        if (sign if holds else _OPPOSITE[sign]) == "==":
            self._unify(a, b)
        return holds

    def expect(self, a: Symbolic, sign: str, b: Any) -> bool:
        """Like `decide`, where False is an error: what data decides is checked as it runs."""
        a, b = (self.resolve(n) if isinstance(n, SymInt) else n for n in (a, b))  # type: ignore[assignment]
        if all(n.hint is not None for n in (a, b) if isinstance(n, Symbolic)):
            return _COMPARE[sign](a, b)
        if self._proven(a, _OPPOSITE[sign], b):
            return False
        if not self._proven(a, sign, b):
            self.checks.setdefault(f"{a} {sign} {b}", user_line())
            if sign == "==":
                self._unify(a, b)
        return True

    def _unify(self, a: Any, b: Any) -> None:
        """From now on, spell the more awkward of two equal sizes as the other."""
        if not (isinstance(a, int | SymInt) and isinstance(b, int | SymInt)):
            return

        def awkwardness(size: Size) -> tuple[bool, int, int]:
            newest = max((int(name[1:]) for name in symbols_in(size)), default=-1)
            return isinstance(size, SymInt) and size.hint is None, newest, len(repr(size))

        kept, dropped = sorted((a, b), key=awkwardness)
        if isinstance(dropped, SymInt) and dropped.text not in repr(kept):
            self._equal_to[dropped.text] = kept
            self._resolved.clear()

    def fix(self, number: Symbolic, *, declared: bool = False) -> Any:
        """The traced call's value of `number`, which the program is from now on bound to.

        That is an error for a size that is declared dynamic, unless `declared` allows it.
        """
        value = self.resolve(number) if isinstance(number, SymInt) else number
        if isinstance(value, int):
            return value
        if value.hint is None or (not declared and self.declared & symbols_in(value)):
            reason = "depends on a tensor's values" if value.hint is None else "is declared dynamic"
            raise TraceError(
                f"{user_line()}: {self.describe(value.text)} {reason}, so it cannot become a "
                "Python number (int, range, iteration); compute with x.shape[i] "
                "itself, or use ol.arange"
            )
        self.decide(value, "==", value.hint)
        return value.hint

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back whatever is assumed from now until it is called."""
        guards, equal_to = dict(self.guards), dict(self._equal_to)

        def roll_back() -> None:
            self.guards, self._equal_to, self._resolved = guards, equal_to, {}

        return roll_back

    def describe(self, source: str) -> str:
        """`source` with each symbol replaced by what it stands for."""
        return _SYMBOL.sub(lambda match: self.labels.get(match[0], match[0]), source)

    def estimate(self, size: Size) -> int:
        """A likely value of `size`, for choices that affect speed and rounding alone.

        Symbols count as the nearest power of two, so traces at like sizes give the same program.
        """
        if isinstance(size, int):
            return size
        call = _planned_call.get()
        given, estimates = call[1:] if call and call[0] is self else ({}, self._estimates)
        if size.text not in estimates:
            evaluate, workers = self.evaluator([size]), self.hints.get("workers", 1)
            exact = [given.get(name, self.hints[name]) for name in self.labels]
            typical = {} if given else self._typical
            hints = [typical.get(name, n) for name, n in zip(self.labels, exact)]
            guesses = [_nearest_power(_UNKNOWN_SIZE_GUESS if n is None else n) for n in hints]
            value, hint = 0, size.hint
            with contextlib.suppress(ZeroDivisionError):
                (value,) = evaluate(guesses, workers)
                if given and symbols_in(size) <= given.keys():
                    (hint,) = evaluate(exact, workers)
            is_typical = value > 0 and not typical.keys().isdisjoint(symbols_in(size))
            # Rounding may upset a difference.
            if hint is not None and value * hint <= 0 and not is_typical:
                value = hint
            estimates[size.text] = int(value)
        return estimates[size.text]

    @contextlib.contextmanager
    def planning_for(self, symbols: Sequence[Any]) -> Iterator[None]:
        """Within this, this thread's estimates are for a later call, whose symbols are given."""
        given = {name: n for name, n in zip(self.labels, symbols) if n is not None}
        token = _planned_call.set((self, given, {}))
        try:
            yield
        finally:
            _planned_call.reset(token)

    def evaluator(self, expressions: Iterable[object]) -> Callable[..., Any]:
        """A function from the symbols' values, in order of creation, to a tuple of results."""
        # The source holds only numbers, operators and symbol names that this module made.
        body = "".join(f"{expression}, " for expression in expressions)
        source = f"lambda v, workers=1: {self._standalone(f'({body})')}"
        source = _SYMBOL.sub(lambda match: f"v[{match[0][1:]}]", source)
        names = {"__builtins__": {}, "inf": math.inf, "nan": math.nan, **FUNCTIONS}
        return eval(source, names)  # type: ignore[no-any-return]
