"""Runs CUDA C on the CPU, through g++. It checks a kernel's text, and says nothing of a GPU.

Arithmetic that C leaves undefined, a misaligned buffer, and a barrier that only some threads reach
are errors.
"""

import ctypes
import hashlib
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from oarlock.backends.cuda import dialect
from oarlock.disk.cache import fetch

HERE, PACKAGE = Path(__file__).parent, Path(dialect.__file__).parent
COMMAND = "g++ -x c++ - -std=c++17 -shared -fPIC -pipe -w -ffp-contract=off -fno-strict-aliasing"
CHECKS = "signed-integer-overflow,shift,integer-divide-by-zero,float-cast-overflow,bounds"
SHARED_BYTES, PARAMETER_BYTES = 48 << 10, 4 << 10  # that a kernel may declare
ENTRY = f"""
template <class T> void call(void (*kernel)(T), const void* words) {{ kernel(*(T*)words); }}
template <class T> int measure(void (*)(T)) {{ return sizeof(T); }}
extern "C" void entry(const void* words) {{ call({dialect.ENTRY}, words); }}
extern "C" int argument_bytes() {{ return measure({dialect.ENTRY}); }}
"""


def library(source, *options):
    def build():
        with tempfile.NamedTemporaryFile() as output:
            command = [*COMMAND.split(), "-o", output.name, *options]
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            assert not done.returncode, f"{done.stderr}\n{source}"
            return Path(output.name).read_bytes()

    return fetch(hashlib.sha256(repr((source, COMMAND, options)).encode()).hexdigest(), build)


@cache
def _headers():
    return (HERE / "builtins.h").read_text() + (PACKAGE / dialect.HEADER).read_text()


def compiled(source):
    """A shared library, in place of a cubin."""
    whole = source.replace(f'#include "{dialect.HEADER}"', _headers()) + ENTRY
    arrays = "+".join(
        f"sizeof({x})*{n}" for x, n in re.findall(r"__shared__ (\w+) \w+\[(\d+)", source)
    )
    whole += f'static_assert({arrays or 0} <= {SHARED_BYTES}, "too much shared memory");'
    return library(whole, f"-fsanitize={CHECKS}", "-nostdlib", "-fvisibility-inlines-hidden")


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def load(binary, mode):
    path = Path(_folder().name, hashlib.sha256(binary).hexdigest())  # the loader goes by name
    path.write_bytes(binary)
    try:
        return ctypes.PyDLL(str(path), mode)  # holding the GIL, one kernel runs at a time
    finally:
        path.unlink()


@cache
def threads():
    loaded = load(library((HERE / "threads.cpp").read_text(), "-O2"), ctypes.RTLD_GLOBAL)
    pointer, unsigned = ctypes.c_void_p, ctypes.c_uint
    loaded.launch.argtypes = [pointer, pointer, unsigned, unsigned, ctypes.c_bool]
    loaded.launch.restype = ctypes.c_char_p
    return loaded


class Kernel:
    def __init__(self, binary):
        self._launch = threads().launch
        self._library = load(binary, ctypes.RTLD_LOCAL)
        self._has_barriers = b"__syncthreads" in binary
        assert self._library.argument_bytes() <= PARAMETER_BYTES, "too many parameters"

    def run(self, words, width, height):
        complaint = self._launch(self._library.entry, words, width, height, self._has_barriers)
        assert not complaint, complaint.decode()
