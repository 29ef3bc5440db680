"""Follows the sizes that a traced module keeps in tensors.

`torch.jit.trace` records `x.view(x.size(0) * 2)` as

    n = NumToTensor(size(x, 0));  m = mul(n, tensor(2));  view(x, [Int(m)])

To read `m` would make a size depend on data, so the integer that each such tensor holds is
worked out beside it.
"""

from collections.abc import Callable
from typing import Any

import torch

from oarlock.torch.script.scalars import RULES, truncating_divide
from oarlock.torch.script.values import INTS

_READS = {"aten::Int", "aten::IntImplicit", "aten::ScalarImplicit", "aten::item"}


def _divide(a: Any, b: Any, mode: str | None = None) -> Any:
    if mode is None:
        return NotImplemented
    return RULES["aten::floordiv"](a, b) if mode == "floor" else truncating_divide(a, b)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "aten::add": lambda a, b, alpha: a + b * alpha,
    "aten::sub": lambda a, b, alpha: a - b * alpha,
    "aten::rsub": lambda a, b, alpha: b - a * alpha,
    "aten::mul": lambda a, b: a * b,
    "aten::neg": lambda a: -a,
    "aten::abs": abs,
    "aten::clone": lambda a, memory_format: a,
    "aten::div": _divide,
    "aten::floor_divide": RULES["aten::floordiv"],
    "aten::remainder": RULES["aten::remainder"],
    "aten::minimum": torch.sym_min,
    "aten::maximum": torch.sym_max,
    "aten::pow": lambda a, b: a**b if isinstance(b, int) and b >= 0 else NotImplemented,
}


class Sizes:
    """The integers that are known to be in tensors of no dimensions."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, Any]] = {}
        self._viewed: dict[int, torch.Tensor] = {}  # a write to any tensor might change these

    def remember(self, tensor: torch.Tensor, number: Any) -> None:
        if isinstance(number, INTS) and not isinstance(number, bool):
            self._known[id(tensor)] = tensor, number

    def forget(self) -> None:
        self._known.clear()

    def call(self, operator: Any, args: list[Any]) -> Any:
        """Runs an operator, unless all that it does is to read a known integer."""
        name = operator.name
        if name in _READS and id(args[0]) in self._known:
            return self._known[id(args[0])][1]
        result = operator.run(*args)
        if name == "prim::NumToTensor":
            self.remember(result, args[0])
        elif self._known:
            number = self._evaluate(name, args) if not operator.has_out else NotImplemented
            if operator.aliased and number is NotImplemented:
                for position in operator.aliased:
                    items = args[position] if isinstance(args[position], list) else [args[position]]
                    self._viewed.update({id(x): x for x in items if id(x) in self._known})
            if operator.writes:
                for key in self._viewed:
                    self._known.pop(key, None)
            if isinstance(result, torch.Tensor) and id(result) not in self._viewed:
                self.remember(result, number)
        return result

    def _evaluate(self, name: str, args: list[Any]) -> Any:
        rule = _ARITHMETIC.get(name.removesuffix("_"))
        if rule is None or not any(id(arg) in self._known for arg in args):
            return NotImplemented
        numbers = [self._known[id(arg)][1] if id(arg) in self._known else arg for arg in args]
        if all(number is None or isinstance(number, (*INTS, str)) for number in numbers):
            return rule(*numbers)
        return NotImplemented
