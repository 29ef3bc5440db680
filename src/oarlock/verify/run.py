"""A run: the lines that are still to do, each through a worker and into the journal."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.verify import shrinking, workers
from oarlock.verify.lines import Line
from oarlock.verify.parser import parse
from oarlock.verify.results import FAULTS, Journal, Row
from oarlock.verify.settings import Settings
from oarlock.verify.values import seed_of


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    jobs: int = 1
    timeout: float = 60
    memory: int | None = None
    shrink: bool = True
    archive: Archive = field(default_factory=Archive)

    def rows(self, lines: Sequence[Line]) -> Iterator[Row]:
        """A row for each line: first those that an earlier run into the folder has left."""
        journal = Journal(self.folder, self.settings, self.archive)
        missing = Counter(line.text for line in lines)
        for row in journal.rows:
            if missing[row.case]:
                missing[row.case] -= 1
                yield row
        left = []
        for line in reversed(lines):
            if missing[line.text]:
                missing[line.text] -= 1
                left.append(line)
        memory = self.memory or workers.default_memory(self.jobs)
        jobs = map(self._job, reversed(left))
        for row in workers.completed(jobs, self.settings, self.jobs, memory, self.timeout):
            journal.append(row)
            yield row

    def _job(self, line: Line) -> workers.Job[Row]:
        start = time.monotonic()
        finding = yield line.text
        seconds = round(time.monotonic() - start, 3)
        place: dict[str, Any] = {"file": line.file, "line": line.number, "seconds": seconds}
        row = Row(line.text, api=line.api, **asdict(finding), **place)
        if finding.verdict not in FAULTS or not self.shrink:
            return row
        case, finding = yield from shrinking.shrunk(parse(line.text), finding, self.timeout)
        text = shrinking.script(str(case), finding, self.settings)
        script = self._kept(f"{case.api}-{seed_of(str(case)):016x}", text)
        return replace(row, shrunk=str(case), script=script.as_posix())

    def _kept(self, name: str, text: str) -> Path:
        """Where in the folder the script is. One that differs may have been edited, and stays."""
        content = text.encode(errors="backslashreplace")
        (self.folder / "faults").mkdir(exist_ok=True)
        script, numbers = Path("faults", f"{name}.py"), itertools.count(2)
        while (path := self.folder / script).exists() and path.read_bytes() != content:
            script = script.with_stem(f"{name}-{next(numbers)}")
        if not path.exists():
            atomic.replace(path, content)
        return script
