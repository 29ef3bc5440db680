"""Moves an earlier run's files out of a new run's way."""

import itertools
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from oarlock.disk import atomic

log = logging.getLogger(__name__)


class Archive:
    """One run's folders `earlier-1`, `earlier-2` or so on, each made when it is first needed.

    A file moves to such a folder beside it, and so is never copied to another file system.
    """

    def __init__(self) -> None:
        self._folders: dict[Path, Path] = {}

    def take(self, paths: Iterable[Path]) -> dict[Path, Path]:
        """Move those of `paths` that exist, and log where. Returns each one's new path."""
        moved = {path: self._move(path) for path in paths if os.path.lexists(path)}
        for folder in dict.fromkeys(path.parent for path in moved.values()):
            names = ", ".join(path.name for path in moved.values() if path.parent == folder)
            log.warning("moved the earlier %s to %s", names, folder)
        return moved

    def _move(self, path: Path) -> Path:
        parent = path.parent.resolve()
        if parent not in self._folders or os.path.lexists(self._folders[parent] / path.name):
            self._folders[parent] = _new_folder(path.parent)
        moved = self._folders[parent] / path.name
        if path.is_symlink():  # a relative one would point elsewhere from its new place
            atomic.link(moved, Path(os.path.realpath(path)))
            path.unlink()
        else:
            path.rename(moved)
        return moved


def _new_folder(parent: Path) -> Path:
    """Its number is above all others', so that the numbers tell the order."""
    taken = [path.name.removeprefix("earlier-") for path in parent.glob("earlier-*")]
    numbers = itertools.count(max(map(int, filter(str.isdecimal, taken)), default=0) + 1)
    while True:
        with suppress(FileExistsError):  # another process was quicker
            (folder := parent / f"earlier-{next(numbers)}").mkdir()
            return folder
