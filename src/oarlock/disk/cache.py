"""Machine code on disk, by the hash of what it was built from.

An entry is its payload behind the payload's SHA-256, so a damaged one is recognized and rebuilt.
Entries appear whole, so processes can share the folder without a lock. A folder that cannot be
written only costs the time to build again.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from oarlock.disk import atomic

LIMIT_BYTES = 512 << 20
_PRUNE_EVERY = 256  # writes, on average, between looks at the folder's size
_DIGEST_BYTES = 32

_sweep = functools.cache(atomic.remove_abandoned)  # once a process, since it lists the folder


def folder() -> Path:
    if chosen := os.environ.get("OARLOCK_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("oarlock")


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry for the hexadecimal hash `key`, from `build` if there is no sound one."""
    path = folder() / f"{key}.kernel"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == _digest(key, entry[_DIGEST_BYTES:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return entry[_DIGEST_BYTES:]
    payload = build()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        _sweep(path.parent)
        atomic.replace_cached(path, _digest(key, payload) + payload)
        if int(key, 16) % _PRUNE_EVERY == 0:
            prune(LIMIT_BYTES)
    return payload


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def prune(limit: int) -> None:
    """Delete the entries that were used longest ago, until the rest take `limit` bytes."""
    entries = []
    for path in folder().glob("*.kernel"):
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
