"""Writes the function that tests whether a trace serves a call, and finds the call's tensors."""

from collections.abc import Callable
from typing import Any

from numpy import inf, nan, ndarray

from oarlock.ir.dispatch import context


class Guards:
    """The source of `bind(args, kwargs, just_traced)`, which grows as a function is traced.

    It returns the number of the first guard that fails, or else its result. Objects and text that
    come from the user reach it only as named constants. Symbols are its local variables.
    """

    def __init__(self) -> None:
        self.claims: list[str] = []  # what each guard requires, in words
        self._lines: list[str] = []
        self._names: dict[str, Any] = dict(context=context, ndarray=ndarray, inf=inf, nan=nan)  # noqa: C408
        self._constants: dict[int, str] = {}

    def constant(self, thing: object) -> str:
        name = self._constants.setdefault(id(thing), f"k{len(self._constants)}")
        self._names[name] = thing
        return name

    def let(self, expression: str, name: object = None) -> str:
        name = name or f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return str(name)

    def require(self, condition: str, claim: str) -> None:
        self._lines.append(f"if not ({condition}): return {len(self.claims)}")
        self.claims.append(claim)

    def require_once(self, name: str, conditions: list[tuple[str, str]]) -> None:
        """Require conditions of an immutable object, unless it met them in the last call."""
        last = self.constant([None])
        self._lines.append(f"if {name} is not {last}[0]:")
        for condition, claim in conditions:
            self.require(condition, claim)
            self._lines[-1] = f"    {self._lines[-1]}"
        self._lines.append(f"    {last}[0] = {name}")

    def function(self, result: str) -> Callable[..., Any]:
        body = "".join(f"\n    {line}" for line in [*self._lines, f"return {result}"])
        exec(
            compile(f"def bind(args, kwargs, just_traced):{body}", "<guards>", "exec"), self._names
        )
        return self._names.pop("bind")  # type: ignore[no-any-return]
