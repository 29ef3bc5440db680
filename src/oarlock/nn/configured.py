"""The base of modules that have no parameters, and only fix the options of a function."""

from collections.abc import Callable
from typing import Any, ClassVar

from oarlock.nn.module import Module
from oarlock.tensor import Tensor


class Configured(Module):
    """Calls `_function` on its inputs, with the options that it keeps as attributes."""

    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = tuple(options)
        for name, value in options.items():
            if name in ("weight", "pos_weight"):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, *inputs: Tensor, **keywords: Any) -> Tensor:
        options = {name: getattr(self, name) for name in self._options}
        return type(self)._function(*inputs, **keywords, **options)

    def extra_repr(self) -> str:
        shown = [name for name in self._options if name != "inplace" or getattr(self, name)]
        return described(self, *[name for name in shown if name not in self._roles])


def described(module: Module, *names: str, **more: Any) -> str:
    """Some attributes, and `more`, as keyword arguments."""
    pairs = {name: getattr(module, name) for name in names} | more
    return ", ".join(f"{name}={value!r}" for name, value in pairs.items())
