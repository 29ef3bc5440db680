"""Operators get their rules by composition: each one's samples, sharded at random, on 2 ranks."""

import random

import oarlock as ol
from oarlock.ir import dtypes
from tests.distributed.simulation import on_ranks, placements_of, spread
from tests.numerics import assert_close
from tests.ops.test_generic import WIDEST, each_record, samples


def outcome(sample, values, wrapper=lambda function: function):
    """The results, the arguments afterwards, and the gradients if the call has any."""
    varies = "derivatives" not in {*sample.record.exempt, *sample.call.skips}
    leaves = [x.requires_grad_() for x in values if varies and x.dtype in dtypes.INEXACT]
    operands = [x.clone() for x in values]
    results = [y for y in wrapper(lambda *x: sample(*x))(*operands) if isinstance(y, ol.Tensor)]
    found = [*results, *operands]
    if terms := [ol.sum(ol.abs(y + 0.3) ** 2) for y in results if y.requires_grad]:
        found += ol.autograd.grad(sum(terms), leaves, materialize_grads=True)
    return [x.detach().numpy() for x in found]


def check(sample, shape, seed, wrapper=lambda function: function):
    expected = outcome(sample, sample.tensors())

    def on_rank(mesh):
        rng = random.Random(f"{sample.record.name} {seed}")
        placements = [rng.choices(placements_of(x.ndim), k=mesh.ndim) for x in sample.arrays]
        sharded = [spread(x, mesh, own, seed) for x, own in zip(sample.arrays, placements)]
        if len(sharded) > 1 and rng.random() < 0.3:
            plain = rng.randrange(len(sharded))
            sharded[plain] = ol.tensor(sample.arrays[plain])
        with sample.named():
            found = outcome(sample, sharded, wrapper)
            assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected]
            for ours, theirs in zip(found, expected):
                assert_close(ours, theirs, roundings=4096)

    on_ranks(shape, on_rank)


def takes_tensors(record):
    return any(sample.specs for sample in samples(record, "values", WIDEST))


@each_record("values", takes_tensors)
def test_values_writes_and_gradients_are_the_unsharded_ones(record):
    check(next(sample for sample in samples(record, "values", WIDEST) if sample.specs), (2,), 0)
