"""Every record's calls again at other sizes: with no elements, with no axes, and changing."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import oarlock as ol
from tests.numerics import tensors
from tests.ops.test_generic import (
    USUAL,
    WIDEST,
    assert_same,
    each_record,
    samples,
    to_numpy,
    to_torch,
)

# Calls that PyTorch lets pass, and that the standard or NumPy's indexing makes an error.
STRICTER = "out of range|has no positions|does not have size 1"
# Invalid calls that PyTorch does not check when there is nothing to compute.
STRICTER += "|may not be empty|the kernel's size is|theta must have|expected pivots|needs a target"
STRICTER += "|dropout[23]d: the input must have|alpha_dropout: the input must have"
STRICTER += "|cannot share 0 of keys|blank must be one of the classes"
ONE_ROW_GIVES_A_NUMBER = ("corrcoef", "cov")
UNLIKE_PYTORCH = {
    **dict.fromkeys(
        [
            "fft.hfft",
            "fft.irfft",
            "fft.irfft2",
            "fft.irfftn",
            "topk",
            "nn.functional.multi_margin_loss",
        ],
        "PyTorch returns uninitialized memory",
    ),
    **dict.fromkeys(
        ["cumulative_prod", "cumulative_sum", "fft.fftn", "fft.ifftn"],
        "the standard leaves a 0-d tensor unspecified",
    ),
    "nn.functional.pixel_unshuffle": "PyTorch returns an empty input in its old shape",
    "nn.functional.cross_entropy": "with no classes, PyTorch's mean of losses of 0 is NaN",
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
    with suppress(RuntimeError, ValueError, IndexError, TypeError, AssertionError, ArithmeticError):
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


def eager_results(sample, arrays):
    with suppress(ValueError, IndexError):
        return sample.run(tensors(arrays))
    return None


def check_changing_size(sample):
    """Compiled calls give the eager results and errors. Returns the traces that results took."""
    first = sample.specs[0].shape[0]
    function, refused = ol.compile(lambda *values: sample(*values)), []
    for size in (first, first + 2, 1, 0, first + 17):
        if (arrays := resized(sample, first, size)) is None:
            continue
        if (expected := eager_results(sample, arrays)) is None:
            refused.append(arrays)
            continue
        ol.manual_seed(0)
        values = tensors(arrays)
        assert_same(list(map(to_numpy, (*function(*values), *values))), expected)
    traces = function.stats().traces
    for arrays in refused:
        with pytest.raises((ValueError, IndexError)):
            function(*tensors(arrays))
    return traces


def resizable(record):
    """The first call with a leading size to change, and all those in which data decides a size."""
    found = [
        sample
        for sample in main_samples(record, "symbolic", USUAL)
        if "compiled" not in (*record.exempt, *sample.call.skips)
        and sample.specs[0].shape[:1] > (1,)
    ]
    return found[:1] + [s for s in found[1:] if "vmap" in (*record.exempt, *s.call.skips)]


@each_record("symbolic", resizable)
def test_a_changing_leading_size_costs_one_more_trace(record):
    for sample in resizable(record):
        with sample.named():
            assert check_changing_size(sample) <= 2 + (record.name in ONE_ROW_GIVES_A_NUMBER)


def test_sizes_that_data_decides_follow_one_another_in_one_trace():
    def pooled(x, labels):
        kept = x[:, 0] > 0
        names, groups, counts = ol.unique(labels[kept], return_inverse=True, return_counts=True)
        sums = ol.zeros((names.shape[0], 2), dtype=x.dtype).index_add(0, groups, x[kept] ** 2)
        return ol.repeat_interleave(sums, counts, dim=0), ol.nonzero(counts > 1)[0]

    def step(x, labels):
        return *pooled(x, labels), ol.func.grad(lambda x: pooled(x, labels)[0].sum())(x)

    function, rng = ol.compile(step, dynamic={"x": 0, "labels": 0}), np.random.default_rng(0)
    for rows, shift in [(9, 0), (40, 0), (1, 9), (1, -9), (0, 0), (6, -9), (300, 0)]:
        x, labels = rng.normal(size=(rows, 2)) + shift, rng.integers(5, size=rows)
        kept = x[:, :1] > 0
        groups = [x[kept[:, 0] & (labels == label)] for label in np.unique(labels[kept[:, 0]])]
        peers = (labels[:, None] == labels) @ kept.astype(int)
        expected = (
            np.reshape([(group**2).sum(0) for group in groups for _ in group], (-1, 2)),
            np.flatnonzero([len(group) > 1 for group in groups]),
            2 * x * peers * kept,
        )
        assert_same(list(map(to_numpy, function(*tensors([x, labels])))), expected)
    assert function.stats().traces == 1
