"""Compiles CUDA C to a GPU's machine code, for which NVRTC needs neither a GPU nor a driver."""

import hashlib
from functools import cache
from importlib import resources
from typing import Any

from cuda.bindings import nvrtc

from oarlock.backends.cuda.dialect import HEADER
from oarlock.disk.cache import fetch

# Products and sums round separately unless a kernel says "fma", as on every other device.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


@cache
def _header() -> bytes:
    return resources.files("oarlock.backends.cuda").joinpath(HEADER).read_bytes()


def _call(function: Any, *arguments: Any) -> list[Any]:
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return list(results)


def architectures() -> list[int]:
    """The compute capabilities that can be compiled for, such as 90 for 9.0."""
    return list(_call(nvrtc.nvrtcGetSupportedArchs)[0])


def compiled(source: str, architecture: int) -> bytes:
    """The cubin of `source`."""
    return compiled_with_log(source, architecture)[0]


def compiled_with_log(source: str, architecture: int, *extra: str) -> tuple[bytes, str]:
    options = [x.encode() for x in (*_OPTIONS, f"--gpu-architecture=sm_{architecture}", *extra)]
    (program,) = _call(
        nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 1, [_header()], [HEADER.encode()]
    )
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"NVRTC could not compile a kernel ({status.name}):\n{text}")
        return _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), text
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetched(program: Any, measure: Any, copy: Any) -> bytes:
    result = bytearray(*_call(measure, program))
    _call(copy, program, result)
    return bytes(result)


def cached(source: str, architecture: int) -> bytes:
    """Like `compiled`, from the disk if it has been compiled before."""
    recipe = repr((source, _header(), _OPTIONS, _call(nvrtc.nvrtcVersion), architecture))
    key = hashlib.sha256(recipe.encode()).hexdigest()
    return fetch(key, lambda: compiled(source, architecture))
