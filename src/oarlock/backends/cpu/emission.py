"""From kernels to object files. Equal kernels are emitted once, by this or an earlier process."""

from collections.abc import Iterator, Sequence

from oarlock.backends.cpu import host, jit
from oarlock.backends.cpu.codegen.buckets import render_sort
from oarlock.backends.cpu.codegen.gemm import render_gemm
from oarlock.backends.cpu.codegen.loops import render_loop
from oarlock.backends.cpu.codegen.routines import render_routine
from oarlock.backends.cpu.codegen.spills import render_totals
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import BucketSort, Kernel, Loop, RowLoop, Totals

_KEPT_FILES = 4096  # of a few KiB each; they save rendering a kernel again

_files_by_target: dict[host.Target, dict[Kernel, tuple[str, bytes]]] = {}


def source(kernel: Kernel, machine: Machine) -> str:
    if isinstance(kernel, RowLoop):
        code = render_routine(kernel, machine)
    elif isinstance(kernel, Totals):
        code = render_totals(kernel, machine)
    elif isinstance(kernel, BucketSort):
        code = render_sort(kernel)
    elif isinstance(kernel, Loop):
        code = render_loop(kernel, machine)
    else:
        code = render_gemm(kernel, machine)
    return code.module("kernel")


def emit(kernels: Sequence[Kernel]) -> list[tuple[str, bytes]]:
    """For each of these different kernels, a symbol that follows from its code, and its file."""
    known = _files_by_target.setdefault(host.target(), {})
    files = list(map(known.get, kernels))
    missing, names = [i for i, file in enumerate(files) if file is None], []

    def texts() -> Iterator[str]:
        for i in missing:
            text = source(kernels[i], host.machine())
            names.append(f"kernel_{jit.digest(text)[:32]}")
            yield text.replace("@kernel(", f"@{names[-1]}(", 1)

    objects = jit.object_files(texts(), len(missing))
    if len(known) > _KEPT_FILES:
        known.clear()
    for i, name, code in zip(missing, names, objects):
        files[i] = known[kernels[i]] = name, code
    return [file for file in files if file is not None]
