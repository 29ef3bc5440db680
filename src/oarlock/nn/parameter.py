"""The tensors that a module learns, and those that it only keeps."""

from typing import Any, Self

from oarlock.autodiff.gradients import detached, requires_grad_
from oarlock.tensor import Tensor
from oarlock.tensor.views import alias


class Parameter(Tensor):
    """A leaf on the memory of `data`. A module finds those that are assigned to its attributes."""

    _is_parameter = True

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:
        if not isinstance(data, Tensor):
            raise TypeError(f"Parameter: expected a tensor, not {type(data).__name__}")
        leaf: Any = requires_grad_(alias(data, detached(data.value), cls), requires_grad)
        return leaf  # type: ignore[no-any-return]

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor on the memory of `data`, which a module keeps as `register_buffer` would."""

    def __new__(cls, data: Tensor, *, persistent: bool = True) -> Self:
        if not isinstance(data, Tensor):
            raise TypeError(f"Buffer: expected a tensor, not {type(data).__name__}")
        return alias(data, detached(data.value), cls)  # type: ignore[return-value]

    def __init__(self, data: Tensor, *, persistent: bool = True) -> None:
        self.persistent = persistent
