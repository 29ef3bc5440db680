"""Random contractions against NumPy, and the order in which they are multiplied."""

import math

import numpy as np
import pytest

import oarlock as ol
from oarlock.ir.dispatch import changed
from oarlock.ir.graph import Builder, ancestors
from oarlock.tensor import wrap


@pytest.mark.parametrize("seed", range(4))
def test_random_equations_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        sizes = dict(zip("abcde", rng.choice([0, 1, 2, 3, 4], 5, p=[0.04, 0.2, 0.26, 0.25, 0.25])))
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))
        ]
        used = sorted(set("".join(terms)))
        output = "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
        equation = ",".join(f"...{term}" for term in terms) + f"->...{output}"
        batches = [[(), (2,), (1,), (3, 1)][rng.integers(4)] for _ in terms]
        arrays = [
            rng.integers(-3, 4, (*batch, *map(sizes.get, term)))
            for batch, term in zip(batches, terms)
        ]
        actual = ol.einsum(equation, *map(ol.tensor, arrays)).numpy()
        np.testing.assert_array_equal(actual, np.einsum(equation, *arrays), equation, strict=True)


@pytest.mark.parametrize(
    "product",
    [lambda *xs: ol.einsum("ij,jk,kl->il", *xs), lambda *xs: ol.linalg.multi_dot(xs)],
    ids=["einsum", "multi_dot"],
)
def test_a_chain_never_forms_its_largest_product(product):
    builder = Builder()
    factors = [wrap(builder.input(shape, ol.float32)) for shape in ((500, 2), (2, 500), (500, 3))]
    with changed(record=builder.record):
        result = product(*factors).value
    assert max(math.prod(node.shape) for node in ancestors([result])) == 1500


def test_half_products_accumulate_in_float32():
    ones = ol.ones(3000, dtype=ol.float16)
    assert [f(ones, ones).item() for f in (ol.matmul, ol.vecdot, ol.inner)] == [3000] * 3


def test_addmm_ignores_nan_in_an_input_scaled_by_zero():
    result = ol.addmm(ol.full((1, 1), math.nan), ol.ones((1, 2)), ol.ones((2, 1)), beta=0)
    assert result.item() == 2
