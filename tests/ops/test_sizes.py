"""Every record's calls again at other sizes: with no elements, with no axes, and changing."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

import oarlock as ol
from tests.numerics import tensors
from tests.ops.test_generic import (
    WIDEST,
    assert_same,
    each_record,
    samples,
    to_numpy,
    to_torch,
)

# Calls that PyTorch lets pass, and that the standard or NumPy's indexing makes an error.
STRICTER = "out of range|has no positions|does not have size 1"
UNLIKE_PYTORCH = {
    **dict.fromkeys(
        ["fft.hfft", "fft.irfft", "fft.irfft2", "fft.irfftn", "topk"],
        "PyTorch returns uninitialized memory",
    ),
    **dict.fromkeys(
        ["cumulative_prod", "cumulative_sum", "fft.fftn", "fft.ifftn"],
        "the standard leaves a 0-d tensor unspecified",
    ),
    "cov": "PyTorch takes a 0-d weight for a vector",
    "linalg.cond": "a matrix with no elements has no condition number, as in NumPy",
}


def main_samples(record, test, dtype_of):
    kind = "floating" if "floating" in record.dtypes else record.dtypes[-1]
    return [sample for sample in samples(record, test, dtype_of, [kind]) if sample.specs]


def drawn(sample, reshape):
    """The sample's arrays in other shapes, or None if they cannot be made so."""
    rng = np.random.default_rng(0)
    with suppress(ValueError, IndexError, TypeError):
        return [replace(x, shape=reshape(x.shape)).draw(rng, sample.dtype) for x in sample.specs]
    return None


def resized(sample, old, new):
    return drawn(sample, lambda shape: tuple(new if size == old else size for size in shape))


def degenerate(sample):
    sizes = sorted({size for x in sample.specs for size in x.shape if size > 1})
    found = [*(resized(sample, size, 0) for size in sizes), drawn(sample, lambda shape: ())]
    return [arrays for arrays in found if arrays is not None]


def pytorch_results(sample, arrays):
    inputs = list(map(to_torch, arrays))
    with suppress(
        RuntimeError, ValueError, IndexError, TypeError, AssertionError, ZeroDivisionError
    ):
        return list(map(to_numpy, (*sample.reference(inputs), *inputs)))
    return None


def check_backward(sample, arrays):
    leaves = [x.requires_grad_(x.dtype == ol.float64) for x in tensors(arrays)]
    results = sample(*[x.clone() for x in leaves])
    results = [y for y in results if isinstance(y, ol.Tensor) and y.requires_grad]
    ol.autograd.backward(results, [ol.ones_like(y) for y in results])
    for x in leaves:
        if x.grad is not None:
            assert (x.grad.shape, x.grad.dtype) == (x.shape, x.dtype)
            assert any(y.size for y in results) or not x.grad.any()


@each_record()
def test_no_elements_and_no_axes(record):
    """The result is PyTorch's and has a gradient, or the error is one that the operator meant."""
    for sample in main_samples(record, None, WIDEST):
        skips = (*record.exempt, *sample.call.skips)
        for arrays in degenerate(sample):
            expected = None if record.name in UNLIKE_PYTORCH else pytorch_results(sample, arrays)
            with sample.named():
                try:
                    actual = sample.run(tensors(arrays))
                except (ValueError, IndexError, TypeError) as error:
                    assert str(error).startswith(f"{record.name}: ")
                    assert expected is None or re.search(STRICTER, str(error))
                    continue
                if expected is not None:
                    assert_same(actual, expected, values="values" not in skips, roundings=4096)
                if "derivatives" not in skips:
                    check_backward(sample, arrays)
