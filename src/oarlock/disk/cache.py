"""What the compiler has built, on disk, by the hash of what it was built from.

An entry is its payload behind the payload's SHA-256, so a damaged one is recognized and rebuilt.
Entries appear whole, so processes can share the folder without a lock. A folder that cannot be
written only costs the time to build again.
"""

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from oarlock.disk import atomic

LIMIT_BYTES = 512 << 20
_LOOKS_PER_LIMIT = 256  # at the folder's size, on average, while as much as the limit is written
_LARGEST_SHARE = 8  # an entry that would take more of the limit is not kept
_KINDS = (".kernel", ".image", ".schedule")
_DIGEST_BYTES = 32
_KEY = re.compile("[0-9a-f]+")

_sweep = functools.cache(atomic.remove_abandoned)  # once a process, since it lists the folder


def folder() -> Path:
    if chosen := os.environ.get("OARLOCK_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("oarlock")


def read(key: str, kind: str = ".kernel") -> bytes | None:
    """The entry for the hexadecimal hash `key`, if there is a sound one."""
    path = folder() / f"{key}{kind}"
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == _digest(key, payload := entry[_DIGEST_BYTES:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return payload
    return None


def write(key: str, payload: bytes, kind: str = ".kernel") -> None:
    if len(payload) > LIMIT_BYTES // _LARGEST_SHARE:
        return
    path = folder() / f"{key}{kind}"
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        _sweep(path.parent)
        digest = _digest(key, payload)
        atomic.replace_cached(path, digest + payload)
        if int.from_bytes(digest) % (LIMIT_BYTES // _LOOKS_PER_LIMIT) < len(payload):
            prune(LIMIT_BYTES)


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """A kernel's entry, from `build` if there is no sound one."""
    if (payload := read(key)) is None:
        write(key, payload := build())
    return payload


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def prune(limit: int) -> None:
    """Delete the entries that were used longest ago, until the rest take `limit` bytes."""
    entries = []
    for path in (x for kind in _KINDS for x in folder().glob(f"*{kind}") if _KEY.fullmatch(x.stem)):
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > limit:
            path.unlink(missing_ok=True)
