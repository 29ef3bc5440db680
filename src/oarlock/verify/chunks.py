"""Arrays a piece at a time, so that a large one needs no temporary of its own size."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

CHUNK = 1 << 20


def spans(size: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, size)) for start in range(0, size, CHUNK))


def flat(value: Any) -> Any:
    """The elements in C order, to be sliced or indexed. Only a small array is copied."""
    array = np.asarray(value)
    return array.reshape(-1) if array.flags.c_contiguous or array.size <= CHUNK else array.flat


def pieces(value: Any) -> Iterator[Any]:
    elements = flat(value)
    return (elements[span] for span in spans(np.size(value)))


def fill(array: Any, values: Callable[[int], Any]) -> None:
    """Write `values(count)` to each piece of a contiguous array."""
    for piece in pieces(array):
        piece[:] = values(piece.size)


def every(test: Callable[[Any], Any], value: Any) -> bool:
    return all(test(piece).all() for piece in pieces(value))


def identical(first: Any, second: Any) -> bool:
    """Whether two arrays have the same shape, dtype and bits."""
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return all(a.tobytes() == b.tobytes() for a, b in zip(pieces(first), pieces(second)))


def sample(size: int) -> Any:
    """Some thousands of flat positions, evenly spread."""
    return np.arange(0, size, size // 4096 | 1)
