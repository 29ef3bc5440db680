"""The base of modules that are a function of `functional` with its options filled in."""

from typing import Any, ClassVar

from oarlock.nn import functional
from oarlock.nn.module import Module
from oarlock.tensor import Tensor


class Configured(Module):
    """Each option is an attribute, which is read at every call."""

    _function: ClassVar[str]

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def forward(self, input: Tensor) -> Any:
        options = {name: getattr(self, name) for name in self._options}
        return getattr(functional, self._function)(input, **options)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._options)
