"""Replaces a file so that, whatever happens, it holds all of its old or all of its new bytes."""

import errno
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ABANDONED_AFTER = 600  # seconds without a write
_PARTIAL = re.compile(r"\..*\.[0-9a-f]{16}\.partial", re.DOTALL)


def replace(path: Path, content: bytes) -> None:
    """Write a user's file: through links, with its owner and mode, and flushed to the disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file")
    if is_read_only(target):
        raise PermissionError(errno.EACCES, "the file is read-only", str(path))
    remove_abandoned(target.parent)
    try:
        with _draft(target, 0o666) as descriptor:
            # There may be no earlier file, no modes on this file system, or no right to give away.
            with suppress(OSError):
                os.fchown(descriptor, -1, target.stat().st_gid)
                os.fchown(descriptor, target.stat().st_uid, -1)
            with suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(target.stat().st_mode))
            _write(descriptor, content)
            os.fsync(descriptor)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    with suppress(OSError):  # not every system can flush a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def replace_cached(path: Path, content: bytes) -> None:
    """Write a private file that can be made again, and so is not worth a wait for the disk."""
    with _draft(path, 0o600) as descriptor:
        _write(descriptor, content)


def link(path: Path, target: Path) -> None:
    """Make `path` a relative symbolic link to `target`, with no moment at which it is missing."""
    partial = _partial(path)
    try:
        partial.symlink_to(
            os.path.relpath(target.parent.resolve() / target.name, path.parent.resolve())
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_read_only(path: Path) -> bool:
    """A rename or an unlink would not ask. The mode counts for root too, since someone chose it."""
    return path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def remove_abandoned(folder: Path) -> None:
    """Delete what killed writers left. A recent file may belong to one that is still at work."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            age = time.time() - partial.lstat().st_mtime
            if _PARTIAL.fullmatch(partial.name) and age > _ABANDONED_AFTER:
                partial.unlink()


@contextmanager
def _draft(path: Path, mode: int) -> Iterator[int]:
    """The descriptor of a new file, which becomes `path` if the block ends without an error."""
    partial = _partial(path)
    nameless = descriptor = _open_nameless(path.parent, mode)
    if descriptor is None:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        try:
            yield descriptor
            if nameless is not None:
                with suppress(FileExistsError):  # a new file needs no other name on its way
                    _name(nameless, path)
                    return
                _name(nameless, partial)
        finally:
            os.close(descriptor)  # a network file system may report a failed write only here
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _partial(path: Path) -> Path:
    # Short enough for any file system, at 4 bytes a character.
    return path.with_name(f".{path.name[:48]}.{os.urandom(8).hex()}.partial")


def _open_nameless(folder: Path, mode: int) -> int | None:
    """A file that vanishes with this process unless it is linked, where the system has those."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


def _name(nameless: int, path: Path) -> None:
    # Python follows the link in /proc only if it is given some directory descriptor.
    os.link(f"/proc/self/fd/{nameless}", path, src_dir_fd=nameless)


def _write(descriptor: int, content: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
