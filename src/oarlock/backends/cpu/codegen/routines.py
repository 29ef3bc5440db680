"""Renders a `RowLoop` kernel, by the routine that it names."""

from collections.abc import Callable
from functools import partial

from oarlock.backends.cpu.codegen import fourier, matrices, sorting
from oarlock.backends.cpu.codegen.code import Code
from oarlock.backends.cpu.codegen.rows import Rows
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import RowLoop

_OF_MATRICES = "solve", "substitute", "cholesky", "det", "slogdet", "cofactors"
_ROUTINES: dict[str, Callable[[Rows], None]] = {
    "argsort": sorting.argsort,
    "nonzero": sorting.nonzero,
    "search left": partial(sorting.search, predicate="ult"),
    "search right": partial(sorting.search, predicate="ule"),
    **dict.fromkeys(_OF_MATRICES, matrices.factorize),
    **dict.fromkeys(("fft", "ifft", "rfft", "irfft"), fourier.transform),
}


def render_routine(kernel: RowLoop, machine: Machine) -> Code:
    rows = Rows(kernel, machine)
    _ROUTINES[kernel.routine](rows)
    return rows.code
