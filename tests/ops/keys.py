"""Seeded random index expressions, which NumPy accepts for a given shape."""

import numpy as np

import oarlock as ol


def random_shape(rng, most_axes=4):
    sizes = rng.choice(6, rng.integers(most_axes + 1), p=[0.04, 0.12, 0.24, 0.3, 0.2, 0.1])
    return tuple(sizes.tolist())


def _slice(rng, size):
    start, stop = (
        None if rng.random() < 0.6 else int(rng.integers(-size - 2, size + 3)) for _ in "ab"
    )
    return slice(start, stop, [None, None, 1, 2, 3, -1, -1, -2, -3][rng.integers(9)])


def _integers(rng, size, common):
    shape = [1 if rng.random() < 0.25 else n for n in common[rng.integers(len(common) + 1) :]]
    index = np.asarray(rng.integers(-size, size, shape), rng.choice(["int64", "int32", "int8"]))
    return index.tolist() if index.ndim and index.size and rng.random() < 0.2 else index


def _mask(rng, shape, count):
    """A mask whose positions broadcast with `count` others."""
    total = int(np.prod(shape))
    return rng.permutation(np.arange(total) < (count if count <= total else 1)).reshape(shape)


def _items(rng, shape, kinds, common):
    items = []
    while shape:
        kind, size, used = rng.choice(kinds), shape[0], 1
        if kind == "new":
            items.append(None)
            used = 0
        elif kind == "true":
            items.append(True)
            used = 0
        elif kind == "slice" or size == 0:
            items.append(_slice(rng, size))
        elif kind == "integer":
            items.append(int(rng.integers(-size, size)))
        elif kind == "array":
            items.append(_integers(rng, size, common))
        else:
            used = 2 if len(shape) > 1 and shape[1] and rng.random() < 0.4 else 1
            items.append(_mask(rng, shape[:used], common[-1]))
        shape = shape[used:]
    return items


BASIC = ["slice"] * 5 + ["integer"] * 2 + ["new"]
ARRAYS = BASIC + ["array"] * 6
EVERYTHING = ARRAYS + ["mask"] * 4 + ["true"]


def random_key(rng, shape, kinds=EVERYTHING):
    """A tuple of indices of the given kinds, for some leading and some trailing axes."""
    common = tuple(rng.choice(5, rng.integers(1, 3), p=[0.05, 0.1, 0.3, 0.3, 0.25]).tolist())
    if rng.random() < 0.6:
        return tuple(_items(rng, shape[: rng.integers(len(shape) + 3)], kinds, common))
    first, end = sorted(rng.integers(len(shape) + 1, size=2))
    return (
        *_items(rng, shape[:first], kinds, common),
        ...,
        *_items(rng, shape[end:], kinds, common),
    )


def with_tensors(key):
    return tuple(ol.asarray(item) if isinstance(item, np.ndarray) else item for item in key)


def fitting_shape(rng, shape):
    """A shape that broadcasts to `shape`."""
    kept = shape if rng.random() < 0.5 else shape[rng.integers(len(shape) + 1) :]
    return tuple(1 if rng.random() < 0.2 else size for size in kept)
