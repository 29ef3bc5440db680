"""The communicator that MPI provides."""

from __future__ import annotations

import atexit
import contextlib
import os
import time
from typing import Any

import numpy as np
from mpi4py import MPI

from oarlock.ir.mesh import LEAVING, Disagreement, agree_on

_SPIN_SECONDS = 2e-3
_NAP_SECONDS = 5e-5


def _wait(requests: list[Any]) -> None:
    """MPI's own wait spins for ever, which starves ranks that share a core, and ignores Ctrl-C."""
    patience = time.perf_counter() + _SPIN_SECONDS
    while not MPI.Request.Testall(requests):
        if time.perf_counter() < patience:
            os.sched_yield()
        else:
            time.sleep(_NAP_SECONDS)


def _bytes(array: Any) -> Any:
    return array.reshape(-1).view(np.uint8)


class MPICommunicator:
    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self.rank: int = communicator.Get_rank()
        self.size: int = communicator.Get_size()

    def split(self, colour: int) -> MPICommunicator:
        return MPICommunicator(self._communicator.Split(colour, self.rank))

    def sum(self, array: Any) -> None:
        _wait([self._communicator.Iallreduce(MPI.IN_PLACE, array)])

    def exchange(self, sent: dict[int, Any], received: dict[int, Any]) -> None:
        requests = [self._communicator.Irecv(_bytes(x), rank) for rank, x in received.items()]
        _wait(requests + [self._communicator.Isend(_bytes(x), rank) for rank, x in sent.items()])

    def gather(self, item: Any) -> list[Any]:
        return self._communicator.allgather(item)  # type: ignore[no-any-return]


def connect() -> MPICommunicator:
    """All ranks of the job."""
    world = MPICommunicator(MPI.COMM_WORLD.Dup())  # so the user's own messages never meet ours
    process = os.getpid()

    @atexit.register
    def leave() -> None:
        """Answer each collective that other ranks still come to, so that it fails and says why."""
        while os.getpid() == process and not MPI.Is_finalized():
            with contextlib.suppress(Disagreement):
                agree_on(world, LEAVING)
                return

    return world
