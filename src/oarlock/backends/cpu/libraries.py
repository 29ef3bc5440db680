"""The functions of libraries that a program image names, and what its routines may report."""

from collections.abc import Callable

from oarlock.backends.cpu import blas, pocketfft
from oarlock.primitives.matrices import not_positive_definite, singular

# By the operator that a check names. Any other check is of an index.
FAILURES: dict[str, Callable[[], Exception]] = {
    "solve": singular,
    "cholesky": not_positive_definite,
    "fft": lambda: MemoryError("there is no memory for a Fourier transform"),
}


def address(name: str) -> int:
    return pocketfft.symbols()[name] if name.startswith("pocketfft ") else blas.address(name)
