"""Reading a tensor's values into Python: as numbers, lists, NumPy arrays and text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.autodiff.batching import Batched
from oarlock.autodiff.gradients import detached
from oarlock.backends.gpu.arrays import ARRAYS
from oarlock.ir import dtypes
from oarlock.ir.dispatch import context
from oarlock.ir.graph import Node, escaped, spell_spec
from oarlock.ir.origin import TraceError, user_line
from oarlock.ops.dispatch.operator import method
from oarlock.primitives.movement import reshaped
from oarlock.sharding.values import Sharded, core, redistributed
from oarlock.tensor import Tensor
from oarlock.tensor.outside import lent
from oarlock.tensor.writes import followers


def data_of(x: Tensor, reader: str) -> Any:
    """The NumPy array that holds the values of `x`, or a copy from a GPU.

    `reader` names the caller in errors.
    """
    return np.asarray(array_of(x, reader))


def array_of(x: Tensor, reader: str) -> Any:
    """The array that holds the values of `x`, on whichever device it is."""
    value = detached(x.value)
    if isinstance(value, Batched):
        if value.level.finished:
            value.leftover()
        raise RuntimeError(
            f"{user_line()}: under vmap a tensor stands for many examples, so {reader} has no "
            "one answer; use ol.where, or return the tensor"
        )
    if type(value) is Sharded:
        value = value.inner if isinstance(value.inner, Node) else _gathered(value)
    if isinstance(value, Node):
        if context.record is None:
            raise escaped(value)
        raise TraceError(
            f"{user_line()}: {reader} needs the values of a {spell_spec(value)} tensor, which has "
            "none while a compiled function is traced; use ol.where for a choice, or return the "
            "tensor and read it outside"
        )
    return value


def _gathered(value: Sharded) -> Any:
    """A read-only copy of the whole, since a write to it would not reach the shards."""
    whole = np.array(redistributed(value, None))
    whole.flags.writeable = False
    return whole


def shared_data_of(x: Tensor, reader: str) -> Any:
    """Like `data_of`, for another library, in which derivatives would silently be lost."""
    if (device := x.value.device) != "cpu":
        raise TypeError(f"{reader} needs a tensor on the CPU, not on {device}; call .cpu() first")
    return np.asarray(shared_array_of(x, reader))


def shared_array_of(x: Tensor, reader: str) -> Any:
    """Like `shared_data_of`, on any device."""
    array = array_of(x, reader)
    if followers(x.value):
        raise RuntimeError(
            f"{reader} would lose the derivatives of a tensor that requires grad; detach() it first"
        )
    return array


@method
def numpy(x: Tensor, *, force: bool = False) -> NDArray[Any]:
    """A NumPy array on the same memory. With `force`, it may require grad or be on a GPU."""
    return lent((data_of if force else shared_data_of)(x, "numpy()"))  # type: ignore[no-any-return]


@method
def __array__(x: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    data = shared_data_of(x, "conversion to NumPy")
    return np.asarray(data if copy else lent(data), dtype, copy=copy)


@method
def data_ptr(x: Tensor) -> int:
    """The address of the first element."""
    if x.value.device != "cpu":
        raise TypeError(f"data_ptr() is for tensors on the CPU, not on {x.device}; use DLPack")
    if type(core(x.value)) is Sharded:
        raise TypeError("data_ptr() is for plain tensors; a sharded one has no one address")
    return int(data_of(x, "data_ptr()").ctypes.data)


@method
def tolist(x: Tensor) -> Any:
    """The values as nested lists of Python numbers."""
    return data_of(x, "tolist()").tolist()


def _only_element(x: Tensor, reader: str) -> Any:
    data = data_of(x, reader)
    if data.size != 1:
        advice = "; use any() or all()" if reader == "bool()" else ""
        raise ValueError(f"{reader} needs one element, not a tensor of shape {data.shape}{advice}")
    return data.item()


@method
def item(x: Tensor) -> Any:
    """The only element, as a Python number. In a compiled function that is a symbolic one."""
    if context.trace is not None and x.dtype in (*dtypes.FLOATING, *dtypes.INTEGER):
        value = detached(x.value)
        value = redistributed(value, None) if type(value) is Sharded else value
        if isinstance(value, Node) and all(isinstance(n, int) and n == 1 for n in value.shape):
            return value.builder.number_from(reshaped(value, ()))
    return _only_element(x, "item()")


@method
def __bool__(x: Tensor) -> bool:
    return bool(_only_element(x, "bool()"))


@method
def __int__(x: Tensor) -> int:
    return int(_only_element(x, "int()"))


@method
def __float__(x: Tensor) -> float:
    return float(_only_element(x, "float()"))


@method
def __complex__(x: Tensor) -> complex:
    return complex(_only_element(x, "complex()"))


@method
def __index__(x: Tensor) -> int:
    if x.ndim or x.dtype not in dtypes.INTEGER:
        raise TypeError(f"only a 0-d integer tensor is an integer, not {spell_spec(x.value)}")
    return int(_only_element(x, "use as a Python integer"))


def _has_values(value: Any) -> bool:
    return isinstance(value.inner if type(value) is Sharded else value, ARRAYS)


@method
def __format__(x: Tensor, spec: str) -> str:
    is_number = not x.ndim and (spec or _has_values(detached(x.value)))
    return format(_only_element(x, "format()") if is_number else repr(x), spec)
