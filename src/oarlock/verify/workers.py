"""Processes that judge lines, so that a crash, a hang or a blow-up costs one case."""

import importlib
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing import connection
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from oarlock.verify import loading
from oarlock.verify.fingerprints import Loaded, library_files, module_files
from oarlock.verify.frameworks import framework
from oarlock.verify.judge import judge
from oarlock.verify.results import CUDA_ERROR, STRAY_CRASH, Finding
from oarlock.verify.settings import Refusal, Settings

Result = TypeVar("Result")
Job = Generator[str, Finding, Result]
"""Yields lines, is sent the finding on each, and returns its result."""

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CORRUPTION = re.compile(r"(malloc|free)\(\): |corrupted|double free")  # glibc's last words
_ENVIRONMENT = {
    "OARLOCK_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONWARNINGS": "ignore::UserWarning",
    "NVIDIA_TF32_OVERRIDE": "0",  # or float32 products keep 10 bits
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a worker may have no children
}


def default_memory(jobs: int) -> int:
    """The bytes that each of `jobs` workers may use, beyond what its libraries take."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(_CGROUP_LIMIT.read_text()) - (1 << 30))
    return int(max(free * 0.8 / jobs, 1 << 27))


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


def _load(settings: Settings) -> Loaded:
    at_first = module_files()
    loading.import_all(settings.imports)
    imported = module_files() - at_first
    loading.load()
    before_rules = module_files()
    loading.load(map(Path, settings.rules))
    by_rules = module_files() - before_rules
    with suppress(ImportError):  # which `framework` explains
        importlib.import_module(settings.target)
    # What a device loads as it starts depends on its caches, so it is left out.
    loaded = Loaded((*imported, *library_files()), tuple(by_rules))
    framework(settings.target, settings)
    if not settings.target_only:
        framework("reference", settings)
    return loaded


def _serve(pipe: Any, stage: Any, log: str, settings: Settings, memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    warnings.simplefilter("ignore")
    try:
        loaded = _load(settings)
    except Refusal as refusal:
        pipe.send(refusal)
        return
    memory = _limit_memory(memory)
    full = _used() + memory // 2  # what one case leaves in pools and caches, the next one lacks
    pipe.send(loaded)
    with suppress(EOFError):
        while True:
            line, is_alone = pipe.recv()
            os.ftruncate(output, 0)
            given = replace(settings, target="reference") if is_alone else settings
            finding = judge(line, given, memory, lambda s: setattr(stage, "value", s.encode()))
            pipe.send((finding, _used() > full))


def _preloaded(settings: Settings) -> list[str]:
    """The slow imports, which the process that workers are forked from does once for all."""
    lazily_imported = "torch.fx.experimental.symbolic_shapes"
    reference = [] if settings.target_only else ["torch", lazily_imported]
    return [__name__, "oarlock.cli", *reference, settings.target]


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Libraries read these as they are imported, so a process must have them from its start."""
    added = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(added | variables)
    try:
        yield
    finally:
        for name in added | variables:
            del os.environ[name]
        os.environ.update(earlier)


