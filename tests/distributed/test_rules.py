"""Every primitive's sharding rule, on simulated ranks, against its reference on whole arrays."""

import itertools
import math
import random

import pytest

from oarlock.ir import dtypes
from oarlock.ir.placements import Factors, labels
from oarlock.primitives.reductions import Reduce
from oarlock.sharding.values import Sharded
from oarlock.tensor import wrap
from tests.distributed.simulation import on_ranks, placements_of, spread
from tests.numerics import assert_close
from tests.primitives.samples import COLLECTIVES, ELEMENTWISE, SAMPLES, listed
from tests.primitives.test_contract import applications, dtypes_of, preferred

NAMES = [name for name in SAMPLES if name not in COLLECTIVES and SAMPLES[name].calls(3)[0].args]
MOVING = [name for name in NAMES if name not in ELEMENTWISE or name in ("add", "select", "mul")]


def chosen_placements(arrays, mesh, most):
    """All placements of the operands, or `most` of them at random."""
    each = [list(itertools.product(placements_of(x.ndim), repeat=mesh.ndim)) for x in arrays]
    if most is None or math.prod(map(len, each)) <= most:
        return itertools.product(*each)
    rng = random.Random(repr([x.shape for x in arrays]))
    return [list(map(rng.choice, each)) for _ in range(most)]


def check(application, mesh, most):
    arrays = application.draw()
    references = listed(application.reference(arrays))
    choices = chosen_placements(arrays, mesh, most)
    for seed, placements in enumerate(choices):
        with application.named():
            operands = [
                spread(x, mesh, own, seed + i * (seed % 2))
                for i, (x, own) in enumerate(zip(arrays, placements))
            ]
            results = application.primitive(*[x.value for x in operands], **application.params)
            for out, expected in zip(listed(results), references, strict=True):
                assert type(out) is Sharded
                assert out.inner.shape == out.sharding.local_shape(out.shape), placements
                assert application.primitive.is_view or out.inner.flags.c_contiguous
                found = wrap(out).numpy()
                assert (found.shape, found.dtype) == (expected.shape, expected.dtype), placements
                try:
                    assert_close(found, expected)
                except AssertionError as error:
                    error.add_note(f"with {placements}")
                    raise


def check_all(name, shape, dtype, n, most=None):
    on_ranks(shape, lambda mesh: [check(x, mesh, most) for x in applications(name, dtype, n)])


@pytest.mark.parametrize("name", NAMES)
def test_all_placements_give_the_unsharded_result(name):
    check_all(name, (3,), preferred(name, dtypes.float64, dtypes.complex128), 3)


@pytest.mark.parametrize("name", MOVING)
def test_on_a_mesh_with_two_axes(name):
    check_all(name, (2, 2), preferred(name, dtypes.float64, dtypes.complex128), 5, most=8)


@pytest.mark.parametrize("name", MOVING)
def test_with_no_elements_or_one(name):
    for n in (0, 1):
        check_all(name, (2,), preferred(name, dtypes.float64, dtypes.complex128), n, most=5)


@pytest.mark.parametrize("name", MOVING)
def test_in_other_dtypes(name):
    for dtype in {dtypes.bool_, dtypes.int8, dtypes.bfloat16}.intersection(dtypes_of(name)):
        check_all(name, (2,), dtype, 3, most=5)


def test_a_wrong_rule_is_noticed(monkeypatch):
    def as_if_every_reduction_were_a_sum(self, out, x, *, op, axes):
        return Factors([labels(x)], [axis for axis in labels(x) if axis not in axes])

    monkeypatch.setattr(Reduce, "shard", as_if_every_reduction_were_a_sum)
    with pytest.raises(AssertionError):
        check_all("reduce", (2,), dtypes.float64, 3)
