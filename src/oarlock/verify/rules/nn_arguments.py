"""The arguments that Paddle's layers share: data formats, sizes for each axis, and padding."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.verify import require

Margins = list[tuple[int, int]]


def in_nn(names: str, package: str = "nn.functional") -> str:
    return " ".join(f"{package}.{name}" for name in names.split())


def in_incubate(names: str) -> str:
    return in_nn(names, "incubate.nn.functional")


def widened(xp: Any, x: Any, *others: Any) -> list[Any]:
    """Tensors in the dtype of `x`, or in float32 if that is a half type. None stays None."""
    wide = xp.promote_types(x.dtype, xp.float32)
    return [None if t is None else t.to(wide) for t in (x, *others)]


def is_channels_last(data_format: str | None) -> bool:
    if data_format is None:
        return False
    first, last = ["NC", "NCL", "NCW", "NCHW", "NCDHW"], ["NLC", "NWC", "NHWC", "NDHWC"]
    require(data_format.upper() in first + last, f"{data_format!r} is not a data format")
    return data_format.upper() in last


def by_channel(function: Callable[[Any], Any], x: Any, data_format: str | None) -> Any:
    """Apply a function of [batch, channel, *space] to a tensor in `data_format`."""
    if not is_channels_last(data_format):
        return function(x)
    return function(x.movedim(-1, 1).contiguous()).movedim(1, -1)


def by_plane(function: Callable[[Any], Any], x: Any, data_format: str | None = None) -> Any:
    """The same for one that treats each channel alone. PyTorch's refuse a tensor with none."""

    def applied(x: Any) -> Any:
        if x.ndim < 2 or x.shape[1]:
            return function(x)
        out = function(x.reshape(0, 1, *x.shape[2:]))
        parts = out if isinstance(out, list) else [out]
        parts = [y.reshape(*x.shape[:2], *y.shape[2:]) for y in parts]
        return parts if isinstance(out, list) else parts[0]

    return by_channel(applied, x, data_format)


def space_of(x: Any, rank: int) -> list[int]:
    require(x.ndim == rank + 2, f"x must have {rank + 2} axes")
    return list(x.shape[2:])


def number(value: Any) -> Any:
    """A scalar argument that may have come as a tensor of one element."""
    if isinstance(value, list | tuple):
        (value,) = value
    return value


def per_axis(sizes: Any, rank: int) -> list[Any]:
    sizes = [number(n) for n in sizes] if isinstance(sizes, list | tuple) else [sizes] * rank
    require(len(sizes) == rank, f"expected one number or {rank}, not {sizes}")
    return list(sizes)


def is_same(padding: Any) -> bool:
    return isinstance(padding, str) and padding.upper() == "SAME"


def margins_of(
    padding: Any,
    space: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    data_format: str | None,
) -> Margins:
    """The widths before and after each axis of space, from any of Paddle's ways to give them."""
    rank = len(space)
    require(min(stride) > 0, "strides are positive")
    if is_same(padding):
        totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(space, kernel, stride)]
        return [(total // 2, total - total // 2) for total in totals]
    if isinstance(padding, str):
        require(padding.upper() == "VALID", "a named padding is SAME or VALID")
        padding = 0
    if isinstance(padding, int):
        padding = [padding] * rank
    if isinstance(padding[0], list | tuple):
        pairs = [(before, after) for before, after in padding]
        others = pairs.pop(-1 if is_channels_last(data_format) else 1), pairs.pop(0)
        require(others == ((0, 0), (0, 0)), "the batch and the channels are not padded")
    elif len(padding) == 2 * rank:
        pairs = list(zip(padding[::2], padding[1::2]))
    else:
        pairs = [(width, width) for width in padding]
    require(len(pairs) == rank and min(map(min, pairs)) >= 0, f"bad padding {padding}")
    return pairs


def padded(xp: Any, x: Any, margins: Margins, value: float = 0, mode: str = "constant") -> Any:
    """`x` with margins on its last axes. A negative one crops."""
    widths = [width for pair in reversed(margins) for width in pair]
    return xp.nn.functional.pad(x, widths, mode, value if mode == "constant" else None)


def first_maximum(x: Any, axis: int) -> Any:
    """The maximum, whose gradient goes to the first of a tie."""
    return x.gather(axis, x.argmax(axis, keepdim=True)).squeeze(axis)


def plus(x: Any, bias: Any) -> Any:
    return x if bias is None else x + bias
