"""What a tensor tells of its size and layout, and the views that are attributes."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, overload

from oarlock.ir import shapes
from oarlock.ir.shapes import Shape, normalize_axis
from oarlock.ir.symbolic import Size, SymInt
from oarlock.ops.conversion import copy_
from oarlock.ops.dispatch.devices import DEVICES, device
from oarlock.ops.dispatch.operands import Operand
from oarlock.ops.dispatch.operator import MEMBERS, method
from oarlock.ops.elementwise.complex import conj, imag, real
from oarlock.ops.shape.manipulation import matrix_transpose
from oarlock.tensor import Tensor, views
from oarlock.tracebacks import hiding_frames

__all__ = ["__array_api_version__", "numel"]

__array_api_version__ = "2025.12"
_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)


class _Callable:
    """Makes the standard's `x.size`, a number, also PyTorch's `x.size()` and `x.size(dim)`."""

    _shape: Shape

    @overload
    def __call__(self, dim: None = None) -> Shape: ...
    @overload
    def __call__(self, dim: int) -> Size: ...
    def __call__(self, dim: int | None = None) -> Any:
        return self._shape if dim is None else self._shape[normalize_axis(dim, len(self._shape))]


class Count(_Callable, int):
    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class _SymbolicCount(_Callable, SymInt):
    pass


def _size(x: Tensor) -> Count:
    """The number of elements. Called, it gives the shape, or one axis's size."""
    count = numel(x)
    size: Any = (
        _SymbolicCount(count.scope, count.expression) if isinstance(count, SymInt) else Count(count)
    )
    size._shape = x.shape
    return size  # type: ignore[no-any-return]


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


@overload
def stride(x: Tensor, dim: None = None) -> tuple[int, ...]: ...
@overload
def stride(x: Tensor, dim: int) -> int: ...
@method
def stride(x: Tensor, dim: int | None = None) -> Any:
    """How many elements apart neighbours are in memory, along each axis or along one."""
    return views.strides(x) if dim is None else views.strides(x)[normalize_axis(dim, x.ndim)]


@method
def __len__(x: Tensor) -> int:
    if not (shape := x.shape):
        raise TypeError("a 0-d tensor has no length, and cannot be iterated over")
    return int(shape[0])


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


def _device(x: Tensor) -> device:
    return DEVICES.get(name := x.value.device) or device(name)


def _is_cpu(x: Tensor) -> bool:
    return _device(x) == "cpu"


def _is_cuda(x: Tensor) -> bool:
    return _device(x) == "cuda"


def _nbytes(x: Tensor) -> Size:
    return numel(x) * element_size(x)


def _transposed(x: Tensor) -> Tensor:
    """The transpose of a matrix, as a view."""
    if x.ndim != 2:
        raise ValueError(f"T is for matrices, not for shape {x.shape}; use mT or permute")
    return matrix_transpose(x)


def _adjoint(x: Tensor) -> Tensor:
    return conj(_transposed(x))


def _adjoints(x: Tensor) -> Tensor:
    return conj(matrix_transpose(x))


def _part(get: Callable[[Tensor], Tensor]) -> property:
    def set_part(x: Tensor, new: Operand) -> None:
        copy_(get(x), new)

    return property(get, hiding_frames(set_part))


MEMBERS.update(
    H=property(hiding_frames(_adjoint)),
    T=property(hiding_frames(_transposed)),
    device=property(_device),
    imag=_part(imag),
    is_contiguous=views.is_contiguous,
    is_cpu=property(_is_cpu),
    is_cuda=property(_is_cuda),
    itemsize=property(element_size),
    mH=property(hiding_frames(_adjoints)),
    mT=property(matrix_transpose),
    nbytes=property(_nbytes),
    ndimension=dim,
    nelement=numel,
    real=_part(real),
    size=property(_size),
)
