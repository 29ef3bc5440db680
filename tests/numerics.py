"""Checks of one function of tensors against finite differences, and against a loop."""

import ml_dtypes
import numpy as np

import oarlock as ol
from oarlock.ir import dtypes

STEP = 1e-6


def random_array(rng, shape, dtype, low=-2, high=2):
    if dtype == dtypes.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in dtypes.INTEGER:
        first = max(int(np.ceil(low)), np.iinfo(dtype).min)
        return np.asarray(rng.integers(first, max(int(np.ceil(high)), first + 1), shape), dtype)
    real, imag = rng.uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imag if dtype in dtypes.COMPLEX else real).astype(dtype)


def tensors(arrays):
    return [ol.asarray(np.array(array)) for array in arrays]


def assert_close(actual, expected, *, roundings=64, dtype=None):
    """Equal shapes, and values within some roundings of `dtype` at the scale of the largest."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    dtype = actual.dtype if dtype is None else dtype
    if dtype not in dtypes.INEXACT:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = float(ml_dtypes.finfo(dtype).eps) * (2 if dtype in dtypes.HALF else roundings)
    wide = np.complex128 if np.iscomplexobj(actual) or np.iscomplexobj(expected) else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    scale = min(np.abs(expected[np.isfinite(expected)]).max(initial=0), 8)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def check_derivatives(f, arrays, order=2):
    """Check every mix of forward and reverse mode up to `order`, along random directions.

    `f` maps float64 or complex128 tensors to a tuple of such tensors.
    """
    rng = np.random.default_rng(order)

    def random_like(values):
        return [random_array(rng, x.shape, x.dtype, -1, 1) for x in values]

    def at(step):
        outputs = f(*tensors(x + step * v for x, v in zip(arrays, directions)))
        return [np.asarray(y) for y in outputs]

    def forward(*values):
        return ol.func.jvp(f, values[: len(arrays)], values[len(arrays) :])[1]

    def reverse(*values):
        return ol.func.vjp(f, *values[: len(arrays)])[1](values[len(arrays) :])

    directions = random_like(arrays)
    with np.errstate(invalid="ignore"):
        slopes = [(above - below) / (2 * STEP) for above, below in zip(at(STEP), at(-STEP))]
    # Where a result is infinite or NaN, it has no derivative to check.
    defined = [np.isfinite(slope) for slope in slopes]
    tangents = [np.asarray(t) for t in forward(*tensors([*arrays, *directions]))]
    for tangent, slope, mask in zip(tangents, slopes, defined, strict=True):
        assert (tangent.shape, tangent.dtype) == (slope.shape, slope.dtype)
        scale = np.abs(slope[mask]).max(initial=1)
        np.testing.assert_allclose(
            tangent[mask], slope[mask], rtol=1e-5, atol=1e-6 * scale, err_msg="forward mode"
        )

    weights = [weight * mask for weight, mask in zip(random_like(slopes), defined)]
    gradients = [np.asarray(g) for g in reverse(*tensors([*arrays, *weights]))]
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in arrays]
    if all(mask.all() for mask in defined):
        pulled = sum(np.vdot(g, v).real for g, v in zip(gradients, directions))
        pushed = sum(np.vdot(w, t).real for w, t in zip(weights, tangents))
        np.testing.assert_allclose(pulled, pushed, rtol=1e-8, atol=1e-9, err_msg="reverse mode")

    if order > 1:
        check_derivatives(forward, [*arrays, *directions], order - 1)
        check_derivatives(reverse, [*arrays, *weights], order - 1)


def check_vmap(f, examples, mapped):
    """Check `vmap` against a loop. Of the arguments not `mapped`, all use the first example's."""
    rows = [
        [x if m else first for x, first, m in zip(row, examples[0], mapped)] for row in examples
    ]
    expected = [np.stack(parts) for parts in zip(*(map(np.asarray, f(*tensors(r))) for r in rows))]
    stacked = [np.stack(column) if m else column[0] for column, m in zip(zip(*rows), mapped)]
    actual = ol.func.vmap(f, in_dims=tuple(0 if m else None for m in mapped))(*tensors(stacked))
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, roundings=1024)
