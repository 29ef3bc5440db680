"""Turns LLVM IR into object files, on all cores, and links those into this process."""

import contextlib
import ctypes
import hashlib
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from oarlock import progress
from oarlock.backends.cpu import host
from oarlock.disk import cache as disk

_LINKS_PER_LINKER = 256

_loaded: "weakref.WeakValueDictionary[Any, Library]" = weakref.WeakValueDictionary()
_dropped: list[Any] = []  # libraries that wait for the lock, to be unloaded
_links = itertools.count()  # a link that fails, as for want of memory, uses up its name
_lock = threading.RLock()  # around every use of LLVM, so that a fork never splits one
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def identity() -> str:
    """All that an object file depends on, besides its IR."""
    return _identity(host.target())


@cache
def _identity(target: host.Target) -> str:
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {target}"


def digest(text: str) -> str:
    return hashlib.sha256(f"{identity()} {text}".encode()).hexdigest()


def _new_target_machine(target: host.Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if target.triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


target_machine = cache(_new_target_machine)
_idle_machines: dict[host.Target, list[Any]] = {}  # each serves one thread at a time


def parsed(text: str, target: host.Target) -> Any:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(target_machine(target).target_data)
    module.verify()
    return module


@lru_cache(1)
def _linker(generation: int) -> Any:
    """A linker keeps a record of every library it ever made, and lives until the last is freed."""
    target_machine(host.target())
    # JITLink keeps code near its constants, as the small code model needs.
    return llvm.create_lljit_compiler(use_jit_link=True)


class Library:
    """A module's machine code, which is unmapped when this is collected."""

    def __init__(self, tracker: Any, names: Sequence[str]) -> None:
        self.addresses: list[int] = [tracker[name] for name in names]
        self._tracker = tracker
        self._finalizer = weakref.finalize(self, _drop, tracker)
        self._finalizer.atexit = False

    def pin(self) -> None:
        """Keep the code until the process ends."""
        self._finalizer.detach()
        self._tracker.detach()


def _drop(tracker: Any) -> None:
    _dropped.append(tracker)
    _unload_dropped()


def _unload_dropped() -> None:
    # The collector can run in a thread that holds any other lock, so this must never wait.
    while _dropped and _lock.acquire(blocking=False):
        try:
            while _dropped:
                _dropped.pop().close()
        finally:
            _lock.release()


def _emitted(module: Any, target: host.Target) -> bytes:
    """llvmlite holds one lock around every call. LLVM needs none between contexts of their own."""
    idle = _idle_machines.setdefault(target, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_target_machine(target)
    library: Any = ffi.lib
    with ffi.OutputString() as error:
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    idle.append(machine)
    start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
    code = ctypes.string_at(start, size)
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def object_files(texts: Iterable[str], count: int) -> list[bytes]:
    """From the disk cache, or else from threads that work while the next text is being written."""
    files: list[Any] = []
    keys: dict[Future[bytes], str] = {}
    with _lock:
        threads = ThreadPoolExecutor(host.own_machine().threads)
        try:
            for text in texts:
                progress.report(f"writing kernel {len(files) + 1} of {count}")
                if (code := disk.read(key := digest(text))) is not None:
                    files.append(code)
                else:
                    files.append(_started(threads, parsed(text, host.target()), count))
                    keys[files[-1]] = key
            for i, file in enumerate(files):
                if file in keys:
                    progress.report(f"emitting kernel {i + 1} of {count}")
                    files[i] = file.result()
                    disk.write(keys[file], files[i])
        finally:
            threads.shutdown(cancel_futures=True)
    return files


def _started(threads: ThreadPoolExecutor, module: Any, count: int) -> Future[bytes]:
    if count > 1:
        with contextlib.suppress(RuntimeError):  # Python is exiting, and starts no more threads
            return threads.submit(_emitted, module, host.target())
    done: Future[bytes] = Future()
    done.set_result(_emitted(module, host.target()))
    return done


def link(objects: Sequence[bytes], names: Sequence[str]) -> Library:
    """The files as one library, with the addresses of the named symbols."""
    key = hashlib.sha256(b"".join(objects)).digest(), *names
    with _lock:
        if (library := _loaded.get(key)) is None:
            builder = llvm.JITLibraryBuilder().add_current_process()
            for code in objects:
                builder.add_object_img(code)
            for name in names:
                builder.export_symbol(name)
            number = next(_links)
            tracker = builder.link(_linker(number // _LINKS_PER_LINKER), f"library.{number}")
            library = _loaded[key] = Library(tracker, names)
    _unload_dropped()
    return library


def load(text: str, *names: str) -> Library:
    """A module of LLVM IR, with the addresses of the named functions."""
    return link(object_files([text], 1), names)
