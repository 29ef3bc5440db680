"""Subscripts and slices. Paddle's are NumPy's, so NumPy tells the reference where elements are."""

import math
from typing import Any

import numpy as np

from oarlock.verify import require, rule
from oarlock.verify.constraints import Draw, between, fixed
from oarlock.verify.rules.sizes import axis_in, entries


def _parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    if isinstance(part, slice):
        return 1
    return np.ndim(part) if np.asarray(part).dtype.kind == "b" else 1


def _tensors_in(part: Any) -> int:
    if isinstance(part, slice):
        return _tensors_in([part.start, part.stop, part.step])
    return sum(map(_tensors_in, part)) if isinstance(part, list) else isinstance(part, np.ndarray)


def _mask(draw: Draw, parts: tuple[Any, ...], place: int, value: Any) -> Any:
    """The drawn mask, or one with as many trues as the other indices and the value need."""
    arrays = [np.asarray(part) for part in parts if isinstance(part, list | np.ndarray)]
    counts = [a.shape[-1] for a in arrays if a.ndim and a.dtype.kind != "b" and a.shape[-1] != 1]
    masks = [a for a in arrays if a.dtype.kind == "b"]
    if not counts and len(masks) > 1:
        counts = [min(mask.size for mask in masks) // 2 + 1]
    order = draw.rng.permutation(draw.values.size).reshape(draw.shape)
    if counts:
        return order < counts[0]
    for mask in (draw.values, *[order < count for count in np.shape(value)]):
        try:
            np.broadcast_to(value, draw.a.x[(*parts[:place], mask, *parts[place + 1 :])].shape)
        except (ValueError, IndexError):
            continue
        return mask
    return draw.values


def addressing(draw: Draw, index: Any, value: Any = None, *, unique: bool = False) -> Any:
    """Values for one of the tensors in the subscript `index` of `x`."""
    parts, shape = _parts(index), draw.a.x.shape
    place = int(np.searchsorted(np.cumsum([_tensors_in(p) for p in parts]), draw.position, "right"))
    if draw.values.dtype.kind == "b":
        return _mask(draw, parts, place, value)
    if isinstance(parts[place], slice):
        return draw.position + 1
    taken = [_axes_taken(part) for part in parts]
    taken = [
        len(shape) - sum(taken) if p is Ellipsis else n for p, n in zip(parts, taken, strict=True)
    ]
    sizes = {
        i: max(1, math.prod(shape[sum(taken[:i]) :][:1]))
        for i, part in enumerate(parts)
        if i == place
        or (isinstance(part, np.ndarray) and part.dtype.kind != "b" and part.shape == draw.shape)
    }
    if not unique:
        return draw.rng.integers(-sizes[place], sizes[place], draw.shape)
    # Every tensor of the subscript takes its coordinate from the same distinct points.
    room = math.prod(sizes.values())
    points = np.random.default_rng(room).choice(room, min(room, draw.values.size), replace=False)
    coordinates = np.unravel_index(np.resize(points, draw.shape), tuple(sizes.values()))
    return coordinates[list(sizes).index(place)]


def _positions(torch: Any, x: Any, index: Any) -> Any:
    def plain(part: Any) -> Any:
        if isinstance(part, slice):
            bounds = (part.start, part.stop, part.step)
            return slice(*[None if bound is None else int(bound) for bound in bounds])
        return part.numpy() if torch.is_tensor(part) else part

    numbered = np.arange(x.numel()).reshape(tuple(x.shape))
    return torch.from_numpy(np.array(numbered[tuple(map(plain, _parts(index)))], order="C"))


def _read(torch: Any, x: Any, item: Any) -> Any:
    return x.reshape(-1)[_positions(torch, x, item)]


@rule(
    "Tensor.__getitem__",
    inputs={"item": lambda draw: addressing(draw, draw.a.item)},
    reference=_read,
)
def getitem(xp: Any, x: Any, item: Any) -> Any:
    return x[item]


def _stored(xp: Any, x: Any, value: Any) -> Any:
    if not xp.is_tensor(value):
        value = xp.tensor(np.asarray(value), device="cpu")  # not every device has float64
    if value.is_complex() and not x.is_complex():
        value = xp.real(value)
    return value.to(x)


def _write(torch: Any, x: Any, item: Any, value: Any) -> None:
    positions, value = _positions(torch, x, item), _stored(torch, x, value)
    while value.ndim > positions.ndim and value.shape[0] == 1:
        value = value[0]
    values = value.expand(positions.shape).reshape(-1)
    x.copy_(x.reshape(-1).index_put((positions.reshape(-1),), values).reshape(x.shape))


@rule(
    "Tensor.__setitem__",
    inputs={"item": lambda draw: addressing(draw, draw.a.item, draw.a.value, unique=True)},
    reference=_write,
    writes=True,
)
def setitem(xp: Any, x: Any, item: Any, value: Any) -> None:
    x[item] = _stored(xp, x, value)


@rule(
    "index_put Tensor.index_put index_put_ Tensor.index_put_",
    inputs={
        "indices": lambda draw: addressing(
            draw, tuple(draw.a.indices), draw.a.value, unique=not draw.a.accumulate
        )
    },
)
def index_put(xp: Any, x: Any, indices: Any, value: Any, accumulate: bool = False) -> Any:
    # As in NumPy, an empty mask picks nothing from an axis of any size.
    indices = [i.long() if i.shape == (0,) and i.dtype == xp.bool else i for i in indices]
    return xp.index_put(x, tuple(indices), value, accumulate)


def _window(x: Any, axes: Any, *bounds: Any) -> tuple[slice, ...]:
    window = [slice(None)] * x.ndim
    for axis, *limits in zip(entries(axes), *map(entries, bounds), strict=True):
        window[axis_in(axis, x.ndim)] = slice(*limits)
    return tuple(window)


_BOUNDS = {"starts": between(0, 1), "ends": between(2, 4)}


@rule("slice Tensor.slice", static=("starts", "ends"), inputs=_BOUNDS)
def slice_(xp: Any, x: Any, axes: Any, starts: Any, ends: Any) -> Any:
    return x[_window(x, axes, starts, ends)]


@rule(
    "strided_slice Tensor.strided_slice",
    static=("starts", "ends", "strides"),
    inputs=_BOUNDS,
    reference=lambda torch, x, *bounds: _read(torch, x, _window(x, *bounds)),
)
def strided_slice(xp: Any, x: Any, axes: Any, starts: Any, ends: Any, strides: Any) -> Any:
    return x[_window(x, axes, starts, ends, strides)]


def _scattering(write: Any) -> Any:
    def slice_scatter(
        xp: Any, x: Any, value: Any, axes: Any, starts: Any, ends: Any, strides: Any
    ) -> Any:
        result = x.clone()
        write(xp, result, _window(x, axes, starts, ends, strides), value)
        return result

    return slice_scatter


rule("slice_scatter Tensor.slice_scatter", reference=_scattering(_write))(_scattering(setitem))


@rule("select_scatter Tensor.select_scatter")
def select_scatter(xp: Any, x: Any, values: Any, axis: int, index: int) -> Any:
    require(values.shape == x.select(axis, index).shape, "values must match the slice")
    return xp.select_scatter(x, values.to(x.dtype), axis, index)


@rule("narrow Tensor.narrow", static=("start",), inputs={"start": fixed(0)})
def narrow(xp: Any, x: Any, dim: int, start: Any, length: int) -> Any:
    return xp.narrow(x, dim, start, length)


@rule("crop", static=("shape", "offsets"), inputs={"shape": fixed(1), "offsets": fixed(0)})
def crop(xp: Any, x: Any, shape: Any = None, offsets: Any = None) -> Any:
    sizes = list(x.shape) if shape is None else entries(shape)
    starts = [0] * x.ndim if offsets is None else entries(offsets)
    require(len(sizes) == len(starts) == x.ndim, "each axis needs a size and an offset")
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        x = xp.narrow(x, axis, start, x.shape[axis] - start if size == -1 else size)
    return x
