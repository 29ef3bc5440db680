"""A run: the lines that are still to do, each through a worker and into the journal."""

import itertools
import time
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from oarlock.disk import atomic
from oarlock.disk.archive import Archive
from oarlock.verify import lists, shrinking, workers
from oarlock.verify.fingerprints import Fingerprints
from oarlock.verify.lines import Line
from oarlock.verify.parser import parse
from oarlock.verify.results import FAULTS, REPORT, SUMMARY, Journal, Row
from oarlock.verify.settings import Settings
from oarlock.verify.values import seed_of


@dataclass
class Run:
    folder: Path
    settings: Settings
    jobs: int = 1
    timeout: float = 60
    memory: int | None = None
    shrink: bool = True
    gpus: Sequence[str] = ()
    """Those that the workers take in turn."""
    retest: bool = False
    """Whether lines run again even if nothing has changed."""
    archive: Archive = field(default_factory=Archive)
    earlier: list[Row] | None = field(default=None, init=False)
    """The rows that the folder had, if this run replaces some."""
    fingerprints: Fingerprints = field(init=False)

    def is_outdated(self, row: Row) -> bool:
        return row.fingerprint != self.fingerprints.of(row.case)

    def rows(self, lines: Sequence[Line]) -> Generator[Row, None, None]:
        """A row for each line: first those of an earlier run into the folder that still hold."""
        journal = Journal(self.folder, self.settings, self.archive, self.retest)
        memory = self.memory or workers.default_memory(self.jobs)
        with workers.Pool(self.settings, self.jobs, self.gpus, memory, self.timeout) as pool:
            # A run that cannot start leaves the folder as it was.
            self.fingerprints = Fingerprints(self.settings, pool.check())
            kept, left = self._resumed(journal, lines)
            jobs = [self._job(line, self.fingerprints.of(line.text)) for line in left]
            yield from kept
            for row in pool.completed(jobs):
                journal.append(row)
                yield row
            journal.owe(())

    def _resumed(self, journal: Journal, lines: Sequence[Line]) -> tuple[list[Row], list[Line]]:
        """The rows that still hold and the lines that have none. Outdated rows move aside."""
        missing, replaced, kept = Counter(line.text for line in lines), set(), []
        for place, row in enumerate(journal.rows):
            if row.case in missing and (self.retest or self.is_outdated(row)):
                replaced.add(place)
            elif missing[row.case]:
                missing[row.case] -= 1
                kept.append(row)
        left = []
        for line in reversed(lines):
            if missing[line.text]:
                missing[line.text] -= 1
                left.append(line)
        if replaced:
            self.earlier = list(journal.rows)
        repeated = [journal.rows[place].case for place in sorted(replaced)]
        journal.owe([line.text for line in lines] if self.retest else repeated)
        pages = (self.folder / name for name in (REPORT, SUMMARY))
        journal.begin(replaced, [*pages, *lists.paths(self.folder)])
        return kept, left[::-1]

    def _job(self, line: Line, fingerprint: str) -> workers.Job[Row]:
        start = time.monotonic()
        finding = yield line.text
        seconds = round(time.monotonic() - start, 3)
        place: dict[str, Any] = {"file": line.file, "line": line.number, "seconds": seconds}
        row = Row(line.text, api=line.api, fingerprint=fingerprint, **asdict(finding), **place)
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
