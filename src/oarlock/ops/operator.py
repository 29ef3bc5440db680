"""The decorator that turns a function over primitives into a public operator."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from oarlock.ir import dtypes
from oarlock.ir.dispatch import context
from oarlock.ir.graph import spell_spec
from oarlock.ir.origin import user_line
from oarlock.ir.shapes import shapes_agree
from oarlock.primitives.conversion import converted
from oarlock.tensor import Tensor
from oarlock.tensor.writes import assign

Function = TypeVar("Function", bound=Callable[..., Any])

# PyTorch's keyword for the standard's, and the reverse for operators that only PyTorch has.
_SYNONYMS = {"dim": "axis", "keepdim": "keepdims", "dims": "axes"}
_SYNONYMS |= {"size": "shape", "steps": "num", "diagonal": "k", "end": "stop"}
_SYNONYMS |= {theirs: ours for ours, theirs in _SYNONYMS.items()}


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    method: bool  # also a method of `Tensor`
    in_place: bool  # with a method `name_` that writes the result to its first argument


OPERATORS: dict[str, Operator] = {}  # by name below `oarlock`: "add", "linalg.svd"


def operator(
    name: str | None = None, *, method: bool = False, in_place: bool = False
) -> Callable[[Function], Function]:
    """Register an operator, by its function's name unless `name` gives a dotted one.

    It then accepts `dim=` for `axis=`, `keepdim=` for `keepdims=` and `out=`, and its errors
    name it, its tensors' shapes and dtypes and the user's line.
    """

    def decorate(function: Function) -> Function:
        title = name or function.__name__

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return _with_keywords(function, args, kwargs) if kwargs else function(*args)
            except (TypeError, ValueError, IndexError, OverflowError, RuntimeError) as error:
                explain(error, title, (*args, *kwargs.values()))
                raise

        if title in OPERATORS:
            raise ValueError(f"there is already an operator named {title}")
        OPERATORS[title] = Operator(call, method, in_place)
        return call  # type: ignore[return-value]

    return decorate


def method(function: Function) -> Function:
    """Make a function that is no operator, such as `item`, a method of `Tensor`."""
    setattr(Tensor, function.__name__, function)
    return function


@functools.cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def _with_keywords(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    known = _parameters(function)
    if known.issuperset(kwargs):
        return function(*args, **kwargs)
    renamed = {
        _SYNONYMS[key] if key not in known and _SYNONYMS.get(key) in known else key: value
        for key, value in kwargs.items()
    }
    if len(renamed) < len(kwargs):
        raise TypeError(f"{', '.join(kwargs)} name one argument twice")
    out = None if "out" in known else renamed.pop("out", None)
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
    reason = reason.removeprefix(f"{line}: ")
    error.args = (f"{name}: {reason} ({f'given {specs}, ' if specs else ''}at {line})",)
