"""New tensors: constants, ranges, grids and copies."""

import math
from typing import Any

import numpy as np

from oarlock.verify import dtype_of, require, rule
from oarlock.verify.constraints import between
from oarlock.verify.rules.sizes import entries, single


def _filled(xp: Any, shape: Any, value: Any, dtype: Any) -> Any:
    value = single(value)
    if isinstance(value, str):
        value = float(value)
    # Paddle casts the value, so one beyond the dtype's range wraps or becomes infinite.
    exact = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}[type(value)]
    return xp.tensor(value, dtype=dtype_of(xp, exact)).to(dtype).expand(tuple(shape)).clone()


def _shape(shape: Any) -> tuple[Any, ...]:
    require(all(size >= 0 for size in entries(shape)), "a size cannot be negative")
    # Of a tensor within a list, Paddle reads the first element alone.
    parts = shape if isinstance(shape, list | tuple) else [shape]
    return tuple(size for part in parts for size in entries(part)[:1])


def _constant(name: str, **options: Any) -> None:
    @rule(name, static=("shape",), **options)
    def plain(xp: Any, shape: Any, dtype: Any = None) -> Any:
        return getattr(xp, name)(_shape(shape), dtype=dtype_of(xp, dtype))

    @rule(f"{name}_like", grad=False, **options)
    def like(xp: Any, x: Any, dtype: Any = None) -> Any:
        return getattr(xp, f"{name}_like")(x, dtype=dtype_of(xp, dtype, x.dtype))

    @rule(f"Tensor.new_{name}", static=("shape",), grad=False, **options)
    def new(xp: Any, x: Any, shape: Any, *, dtype: Any = None) -> Any:
        return getattr(x, f"new_{name}")(_shape(shape), dtype=dtype_of(xp, dtype, x.dtype))


_constant("zeros")
_constant("ones")
_constant("empty", compare="shape")


@rule("full", static=("shape", "fill_value"), grad=False)
def full(xp: Any, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    default = {bool: "bool", complex: "complex128"}.get(type(fill_value), "float32")
    return _filled(xp, _shape(shape), fill_value, dtype_of(xp, dtype, default))


@rule("full_like", static=("fill_value",), grad=False)
def full_like(xp: Any, x: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _filled(xp, x.shape, fill_value, dtype_of(xp, dtype, x.dtype))


@rule("Tensor.new_full", static=("shape", "fill_value"), grad=False)
def new_full(xp: Any, x: Any, shape: Any, fill_value: Any, *, dtype: Any = None) -> Any:
    return _filled(xp, _shape(shape), fill_value, dtype_of(xp, dtype, x.dtype))


@rule("Tensor.fill_", writes=True)
def fill_(xp: Any, x: Any, value: Any) -> Any:
    return x.fill_(_filled(xp, (), value, x.dtype))


@rule("_C_ops.full_", writes=True, grad=False)
def full_(xp: Any, x: Any, shape: Any, value: Any, dtype: Any, place: Any) -> Any:
    return assign(xp, full(xp, shape, value, dtype), x)


@rule("Tensor.zero_", writes=True)
def zero_(xp: Any, x: Any) -> Any:
    return x.zero_()


@rule(
    "arange",
    static=("start", "end", "step"),
    inputs={"start": between(1, 3), "end": between(5, 12), "step": between(0.5, 2)},
    grad=False,
)
def arange(xp: Any, start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, end, step = map(single, (0, start, step) if end is None else (start, end, step))
    is_whole = all(isinstance(number, int) for number in (start, end, step))
    dtype = dtype_of(xp, dtype, "int64" if is_whole else "float32")
    require(step != 0, "the step cannot be 0")
    count = max(-((start - end) // step) if is_whole else math.ceil((end - start) / step), 0)
    return (xp.arange(count, dtype=xp.int64 if is_whole else xp.float64) * step + start).to(dtype)


def _spaced(xp: Any, start: Any, stop: Any, num: Any) -> Any:
    return xp.linspace(single(start), single(stop), int(single(num)), dtype=xp.float64)


@rule("linspace", static=("start", "stop", "num"), inputs={"num": between(2, 9)}, grad=False)
def linspace(xp: Any, start: Any, stop: Any, num: Any, dtype: Any = None) -> Any:
    if "int" in str(dtype):
        start, stop = int(single(start)), int(single(stop))
    return _spaced(xp, start, stop, num).to(dtype_of(xp, dtype))


@rule(
    "logspace",
    static=("start", "stop", "num", "base"),
    inputs={"num": between(2, 9), "base": between(1.5, 3)},
    grad=False,
)
def logspace(xp: Any, start: Any, stop: Any, num: Any, base: Any = 10.0, dtype: Any = None) -> Any:
    require(single(num) > 0, "num must be positive")
    return (single(base) ** _spaced(xp, start, stop, num)).to(dtype_of(xp, dtype))


_COUNTS = {"num_rows": between(2, 6), "num_columns": between(2, 6)}


@rule("eye", static=tuple(_COUNTS), inputs=_COUNTS, grad=False)
def eye(xp: Any, num_rows: Any, num_columns: Any = None, dtype: Any = None) -> Any:
    sizes = entries([num_rows, num_rows if num_columns is None else num_columns])
    return xp.eye(*map(int, sizes), dtype=dtype_of(xp, dtype))


def _triangle(name: str) -> None:
    @rule(name)
    def positions(xp: Any, row: Any, col: Any = None, offset: Any = 0, dtype: Any = "int64") -> Any:
        col = row if col is None else col
        return getattr(xp, name)(row, col, offset, dtype=dtype_of(xp, dtype))


_triangle("tril_indices")
_triangle("triu_indices")


def _from_data(xp: Any, data: Any) -> Any:
    if xp.is_tensor(data):
        return data.clone()
    if isinstance(data, list | tuple) and any(map(xp.is_tensor, entries(data))):
        return xp.stack([_from_data(xp, part) for part in data])
    return xp.tensor(np.asarray(data))


@rule("assign", writes=True, constant=("output",), grad=lambda a: isinstance(a.x, np.ndarray))
def assign(xp: Any, x: Any, output: Any = None) -> Any:
    value = _from_data(xp, x if xp.is_tensor(x) or isinstance(x, list | tuple) else [x])
    if output is None:
        return value
    if (output.shape, output.dtype) == (value.shape, value.dtype):
        return output.copy_(value)
    output.data = value.detach()
    return value


@rule("to_tensor", grad=False)
def to_tensor(
    xp: Any, data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True
) -> Any:
    value = _from_data(xp, data)
    has_dtype = any(map(xp.is_tensor, entries(data)))
    narrowed = {} if has_dtype else {xp.float64: xp.float32, xp.complex128: xp.complex64}
    return value.to(dtype_of(xp, dtype, narrowed.get(value.dtype, value.dtype)))


@rule("clone Tensor.clone")
def clone(xp: Any, x: Any) -> Any:
    return x.clone()


@rule("meshgrid")
def meshgrid(xp: Any, *args: Any, indexing: str = "ij") -> Any:
    return [grid.clone() for grid in xp.meshgrid(*entries(args), indexing=indexing)]


@rule("cartesian_prod")
def cartesian_prod(xp: Any, x: Any) -> Any:
    return xp.cartesian_prod(*x)


@rule("combinations")
def combinations(xp: Any, x: Any, r: int = 2, with_replacement: bool = False) -> Any:
    if r == 0:
        return x.reshape(-1)[:0]
    return xp.combinations(x, r, with_replacement)
