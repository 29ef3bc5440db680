"""Tensors made from data, and from other tensors by a copy or a cast."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from oarlock.autodiff.gradients import detach, detached, is_leaf, requires_grad_
from oarlock.autodiff.gradients import requires_grad as is_followed
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.numpy import quiet
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value, context
from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import shapes_agree
from oarlock.ir.symbolic import Symbolic
from oarlock.ops.dispatch.construction import (
    cast,
    check_cast,
    created,
    created_like,
    dtype_or,
    filling,
)
from oarlock.ops.dispatch.devices import usable
from oarlock.ops.dispatch.operands import Operand, as_operand, result_dtype, scalar_rank, value_of
from oarlock.ops.dispatch.operator import method, operator
from oarlock.ops.interop.dlpack import imported
from oarlock.ops.interop.reading import data_of
from oarlock.primitives import movement
from oarlock.primitives.movement import transferred
from oarlock.tensor import Tensor, wrap
from oarlock.tensor.outside import borrowed
from oarlock.tensor.views import compacted, read_only
from oarlock.tensor.writes import assign

__all__ = ["as_tensor", "asarray", "astype", "clone", "from_dlpack", "from_numpy", "tensor"]

_NESTED = (list, tuple, range)
_PYTHON_NUMBERS = (bool, int, float, complex)


def _examples(data: Any) -> Iterator[Any]:
    """Enough of the leaves of nested lists to decide their dtype."""
    if not isinstance(data, _NESTED):
        yield data
    elif (kinds := set(map(type, data))).issubset(_PYTHON_NUMBERS):
        yield from (kind() for kind in kinds)
    else:
        for part in data:
            yield from _examples(part)


def _stacked(data: Any, dtype: DType) -> Value:
    if not isinstance(data, _NESTED):
        return as_operand(data, dtype)
    parts = [_stacked(part, dtype) for part in data]
    if not parts:
        return movement.full((0,), 0, dtype)
    if not all(shapes_agree(part.shape, parts[0].shape) for part in parts):
        raise ValueError(f"the items have different shapes: {[part.shape for part in parts]}")
    return movement.concat(*[movement.reshaped(x, (1, *x.shape)) for x in parts], axis=0)


def _check_regular(data: Any) -> tuple[int, ...]:
    """The shape of nested lists, if they have one."""
    if not isinstance(data, _NESTED):
        return tuple(np.shape(data))
    first, *others = dict.fromkeys(map(_check_regular, data)) or [()]
    if others:
        raise ValueError(f"the items have different shapes: {first} and {others[0]}") from None
    return len(data), *first


def _from_numbers(data: Any, dtype: DType | None) -> Value:
    """A number, or nested lists of numbers and tensors, as a fresh value."""
    leaves = list(_examples(data))
    for x in leaves:
        if x is None or isinstance(x, str):
            raise TypeError(f"the items must be numbers or tensors, not {x!r}")
    kinds = (x.hint if isinstance(x, Symbolic) and x.hint is not None else x for x in leaves)
    strong = [np.asarray(x) if isinstance(x, np.generic) else x for x in kinds]
    if dtype is None:
        dtype = result_dtype(*strong) if leaves else dtypes.default()
    for x in strong:
        check_cast(result_dtype(x), dtype)
    if any(isinstance(x, Tensor | Symbolic) for x in leaves):
        return movement.copy(_stacked(data, dtype))
    try:
        array = quiet.run(np.array, data, dtype)
    except ValueError:
        _check_regular(data)
        raise
    return array if context.record is None else movement.copy(array)


def from_memory(data: Any) -> tuple[Value, bool]:
    """Another library's array as a value, and whether that is on the same memory."""
    if not isinstance(data, np.ndarray):
        if hasattr(data, "__dlpack__"):
            data = imported(data)
        elif not hasattr(data, "__array__"):
            try:
                data = memoryview(data)
            except TypeError:
                raise TypeError(f"cannot make a tensor from {type(data).__name__}") from None
    if type(data) is DeviceArray:
        if context.record is None:
            return data, True
        return transferred(movement.copy(np.asarray(data)), data.device), False
    array = np.asarray(data)
    dtype = dtypes.as_dtype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
    whole_steps = not any(stride % array.itemsize for stride in array.strides)
    if array.dtype == dtype and array.flags.aligned and whole_steps and context.record is None:
        return borrowed(array), True
    return movement.copy(array.astype(dtype)), False


