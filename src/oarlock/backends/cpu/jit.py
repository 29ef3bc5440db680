"""Turns kernels into machine code in this process, by way of the disk cache."""

import hashlib
import itertools
import os
import threading
import weakref
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from oarlock.backends.cpu import host
from oarlock.backends.cpu.codegen.gemm import render_gemm
from oarlock.backends.cpu.codegen.loops import render_loop
from oarlock.backends.cpu.codegen.spills import render_totals
from oarlock.disk import cache as disk
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import Kernel, Loop, Totals

_KEPT_OBJECT_FILES = 4096  # of a few KiB each; they save rendering a kernel again
_LINKS_PER_LINKER = 256

_loaded: "weakref.WeakValueDictionary[str, Library]" = weakref.WeakValueDictionary()
_dropped: list[Any] = []  # libraries that wait for the lock, to be unloaded
_links = itertools.count()  # a link that fails, as for want of memory, uses up its name
_lock = threading.RLock()  # around every use of LLVM, so that a fork never splits one
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def source(kernel: Kernel, machine: Machine) -> str:
    if isinstance(kernel, Totals):
        code = render_totals(kernel, machine)
    elif isinstance(kernel, Loop):
        code = render_loop(kernel, machine)
    else:
        code = render_gemm(kernel, machine)
    return code.module("kernel")


@cache
def target_machine(target: host.Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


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


def _object_file(text: str) -> tuple[str, bytes]:
    target = host.target()
    key = hashlib.sha256(f"{llvm.llvm_version_info} {target} {text}".encode()).hexdigest()
    with _lock:
        return key, disk.fetch(
            key, lambda: target_machine(target).emit_object(parsed(text, target))
        )


@lru_cache(_KEPT_OBJECT_FILES)
def _kernel_file(kernel: Kernel) -> tuple[str, bytes]:
    return _object_file(source(kernel, host.machine()))


def _linked(key: str, code: bytes, *names: str) -> Library:
    with _lock:
        if (library := _loaded.get(key)) is None:
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in names:
                builder.export_symbol(name)
            number = next(_links)
            tracker = builder.link(_linker(number // _LINKS_PER_LINKER), f"{key}.{number}")
            library = _loaded[key] = Library(tracker, names)
    _unload_dropped()
    return library


def load(text: str, *names: str) -> Library:
    """A module of LLVM IR, with the addresses of the named functions."""
    return _linked(*_object_file(text), *names)


def load_kernel(kernel: Kernel) -> Library:
    return _linked(*_kernel_file(kernel), "kernel")
