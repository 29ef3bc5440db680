"""What a tensor tells of its size and layout, and of its place in the tape."""

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.autodiff import gradients
from oarlock.autodiff.gradients import detach
from oarlock.autodiff.tape import Entry, spelled_out, tracked
from oarlock.ir import dtypes, shapes
from oarlock.ir.dispatch import Value, context, raw
from oarlock.ir.primitive import Outline, outline
from oarlock.ir.shapes import Shape, normalize_axis, shapes_agree
from oarlock.ir.symbolic import Size, SymInt
from oarlock.ops.dispatch.operator import method
from oarlock.ops.elementwise.complex import imag, real
from oarlock.ops.interop.devices import DEVICES
from oarlock.primitives.conversion import conjugated
from oarlock.primitives.movement import copy, transferred
from oarlock.tensor import Tensor, views, wrap
from oarlock.tensor.writes import rebind

__all__ = ["__array_api_version__", "detach", "numel"]

__array_api_version__ = "2025.12"
_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)


class _Callable:
    """Makes the standard's `x.size`, a number, also PyTorch's `x.size()` and `x.size(dim)`."""

    _shape: Shape

    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[normalize_axis(dim, len(self._shape))]


class _Count(_Callable, int):
    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _SymbolicCount(_Callable, SymInt):
    pass


def _size(x: Tensor) -> Any:
    """The number of elements. Called, it gives the shape, or one axis's size."""
    count = numel(x)
    size = (
        _SymbolicCount(count.scope, count.expression)
        if isinstance(count, SymInt)
        else _Count(count)
    )
    size._shape = x.shape
    return size


@method
def numel(x: Tensor, /) -> Size:
    """The number of elements."""
    return shapes.numel(x.shape)


@method
def dim(x: Tensor) -> int:
    """The number of axes."""
    return x.ndim


@method
def element_size(x: Tensor) -> int:
    """The bytes that one element takes."""
    return x.dtype.itemsize


@method
def stride(x: Tensor, dim: int | None = None) -> Any:
    """How many elements apart neighbours are in memory, along each axis or along one."""
    return views.strides(x) if dim is None else views.strides(x)[normalize_axis(dim, x.ndim)]


@method
def __len__(x: Tensor) -> int:
    if not x.ndim:
        raise TypeError("a 0-d tensor has no length, and cannot be iterated over")
    return int(x.shape[0])


@method
def __iter__(x: Tensor) -> Iterator[Tensor]:
    return (x[i] for i in range(len(x)))


@method
def __contains__(x: Tensor, element: Any) -> bool:
    return bool(x.equal(element).any())


@method
def __array_namespace__(x: Tensor, /, *, api_version: str | None = None) -> Any:
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(f"the Array API versions are {_API_VERSIONS}, not {api_version!r}")
    return sys.modules["oarlock"]


@method
def backward(
    x: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of each leaf, or of `inputs` alone."""
    gradients.backward(x, gradient, retain_graph, create_graph, inputs=inputs)


@method
def detach_(x: Tensor) -> Tensor:
    """Cut this tensor loose from its history."""
    views.set_history(x, gradients.detached(x.value))
    return x


def _set_data(x: Tensor, data: Tensor) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"data must be a tensor, not {type(data).__name__}")
    if gradients.requires_grad(x) and data.dtype not in dtypes.INEXACT:
        raise TypeError(f"a tensor that requires grad cannot hold {data.dtype}")
    if raw(data.value) is not raw(x.value):  # `x.data -= step` assigns what is already there
        rebind(x, data)


def _grad_fn(x: Tensor) -> Entry | None:
    """None for a leaf. Otherwise the tensor's entry on the tape, whose fields are internal."""
    return None if gradients.is_leaf(x) else _hooked_entry(x)


def _hooked_entry(x: Tensor) -> Entry:
    follower = tracked(x.value)
    if follower is None:
        raise RuntimeError("this tensor does not require grad, so no gradient will reach it")
    return follower.entry


@dataclass(eq=False)
class Hook:
    """A function on a gradient, which `remove` takes off its tensor."""

    hooks: list[Callable[[Value], Value]]
    function: Callable[[Tensor], Tensor | None]
    spec: Outline

    def __call__(self, g: Value) -> Value:
        g = spelled_out(g, self.spec)
        gradient = wrap(copy(conjugated(g)))
        result = self.function(gradient)
        value = (gradient if result is None else result).value
        if value.dtype != g.dtype or not shapes_agree(value.shape, g.shape):
            raise RuntimeError(f"a hook must return None or a {g.dtype} tensor of shape {g.shape}")
        return conjugated(transferred(value, g.device))

    def remove(self) -> None:
        if self in self.hooks:
            self.hooks.remove(self)


@method
def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Hook:
    """Call `hook` on each gradient of this tensor. What it returns replaces the gradient."""
    entry = _hooked_entry(x)
    hooks = entry.hooks = [] if entry.hooks is None else entry.hooks
    handle = Hook(hooks, hook, outline(x.value))
    hooks.insert(sum(not isinstance(other, _Retainer) for other in hooks), handle)
    return handle


@dataclass(eq=False)
class _Retainer:
    """The last of a tensor's hooks, which keeps the gradient."""

    tensor: weakref.ref[Tensor]

    def __call__(self, g: Value) -> Value:
        if (x := self.tensor()) is not None:
            follower = tracked(x.value)
            if follower is None or self not in (follower.entry.hooks or ()):
                raise RuntimeError("a tensor was written to after retain_grad(); call that later")
            gradient = wrap(copy(conjugated(spelled_out(g, x.value))))
            gradients.accumulate(x, gradient, context.paused < follower.level)
        return g


@method
def retain_grad(x: Tensor) -> None:
    """Keep this tensor's gradient in `.grad`, although it is not a leaf."""
    entry = _hooked_entry(x)
    hooks = entry.hooks = [] if entry.hooks is None else entry.hooks
    if not gradients.is_leaf(x) and not any(isinstance(hook, _Retainer) for hook in hooks):
        hooks.append(_Retainer(weakref.ref(x)))


def _part(get: Callable[[Tensor], Tensor]) -> property:
    return property(get, lambda x, new: get(x).copy_(new))


for _function in (detach, gradients.requires_grad_, views.is_contiguous):
    method(_function)

for _name, _attribute in {
    "size": property(_size),
    "device": property(lambda x: DEVICES[x.value.device]),
    "is_cpu": property(lambda x: x.device.type == "cpu"),
    "is_cuda": property(lambda x: x.device.type == "cuda"),
    "ndimension": dim,
    "nelement": numel,
    "itemsize": property(element_size),
    "nbytes": property(lambda x: numel(x) * element_size(x)),
    "real": _part(real),
    "imag": _part(imag),
    "requires_grad": property(gradients.requires_grad, gradients.requires_grad_),  # type: ignore[arg-type]
    "is_leaf": property(gradients.is_leaf),
    "grad_fn": property(_grad_fn),
    "data": property(detach, _set_data),
}.items():
    setattr(Tensor, _name, _attribute)
