"""What this computer offers: its instruction set, its caches and the threads that are ours."""

import contextlib
import math
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from oarlock.kernels.machine import Machine

_USUAL_CACHE_BYTES = 512 << 10
_LOCAL_RANKS = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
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


@cache
def target() -> Target:
    import llvmlite.binding as llvm  # late: a slow import

    features = ""
    with contextlib.suppress(RuntimeError):  # where LLVM can't list them, the name implies them
        features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def machine() -> Machine:
    return Machine(threads(), target().vector_bytes, target().vector_registers, _cache_bytes())


def threads() -> int:
    """`OARLOCK_NUM_THREADS`, or this process's share of the cores that it may use."""
    if chosen := os.environ.get("OARLOCK_NUM_THREADS", "").strip():
        if not (chosen.isdecimal() and 1 <= int(chosen) <= _MOST_THREADS):
            raise ValueError(
                f"OARLOCK_NUM_THREADS must be a whole number from 1 to {_MOST_THREADS}, "
                f"not {chosen!r}"
            )
        return int(chosen)
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    ranks = max(int(os.environ.get(name) or 1) for name in _LOCAL_RANKS)
    return max(1, int(min(allowed, min(cores, _quota()) / ranks)))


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
