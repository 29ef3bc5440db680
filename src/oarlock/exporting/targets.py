"""The processors that a library can be for.

Each is a level of its architecture, and not one model, so a library that is exported on a cluster's
login node runs on any node of the same level, and can tell exactly when it is on another.
"""

import platform
import sys
from typing import NamedTuple

from oarlock.backends.cpu import host
from oarlock.kernels.cpu.machine import Machine

_USUAL_CACHE_BYTES = 512 << 10

# For each feature of LLVM's, the CPUID word that reports it (see `Processor`), and its bit.
_V2 = {"sse3": (0, 0), "ssse3": (0, 9), "cx16": (0, 13), "sse4.1": (0, 19), "sse4.2": (0, 20)}
_V2 |= {"popcnt": (0, 23), "sahf": (2, 0)}
_V3 = _V2 | {"fma": (0, 12), "movbe": (0, 22), "avx": (0, 28), "f16c": (0, 29), "bmi": (1, 3)}
_V3 |= {"avx2": (1, 5), "bmi2": (1, 8), "lzcnt": (2, 5)}
_V4 = _V3 | {"avx512f": (1, 16), "avx512dq": (1, 17), "avx512cd": (1, 28), "avx512bw": (1, 30)}
_V4 |= {"avx512vl": (1, 31)}


class Processor(NamedTuple):
    name: str
    architecture: str  # as `uname -m` has it
    cpu: str  # as LLVM has it
    features: dict[str, tuple[int, int]]
    saved: int = 0  # the bits of XCR0 for its registers

    @property
    def target(self) -> host.Target:
        features = ",".join(f"+{name}" for name in self.features or ["neon"])
        return host.Target(f"{self.architecture}-unknown-linux-gnu", self.cpu, features)

    @property
    def is_foreign(self) -> bool:
        return self.architecture != platform.machine()

    @property
    def cpuid(self) -> list[int]:
        """ECX of leaf 1, EBX of leaf 7 and ECX of the first extended leaf."""
        return [sum(1 << bit for at, bit in self.features.values() if at == i) for i in range(3)]

    def machine(self, threads: int) -> Machine:
        is_like_ours = not self.is_foreign and self == processor("host")
        cache = host.machine().cache_bytes if is_like_ours else _USUAL_CACHE_BYTES
        return Machine(threads, self.target.vector_bytes, self.target.vector_registers, cache)


PROCESSORS = {
    x.name: x
    for x in (
        Processor("avx512", "x86_64", "x86-64-v4", _V4, 0xE6),
        Processor("avx2", "x86_64", "x86-64-v3", _V3, 0x06),
        Processor("sse4", "x86_64", "x86-64-v2", _V2),
        Processor("aarch64", "aarch64", "generic", {}),
    )
}


def processor(name: str) -> Processor:
    if sys.platform != "linux":
        raise OSError("export: libraries are exported on Linux, and for it")
    if name == "host":
        for x in PROCESSORS.values():
            if not x.is_foreign and all(map(host.target().has, x.features)):
                return x
        raise ValueError(f"export: this processor is none of {', '.join(PROCESSORS)}; name one")
    if name not in PROCESSORS:
        raise ValueError(
            f"export: the target is one of host, {', '.join(PROCESSORS)}, not {name!r}"
        )
    return PROCESSORS[name]
