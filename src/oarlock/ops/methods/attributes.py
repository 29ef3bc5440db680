"""What a tensor tells of its size and layout, and of its place in the tape."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.autodiff import gradients
from oarlock.autodiff.gradients import detach
from oarlock.ir import shapes
from oarlock.ir.shapes import Shape, normalize_axis
from oarlock.ir.symbolic import Size, SymInt
from oarlock.ops.dispatch.devices import DEVICES
from oarlock.ops.dispatch.operator import method
from oarlock.ops.elementwise.complex import imag, real
from oarlock.ops.methods.gradients import _grad_fn, _set_data
from oarlock.tensor import Tensor, views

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
