"""A flag has PyTorch's meaning or is refused. It is never dropped, nor read as something else."""

import math

import numpy as np
import pytest

import oarlock as ol
from tests.modes import both_modes

pytestmark = both_modes


def test_a_flag_in_the_place_of_the_axes_is_unbiased(run, device):
    def spreads(x):
        biased = ol.var_mean(x, False)[0], ol.std_mean(x, False)[0] ** 2, ol.var(x, False)
        unbiased = ol.var_mean(x, True)[0], x.var(True), x.std(0, True) ** 2
        return ol.stack([*biased, x.var(0, False), *unbiased, ol.var_mean(x, correction=None)[0]])

    found = run(spreads)(ol.tensor([1.0, 2.0, 6.0], device=device))
    assert found.tolist() == pytest.approx([14 / 3] * 4 + [7] * 4)


def test_var_mean_with_no_degree_of_freedom_divides_by_zero(run):
    assert run(lambda x: ol.var_mean(x, correction=3)[0])(ol.tensor([1.0, 2.0])).item() == math.inf


@pytest.mark.parametrize("unread", [7.0, math.nan])
def test_hermitian_reads_the_lower_triangle(run, device, unread):
    inverse = run(lambda a: ol.linalg.pinv(a, hermitian=True))
    found = inverse(ol.tensor([[2, unread], [1, 3]], device=device))
    np.testing.assert_allclose(found.tolist(), [[0.6, -0.2], [-0.2, 0.4]], rtol=1e-5)
    rank = run(lambda a: ol.linalg.matrix_rank(a, hermitian=True))
    assert rank(ol.tensor([[1, unread], [2, 4]], device=device)).item() == 1


@pytest.mark.parametrize(
    ("call", "place"),
    [
        (lambda x: x.sum(0, 1), "keepdims"),
        (lambda x: x.amax(0, 1), "keepdim"),
        (lambda x: x.var(0, 1), "unbiased"),
        (lambda x: x.norm(2, 0, 1), "keepdim"),
        (lambda x: x.unique(0), "sorted"),
        (lambda x: x.mean(True), "axis"),
        (lambda x: x.argsort(True), "axis"),
        (lambda x: x.topk(1, False), "dim"),
        (lambda x: x.median(True), "dim"),
    ],
)
def test_flags_and_axes_are_not_taken_for_each_other(run, call, place):
    with pytest.raises(TypeError, match=f"stands in the place of {place}"):
        run(call)(ol.ones(2, 3))


@pytest.mark.parametrize("reduction", [ol.sum, ol.mean, ol.count_nonzero, ol.linalg.vector_norm])
def test_no_axes_are_refused_in_pytorch_s_spelling(run, reduction):
    with pytest.raises(TypeError, match="dim=None or axis="):
        run(lambda x: reduction(x, dim=()))(ol.ones(2, 3))
    assert run(lambda x: reduction(x, axis=()))(ol.ones(2, 3)).shape == (2, 3)


def test_no_axes_are_all_where_only_pytorch_speaks(run):
    x = ol.tensor([[1.0, 3.0], [1.0, 3.0]])
    spread, rolled = run(lambda x: (x.var(dim=(), correction=0), x.roll(1, dims=())))(x)
    assert (spread.tolist(), rolled.tolist()) == (1, [[3, 1], [3, 1]])
