"""Rules: what a Paddle API means, as portable code over a namespace `xp`."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from oarlock.verify.case import CUSTOM_OP, Case

Function = TypeVar("Function", bound=Callable[..., Any])
_Parameter = inspect.Parameter
_BUILT_IN = Path(__file__).with_name("rules")

# Paddle takes PyTorch's keywords for its own in many APIs.
_ALIASES = {
    "input": "x",
    "tensor": "x",
    "tensors": "x",
    "other": "y",
    "dim": "axis",
    "dims": "axis",
    "size": "shape",
}
_IDLE = ("name", "device", "pin_memory", "requires_grad")  # no value depends on these


class Unsupported(Exception):
    """Raised by a rule for a form of the call that it does not cover. The verdict is `no_rule`."""


class Invalid(ValueError):
    """A rule's own statement that a call has no meaning."""


def require(condition: object, message: str) -> None:
    """Reject a call that Paddle rejects, on the target and on the reference alike."""
    if not condition:
        raise Invalid(message)


def dtype_of(xp: Any, dtype: Any, default: Any = "float32") -> Any:
    """The dtype of `xp` for a case's dtype argument, or for `default` if that is None."""
    dtype = default if dtype is None else dtype
    if not isinstance(dtype, str):
        return dtype
    name = {"float": "float64", "double": "float64", "int": "int64"}.get(dtype, dtype)
    if not hasattr(xp, name):
        raise Unsupported(f"{xp.__name__} has no dtype {name}")
    return getattr(xp, name)


@dataclass(frozen=True)
class Rule:
    """One API's meaning. The fields after `signature` are the options of `rule`."""

    api: str
    source: Path
    function: Callable[..., Any]
    signature: inspect.Signature
    inputs: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    static: Sequence[str] = ()
    constant: Sequence[str] = ()
    grad: bool | Callable[[Any], bool] = True
    surrogate: bool | Callable[[Any], bool] = False
    no_grad: bool = False
    writes: bool = False
    compare: str | Callable[[Any], str] = "values"
    canonical: Callable[[Any, Any, Any], Any] | None = None
    read: Callable[[Any], Any] | None = None
    reference: Callable[..., Any] | None = None
    known: Callable[[Any], str | None] | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    branches: Sequence[float] | Callable[[Any], Sequence[Any]] = ()

    @property
    def family(self) -> str:
        return self.source.stem

    @property
    def is_built_in(self) -> bool:
        return self.source.parent == _BUILT_IN

    @property
    def is_custom(self) -> bool:
        """Whether it is for one custom operator, whose name is not among its parameters."""
        return self.api.startswith(f"{CUSTOM_OP}/")

    @property
    def is_in_place(self) -> bool:
        """Whether the result is to be stored in the first argument on the rule's behalf."""
        return self.api.endswith("_") and not self.api.endswith("__") and not self.writes

    def bind(self, case: Case) -> inspect.BoundArguments:
        """The arguments of `case` under the rule's names, with the defaults filled in."""
        parameters, aliases = self.signature.parameters, {**_ALIASES, **self.aliases}
        kwargs = {}
        for key, value in case.kwargs.items():
            if key not in parameters and (key in _IDLE or (key == "out" and value is None)):
                continue
            is_alias = key not in parameters and aliases.get(key) in parameters
            kwargs[aliases[key] if is_alias else key] = value
        args = case.args[self.is_custom :]
        kinds = [parameter.kind for parameter in parameters.values()]
        places = sum(kind <= _Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        has_spare = _Parameter.VAR_POSITIONAL not in kinds and len(args) == places + 1
        if has_spare and isinstance(args[-1], str | None):  # the `name` that ends most signatures
            args = args[:-1]
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Unsupported(f"the rule takes {self.signature}: {error}") from None
        bound.apply_defaults()
        return bound


RULES: dict[str, Rule] = {}


def rule_for(name: str) -> Rule | None:
    """The rule for an API or a custom operator. A user's rule for all of those precedes ours."""
    found = [RULES[key] for key in (name, name.partition("/")[0]) if key in RULES]
    return min(found, key=lambda rule: rule.is_built_in, default=None)


def _register(names: str, function: Any, signature: inspect.Signature, options: Any) -> None:
    place = Path(sys._getframe(2).f_code.co_filename)
    for name in names.split():
        api = name if name.startswith("paddle.") else f"paddle.{name}"
        made = Rule(api, place, function, signature, **options)
        if unknown := {*made.inputs, *made.static, *made.constant} - signature.parameters.keys():
            raise TypeError(f"the rule for {api} has no parameter {min(unknown)!r}")
        if api in RULES and made.is_built_in:
            raise ValueError(f"{api} already has a rule, in {RULES[api].family}")
        RULES[api] = made


def rule(names: str, **options: Any) -> Callable[[Function], Function]:
    """Make `function(xp, <Paddle's parameters>)` the rule for each API in `names`.

    The names are separated by spaces, and may omit `paddle.`. docs/verify.md lists the options.
    """

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        plain = [parameter.replace(annotation=_Parameter.empty) for parameter in parameters]
        _register(names, function, inspect.Signature(plain), options)
        return function

    return register


def custom_op(names: str, **options: Any) -> Callable[[Function], Function]:
    """Like `rule`, for custom operators: `function(xp, <what follows the operator's name>)`."""
    return rule(" ".join(f"{CUSTOM_OP}/{name}" for name in names.split()), **options)


def renames(parameters: str, table: Mapping[str, str], **options: Any) -> None:
    """Rules for APIs that are a function of `xp` under another name.

    `parameters` are Paddle's names, in the order in which that function takes them.
    """
    signature = inspect.Signature(
        [_Parameter(name, _Parameter.POSITIONAL_OR_KEYWORD) for name in parameters.split()]
    )
    for names, path in table.items():
        _register(names, _renamed(path), signature, options)


def _renamed(path: str) -> Callable[..., Any]:
    return lambda xp, *args: attrgetter(path)(xp)(*args)


def setting(option: Any, arguments: SimpleNamespace) -> Any:
    """The value of an option that may be a function of the call's arguments."""
    return option(arguments) if callable(option) else option
