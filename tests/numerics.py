"""Checks of one function of tensors against finite differences, the CPU, and a loop."""

from functools import partial

import ml_dtypes
import numpy as np

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ops.dispatch.devices import dtypes_of

STEP = 1e-6
HALVED = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}


def held(dtype, device):
    """`dtype`, or the one that stands in for it on a device that lacks it."""
    return dtype if dtype in dtypes_of(device) else HALVED[dtype]


def has_float64(device):
    return dtypes.float64 in dtypes_of(device)


def random_array(rng, shape, dtype, low=-2, high=2):
    if dtype == dtypes.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in dtypes.INTEGER:
        first = max(int(np.ceil(low)), np.iinfo(dtype).min)
        return np.asarray(rng.integers(first, max(int(np.ceil(high)), first + 1), shape), dtype)
    real, imag = rng.uniform(low, high, (2, *shape))
    return np.asarray(real + 1j * imag if dtype in dtypes.COMPLEX else real).astype(dtype)


def tensors(arrays, device="cpu"):
    place = {} if device == "cpu" else {"device": device}
    return [ol.asarray(np.array(array), **place) for array in arrays]


def fetched(x, device):
    """The values of a tensor, which must be on `device`."""
    assert x.device == device
    return np.asarray(x.detach().cpu())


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


def in_forward_mode(f, count, *values):
    return ol.func.jvp(f, values[:count], values[count:])[1]


def in_reverse_mode(f, count, *values):
    return ol.func.vjp(f, *values[:count])[1](values[count:])


MODES = in_forward_mode, in_reverse_mode


def results_of(f, arrays, device):
    return [fetched(y, device) for y in f(*tensors(arrays, device))]


def check_derivatives(f, arrays, order=2, device="cpu"):
    """Check every mix of forward and reverse mode up to `order`, along random directions.

    `f` maps float64 or complex128 tensors to a tuple of such tensors.
    """
    rng = np.random.default_rng(order)

    def random_like(values):
        return [random_array(rng, x.shape, x.dtype, -1, 1) for x in values]

    def at(step):
        return results_of(f, [x + step * v for x, v in zip(arrays, directions)], device)

    forward, reverse = (partial(mode, f, len(arrays)) for mode in MODES)
    directions = random_like(arrays)
    with np.errstate(invalid="ignore"):
        slopes = [(above - below) / (2 * STEP) for above, below in zip(at(STEP), at(-STEP))]
    # Where a result is infinite or NaN, it has no derivative to check.
    defined = [np.isfinite(slope) for slope in slopes]
    tangents = results_of(forward, [*arrays, *directions], device)
    for tangent, slope, mask in zip(tangents, slopes, defined, strict=True):
        assert (tangent.shape, tangent.dtype) == (slope.shape, slope.dtype)
        scale = np.abs(slope[mask]).max(initial=1)
        np.testing.assert_allclose(
            tangent[mask], slope[mask], rtol=1e-5, atol=1e-6 * scale, err_msg="forward mode"
        )

    weights = [weight * mask for weight, mask in zip(random_like(slopes), defined)]
    gradients = results_of(reverse, [*arrays, *weights], device)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in arrays]
    if all(mask.all() for mask in defined):
        pulled = sum(np.vdot(g, v).real for g, v in zip(gradients, directions))
        pushed = sum(np.vdot(w, t).real for w, t in zip(weights, tangents))
        np.testing.assert_allclose(pulled, pushed, rtol=1e-8, atol=1e-9, err_msg="reverse mode")

    if order > 1:
        check_derivatives(forward, [*arrays, *directions], order - 1, device)
        check_derivatives(reverse, [*arrays, *weights], order - 1, device)


def widened(array):
    return array.astype(np.result_type(array, np.float64))


def assert_rounded(actual, exact, on_cpu):
    """Arrays in single precision are close to the `exact` ones in double precision.

    Where terms cancel, none can be. The error may then be a few times that of `on_cpu()`, which
    gives the CPU's results in single precision.
    """
    for i, (ours, theirs) in enumerate(zip(actual, exact, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, HALVED[theirs.dtype])
        try:
            assert_close(ours, theirs, roundings=256)
        except AssertionError:
            if not np.abs(ours - theirs).max() <= 4 * np.abs(on_cpu()[i] - theirs).max() < np.inf:
                raise


def compare_derivatives(f, exact, coarse, arrays, device, order=2):
    """Check every mix of modes up to `order` in single precision, too coarse for differences.

    `exact` and `coarse` are `f` on the CPU, in double and in single precision.
    """
    rng = np.random.default_rng(order)
    results = results_of(exact, map(widened, arrays), "cpu")
    directions = [random_array(rng, x.shape, x.dtype, -1, 1) for x in arrays]
    weights = [random_array(rng, y.shape, HALVED[y.dtype], -1, 1) * np.isfinite(y) for y in results]
    for mode, more in zip(MODES, (directions, weights)):
        ours, theirs, peer = (partial(mode, g, len(arrays)) for g in (f, exact, coarse))
        given = [*arrays, *more]
        try:
            expected = results_of(theirs, map(widened, given), "cpu")
            assert_rounded(
                results_of(ours, given, device), expected, partial(results_of, peer, given, "cpu")
            )
            if order > 1:
                compare_derivatives(ours, theirs, peer, given, device, order - 1)
        except AssertionError as error:
            error.add_note(mode.__name__)
            raise


def check_vmap(f, examples, mapped, device="cpu"):
    """Check `vmap` against a loop. Of the arguments not `mapped`, all use the first example's."""
    rows = [
        [x if m else first for x, first, m in zip(row, examples[0], mapped)] for row in examples
    ]
    expected = [np.stack(parts) for parts in zip(*(results_of(f, row, device) for row in rows))]
    stacked = [np.stack(column) if m else column[0] for column, m in zip(zip(*rows), mapped)]
    batched = ol.func.vmap(f, in_dims=tuple(0 if m else None for m in mapped))
    for ours, theirs in zip(results_of(batched, stacked, device), expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, roundings=1024)
