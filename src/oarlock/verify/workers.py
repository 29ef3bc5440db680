"""Processes that judge lines, so that a crash, a hang or a blow-up costs one case."""

import multiprocessing
import os
import resource
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from multiprocessing import connection, forkserver
from pathlib import Path
from typing import Any, TypeVar

import psutil

from oarlock.verify import loading
from oarlock.verify.frameworks import framework
from oarlock.verify.judge import judge
from oarlock.verify.results import Finding
from oarlock.verify.settings import Refusal, Settings

Result = TypeVar("Result")
Job = Generator[str, Finding, Result]
"""Yields lines, is sent the finding on each, and returns its result."""

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_MOST_MEMORY = 4 << 30
_ENVIRONMENT = {
    "OARLOCK_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONWARNINGS": "ignore::UserWarning",
}
_context = multiprocessing.get_context("forkserver")


def default_memory(jobs: int) -> int:
    """The bytes that each of `jobs` workers may use, beyond what its libraries take."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(_CGROUP_LIMIT.read_text()) - (1 << 30))
    return int(min(max(free * 0.8 / jobs, 1 << 27), _MOST_MEMORY))


def _used() -> int:
    usage = psutil.Process().memory_info()
    return int(getattr(usage, "data", usage.vms))


def _limit_memory(memory: int) -> int:
    """Make allocations beyond `memory` more bytes fail. Gives less if a limit is already lower."""
    mapped, data = psutil.Process().memory_info().vms, _used()
    for kind, used in ((resource.RLIMIT_AS, mapped), (resource.RLIMIT_DATA, data)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            memory = max(min(memory, limit - used), 0)
    with suppress(ValueError):  # macOS has no such limit
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (data + memory, hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return memory


def _end_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


def _serve(pipe: Any, stage: Any, log: str, settings: Settings, memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    warnings.simplefilter("ignore")
    try:
        loading.load(map(Path, settings.rules))
        framework(settings.target, settings)
        if not settings.target_only:
            framework("torch", settings)
    except Refusal as refusal:
        pipe.send(refusal)
        return
    memory = _limit_memory(memory)
    full = _used() + memory // 2  # what one case leaves in pools and caches, the next one lacks
    pipe.send(None)
    with suppress(EOFError):
        while True:
            line = pipe.recv()
            os.ftruncate(output, 0)
            finding = judge(line, settings, memory, lambda s: setattr(stage, "value", s.encode()))
            pipe.send((finding, _used() > full))


class _Worker:
    def __init__(self, settings: Settings, memory: int, timeout: float) -> None:
        self.settings, self.memory, self.timeout = settings, memory, timeout
        self.process: Any = None
        self.stage: Any = _context.RawArray("c", 128)
        self.log = tempfile.NamedTemporaryFile(prefix="oarlock-verify-")  # noqa: SIM115

    def _start(self) -> None:
        self.pipe, theirs = _context.Pipe()
        arguments = theirs, self.stage, self.log.name, self.settings, self.memory
        self.process = _context.Process(target=_serve, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        self.served = 0
        try:
            refusal = self.pipe.recv()
        except EOFError:
            refusal = Refusal(f"a worker could not start: {self._last_words()}")
        if refusal:
            raise refusal

    def _last_words(self) -> str:
        return " ".join(Path(self.log.name).read_bytes()[-400:].decode(errors="replace").split())

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None

    def send(self, line: str, note: str = "") -> None:
        if self.process is None:
            self._start()
        self.line, self.note, self.deadline = line, note, time.monotonic() + self.timeout
        with suppress(OSError):  # it has died, which `finding` will see
            self.pipe.send(line)

    def finding(self) -> Finding | None:
        """The finding on the line that was sent, if there is one by now."""
        if not self.pipe.poll():
            if time.monotonic() < self.deadline:
                return None
            self.stop()
            return Finding("timeout", f"over {self.timeout:g} s, in {self.stage.value.decode()}")
        try:
            answer: tuple[Finding, bool] = self.pipe.recv()
        except (EOFError, OSError):
            return self._death()
        self.served += 1
        finding, is_full = answer
        if is_full or finding.verdict == "out_of_memory":
            self.stop()
        return replace(finding, detail=f"{finding.detail}{self.note}".strip())

    def _death(self) -> Finding | None:
        self.process.join(1)
        code, stage = self.process.exitcode or 0, self.stage.value.decode()
        cause = f"{signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        detail = f"{cause}, in {stage}. {self._last_words()}".strip()
        self.stop()
        if self.served:  # an earlier case may have damaged the heap, so this one gets a new process
            self.send(self.line, f" (a process that had run other cases died here: {detail})")
            return None
        if code == -signal.SIGKILL or "bad_alloc" in detail:
            return Finding("out_of_memory", detail)
        return Finding("reference_error" if stage.startswith("the reference") else "crash", detail)


def _start_server(settings: Settings) -> None:
    """Start the process that workers are forked from. It does the slow imports once for all."""
    lazily_imported = "torch.fx.experimental.symbolic_shapes"
    reference = [] if settings.target_only else ["torch", lazily_imported]
    _context.set_forkserver_preload([__name__, "oarlock.cli", *reference, settings.target])
    added = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        forkserver.ensure_running()
    finally:
        for name in added:
            del os.environ[name]


def completed(
    jobs: Iterable[Job[Result]], settings: Settings, count: int, memory: int, timeout: float
) -> Iterator[Result]:
    """Run `jobs` on `count` workers, and give each one's result when it ends."""
    _start_server(settings)
    workers = [_Worker(settings, memory, timeout) for _ in range(count)]
    waiting = iter(jobs)
    busy: dict[_Worker, Job[Result]] = {}
    try:
        while True:
            for worker in workers:
                if worker not in busy and (job := next(waiting, None)):
                    busy[worker] = job
                    worker.send(next(job))
            if not busy:
                return
            patience = min(worker.deadline for worker in busy) - time.monotonic()
            connection.wait([worker.pipe for worker in busy], min(max(patience, 0), 60))
            for worker in list(busy):
                if finding := worker.finding():
                    try:
                        worker.send(busy[worker].send(finding))
                    except StopIteration as end:
                        del busy[worker]
                        yield end.value
    finally:
        for worker in workers:
            worker.stop()
            worker.log.close()
