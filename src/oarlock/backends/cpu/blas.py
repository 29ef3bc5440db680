"""Finds OpenBLAS's products and factorizations, and keeps them on the thread that calls.

The library has a fixed table of work buffers, sized for the `MAX_THREADS` that it was built with,
and corrupts memory or ends the process when the table runs out. So kernels call it through a
counting semaphore, and any further threads wait their turn.
"""

import ctypes
import importlib.util
import os
import re
from functools import cache
from pathlib import Path

from oarlock.backends.cpu import jit

LARGEST_SIZE = 2**31 - 1

_SEMAPHORE = """
@callers = global i64 0, align 64
@most = global i64 0
declare i32 @sched_yield()
"""
_IN_TURN = """
@{name}_itself = global ptr null
define void @{name}({parameters}) {{
start:
  %most = load i64, ptr @most
  br label %look
look:
  %callers = load atomic i64, ptr @callers monotonic, align 8
  %is_full = icmp sge i64 %callers, %most
  br i1 %is_full, label %wait, label %take
wait:
  %yielded = call i32 @sched_yield()
  br label %look
take:
  %more = add i64 %callers, 1
  %attempt = cmpxchg ptr @callers, i64 %callers, i64 %more acquire monotonic
  %has_turn = extractvalue {{i64, i1}} %attempt, 1
  br i1 %has_turn, label %run, label %look
run:
  %routine = load ptr, ptr @{name}_itself
  call void %routine({parameters})
  %before = atomicrmw sub ptr @callers, i64 1 release
  ret void
}}
"""
_PARAMETERS = (
    "i32 %order, i32 %turn_a, i32 %turn_b, i32 %m, i32 %n, i32 %k, {0} %alpha, "
    "ptr %a, i32 %lda, ptr %b, i32 %ldb, {0} %beta, ptr %c, i32 %ldc"
)
_ELEMENTS = {"sgemm": "float", "dgemm": "double"}
FORTRAN = {"dgetrf": 6, "dgetrs": 9, "dpotrf": 5, "dtrsm": 11}  # how many pointers each takes
_ROUTINES = {  # each one's symbol in the library, and its parameters
    **{name: (f"scipy_cblas_{name}", _PARAMETERS.format(x)) for name, x in _ELEMENTS.items()},
    **{
        name: (f"scipy_{name}_", ", ".join(f"ptr %{letter}" for letter in "abcdefghijk"[:count]))
        for name, count in FORTRAN.items()
    },
}


@cache
def _library() -> ctypes.CDLL:
    # Importing the package would load it globally, and SciPy would then share our one thread.
    spec = importlib.util.find_spec("scipy_openblas32")
    assert spec is not None and spec.origin is not None
    library = ctypes.CDLL(str(next(Path(spec.origin).parent.glob("lib/libscipy_openblas*"))))
    library.scipy_openblas_set_num_threads(1)
    library.scipy_openblas_get_config.restype = ctypes.c_char_p
    return library


def most_callers() -> int:
    """How many threads may be in the library at once. A build without threads names no number."""
    found = re.search(rb"MAX_THREADS=(\d+)", _library().scipy_openblas_get_config())
    return int(found[1]) if found else 1


def source() -> str:
    return _SEMAPHORE + "".join(
        _IN_TURN.format(name=name, parameters=parameters)
        for name, (_, parameters) in _ROUTINES.items()
    )


@cache
def _symbols() -> dict[str, int]:
    names = ["callers", "most", *_ROUTINES, *(f"{name}_itself" for name in _ROUTINES)]
    code = jit.load(source(), *names)
    code.pin()  # every program's table may hold its addresses
    symbols = dict(zip(names, code.addresses))
    for name, (symbol, _) in _ROUTINES.items():
        routine = ctypes.cast(getattr(_library(), symbol), ctypes.c_void_p)
        ctypes.c_void_p.from_address(symbols[f"{name}_itself"]).value = routine.value
    ctypes.c_int64.from_address(symbols["most"]).value = most_callers()
    # The threads that held turns do not come along.
    os.register_at_fork(after_in_child=lambda: ctypes.memset(symbols["callers"], 0, 8))
    return symbols


def address(name: str) -> int:
    """That of "sgemm" or "dgemm", which take the arguments of CBLAS's, or of one in `FORTRAN`."""
    return _symbols()[name]
