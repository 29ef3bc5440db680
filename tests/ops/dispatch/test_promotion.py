"""Promotion is the Array API's within a kind, and PyTorch's between kinds."""

import itertools

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock.ir import dtypes

ALL = sorted(dtypes.ALL, key=str)
WIDE_UNSIGNED = {ol.uint16, ol.uint32, ol.uint64}  # PyTorch hardly promotes these


def in_torch(dtype):
    return getattr(torch, dtype.name)


def ones(dtype, shape=(2,)):
    return ol.ones(shape, dtype=dtype)


def test_pairs_promote_as_in_pytorch():
    for a, b in itertools.product(set(ALL) - WIDE_UNSIGNED, repeat=2):
        expected = torch.promote_types(in_torch(a), in_torch(b))
        results = (ones(a) + ones(b)).dtype, ol.result_type(a, b), ol.promote_types(a, b)
        assert set(map(in_torch, results)) == {expected}, (a, b)


def test_integers_promote_as_in_numpy_or_not_at_all():
    for a, b in itertools.product(dtypes.INTEGER, repeat=2):
        if np.promote_types(a, b) == np.float64:
            with pytest.raises(TypeError, match="no common dtype"):
                ones(a) + ones(b)
        else:
            assert (ones(a) + ones(b)).dtype == np.promote_types(a, b)


def test_promotion_does_not_depend_on_order_or_on_rank():
    for three in itertools.permutations([ol.uint64, ol.int8, ol.float16]):
        assert ol.result_type(*three) == ol.float16
    assert (ones(ol.float32) * ones(ol.float64, ())).dtype == ol.float64
    assert (ones(ol.int64, ()) * ones(ol.int8)).dtype == ol.int64


@pytest.mark.parametrize(
    "dtype", [d for d in ALL if d not in {*WIDE_UNSIGNED, ol.float16}], ids=str
)
def test_scalars_count_only_by_their_kind(dtype):
    for python, numpy in ((True, np.True_), (2, np.int64(2)), (2.5, np.float64(2.5))):
        expected = torch.result_type(torch.ones(2, dtype=in_torch(dtype)), python)
        for scalar in (python, numpy):
            for result in (ones(dtype) * scalar, scalar * ones(dtype)):
                assert in_torch(result.dtype) == expected
                assert result.tolist() == [python] * 2


def test_a_complex_scalar_keeps_the_precision():
    found = [(ones(dtype) * 1j).dtype for dtype in (ol.int64, ol.float16, ol.float32, ol.float64)]
    assert found == [ol.complex64, ol.complex64, ol.complex64, ol.complex128]


def test_python_data_makes_the_default_dtypes():
    data = True, 1, 1.0, 1j, [], [True, 2], [[1], [2.5]], np.float64(1), np.ones(2, np.int16)
    names = "bool int64 float32 complex64 float32 int64 float32 float64 int16"
    assert [str(ol.tensor(x).dtype) for x in data] == names.split()


def test_python_floats_are_not_rounded_to_float32_on_the_way():
    assert ol.tensor([0.1], dtype=ol.float64).item() == 0.1
    assert (ones(ol.float64, ()) * 0.1).item() == 0.1
    assert ol.where(ol.tensor(True), 0.1, ones(ol.float64, ())).item() == 0.1


def test_a_factor_beyond_a_half_type_still_scales_it():
    small = ol.tensor([2.0**-10], dtype=ol.float16)
    assert (small * 2**20).tolist() == (small / 2**-20).tolist() == [1024]


def test_an_integer_that_does_not_fit_is_an_error():
    with pytest.raises(OverflowError, match=r"add: .*300.*int8\[2\]"):
        ones(ol.int8) + 300
    with pytest.raises(OverflowError):
        ol.tensor([-1], dtype=ol.uint8)


def test_a_gradient_has_the_dtype_of_its_tensor():
    leaves = [ones(dtype).requires_grad_() for dtype in (ol.bfloat16, ol.float32, ol.float64)]
    (leaves[0] * 2 + leaves[1] * 3 + leaves[2] * 4).sum().backward()
    assert [x.grad.dtype for x in leaves] == [x.dtype for x in leaves]
    assert [x.grad.tolist() for x in leaves] == [[2, 2], [3, 3], [4, 4]]


def test_a_write_may_narrow_but_not_lower_the_kind():
    x = ones(ol.float32)
    x += ones(ol.float64)
    assert (x.dtype, x.tolist()) == (ol.float32, [2, 2])
    counts = ones(ol.int64)
    with pytest.raises(TypeError, match="cannot write a float32 result to a int64"):
        counts /= 2
    assert counts.tolist() == [1, 1]


def test_can_cast_follows_promotion():
    assert ol.can_cast(ol.uint8, ol.int16) and ol.can_cast(ol.float32, ol.complex64)
    refused = (ol.int8, ol.uint64), (ol.complex64, ol.float64), (ol.float64, ol.float32)
    assert not any(ol.can_cast(*pair) for pair in refused)


@pytest.mark.parametrize("dtype", sorted(dtypes.FLOATING, key=str), ids=str)
def test_finfo(dtype):
    ours, theirs = ol.finfo(dtype), torch.finfo(in_torch(dtype))
    for name in ("bits", "eps", "max", "min", "tiny", "resolution"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-12, abs=0)
