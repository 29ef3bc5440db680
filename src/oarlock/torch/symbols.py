"""Our symbolic numbers as PyTorch's. Its `SymInt` takes any node that has the right methods."""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch

from oarlock.ir.dispatch import context
from oarlock.ir.shapes import resolved
from oarlock.ir.symbolic import Audience, Symbolic, SymFloat, SymInt, size_max, size_min
from oarlock.torch import strides as layouts

THEIR_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool


def ours(thing: Any) -> Any:
    """One of PyTorch's symbols as a number or a `Symbolic`. Anything else stays as it is."""
    if type(thing) not in THEIR_SYMBOLS or type(thing.node) is not Node:
        return thing
    value = thing.node.value
    return value() if callable(value) else resolved(value) if isinstance(value, SymInt) else value


def theirs(number: Any) -> Any:
    number = resolved(number) if isinstance(number, SymInt) else number
    if not isinstance(number, Symbolic):
        return number
    return (torch.SymInt if isinstance(number, SymInt) else torch.SymFloat)(Node(number))


def hint(number: Any) -> Any:
    """Its value in the traced call."""
    return number.hint if isinstance(number, Symbolic) else number


def _arithmetic(function: Any) -> Callable[..., Node]:
    return lambda *nodes: Node(function(*(node.number for node in nodes)))


def _scalar(function: Any) -> Callable[..., Node]:
    """For a function that has no operator, and so is evaluated in each call."""

    def apply(*numbers: Any) -> Any:
        assert context.trace is not None
        return context.trace.applied(function, *numbers)

    return _arithmetic(apply)


def _condition(function: Callable[..., Any]) -> Callable[..., Node]:
    """PyTorch builds many that it never asks for, so one is guarded only when it does."""
    return lambda *nodes: Node(lambda: bool(function(*(node.number for node in nodes))))


def _extreme(of_sizes: Callable[..., Any], of_numbers: Callable[..., Any]) -> Callable[..., Node]:
    def method(a: Node, b: Node) -> Node:
        return (_arithmetic(of_sizes) if a.is_int() and b.is_int() else _scalar(of_numbers))(a, b)

    return method


def _of_layout(test: Callable[..., bool]) -> Callable[..., Node]:
    def method(_: Node, sizes: Sequence[Node], strides: Sequence[Node]) -> Node:
        return Node(lambda: test([x.value for x in sizes], [x.value for x in strides]))

    return method


class Node:
    """Holds a number, a `Symbolic`, or a function that decides a condition."""

    __slots__ = ("value",)
    shape_env = expr = constant = None

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def number(self) -> Any:
        return self.value() if callable(self.value) else self.value

    @property
    def hint(self) -> Any:
        return None if callable(self.value) else hint(self.value)

    _hint = hint

    def is_bool(self) -> bool:
        return callable(self.value) or isinstance(self.value, bool)

    def is_int(self) -> bool:
        return isinstance(self.value, int | SymInt) and not self.is_bool()

    def is_float(self) -> bool:
        return isinstance(self.value, float | SymFloat)

    def is_constant(self) -> bool:
        return isinstance(self.value, int | float)

    def is_symbolic(self) -> bool:
        return not self.is_constant()

    def is_nested_int(self) -> bool:
        return False

    def nested_int(self) -> None:
        return None

    def has_hint(self) -> bool:
        return True

    def maybe_as_int(self) -> int | None:
        value = resolved(self.value) if self.is_int() else None
        return value if isinstance(value, int) else None

    def clone(self) -> Node:
        return self

    def wrap_int(self, number: Any) -> Node:
        return Node(number)

    wrap_float = wrap_bool = wrap_int

    def int_(self, *place: Any) -> int:
        return int(self.number)

    def guard_float(self, *place: Any) -> float:
        return float(self.number)

    def bool_(self, *place: Any) -> bool:
        return bool(self.number)

    guard_int = int_
    guard_bool = guard_or_false = guard_or_true = guard_size_oblivious = expect_true = bool_
    # PyTorch's shortcuts for what is known are as cheap to guard as to miss.
    statically_known_true = bool_

    def str(self) -> builtins.str:
        """For PyTorch's error messages."""
        return repr(self.number if self.hint is None else self.hint)

    def _graph_repr(self) -> builtins.str:
        return repr(self.seen_from(sys._getframe(2)))

    def seen_from(self, frame: FrameType) -> Any:
        """The value, for its text or its hash. If the user's program may use that, it is fixed."""
        value = self.number
        if isinstance(value, Symbolic) and (audience := value.scope.audience) is not None:
            return (
                value.scope.fix(value, declared=True)
                if audience(frame) is Audience.PROGRAM
                else value.hint
            )
        return hint(value)

    add, sub, mul = map(_arithmetic, (operator.add, operator.sub, operator.mul))
    truediv = float_truediv = int_truediv = _arithmetic(operator.truediv)
    floordiv = int_floordiv = _arithmetic(operator.floordiv)
    pow = float_pow = pow_by_natural = _arithmetic(operator.pow)
    mod, neg, pos = map(_arithmetic, (operator.mod, operator.neg, operator.pos))
    sym_float = _arithmetic(lambda x: x * 1.0)
    sym_max, sym_min = _extreme(size_max, max), _extreme(size_min, min)
    floor, ceil, trunc = map(_scalar, (math.floor, math.ceil, math.trunc))
    sym_int = trunc
    abs = _scalar(builtins.abs)
    eq, ne, lt = map(_condition, (operator.eq, operator.ne, operator.lt))
    le, gt, ge = map(_condition, (operator.le, operator.gt, operator.ge))
    sym_not = _condition(operator.not_)
    is_integer = _condition(lambda x: float(x).is_integer())

    def round(self, digits: int | None = None) -> Node:
        return _scalar(builtins.round)(self, *[Node(digits)] * (digits is not None))

    def sym_and(self, other: Node) -> Node:
        return Node(lambda: bool(self.number and other.number))

    def sym_or(self, other: Node) -> Node:
        return Node(lambda: bool(self.number or other.number))

    and_, or_ = sym_and, sym_or

    def sym_ite(self, then: Node, otherwise: Node) -> Node:
        return then if self.number else otherwise

    def sym_sum(self, terms: Sequence[Node]) -> Node:
        return Node(sum(x.number for x in terms))

    is_contiguous = _of_layout(layouts.is_contiguous)
    is_non_overlapping_and_dense = _of_layout(layouts.is_dense)
    is_channels_last_contiguous_2d = _of_layout(layouts.is_channels_last)
    is_channels_last_contiguous_3d = is_channels_last_contiguous_2d
    is_channels_last_strides_2d = _of_layout(layouts.prefers_channels_last)
    is_channels_last_strides_3d = is_channels_last_strides_2d


for _name in ("sqrt", "cos", "cosh", "sin", "sinh", "tan", "tanh", "asin", "acos", "atan", "log2"):
    setattr(Node, f"sym_{_name}", _scalar(getattr(math, _name)))
