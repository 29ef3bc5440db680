"""Keeps on disk what passes make of a graph, so that a later process need not run them.

A key holds all that a pass can see: the graph, what its scope assumes, and the compiler's own
source. An entry lists the estimates that its passes asked for, and serves only where they are the
same, so a warm cache gives the very program that an empty one would.
"""

import hashlib
import marshal
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.disk import cache as disk
from oarlock.ir.packing import Packed, pack

_COMPILER = ("ir", "primitives", "kernels", "backends", "compiler", "extension")


@cache
def _compiler_version() -> bytes:
    root, digest = Path(__file__).parents[1], hashlib.sha256(np.__version__.encode())
    for package in _COMPILER:
        for path in sorted((root / package).rglob("*")):
            if path.suffix in (".py", ".ll"):
                digest.update(path.read_bytes())
    return digest.digest()


def built_once(kind: str, source: Packed, details: Any, build: Callable[[], bytes]) -> bytes:
    """What `build` makes of `source` and `details`, which are as for `pack`."""
    scope = source.scope
    facts = pack((scope.facts(), details), scope).data
    key = hashlib.sha256(_compiler_version() + facts + source.data).hexdigest()
    if (entry := disk.read(key, kind)) is not None:
        listed, payload = marshal.loads(entry)
        if all(scope.likely(x) == value for x, value in Packed(listed, [], scope).unpacked()):
            return payload  # type: ignore[no-any-return]
    scope.consulted.clear()
    payload = build()
    if pack((scope.facts(), details), scope).data == facts:  # or the passes assumed something new
        listed = pack(list(scope.consulted.items()), scope).data
        disk.write(key, marshal.dumps((listed, payload), 2), kind)
    return payload
