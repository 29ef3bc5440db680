"""Ranks as threads of this process, behind the interface that MPI has in a real job."""

import functools
import inspect
import math
import threading
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np

import oarlock as ol
from oarlock.distributed import (
    DeviceMesh,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    from_local,
    record_collectives,
)
from oarlock.ir.mesh import position
from tests.numerics import assert_close

PATIENCE = 60  # seconds


class Table:
    """Where the threads of one communicator meet."""

    def __init__(self, size, barriers):
        self.items = [[None] * size, [None] * size]  # two, so that one barrier a call is enough
        self.barrier, self.barriers = threading.Barrier(size, timeout=PATIENCE), barriers
        barriers.append(self.barrier)


class Threads:
    def __init__(self, table, rank):
        self._table, self._calls = table, 0
        self.rank, self.size = rank, table.barrier.parties

    def _shared(self, kind, item):
        self._calls += 1
        slots = self._table.items[self._calls % 2]
        slots[self.rank] = kind, item
        self._table.barrier.wait()
        kinds, items = zip(*slots)
        assert len(set(kinds)) == 1, f"MPI would hang or fail: {kinds}"
        return list(items)

    def gather(self, item):
        return self._shared("gather", item)

    def split(self, colour):
        members = [rank for rank, own in enumerate(self._shared("split", colour)) if own == colour]
        tables = self.gather(Table(len(members), self._table.barriers))
        return Threads(tables[members[0]], members.index(self.rank))

    def sum(self, array):
        terms = self._shared(("sum", array.shape, array.dtype), array.copy())
        array[...] = np.sum(terms, axis=0)

    def exchange(self, sent, received):
        offers = self._shared("exchange", {rank: x.copy() for rank, x in sent.items()})
        assert set(received) == {rank for rank, offer in enumerate(offers) if self.rank in offer}
        for rank, array in received.items():
            assert array.shape == offers[rank][self.rank].shape
            array[...] = offers[rank][self.rank]


class OwnGenerator(ol.Generator, threading.local):
    """A stream for each thread, all from one seed, as a mesh leaves those of real ranks."""


def on_ranks(shape, function):
    """What `function(mesh)` returns on each rank. The first failure stops them all."""
    size, barriers, errors = math.prod(shape), [], []
    table, results = Table(size, barriers), [None] * size

    def run(rank):
        try:
            results[rank] = function(DeviceMesh(Threads(table, rank), shape))
        except BaseException as error:
            error.add_note(f"on rank {rank} of a mesh of shape {shape}")
            errors.append(error)
            for barrier in barriers:
                barrier.abort()

    threads = [threading.Thread(target=run, args=(rank,)) for rank in range(size)]
    with (
        mock.patch("oarlock.ops.random.generator.default_generator", OwnGenerator()),
        # A program that draws holds this lock while it waits. Real ranks each have their own.
        mock.patch("oarlock.compiler.specialization.advancing", nullcontext()),
    ):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]
    return results


def placements_of(ndim):
    return [Replicate(), Partial(), *map(Shard, range(ndim))]


def spread(array, mesh, placements, seed=0):
    """`array` as a sharded tensor, with shards of random lengths and random terms of each sum.

    Each element is whole in one term, so the terms add up exactly in every dtype.
    """
    rng, own = np.random.default_rng(seed), mesh.get_coordinate()
    part = np.asarray(array)
    for i, placement in enumerate(placements):
        if placement == Partial():
            is_mine = rng.integers(mesh.shape[i], size=part.shape) == own[i]
            part = np.where(is_mine, part, part.dtype.type(0))
    for axis, size in enumerate(part.shape):
        if along := [i for i, placement in enumerate(placements) if placement == Shard(axis)]:
            count = math.prod(mesh.shape[i] for i in along)
            bounds = [0, *sorted(rng.integers(size + 1, size=count - 1)), size]
            index = position(mesh, own, along)
            part = part[(*[slice(None)] * axis, slice(*bounds[index : index + 2]))]
    return from_local(ol.asarray(part), mesh, placements)


def simulated(*shape):
    """Makes a test of a function of the mesh, which then runs on every rank."""

    def decorate(function):
        @functools.wraps(function)
        def test(**arguments):
            on_ranks(shape, lambda mesh: function(mesh, **arguments))

        _, *rest = inspect.signature(function).parameters.values()
        test.__signature__ = inspect.Signature(rest)
        return test

    return decorate


@contextmanager
def communicates(*kinds):
    """The block must run just these collectives."""
    with record_collectives() as log:
        yield log
    assert [collective.kind for collective in log] == list(kinds)


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def sharded(array, mesh, *placements, requires_grad=False):
    whole = ol.tensor(array, requires_grad=requires_grad)
    return distribute_tensor(whole, mesh, placements or [Shard(0)], src_data_rank=None)


def assert_whole(x, expected):
    assert_close(x.detach(), expected.detach() if isinstance(expected, ol.Tensor) else expected)
