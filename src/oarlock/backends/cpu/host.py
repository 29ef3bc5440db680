"""What this computer offers: its instruction set, its caches and the threads that are ours."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple

from oarlock.backends.cpu.launchers import launch
from oarlock.kernels.cpu.machine import Machine

_USUAL_CACHE_BYTES = 512 << 10
_MOST_THREADS = 1024


class Target(NamedTuple):
    """A processor, as LLVM names it."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32


_elsewhere: ContextVar[tuple[Target, Machine] | None] = ContextVar("elsewhere", default=None)


@contextlib.contextmanager
def building_for(target: Target, machine: Machine) -> Iterator[None]:
    """Within this, this thread plans and emits code for another computer, and must run none."""
    token = _elsewhere.set((target, machine))
    try:
        yield
    finally:
        _elsewhere.reset(token)


def target() -> Target:
    return other[0] if (other := _elsewhere.get()) else _own_target()


def machine() -> Machine:
    return other[1] if (other := _elsewhere.get()) else own_machine()


@cache
def _own_target() -> Target:
    import llvmlite.binding as llvm  # late: a slow import

    features = ""
    with contextlib.suppress(RuntimeError):  # where LLVM can't list them, the name implies them
        features = llvm.get_host_cpu_features().flatten()
    own = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    if (limit := os.environ.get("OARLOCK_MAX_ISA", "").strip().lower()) not in ("", "avx2"):
        raise ValueError(f"OARLOCK_MAX_ISA must be avx2 or unset, not {limit!r}")
    return own._replace(features=re.sub(r"\+(avx512|avx10)", r"-\1", features)) if limit else own


@cache
def own_machine() -> Machine:
    token = _elsewhere.set(None)
    try:
        return Machine(threads(), target().vector_bytes, target().vector_registers, _cache_bytes())
    finally:
        _elsewhere.reset(token)


def threads() -> int:
    """`OARLOCK_NUM_THREADS`, or this process's share of the cores that it may use."""
    if chosen := os.environ.get("OARLOCK_NUM_THREADS", "").strip():
        if not (chosen.isdecimal() and 1 <= int(chosen) <= _MOST_THREADS):
            raise ValueError(
                f"OARLOCK_NUM_THREADS must be a whole number from 1 to {_MOST_THREADS}, "
                f"not {chosen!r}"
            )
        return int(chosen)
    ranks = started.local_tasks if (started := launch()) else 1
    cores, others = _cores(0), _cores_of_ranks(ranks)
    # Each core is divided among the ranks that may run on it: all, unless they are seen not to.
    users = (min(ranks, 1 + sum(core in x for x in others)) if others else ranks for core in cores)
    share = sum(Fraction(1, count) for count in users)
    return max(1, int(min(share, _quota() / ranks, _MOST_THREADS)))


def _cores(process: int) -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return set(os.sched_getaffinity(process))
    return set(range(os.cpu_count() or 1))


def _cores_of_ranks(ranks: int) -> list[set[int]]:
    """Where each of the node's other ranks may run, if they can be found.

    The launcher is the nearest ancestor with that many children. A script that stands between it
    and a rank has at least that rank's cores.
    """
    if ranks == 1:
        return []
    parents, own = _parents(), os.getpid()
    while (parent := parents.get(own, 0)) > 0:
        siblings = [x for x, theirs in parents.items() if theirs == parent and x != own]
        if len(siblings) >= ranks - 1:
            with contextlib.suppress(OSError):  # one has just ended
                return list(map(_cores, siblings))
            break
        own = parent
    return []


def _parents() -> dict[int, int]:
    """Each process's parent, where Linux lists them."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(path.name)] = int(
                (path / "stat").read_bytes().rpartition(b")")[2].split()[1]
            )
    return parents


def _quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """How many cores' worth of time the container may use."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError):
            limit, period = " ".join((root / name).read_text() for name in names).split()
            return math.inf if limit in ("max", "-1") else int(limit) / int(period)
    return math.inf


def _cache_bytes() -> int:
    with contextlib.suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    return _USUAL_CACHE_BYTES
