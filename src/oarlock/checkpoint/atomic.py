"""Replaces a file so that, whatever happens, it holds all of its old or all of its new bytes."""

import glob
import os
import stat
import time
from contextlib import suppress
from pathlib import Path

_ABANDONED_AFTER = 600  # seconds without a write


def replace(path: Path, content: bytes) -> None:
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is not a regular file")
    prefix = f".{path.name[:48]}."  # short enough for any file system, at 4 bytes a character
    _remove_abandoned(path.parent, prefix)
    partial = path.with_name(f"{prefix}{os.urandom(8).hex()}.partial")
    nameless = _open_nameless(path.parent)
    try:
        with open(partial, "xb") if nameless is None else open(nameless, "wb") as file:
            with suppress(OSError):  # there is no earlier file, or the file system has no modes
                os.chmod(nameless or partial, stat.S_IMODE(path.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # Python follows the link in /proc only if it is given some directory descriptor.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # not every system can flush a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _open_nameless(folder: Path) -> int | None:
    """A file that vanishes with this process unless it is linked, where the system has those."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Delete what killed writers left. A recent file may belong to one that is still at work."""
    for partial in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 16}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
                partial.unlink()
