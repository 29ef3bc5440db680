"""Compiles a model's C with the system's compiler, and links it with the kernels."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from oarlock import progress
from oarlock.backends.cpu import host, image, jit, runtime
from oarlock.exporting.layout import LIBRARY
from oarlock.exporting.targets import Processor
from oarlock.primitives import indexing

_FLAGS = "-std=gnu11 -O2 -ffp-contract=off -fPIC -fvisibility=hidden -shared -pthread"
_LINKER_FLAGS = "--no-undefined --version-script=exports.map -z noexecstack"
_EXPORTS = "{ global: oarlock_*; local: oarlock_run; *; };"
_NUMBERS = "ARENA EMPTY_AXIS FIRST_OPERAND PRODUCT_TOO_LARGE REPORT_BYTES THREADS"  # of `image.py`


def own_file(name: str) -> str:
    return resources.files(__package__).joinpath("c", name).read_text()


def compiler_for(processor: Processor) -> list[str]:
    """`CC`, or for another architecture `CC_AARCH64` or the like, or else the usual names."""
    architecture = processor.architecture
    variable, names = "CC", ["cc", "gcc", "clang"]
    if processor.is_foreign:
        variable, names = f"CC_{architecture.upper()}", [f"{architecture}-linux-gnu-gcc"]
    chosen = shlex.split(os.environ.get(variable, ""))
    for command in [chosen] if chosen else [[name] for name in names]:
        if found := shutil.which(command[0]):
            return [os.path.abspath(found), *command[1:]]
    raise FileNotFoundError(
        f"export: linking needs a C compiler for {architecture}, and there is no "
        f"{(chosen or names)[0]}; install it, or name another in {variable}"
    )


def link(processor: Processor, files: Mapping[str, bytes]) -> bytes:
    """The library, from the runtime and a model's own sources, objects and data."""
    target = processor.target
    with host.building_for(target, processor.machine(1)):
        (threads,) = jit.object_files([runtime.source(target) + own_file("pool.ll")], 1)
    numbers = {name: getattr(image, name) for name in _NUMBERS.split()}
    numbers |= {"REFUSED": indexing._REFUSED, "NEAR": indexing._NEAR}
    products = "gemm.c" if processor.is_foreign else "openblas.c"
    texts = {
        name: own_file(name)
        for name in ("runtime.h", "numbers.h", "runtime.c", "images.c", products)
    }
    texts["image.h"] = "".join(f"#define {name} INT64_C({n})\n" for name, n in numbers.items())
    texts["exports.map"] = _EXPORTS
    everything = {name: x.encode() for name, x in texts.items()} | {"threads.o": threads, **files}
    everything["parts"] = "\n".join(x for x in everything if x.endswith((".c", ".o"))).encode()
    flags = [*_FLAGS.split(), ",".join(["-Wl", *_LINKER_FLAGS.split()])]
    command = [*compiler_for(processor), *flags, "@parts", "-o", LIBRARY, "-lm", "-ldl"]
    progress.report("linking")
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in everything.items():
            Path(scratch, name).write_bytes(content)
        done = subprocess.run(
            command, cwd=scratch, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise OSError(
                f"export: {command[0]} could not link the library:\n{done.stderr[-4000:]}"
            )
        return Path(scratch, LIBRARY).read_bytes()
