"""What a tensor says of itself, and its conversions to other dtypes and to Python."""

from typing import Any

from oarlock.verify import Unsupported, dtype_of, renames, require, rule
from oarlock.verify.constraints import Draw, finite

renames(
    "x",
    {
        "is_complex Tensor.is_complex": "is_complex",
        "is_floating_point Tensor.is_floating_point": "is_floating_point",
        "is_tensor": "is_tensor",
        "Tensor.dim Tensor.ndimension": "Tensor.dim",
        "Tensor.element_size": "Tensor.element_size",
        "Tensor.detach": "detach",
    },
    grad=False,
)
renames("x", {"Tensor.contiguous": "Tensor.contiguous"})


def _castable(draw: Draw) -> Any:
    """A float that an integer dtype cannot hold has no defined cast."""
    if draw.values.dtype.kind in "biu" or "int" not in str(draw.a.dtype):
        return draw.values
    return abs(finite(draw)) if "uint" in str(draw.a.dtype) else finite(draw)


@rule("cast cast_ Tensor.cast Tensor.cast_ Tensor.astype", inputs={"x": _castable})
def cast(xp: Any, x: Any, dtype: Any) -> Any:
    dtype = dtype_of(xp, "bfloat16" if dtype == "uint16" else dtype)
    if x.is_complex() and dtype not in (xp.complex64, xp.complex128, xp.bool):
        x = xp.real(x)
    return x.to(dtype)


@rule("is_integer Tensor.is_integer", grad=False)
def is_integer(xp: Any, x: Any) -> Any:
    return not (x.is_floating_point() or x.is_complex() or x.dtype == xp.bool)


def _count(xp: Any, size: Any, dtype: Any) -> Any:
    return xp.full((), size, dtype=dtype)


@rule("numel Tensor.numel _C_ops.numel", grad=False)
def numel(xp: Any, x: Any) -> Any:
    return _count(xp, x.numel(), xp.int64)


@rule("rank Tensor.rank", grad=False)
def rank(xp: Any, x: Any) -> Any:
    return _count(xp, x.ndim, xp.int32)


@rule("shape", grad=False)
def shape(xp: Any, x: Any) -> Any:
    sizes = [_count(xp, size, xp.int64) for size in x.shape]
    return xp.stack(sizes) if sizes else xp.zeros(0, dtype=xp.int64)


@rule("is_empty Tensor.is_empty", grad=False)
def is_empty(xp: Any, x: Any) -> Any:
    return _count(xp, x.numel(), xp.int64) == 0


@rule("broadcast_shape")
def broadcast_shape(xp: Any, x_shape: Any, y_shape: Any) -> Any:
    if -1 in (*x_shape, *y_shape):
        raise Unsupported("a size of -1 stands for one that a static graph does not know")
    return list(xp.broadcast_shapes(tuple(x_shape), tuple(y_shape)))


@rule("Tensor.__len__", grad=False)
def length(xp: Any, x: Any) -> Any:
    return len(x)


for _names, _read in {
    "tolist Tensor.tolist": lambda x: x.tolist(),
    "Tensor.__nonzero__ Tensor.__bool__": bool,
}.items():
    renames("x", {_names: "clone"}, grad=False, read=_read)


@rule("Tensor.item", grad=False, read=lambda x: x.item())
def item(xp: Any, x: Any, *position: int) -> Any:
    require(len(position) in (0, 1, x.ndim), "give a flat position, or one for each axis")
    return (x.reshape(-1) if len(position) == 1 else x)[position]
