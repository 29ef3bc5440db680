"""Operands that reach every corner of a dtype, and the comparison of results."""

import ml_dtypes
import numpy as np

from oarlock.ir import dtypes

REAL = sorted(dtypes.ALL - dtypes.COMPLEX, key=str)


def corners(dtype):
    if dtype == dtypes.bool_:
        return np.array([False, True])
    if dtype in dtypes.INTEGER:
        powers = [2**n + k for n in (3, 4, 5, 6, 7, 15, 24, 31, 32, 53, 63) for k in (-1, 0, 1)]
        sizes = np.array([0, 1, 2, 3, 10, *powers], np.uint64)
        return np.unique(np.concatenate([sizes, -sizes]).astype(dtype))
    info = ml_dtypes.finfo(dtype)
    ends = [info.max, info.tiny, info.smallest_subnormal, 1 + info.eps, 1 - info.epsneg]
    plain = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 10, 89, 2**23 + 1, 2**24, 2**31, 2**53, np.inf, np.nan]
    with np.errstate(over="ignore"):
        sizes = np.array([*map(float, ends), *plain]).astype(dtype)
    return np.concatenate([sizes, -sizes])


def scattered(dtype, count, rng):
    """Random bits, and numbers of the sizes that programs have."""
    if dtype == dtypes.bool_:
        return rng.random(2 * count) < 0.5
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype in dtypes.INTEGER:
        shorter = bits >> rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)
        return rng.permutation(np.concatenate([bits, shorter]))
    usual = rng.uniform(-1, 1, 3 * count) * rng.choice([0.01, 1, 1, 3, 12, 110], 3 * count)
    return rng.permutation(np.concatenate([bits, usual.astype(dtype)]))


def pairs(dtype, count=5000):
    rng, edges = np.random.default_rng(0), corners(dtype)
    x, y = (scattered(dtype, count, rng) for _ in range(2))
    # Neighbours cancel in a difference and nearly tie in a quotient.
    near = x[:count].view(f"u{dtype.itemsize}") ^ rng.integers(0, 2, count, np.uint8)
    return (
        np.concatenate([np.repeat(edges, edges.size), x, x[:count], np.resize(edges, count)]),
        np.concatenate([np.tile(edges, edges.size), y, near.view(dtype), y[:count]]),
    )


def is_subnormal(x):
    """Whether a GPU's arithmetic may take it for zero."""
    if x.dtype not in (dtypes.float32, dtypes.bfloat16):
        return np.zeros(x.shape, bool)
    with np.errstate(invalid="ignore"):
        return (x != 0) & (np.abs(x.astype(np.float32)) < np.finfo(np.float32).tiny)


def differences(found, expected):
    """Where two arrays' bits differ, but for those of NaN."""
    assert found.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        both_nan = np.isnan(found) & np.isnan(expected)
    bits = f"u{found.itemsize}"
    return (found.view(bits) != expected.view(bits)) & ~both_nan


def assert_nowhere(wrong, name, *columns):
    rows = [[column[i] for column in columns] for i in np.flatnonzero(wrong)[:5]]
    assert not rows, f"{name} is wrong in {wrong.sum()} places, such as {rows}"
