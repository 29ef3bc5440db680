"""Turns kernels into machine code in this process, by way of the disk cache."""

import hashlib
import itertools
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from oarlock.backends.cpu import host
from oarlock.backends.cpu.loops import render_loop
from oarlock.backends.cpu.products import render_product
from oarlock.kernels import cache as disk
from oarlock.kernels.kernel import Kernel, Loop
from oarlock.kernels.machine import Machine

_loaded: dict[str, list[int]] = {}
_links = itertools.count()  # a link that fails, as for want of memory, uses up its name
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def source(kernel: Kernel, machine: Machine) -> str:
    is_loop = isinstance(kernel, Loop)
    code = render_loop(kernel, machine) if is_loop else render_product(kernel, machine)  # type: ignore[arg-type]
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


@cache
def _linker() -> Any:
    target_machine(host.target())
    # JITLink keeps code near its constants, as the small code model needs.
    return llvm.create_lljit_compiler(use_jit_link=True)


def load(text: str, *names: str) -> list[int]:
    """The addresses of a module's functions, which stay valid until the process ends."""
    target = host.target()
    key = hashlib.sha256(f"{llvm.llvm_version_info} {target} {text}".encode()).hexdigest()
    with _lock:
        if key not in _loaded:
            code = disk.fetch(key, lambda: target_machine(target).emit_object(parsed(text, target)))
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in names:
                builder.export_symbol(name)
            library = builder.link(_linker(), f"{key}.{next(_links)}")
            library.detach()
            _loaded[key] = [library[name] for name in names]
        return _loaded[key]


@cache
def _address(kernel: Kernel) -> int:
    return load(source(kernel, host.machine()), "kernel")[0]


def addresses(kernels: Sequence[Kernel]) -> list[int]:
    return [_address(kernel) for kernel in kernels]
