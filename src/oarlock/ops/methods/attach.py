"""Attaches the operators to `Tensor`: as methods, in-place methods and Python's own operators."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import changed, context
from oarlock.ir.dtypes import DType
from oarlock.ir.modes import decorated
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.conversion import astype, clone
from oarlock.ops.dispatch.autocast import POLICY
from oarlock.ops.dispatch.operator import OPERATORS, explain, store
from oarlock.ops.elementwise.selection import where
from oarlock.tensor import Tensor
from oarlock.tensor.writes import followers

Method = Callable[..., Any]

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
_OPERANDS = (Tensor, float, int, complex, Symbolic, np.generic, np.ndarray)


def _forward(function: Method) -> Method:
    def forward(self: Tensor, other: Any, /) -> Any:
        return function(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    return forward


def _reflected(function: Method) -> Method:
    def reflected(self: Tensor, other: Any, /) -> Any:
        return function(other, self) if isinstance(other, _OPERANDS) else NotImplemented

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
        except (TypeError, ValueError, IndexError, OverflowError, RuntimeError) as error:
            explain(error, f"{name}_", (*arguments, *kwargs.values()))
            raise

    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"`{name}`, with the result written to this tensor."
    return in_place


def _followed(*arguments: Any) -> bool:
    return any(isinstance(x, Tensor) and followers(x.value) for x in arguments)


def _cast(dtype: DType) -> Method:
    def cast(self: Tensor) -> Tensor:
        return astype(self, dtype, copy=False)

    cast.__doc__ = f"This tensor as {dtype}."
    return cast


def _as_type(self: Tensor, dtype: DType) -> Tensor:
    """This tensor with a dtype."""
    return astype(self, dtype, copy=False)


def _transposed(x: Tensor) -> Any:
    """The transpose of a matrix, as a view."""
    if x.ndim != 2:
        raise ValueError(f"T is for matrices, not for shape {x.shape}; use mT or permute")
    return x.mT


def _where(self: Tensor, condition: Tensor, other: Any) -> Any:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, self, other)


def attach_methods(public: Mapping[str, Any]) -> None:
    """Attach each operator under its own name, and under any other that it has in `public`.

    An operator named "Tensor.x" is the method `x`, where that differs from the function.
    """
    by_identity = {id(entry.function): entry for entry in OPERATORS.values()}
    aliases = {name: by_identity[id(x)] for name, x in public.items() if id(x) in by_identity}
    members: dict[str, Any] = {name: _cast(dtype) for name, dtype in _CASTS.items()}
    named = sorted((OPERATORS | aliases).items(), key=lambda item: item[0].startswith("Tensor."))
    for title, entry in named:
        name = title.rpartition(".")[2]
        if entry.method:
            members[name] = entry.function
        if entry.in_place and f"{title}_" not in OPERATORS:
            members[f"{name}_"] = _in_place(name, entry.function)
    for dunder, name in (_ARITHMETIC | _COMPARISONS | _DIRECT).items():
        if name not in OPERATORS:
            continue
        function = OPERATORS[name].function
        members[f"__{dunder}__"] = function if dunder in _DIRECT else _forward(function)
        if dunder in _ARITHMETIC:
            members[f"__r{dunder}__"] = _reflected(function)
            members[f"__i{dunder}__"] = _forward(_in_place(name, function))
    members["mT"] = property(lambda x: OPERATORS["matrix_transpose"].function(x))
    members["mH"] = property(lambda x: x.mT.conj())
    members["H"] = property(lambda x: x.T.conj())
    members["T"], members["where"], members["type"] = property(_transposed), _where, _as_type
    for name, member in members.items():
        setattr(Tensor, name, member)