@operator()
def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`obj` as a tensor, on the same memory where possible. Derivatives flow through it.

    An array whose memory cannot be shared gives a read-only copy, unless a copy was asked for.

    >>> ol.asarray([[1, 2], [3, 4.5]])
    tensor([[1. , 2. ],
            [3. , 4.5]])
    """
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if context.trace is not None and isinstance(obj, np.ndarray):
        held = context.trace.tensor_on(obj) if device or context.device == "cpu" else None
        obj = obj if held is None else detach(held)
    stands_in = False  # for memory that the caller expects a write to reach
    if isinstance(obj, Tensor):
        value = transferred(obj.value, obj.value.device if device is None else usable(device))
        shared = value is obj.value
    elif isinstance(obj, _NESTED) or scalar_rank(obj) is not None:
        value, shared = _from_numbers(obj, dtype), False
    else:
        value, shared = from_memory(obj)
        stands_in = not (shared or copy) and (dtype is None or dtype == value.dtype)
    if dtype is not None and value.dtype != dtype:
        value, shared = cast(value, dtype), False
    if shared and not isinstance(obj, Tensor) and value.device != context.device:
        shared = device is None and value.device != "cpu"
    if copy is False and not shared:
        raise ValueError(f"copy=False, but this {type(obj).__name__} has to be copied")
    if shared and copy:
        value = movement.copy(value)
    elif shared and isinstance(obj, Tensor):
        return requires_grad_(obj) if requires_grad else obj
    if stands_in and (device is None or usable(device) == value.device):
        return requires_grad_(read_only(value)) if requires_grad else read_only(value)
    return created(value, device, requires_grad)


@operator()
def tensor(
    data: Any, *, dtype: DType | None = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """A copy of `data` with no history. Python floats make float32."""
    return created(detached(asarray(data, dtype=dtype, copy=True).value), device, requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: str | None = None) -> Tensor:
    """PyTorch's spelling of `asarray`."""
    return asarray(data, dtype=dtype, device=device)


def from_numpy(array: Any, /) -> Tensor:
    """A tensor on the memory of a NumPy array."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, not {type(array).__name__}")
    return asarray(array, copy=False if context.record is None else None)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, such as NumPy's or PyTorch's."""
    return asarray(imported(x), device=device, copy=copy)


@method
def new_tensor(
    x: Tensor,
    data: Any,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Like `tensor`, with the dtype of this one."""
    value = tensor(data, dtype=dtype_or(dtype, x.dtype)).value
    return created_like(value, x.value, device, requires_grad)


@operator(method=True)
def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """`x` in another dtype. Without `copy`, `x` itself if it has that dtype."""
    source = x if isinstance(x, Tensor) else wrap(value_of(x))
    return asarray(source, dtype=dtypes.as_dtype(dtype), device=device, copy=copy or None)


@operator(method=True)
def clone(x: Tensor, /) -> Tensor:
    """A contiguous copy, through which derivatives flow."""
    return wrap(movement.copy(value_of(x)))


@method
def contiguous(x: Tensor) -> Tensor:
    """This tensor if it is contiguous, and otherwise a copy that is."""
    return compacted(x)


@method
def to(
    x: Tensor,
    *targets: Any,
    dtype: DType | None = None,
    device: str | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """This tensor with a dtype, on a device, or with both as in another tensor."""
    dtype, device = destination(targets, dtype, device)
    return astype(x, x.dtype if dtype is None else dtype, copy=copy, device=device)


def destination(
    targets: Iterable[Any], dtype: DType | None, device: str | None
) -> tuple[DType | None, str | None]:
    """The dtype and the device that the arguments of `to` name."""
    for target in targets:
        if isinstance(target, str):
            device = target
        elif isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        else:
            dtype = target
    return None if dtype is None else dtypes.as_dtype(dtype), device


@method
def to_device(x: Tensor, device: str, /, *, stream: Any = None) -> Tensor:
    """This tensor on a device."""
    if stream is not None:
        raise ValueError("to_device: each device has one stream, so stream must be None")
    return to(x, device=device)


@method
def cpu(x: Tensor) -> Tensor:
    """This tensor on the CPU."""
    return to(x, "cpu")


@method
def cuda(x: Tensor, device: str | int | None = None, non_blocking: bool = False) -> Tensor:
    """This tensor on the CUDA device."""
    return to(x, device if isinstance(device, str) else f"cuda:{device or 0}")


@method
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """This tensor with the dtype and the device of another."""
    return to(x, other)


@operator(method=True)
def copy_(x: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite `x` with `src`, which is converted and broadcast."""
    assign(x, cast(value_of(src), x.dtype) if scalar_rank(src) is None else filling(src, x.dtype))
    return x


@operator(method=True)
def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element to a number, or to the value of a 0-d tensor."""
    assign(x, filling(value, x.dtype))
    return x


@operator(method=True)
def zero_(x: Tensor) -> Tensor:
    """Set every element to 0."""
    return fill_(x, 0)


def restored(kind: type[Tensor], data: Any, requires_grad: bool, device: str = "cpu") -> Tensor:
    """Pickles name this function, so it keeps its name and place."""
    data = np.require(data, requirements="W")
    return requires_grad_(
        wrap(transferred(data.view(data.dtype.type), usable(device)), kind), requires_grad
    )


@method
def __reduce__(x: Tensor) -> tuple[Any, ...]:
    arguments = type(x), data_of(x, "pickling"), is_followed(x), x.value.device
    return restored, arguments, getattr(x, "__dict__", None) or None


@method
def __deepcopy__(x: Tensor, memo: dict[int, Any]) -> Tensor:
    if not is_leaf(x):
        raise RuntimeError("deepcopy cannot copy a tensor's history; use clone() or detach()")
    memo[id(x)] = twin = wrap(movement.copy(detached(x.value)), type(x))
    if is_followed(x):
        requires_grad_(twin)
    if x.grad is not None:
        twin.grad = tensor(x.grad)
    if hasattr(x, "__dict__"):
        vars(twin).update(deepcopy(vars(x), memo))
    return twin
