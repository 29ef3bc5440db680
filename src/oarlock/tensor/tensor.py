"""The `Tensor` class.

Its methods are operators, which are written in terms of it. So methods.pyi declares them, and
`oarlock.ops.methods.attach` supplies them. Nothing beneath `oarlock.ops` calls one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from oarlock.ir.dispatch import Value, context
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import Shape

if TYPE_CHECKING:
    from oarlock.tensor.methods import Methods
else:
    Methods = object


class Link(Protocol):
    """How a tensor shares another's data."""

    def refresh(self, tensor: Tensor) -> None:
        """Bring the tensor's value up to date with writes made through others."""


class Tensor(Methods):
    """An n-dimensional array that records derivatives. Make one with `tensor` or `asarray`."""

    __slots__ = ("__weakref__", "_grad", "_leaf", "_link", "_value")
    __array_priority__ = 100
    _is_parameter = False  # if so, its gradient is sharded exactly as it is
    _value: Value
    _link: Link | None
    _grad: Tensor | None
    _leaf: Any  # set when it stops requiring grad: the tape and the entry to go back to

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make a tensor with ol.tensor(data) or ol.asarray(data)")

    @property
    def value(self) -> Value:
        """Internal: what the tensor holds now, as an operand for primitives."""
        if context.trace is not None:
            self = context.trace.stand_in(self)
        if self._link is not None:
            self._link.refresh(self)
        return self._value

    @property
    def shape(self) -> Shape:
        return self.value.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self.value.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has accumulated, if any."""
        if context.trace is not None:
            return context.trace.grad_of(self)  # type: ignore[no-any-return]
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None and not (
            isinstance(grad, Tensor) and grad.dtype == self.dtype and grad.shape == self.shape
        ):
            raise TypeError(f"grad must be None or a {self.dtype} tensor of shape {self.shape}")
        if grad is not None and grad.value.device != self.value.device:
            raise TypeError(f"grad must be on {self.value.device}, as its tensor is")
        if context.trace is not None:
            context.trace.set_grad(self, grad)
        else:
            self._grad = grad

    def __hash__(self) -> int:
        return id(self)


_new = object.__new__


def wrap(value: Value, kind: type[Tensor] = Tensor) -> Tensor:
    """A tensor that owns `value`, the fresh result of a primitive that is not a view."""
    tensor = _new(kind)
    tensor._value = value
    tensor._link = tensor._grad = None
    return tensor


def current(tensor: Tensor) -> Tensor:
    """The object whose fields hold the tensor's state: in a trace, its stand-in."""
    return tensor if context.trace is None else context.trace.stand_in(tensor)
