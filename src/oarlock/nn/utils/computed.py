"""Attributes of a module that are computed whenever they are read, and so are never stale.

The module gets a subclass of its own class, with a property for each.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from oarlock.nn.module import Module
from oarlock.tensor import Tensor


def formulas_of(module: Module) -> dict[str, Any]:
    return vars(module).get("_formulas", {})  # type: ignore[no-any-return]


def set_formula(module: Module, name: str, formula: Callable[[Module], Tensor] | None) -> None:
    """From now on `module.name` is `formula(module)`, or with None, an ordinary attribute."""
    formulas = formulas_of(module) | {name: formula}
    vars(module)["_formulas"] = formulas = {k: x for k, x in formulas.items() if x is not None}
    plain: Any = getattr(module, "_plain_class", type(module))
    module.__class__ = _subclass(plain, tuple(formulas))


@cache
def _subclass(plain: type, names: tuple[str, ...]) -> type:
    if not names:
        return plain

    def reduce(module: Module) -> Any:
        return _blank, (plain, names), vars(module)

    members = {"_plain_class": plain, "__reduce__": reduce, "__module__": plain.__module__}
    return type(plain.__name__, (plain,), members | {name: _property(name) for name in names})


def _blank(plain: type, names: tuple[str, ...]) -> Any:
    return object.__new__(_subclass(plain, names))


def _property(name: str) -> property:
    def read(module: Any) -> Any:
        return module._formulas[name](module)

    def refuse(module: Module, value: Any) -> None:
        raise AttributeError(f"{name} is computed from other parameters; set those instead")

    return property(read, refuse)


def original(module: Module, name: str, caller: str) -> Tensor:
    """The parameter that is about to become computed."""
    if name in formulas_of(module):
        raise ValueError(f"{caller}: {name} is already computed from other parameters")
    if not isinstance(x := vars(module).get(name), Tensor) or name not in module._roles:
        raise ValueError(f"{caller}: {type(module).__name__} has no parameter {name}")
    return x
