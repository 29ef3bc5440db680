"""Attaches the operators to `Tensor`: as methods, in-place methods and Python's own operators."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed, context
from oarlock.ir.dtypes import DType
from oarlock.ir.modes import decorated
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.conversion import astype, clone
from oarlock.ops.dispatch.autocast import POLICY
from oarlock.ops.dispatch.operands import Operand
from oarlock.ops.dispatch.operator import EXPLAINED, MEMBERS, OPERATORS, explain, store
from oarlock.ops.elementwise.selection import where
from oarlock.tensor import Tensor
from oarlock.tensor.writes import followers
from oarlock.tracebacks import hide_frames, hiding_frames

Method = Callable[..., Tensor]

_ARITHMETIC = {  # each also reflected and in place
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_DIRECT = {
    "neg": "negative",
    "pos": "positive",
    "abs": "abs",
    "invert": "bitwise_invert",
    "getitem": "getitem",
    "setitem": "setitem",
}
_CASTS = {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
}
# These cannot fail, and are so quick that a handler's call would be felt.
_QUERIES = {
    "detach",
    "dim",
    "element_size",
    "is_complex",
    "is_contiguous",
    "is_floating_point",
    "numel",
}
_LIKE_OPERATORS = {"cuda", "stride", "to", "type_as"}  # whose errors are reworded as theirs are
_OPERANDS = (Tensor, float, int, complex, Symbolic, np.generic, np.ndarray)


def _forward(function: Method) -> Method:
    def forward(self: Tensor, other: Operand | NDArray[Any], /) -> Tensor:
        try:
            return function(self, other) if isinstance(other, _OPERANDS) else NotImplemented
        except Exception:
            hide_frames()
            raise

    return forward


def _reflected(function: Method) -> Method:
    def reflected(self: Tensor, other: Operand | NDArray[Any], /) -> Tensor:
        try:
            return function(other, self) if isinstance(other, _OPERANDS) else NotImplemented
        except Exception:
            hide_frames()
            raise

    return reflected


def _in_place(name: str, function: Method) -> Method:
    reads_operands = function.__name__ not in ("add", "subtract")
    if name in POLICY:  # a cast would round what the destination already holds
        function = decorated(function, lambda: changed(autocast=None))

    def in_place(self: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        arguments = (self, *args)
        # The derivative may need what the write destroys. A trace's values cannot be destroyed.
        if reads_operands and context.trace is None and _followed(*arguments, *kwargs.values()):
            before = clone(self)
            arguments = tuple(before if x is self else x for x in arguments)
        try:
            return store(self, function(*arguments, **kwargs))
        except Exception as error:
            if isinstance(error, EXPLAINED):
                explain(error, f"{name}_", (*arguments, *kwargs.values()))
            hide_frames()
            raise

    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"`{name}`, with the result written to this tensor."
    in_place.__wrapped__ = function  # type: ignore[attr-defined]  # for its signature
    return in_place


def _followed(*arguments: Any) -> bool:
    return any(isinstance(x, Tensor) and followers(x.value) for x in arguments)


def _cast(name: str, dtype: DType) -> Method:
    def cast(self: Tensor) -> Tensor:
        return astype(self, dtype, copy=False)

    cast.__name__ = cast.__qualname__ = name
    cast.__doc__ = f"This tensor as {dtype}."
    return cast


def _as_type(self: Tensor, dtype: DType) -> Tensor:
    """This tensor with a dtype."""
    return astype(self, dtype, copy=False)


def _where(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, self, other)


def _explained(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, EXPLAINED):
                explain(error, function.__name__, args)
            hide_frames()
            raise

    return call


def _hiding_frames(function: Callable[..., Any]) -> Callable[..., Any]:
    """Most methods take the tensor alone, and passing just that on is several times as quick."""
    if function.__name__ in _QUERIES:
        return function
    if function.__name__.startswith("new_") or function.__name__ in _LIKE_OPERATORS:
        return _explained(function)
    code = function.__code__
    if code.co_argcount + code.co_kwonlyargcount > 1:
        return hiding_frames(function)

    @functools.wraps(function)
    def call(self: Tensor, /) -> Any:
        try:
            return function(self)
        except Exception:
            hide_frames()
            raise

    return call


def attach_methods(public: Mapping[str, Any]) -> None:
    """Give `Tensor` what tensor/methods.pyi declares. Nothing else changes the class.

    An operator is attached under its own name, and under any other that it has in `public`. One
    named "Tensor.x" is the method `x`, where that differs from the function.
    """
    plain = MEMBERS | {name: _cast(name, dtype) for name, dtype in _CASTS.items()}
    plain |= {"type": _as_type, "where": _where}
    members = {k: x if isinstance(x, property) else _hiding_frames(x) for k, x in plain.items()}
    by_identity = {id(entry.function): entry for entry in OPERATORS.values()}
    aliases = {name: by_identity[id(x)] for name, x in public.items() if id(x) in by_identity}
    named = sorted((OPERATORS | aliases).items(), key=lambda item: item[0].startswith("Tensor."))
    for title, entry in named:
        name = title.rpartition(".")[2]
        if entry.method:
            members[name] = entry.function
        if entry.in_place and f"{title}_" not in OPERATORS:
            members[f"{name}_"] = _in_place(name, entry.function)
    for dunder, name in (_ARITHMETIC | _COMPARISONS | _DIRECT).items():
        function = OPERATORS[name].function
        members[f"__{dunder}__"] = function if dunder in _DIRECT else _forward(function)
        if dunder in _ARITHMETIC:
            members[f"__r{dunder}__"] = _reflected(function)
            members[f"__i{dunder}__"] = _forward(_in_place(name, function))
    for name, member in members.items():
        setattr(Tensor, name, member)
