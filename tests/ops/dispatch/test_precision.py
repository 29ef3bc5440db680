"""Autocast's policy, tried on every operator's samples."""

import re
from pathlib import Path

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from oarlock.ops.dispatch.autocast import POLICY, Precision
from oarlock.ops.dispatch.operator import OPERATORS
from tests.modes import both_modes
from tests.numerics import tensors
from tests.ops.test_generic import RECORDS, samples

PAGE = Path(__file__).parents[3] / "docs" / "amp.md"
FINE = 1 + 2**-9  # bfloat16 rounds it to 1


def assert_identical(actual, expected):
    for ours, theirs in zip(actual, expected):
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def floating_samples(record, dtype):
    for sample in samples(record, "half", {"floating": dtype}, kinds=["floating"]):
        if not any(x.dtype in (ol.float64, ol.complex64, ol.complex128) for x in sample.arrays):
            yield sample


def test_the_table_names_only_operators():
    assert sorted(POLICY.keys() - OPERATORS.keys()) == []


def test_the_table_has_every_convolution_norm_and_loss():
    for precision, pattern in [
        (Precision.LOWER, r"\.conv|linear$"),
        (Precision.FLOAT32, r"softmax|softmin|norm$|_loss$|entropy|kl_div"),
    ]:
        names = [name for name in OPERATORS if re.search(pattern, name)]
        assert [name for name in names if POLICY.get(name) is not precision] == []


def test_the_page_lists_the_table():
    rows = re.findall(r"^\| (the autocast dtype|float32) \|(.*)", PAGE.read_text("utf-8"), re.M)
    listed = {
        name.replace("F.", "nn.functional."): Precision(dtype)
        for dtype, names in rows
        for name in re.findall(r"`(.+?)`", names)
    }
    assert listed == POLICY


@pytest.mark.parametrize("record", [x for x in RECORDS if x.name in POLICY], ids=lambda x: x.name)
def test_an_operator_in_the_table_runs_on_cast_operands(record):
    lowers = POLICY[record.name] is Precision.LOWER
    given, target = (ol.float32, ol.bfloat16) if lowers else (ol.bfloat16, ol.float32)
    found = list(floating_samples(record, given))
    assert found
    for sample in found:
        with sample.named():
            # Exact in both dtypes, so that it does not matter which operands are never cast.
            arrays = [x.astype(ol.bfloat16) if x.dtype == given else x for x in sample.arrays]
            arrays = [x.astype(like.dtype) for x, like in zip(arrays, sample.arrays)]
            cast = [x.astype(target) if ol.isdtype(x.dtype, "real floating") else x for x in arrays]
            results = ol.autocast("cpu")(sample.run)(tensors(arrays))[: -len(arrays)]
            assert_identical(results, sample.run(tensors(cast)))


def test_no_other_operator_changes_even_if_it_is_made_of_products():
    for record in RECORDS:
        if record.name not in POLICY:
            for sample in floating_samples(record, ol.float32):
                with sample.named():
                    results = ol.autocast("cpu")(sample.run)(tensors(sample.arrays))
                    assert_identical(results, sample.run(tensors(sample.arrays)))


@ol.autocast("cpu")
def test_operands_are_rounded_however_they_are_passed():
    x = ol.full((1, 1), FINE)
    for product in (
        ol.mm(input=x, mat2=x.half()),
        ol.einsum("ij,jk", [x, x]),
        x.numpy() @ x,
        x.long() @ x,
    ):
        assert (product.dtype, product.item()) == (ol.bfloat16, 1)


@ol.autocast("cpu")
def test_float64_complex_and_integer_products_are_left_alone():
    x = ol.full((1, 1), FINE)
    assert (x.double() @ x).item() == (x @ x.cfloat()).item() == FINE**2
    assert (x.long() @ x.long()).dtype == ol.int64


@ol.autocast("cpu")
def test_a_product_with_a_destination_is_left_alone():
    x = ol.full((1, 1), FINE)
    assert ol.matmul(x, x, out=ol.zeros(1, 1)).item() == FINE**2
    assert x.clone().addmm_(x, x).item() == FINE + FINE**2


@both_modes
def test_half_precision_running_statistics_are_still_updated(run):
    means, variances = ol.zeros(1, dtype=ol.bfloat16), ol.ones(1, dtype=ol.bfloat16)

    @run
    @ol.autocast("cpu")
    def normalized(x):
        return F.batch_norm(x, means, running_var=variances, training=True, momentum=0.5)

    assert normalized(ol.tensor([[1.0], [5.0]], dtype=ol.bfloat16)).dtype == ol.float32
    assert (means.item(), variances.item()) == (1.5, 4.5)


@ol.autocast("cpu", ol.float16)
def test_a_finite_attention_mask_stays_finite():
    zeros, mask = ol.zeros(2, 1), ol.tensor([-1e6, -2e6])
    mixed = F.scaled_dot_product_attention(zeros, zeros, ol.tensor([[3.0], [5.0]]), mask)
    assert (mixed.dtype, mixed.tolist()) == (ol.float16, [[3], [3]])
