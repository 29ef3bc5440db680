"""Writes the function that tests whether a trace serves a call, and finds the call's objects."""

import heapq
import re
from collections.abc import Callable
from math import inf, nan
from typing import Any

from oarlock.ir.sizes.expressions import NAMED, SYMBOLS, Expression, in_order
from oarlock.ir.sizes.spelling import name_of, spell_node

_LONGEST_INLINE = 120  # characters; a longer part of an expression becomes a variable
_VARIABLE = re.compile(r"\bv\d+\b")


def _with_few_variables(lines: list[str]) -> list[str]:
    """Each variable takes the name of one that is dead.

    CPython maps memory anew at each call of a function that has thousands, and may do so again for
    every function that this calls.
    """
    used = [_VARIABLE.findall(line) for line in lines]
    last = {name: i for i, names in enumerate(used) for name in names}
    numbers, free, renamed = dict[str, int](), list[int](), []
    for i, (line, names) in enumerate(zip(lines, used)):
        for name in names:
            if name not in numbers:
                numbers[name] = heapq.heappop(free) if free else len(numbers)
        renamed.append(_VARIABLE.sub(lambda match: f"v{numbers[match[0]]}", line))
        for name in names:
            if last[name] == i and name in numbers:
                heapq.heappush(free, numbers.pop(name))
    return renamed


class Source:
    """The body of a function. Objects and text from the user reach it only as named constants."""

    def __init__(self, **names: Any) -> None:
        self.lines: list[str] = []
        self._names = {"inf": inf, "nan": nan, **NAMED, **names}
        self._constants: dict[int, str] = {}

    def constant(self, thing: object) -> str:
        name = self._constants.setdefault(id(thing), f"k{len(self._constants)}")
        self._names[name] = thing
        return name

    def let(self, expression: str, name: object = None) -> str:
        name = name or f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return str(name)

    def defined(self, title: str, parameters: str, lines: list[str]) -> Callable[..., Any]:
        body = "".join(f"\n    {line}" for line in lines)
        exec(compile(f"def {title}({parameters}):{body}", f"<{title}>", "exec"), self._names)
        return self._names.pop(title)  # type: ignore[no-any-return]


class Guards(Source):
    """The source of `bind`, which grows as a function is traced.

    It returns the number of the first guard that fails, or else its result. Symbols are its local
    variables. A line that raises, as when a key is gone, fails the guard that follows it.
    """

    def __init__(self, **names: Any) -> None:
        super().__init__(**names)
        self.claims: list[str] = []  # what each guard requires, in words
        self.bound: set[int] = set()  # the symbols that have their values
        self._claim_lines: list[int] = []
        self._spelled: dict[Expression, str] = {}

    def bind(self, symbol: int, source: str) -> None:
        self.let(source, name_of(symbol))
        self.bound.add(symbol)

    def computed(self, number: Any) -> str:
        """The source of an expression or a symbolic number, whose symbols are bound."""
        spelled, x = self._spelled, getattr(number, "expression", number)

        def spell(part: Any) -> str:
            return spelled[part] if isinstance(part, Expression) else str(part)

        for part in in_order([x], spelled):
            is_symbol = part.function in SYMBOLS
            text = name_of(*part.arguments) if is_symbol else spell_node(part, spell)
            spelled[part] = text if len(text) <= _LONGEST_INLINE else self.let(text)
        return spell(x)

    def list_symbols(self, count: int) -> None:
        """Make `symbols` the list of their values, with None for those that are not bound."""
        values = (name_of(i) if i in self.bound else "None" for i in range(count))
        self.let(f"[{', '.join(values)}]", "symbols")

    def require(self, condition: str, claim: str) -> None:
        self._claim_lines.append(len(self.lines))
        self.lines.append(f"if not ({condition}): return {len(self.claims)}")
        self.claims.append(claim)

    def require_once(self, name: str, conditions: list[tuple[str, str]]) -> None:
        """Require conditions of an immutable object, unless it met them in the last call."""
        last = self.constant([None])
        self.lines.append(f"if {name} is not {last}[0]:")
        for condition, claim in conditions:
            self.require(condition, claim)
            self.lines[-1] = f"    {self.lines[-1]}"
        self.lines.append(f"    {last}[0] = {name}")

    def function(self, parameters: str, result: str) -> Callable[..., Any]:
        self.require("True", "the call's objects can be found")
        claim_lines = self._claim_lines

        def failed(error: Exception) -> int:
            assert error.__traceback__ is not None
            line = error.__traceback__.tb_lineno - 3
            return min(sum(at < line for at in claim_lines), len(claim_lines) - 1)

        body = [f"    {line}" for line in _with_few_variables([*self.lines, f"return {result}"])]
        handler = ["except Exception as error:", f"    return {self.constant(failed)}(error)"]
        return self.defined("bind", parameters, ["try:", *body, *handler])
