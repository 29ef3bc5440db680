"""A training run's checkpoints and learning curve, in a folder that may hold an earlier run's."""

import filecmp
import os
from pathlib import Path
from typing import Any

from deepmd.dpmodel.train import CheckpointStore, LearningCurveWriter, resolve_keep_ckpt_count

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.integrations.deepmd import files
from oarlock.integrations.deepmd.options import Options

_KEPT = 5  # DeePMD-kit's default for max_ckpt_keep


class Outputs:
    """The files that the input's `training` section names, for a run of `total` steps."""

    def __init__(self, training: Options, total: int) -> None:
        self._store = CheckpointStore(
            training["save_ckpt"], save_dir=training["save_dir"] or None, suffix=files.SUFFIX
        )
        self._link, self._pointer = Path(training["save_ckpt"] + files.SUFFIX), Path(files.POINTER)
        self._curve = Path(training["disp_file"])
        if self._curve.is_symlink() and self._curve.is_file():
            self._curve = self._curve.resolve()
        self._displays, self._has_header = training["disp_training"], False
        ratio = resolve_keep_ckpt_count(training["ckpt_keep_ratio"], total, training["save_freq"])
        self._asked_to_keep: int | None = ratio or training["max_ckpt_keep"]
        self._expiring: list[Path] = []  # the checkpoints that this run may delete, oldest first
        self._archive = Archive()
        # DeePMD-kit's name for the checkpoints of the weights' moving average.
        prefix = Path(training["save_ckpt"])
        prefix = prefix.with_name(f"{prefix.stem}_ema{prefix.suffix}")
        self._averages = CheckpointStore(
            prefix, save_dir=self._store.directory, suffix=files.SUFFIX
        )
        self._average_link = Path(f"{prefix}{files.SUFFIX}")
        self._averages_to_keep: int | None = training["ema_ckpt_keep"]
        self._expiring_averages: list[Path] = []

    def checkpoint(self, step: int) -> Path:
        return Path(self._store.path_for(step))

    def begin(self, step: int, restart: Path | None) -> None:
        """Move aside all that does not lead up to `step`, which is that of the file `restart`."""
        self._store.prepare()
        numbered, start = _numbered(self._store), self.checkpoint(step)
        is_resumed = (
            restart is not None and start in numbered and filecmp.cmp(restart, start, False)
        )
        kept = numbered[: numbered.index(start) + 1] if is_resumed else []
        if kept == numbered and self._asked_to_keep is not None:
            self._expiring = list(kept)
        others = numbered[len(kept) :]

        curve = self._written() if self._displays or others else b""
        is_continued = is_resumed or (restart is not None and not numbered)
        rows = _rows_until(step, curve) if is_continued else b""
        if others and is_resumed:
            self._publish(start)  # first, so that a kill leaves no link to a file that has moved
        averages = _numbered(self._averages)
        later = [x for x in averages if not is_resumed or self._averages.step_of(x) > step]
        if self._expiring:
            self._expiring_averages = [x for x in averages if x not in later]
        moved = self._archive.take([*others, *later, *[self._curve] * (rows != curve)])
        if self._average_link.is_symlink() and not self._average_link.exists():
            self._average_link.unlink()
        if rows and rows != curve:
            atomic.replace(self._curve, rows)
        if others:
            newest = moved[others[-1]]  # so that `freeze -c` takes that folder as it took this one
            if not (pointer := newest.with_name(files.POINTER)).exists():
                atomic.replace(pointer, os.fsencode(newest.name))
            if self._link.is_symlink() and not self._link.exists():
                self._link.unlink()
            if self._is_pointing_here() and not is_resumed:
                self._pointer.unlink()
        if self._displays:
            self._curve.open("a").close()  # so that a bad path is found before any work is done

    def save(self, step: int, content: files.ModelFile) -> None:
        self._archive.take([path := self.checkpoint(step)])  # another run may be at work here
        content.write(path)
        self._publish(path)
        _expire(self._expiring, path, self._asked_to_keep)

    def save_average(self, step: int, content: files.ModelFile) -> None:
        link, path = self._average_link, Path(self._averages.path_for(step))
        self._archive.take([path, *[link] * (not link.is_symlink())])
        content.write(path)
        atomic.link(link, path)
        own = self._averages_to_keep
        _expire(self._expiring_averages, path, self._asked_to_keep if own is None else own)

    def note(self, path: Path, text: str) -> None:
        """Write a record of the run, unless it is there already."""
        if not (path.is_file() and path.read_bytes() == text.encode()):
            self._archive.take([path])
            atomic.replace(path, text.encode())

    def record(self, step: int, rate: float, training: Any, validation: Any) -> None:
        """Add a row of errors by their columns' names, and first by task if there are several."""
        writer = LearningCurveWriter()
        results = {"train_results": training, "valid_results": validation}
        text = writer.format_row(step=step, learning_rate=rate, **results)
        if not self._has_header:
            header = writer.format_header(**results)
            curve = self._written()
            if curve.partition(b"\n")[0].split() != header.encode().partition(b"\n")[0].split():
                self._archive.take([self._curve] if curve else [])  # it has other columns
                text = header + text
            self._has_header = True
        with self._curve.open("a") as file:
            file.write(text)

    def _written(self) -> bytes:
        return self._curve.read_bytes() if self._curve.is_file() else b""

    def _publish(self, path: Path) -> None:
        """Point the link and the file `checkpoint` at `path`, unless they hold something else."""
        self._archive.take([] if self._link.is_symlink() else [self._link])
        self._archive.take([] if self._is_pointing_here() else [self._pointer])
        atomic.link(self._link, path)
        atomic.replace(self._pointer, os.fsencode(path))

    def _is_pointing_here(self) -> bool:
        if not self._pointer.is_file() or atomic.is_read_only(self._pointer):
            return False
        return bool(self._store.holds(Path(os.fsdecode(self._pointer.read_bytes().strip()))))


def _numbered(store: Any) -> list[Path]:
    return sorted(
        (x for x in store.directory.iterdir() if store.step_of(x) is not None), key=store.step_of
    )


def _expire(paths: list[Path], newest: Path, asked: int | None) -> None:
    paths.append(newest)
    while 0 < (_KEPT if asked is None else asked) < len(paths):
        oldest = paths.pop(0)
        if not (oldest.is_symlink() or atomic.is_read_only(oldest)):
            oldest.unlink(missing_ok=True)


def _rows_until(step: int, curve: bytes) -> bytes:
    """The start of a learning curve, without later steps and a line that was cut short."""
    kept = []
    for line in curve.splitlines(keepends=True):
        first = b"".join(line.split()[:1])
        if not line.endswith(b"\n") or (first.isdigit() and int(first) > step):
            break
        kept.append(line)
    return b"".join(kept)