class _Worker:
    def __init__(self, settings: Settings, gpu: str | None, memory: int, timeout: float) -> None:
        self.settings, self.memory, self.timeout = settings, memory, timeout
        # A framework may start a GPU's driver as it is imported, and that does not survive a fork.
        is_forked = {settings.device, settings.reference_device} <= {"cpu", "webgpu"}
        self.context: Any = multiprocessing.get_context("forkserver" if is_forked else "spawn")
        if is_forked:
            self.context.set_forkserver_preload(_preloaded(settings))
        # nvidia-smi numbers the GPUs in the order of the bus.
        self.variables = {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}
        if gpu and "CUDA_VISIBLE_DEVICES" not in os.environ:
            self.variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        self.process: Any = None
        self.stage: Any = self.context.RawArray("c", 128)
        self.log = tempfile.NamedTemporaryFile(prefix="oarlock-verify-")  # noqa: SIM115

    def start(self) -> Loaded:
        self.pipe, theirs = self.context.Pipe()
        arguments = theirs, self.stage, self.log.name, self.settings, self.memory
        self.process = self.context.Process(target=_serve, args=arguments, daemon=True)
        with _environment(self.variables):
            self.process.start()
        theirs.close()
        self.served = 0
        try:
            answer: Loaded | Refusal = self.pipe.recv()
        except EOFError:
            answer = Refusal(f"a worker could not start: {self._last_words()}")
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def _last_words(self) -> str:
        return " ".join(Path(self.log.name).read_bytes()[-400:].decode(errors="replace").split())

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None

    def send(self, line: str, note: str = "", death: str = "") -> None:
        """Given how a process died in the reference, run the reference without the target."""
        if self.process is None:
            self.start()
        self.line, self.note, self.deadline = line, note, time.monotonic() + self.timeout
        self.death = death
        with suppress(OSError):  # it has died, which `finding` will see
            self.pipe.send((line, bool(death)))

    def finding(self) -> Finding | None:
        """The finding on the line that was sent, if there is one by now."""
        if not self.pipe.poll():
            if time.monotonic() < self.deadline:
                return None
            if _CORRUPTION.search(self._last_words()):  # a crash handler that calls malloc hangs
                return self._death()
            self.stop()
            return Finding("timeout", f"over {self.timeout:g} s, in {self.stage.value.decode()}")
        try:
            answer: tuple[Finding, bool] = self.pipe.recv()
        except (EOFError, OSError):
            return self._death()
        self.served += 1
        finding, is_full = answer
        is_spoilt = re.search(f"{CUDA_ERROR}|MemoryError", finding.detail)  # CUDA's errors stick
        if is_full or is_spoilt:
            self.stop()
        if self.death:
            return Finding("crash", f"{self.death} The reference survives without the target")
        return replace(finding, detail=f"{finding.detail}{self.note}".strip())

    def _death(self) -> Finding | None:
        self.process.join(1)
        code, stage = self.process.exitcode or 0, self.stage.value.decode()
        cause = f"{signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        cause = "a hang" if self.process.is_alive() else cause
        detail = f"{cause}, in {stage}. {self._last_words()}".strip()
        self.stop()
        lacks_memory = code == -signal.SIGKILL or "bad_alloc" in detail
        if self.death:
            return Finding("reference_error", self.death)
        if self.served:  # an earlier case may have damaged the heap, so this one gets a new process
            event = "a process that had run other cases ran out of memory here"
            self.send(self.line, f" ({event if lacks_memory else STRAY_CRASH}: {detail})")
            return None
        if lacks_memory:
            return Finding("out_of_memory", detail)
        # The target runs first, and the heap that it has damaged may fail in the reference.
        if stage.startswith("the reference") and not _CORRUPTION.search(detail):
            self.send(self.line, death=detail)
            return None
        return Finding("crash", detail)


class Pool:
    """`count` workers, each started when it is first needed. They take the `gpus` in turn."""

    def __init__(
        self, settings: Settings, count: int, gpus: Sequence[str], memory: int, timeout: float
    ) -> None:
        places = [gpus[n % len(gpus)] if gpus else None for n in range(count)]
        self.workers = [_Worker(settings, gpu, memory, timeout) for gpu in places]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for worker in self.workers:
            worker.stop()
            worker.log.close()

    def check(self) -> Loaded:
        """Start a worker, which refuses settings that this machine cannot honour."""
        return self.workers[0].start()

    def completed(self, jobs: Iterable[Job[Result]]) -> Iterator[Result]:
        """Run `jobs`, and give each one's result when it ends."""
        waiting = iter(jobs)
        busy: dict[_Worker, Job[Result]] = {}
        while True:
            for worker in self.workers:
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
