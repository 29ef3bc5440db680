"""The decorator that turns a function over primitives into a public operator."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile
from types import EllipsisType
from typing import Annotated, Any, ParamSpec, Protocol, TypeAlias, TypeVar, overload

import numpy as np

from oarlock.backends.gpu.devices import opened
from oarlock.capture.suspension import unobserved
from oarlock.ir import dtypes
from oarlock.ir.dispatch import context
from oarlock.ir.graph import spell_spec
from oarlock.ir.origin import user_line
from oarlock.ir.shapes import shapes_agree
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.dispatch.autocast import POLICY, call_with_casts
from oarlock.ops.dispatch.placement import call_on_device
from oarlock.primitives.conversion import converted
from oarlock.tensor import Tensor
from oarlock.tensor.writes import assign
from oarlock.tracebacks import hide_frames

Function = TypeVar("Function", bound=Callable[..., Any])
Own = ParamSpec("Own")
Result = TypeVar("Result", covariant=True)
_PLAIN = Tensor | Symbolic | int | float | str | slice | np.dtype | EllipsisType | None
EXPLAINED = (TypeError, ValueError, IndexError, OverflowError, RuntimeError)

# PyTorch's keyword for the standard's, and the reverse for operators that only PyTorch has.
SYNONYMS = {"dim": "axis", "keepdim": "keepdims", "dims": "axes"}
SYNONYMS |= {"size": "shape", "steps": "num", "diagonal": "k", "end": "stop"}
SYNONYMS |= {theirs: ours for ours, theirs in SYNONYMS.items()}
# PyTorch's keywords for what the standard passes by position alone.
_OPERAND_NAMES = {
    "input": ("x", "x1"),
    "other": ("x2", "src"),
    "exponent": ("x2",),
    "n": ("n_rows",),
    "m": ("n_cols",),
}
# The standard's reductions for which `dim=()` means another thing than `axis=()`.
_ALL_OR_NONE = {"count_nonzero", "mean", "sum", "vector_norm"}


class Public(Protocol[Own, Result]):
    """An operator to a type checker: its own signature, or one of the keywords that all accept."""

    __name__: str

    @overload
    def __call__(self, *args: Own.args, **kwargs: Own.kwargs) -> Result: ...
    @overload
    def __call__(self, *args: Any, dim: Any, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, axis: Any, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, keepdim: bool, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, keepdims: bool, **kwargs: Any) -> Result: ...
    @overload
    def __call__(self, *args: Any, out: Any, **kwargs: Any) -> Result: ...


# Jedi, which some editors use, cannot read a `ParamSpec`. It gives up on this alias, and so shows
# the operator's own signature and docstring.
_Decorated: TypeAlias = Annotated[Public[Own, Result], "operator"]


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    method: bool  # also a method of `Tensor`
    in_place: bool  # with a method `name_` that writes the result to its first argument


OPERATORS: dict[str, Operator] = {}  # by name below `oarlock`: "add", "linalg.svd"
MEMBERS: dict[str, Callable[..., Any] | property] = {}  # those of `Tensor` that are no operators


def operator(
    name: str | None = None, *, method: bool = False, in_place: bool = False
) -> Callable[[Callable[Own, Result]], _Decorated[Own, Result]]:
    """Register an operator, by its function's name unless `name` gives a dotted one.

    It then accepts `out=` and PyTorch's keywords, such as `dim=` for `axis=` and `input=` for `x`,
    and its errors name it, its tensors' shapes and dtypes and the user's line. Autocast casts its
    operands if `POLICY` names it. It runs on its tensors' device, or on the one in `device=`.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        title = name or function.__name__
        precision = POLICY.get(title)
        apply = functools.partial(_with_keywords, function)
        places = _flags_and_axes(function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                if precision is not None and context.autocast is not None:
                    return call_with_casts(call, precision, args, kwargs)
                for place, parameter, is_flag in places:
                    if place >= len(args):
                        break
                    if (type(args[place]) is bool) is not is_flag:
                        _check_kind(args[place], parameter, is_flag)
                if opened or "device" in kwargs:
                    return call_on_device(title, apply, args, kwargs)
                if context.trace is not None and _are_plain((*args, *kwargs.values())):
                    return unobserved(apply, args, kwargs)
                return _with_keywords(function, args, kwargs) if kwargs else function(*args)
            except Exception as error:
                if isinstance(error, EXPLAINED):
                    explain(error, title, (*args, *kwargs.values()))
                hide_frames()
                raise

        if title in OPERATORS:
            raise ValueError(f"there is already an operator named {title}")
        OPERATORS[title] = Operator(call, method, in_place)
        return call

    return decorate


def _are_plain(arguments: Iterable[Any]) -> bool:
    """Whether none has Python of the user's behind it, as an iterator or a callback may."""
    return all(
        _are_plain(x) if type(x) in (tuple, list) else isinstance(x, _PLAIN) for x in arguments
    )


def method(function: Function) -> Function:
    """Make a function that is no operator, such as `item`, a method of `Tensor`."""
    MEMBERS[function.__name__] = function
    return function


def _flags_and_axes(function: Callable[..., Any]) -> tuple[tuple[int, str, bool], ...]:
    """The position and name of each flag and each axis, and whether it is a flag.

    To Python `True` is 1, so `x.sum(0, 1)` and `x.sum(True)` would run, and not as they were meant.
    """
    found = []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            break
        kinds = set(inspect.formatannotation(parameter.annotation).strip("'").split(" | "))
        if kinds <= {"bool", "None"} and "bool" in kinds and name != "inplace":
            found.append((place, name, True))
        elif name in ("axis", "dim") and "bool" not in str(parameter.annotation):
            found.append((place, name, False))
    return tuple(found)


def _check_kind(argument: Any, name: str, is_flag: bool) -> None:
    if not is_flag:
        raise TypeError(f"{argument} stands in the place of {name}; pass the flag by its name")
    if argument is not None and not isinstance(argument, np.bool_):
        raise TypeError(f"{argument!r} stands in the place of {name}, which is True or False")


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[tuple[str, ...], frozenset[str]]:
    """The names of the parameters that are passed only by position, and those of the others."""
    parameters = inspect.signature(function).parameters
    unnamed = tuple(name for name, p in parameters.items() if p.kind is p.POSITIONAL_ONLY)
    return unnamed, frozenset(parameters).difference(unnamed)


@functools.cache
def _own_name(function: Callable[..., Any], keyword: str) -> str:
    unnamed, named = _parameters(function)
    choices = keyword, SYNONYMS.get(keyword, keyword), *_OPERAND_NAMES.get(keyword, ())
    return next((name for name in choices if name in named or name in unnamed), keyword)


def _is_empty(axes: Any) -> bool:
    return isinstance(axes, tuple | list) and not axes


def _with_keywords(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    unnamed, named = _parameters(function)
    if named.issuperset(kwargs):
        return function(*args, **kwargs)
    if "dim" not in named and _is_empty(kwargs.get("dim")) and function.__name__ in _ALL_OR_NONE:
        raise TypeError(
            "with no axes PyTorch reduces all and the Array API none; write dim=None or axis=()"
        )
    renamed = {_own_name(function, key): value for key, value in kwargs.items()}
    if len(renamed) < len(kwargs):
        raise TypeError(f"{', '.join(kwargs)} name one argument twice")
    for name in takewhile(renamed.__contains__, unnamed[len(args) :]):
        args = (*args, renamed.pop(name))
    out = None if "out" in named else renamed.pop("out", None)
    result = function(*args, **renamed)
    if out is None:
        return result
    for target, part in (
        zip(out, result, strict=True) if isinstance(result, tuple) else [(out, result)]
    ):
        store(target, part)
    return out


def store(target: Tensor, result: Tensor) -> Tensor:
    """Write an operator's result to `target`, which must have its shape and no lower a kind."""
    if not isinstance(target, Tensor):
        raise TypeError(f"can only write to a tensor, not to {type(target).__name__}")
    if not shapes_agree(result.shape, target.shape):
        raise ValueError(f"cannot write a result of shape {result.shape} to {target.shape}")
    if dtypes.kind_rank(result.dtype) > dtypes.kind_rank(target.dtype):
        raise TypeError(f"cannot write a {result.dtype} result to a {target.dtype} tensor")
    assign(target, converted(result.value, target.dtype))
    return target


def explain(error: Exception, name: str, arguments: tuple[Any, ...]) -> None:
    """Reword `error` as the failure of an operator. The outermost operator has the last word."""
    reason = vars(error).setdefault("reason", str(error))
    flat = [x for item in arguments for x in (item if type(item) in (list, tuple) else [item])]
    tensors = [x for x in flat if isinstance(x, Tensor)][:8]
    specs = ", ".join(spell_spec(x._value if context.trace is None else x.value) for x in tensors)
    line = user_line()
    reason = reason.removeprefix(f"{line}: ").removeprefix(f"{name.rpartition('.')[2]}() ")
    error.args = (f"{name}: {reason} ({f'given {specs}, ' if specs else ''}at {line})",)
