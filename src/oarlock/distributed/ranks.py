"""Finds this job's ranks, arranges them in meshes, and ends them all when one fails."""

from __future__ import annotations

import math
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import index
from typing import Any

from oarlock.backends.cpu import host
from oarlock.backends.cpu.launchers import Launch, launch
from oarlock.distributed.library import LaunchError, start_mpi
from oarlock.distributed.models import inventory
from oarlock.ir.mesh import Communicator, DeviceMesh, shared
from oarlock.ops.conversion import asarray
from oarlock.ops.random.generator import get_rng_state, set_rng_state
from oarlock.primitives.collectives import Traffic, logs
from oarlock.sharding.replicas import Models, models

_DRAIN_SECONDS = 0.2
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")  # launchers set one of these, or else `PMIX_RANK`


class Alone:
    """The communicator of a program that was started on its own."""

    rank, size = 0, 1

    def split(self, colour: int) -> Alone:
        return self

    def sum(self, array: Any) -> None:
        pass

    def exchange(self, sent: dict[int, Any], received: dict[int, Any]) -> None:
        pass

    def gather(self, item: Any) -> list[Any]:
        return [item]


def _is_on_its_own() -> bool:
    return os.environ.get("OARLOCK_SINGLE_RANK", "0") not in ("", "0")


def _is_launched() -> bool:
    """Whether other ranks may be waiting for this one to start MPI."""
    if _is_on_its_own():
        return False
    return "PMIX_RANK" in os.environ or any(os.environ.get(name, "1") != "1" for name in _SIZES)


def _fail_loudly() -> None:
    """From now on, an uncaught exception on this rank ends them all."""
    if getattr(report := sys.excepthook, "__module__", None) == __name__:
        return

    def fail(*error: Any) -> None:
        try:
            if _has_joined():
                print(f"rank {get_rank()} of {get_world_size()} failed:", file=sys.stderr)
            report(*error)
        finally:
            end_job()

    sys.excepthook = fail


def _has_joined() -> bool:
    return bool(world.cache_info().currsize) and world().size > 1


def end_job() -> None:
    """After this rank has reported an error: end every rank, if there are others."""
    if not (_has_joined() or _is_launched()):
        return
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_DRAIN_SECONDS)  # mpiexec drops the output that it has not yet forwarded
    if _has_joined():
        sys.modules["mpi4py.MPI"].COMM_WORLD.Abort(1)
    # Before MPI starts, mpiexec takes a plain exit for success, and the others wait for ever.
    os.kill(os.getpid(), signal.SIGKILL)


@cache
def world() -> Communicator:
    started = launch()
    is_one_of_several = _is_launched() or (started is not None and started.tasks > 1)
    if _is_on_its_own() or not (is_one_of_several or "mpi4py.MPI" in sys.modules):
        return Alone()
    mpi = start_mpi()
    if started is not None and mpi.COMM_WORLD.Get_size() < started.tasks:
        raise LaunchError(_not_understood(started, mpi))
    from oarlock.distributed.mpi import connect  # late: it imports MPI

    joined = connect()
    if joined.size > 1:
        _fail_loudly()  # again, since the program may have set a hook of its own
    return joined


def _not_understood(started: Launch, mpi: Any) -> str:
    name, version = mpi.get_vendor()
    remedy = "Start the program with the mpiexec of that library"
    if started.launcher == "srun":
        remedy += ", or give srun the --mpi option that it needs (see `srun --mpi=list`)"
    return (
        f"this is task {started.rank} of {started.tasks} or more from {started.launcher}, but the "
        f"MPI library ({name} {'.'.join(map(str, version))}) does not understand that launcher and "
        f"sees {mpi.COMM_WORLD.Get_size()}, so several tasks would each be rank 0 and write the "
        f"same files. {remedy}. If each task is a job of its own, set OARLOCK_SINGLE_RANK=1"
    )


if _is_launched():
    _fail_loudly()


def get_world_size() -> int:
    """How many ranks `mpiexec` or another launcher started: 1 if none was used."""
    return world().size


def get_rank() -> int:
    """This process's number among them."""
    return world().rank


def init_device_mesh(
    device_type: str, mesh_shape: Sequence[int], *, mesh_dim_names: Sequence[str] | None = None
) -> DeviceMesh:
    """All ranks, arranged along one or more axes. Every rank must call it.

    A new mesh gives each rank the first one's random state, so plain random tensors are the same
    on all. Models that were made earlier take the first one's weights when they are used on it.

    >>> ol.distributed.init_device_mesh("cpu", (ol.distributed.get_world_size(),))
    DeviceMesh('cpu', (1,))
    """
    if device_type != "cpu":
        raise ValueError(
            f'init_device_mesh: only "cpu" tensors can be sharded, not {device_type!r}'
        )
    if not isinstance(mesh_shape, Sequence):
        raise TypeError(f"init_device_mesh: the shape must be a tuple of sizes, not {mesh_shape!r}")
    shape, count = tuple(map(index, mesh_shape)), get_world_size()
    if not shape or min(shape) < 1 or math.prod(shape) != count:
        raise ValueError(
            f"init_device_mesh: a mesh of shape {shape} does not hold this job's {count} "
            f"rank{'s' * (count > 1)}; start the program with mpiexec -n N"
        )
    names = None if mesh_dim_names is None else tuple(mesh_dim_names)
    if names is not None and not len(names) == len(set(names)) == len(shape):
        raise ValueError(f"init_device_mesh: {names} are not distinct names for {len(shape)} axes")
    return _mesh(shape, names)


@cache
def _mesh(shape: tuple[int, ...], names: tuple[str, ...] | None) -> DeviceMesh:
    meshes, states = zip(*shared(world(), "a mesh", ((shape, names), get_rng_state().numpy())))
    if len(set(meshes)) > 1:
        raise ValueError(f"init_device_mesh: the ranks ask for different meshes, {meshes}")
    set_rng_state(asarray(states[0]))
    mesh = DeviceMesh(world(), shape, names)
    if mesh.size() > 1:
        mesh.is_mixed = len(set(world().gather((host.target(), host.machine())))) > 1
        models[mesh] = Models(inventory)
    return mesh


@contextmanager
def record_collectives() -> Iterator[list[Traffic]]:
    """A list of the collectives that this thread runs in the block, eager or compiled.

    Each has its `kind`, the number of its `ranks`, and the `bytes` that this rank sends.
    """
    log: list[Traffic] = []
    outer, logs.open = logs.open, (*logs.open, log)
    try:
        yield log
    finally:
        logs.open = outer
