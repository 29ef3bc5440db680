"""The primitives that cuFFT and cuSOLVER compute, through CuPy's functions.

They are given only ordinary operands. For empty ones, matrices that are not finite and whatever
cuSOLVER reports a failure on, the reference decides on the host, so results and errors are its own.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from oarlock.backends import numpy
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.driver import Driver
from oarlock.backends.gpu.memory import downloaded, uploaded
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params
from oarlock.ir.dtypes import DType
from oarlock.ir.primitive import Primitive, Several


def _wide(a: Any) -> Any:
    """The reference factorizes in double precision, and so finds the same matrices singular."""
    return a.astype(dtypes.promote(a.dtype, dtypes.float64), copy=False)


def _turned(a: Any) -> Any:
    return a.swapaxes(-2, -1)


def _fft(cupy: Any, x: Any, *, axes: tuple[int, ...], inverse: bool) -> Any:
    if not axes:
        return x.copy()
    return cupy.fft.ifftn(x, axes=axes, norm="forward") if inverse else cupy.fft.fftn(x, axes=axes)


def _rfft(cupy: Any, x: Any, *, axis: int) -> Any:
    """cuFFT needs real numbers to be aligned as complex ones are, which a slice need not be."""
    return cupy.fft.rfft(x.copy() if x.data.ptr % (2 * x.itemsize) else x, axis=axis)


def _irfft(cupy: Any, x: Any, *, axis: int, size: int) -> Any:
    """cuFFT needs the terms that are their own conjugates to be real."""
    k = cupy.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return cupy.fft.irfft(cupy.where(2 * k % size == 0, x.real, x), size, axis, "forward")


def _solve(cupy: Any, a: Any, b: Any, *, part: str) -> Any:
    if part == "all":
        return cupy.linalg.solve(_wide(a), _wide(b))
    from cupyx.scipy.linalg import solve_triangular

    return solve_triangular(a, b, lower=part == "lower")


def _det(cupy: Any, a: Any) -> Any:
    """CuPy's own goes through a logarithm, and rounds more."""
    a = _wide(a)
    factors, pivots, failures = cupy.linalg._decomposition._lu_factor(_turned(a), a.dtype)
    swaps = (pivots != cupy.arange(1, a.shape[-1] + 1)).sum(axis=-1)
    product = factors.diagonal(0, -2, -1).prod(axis=-1)
    return cupy.where(failures > 0, 0, cupy.where(swaps % 2 == 1, -product, product))


def _slogdet(cupy: Any, a: Any) -> Any:
    return cupy.linalg.slogdet(_turned(_wide(a)))  # it factorizes the transpose


def _cholesky(cupy: Any, a: Any) -> Any:
    return cupy.linalg.cholesky(_wide(a))


def _qr(cupy: Any, a: Any) -> Any:
    return cupy.linalg.qr(_wide(a))


def _complement(cupy: Any, q: Any) -> Any:
    return cupy.linalg.qr(_wide(q), "complete")[0][..., q.shape[-1] :]


def _eigh(cupy: Any, a: Any) -> Any:
    return cupy.linalg.eigh(_wide(a))[::-1]


def _svd(cupy: Any, a: Any) -> Any:
    u, s, vh = cupy.linalg.svd(_wide(a), full_matrices=False)
    return u, _turned(vh).conj(), s


def _spectrum(cupy: Any, a: Any, *, of: str) -> Any:
    if of == "svd":
        return cupy.linalg.svd(_wide(a), compute_uv=False)
    return cupy.linalg.eigvalsh(_wide(a)) if of == "eigh" else None


_ROUTINES: dict[str, Callable[..., Any]] = {
    "fft": _fft,
    "rfft": _rfft,
    "irfft": _irfft,
    "solve": _solve,
    "det": _det,
    "slogdet": _slogdet,
    "cholesky": _cholesky,
    "qr": _qr,
    "complement": _complement,
    "eigh": _eigh,
    "svd": _svd,
    "spectrum": _spectrum,
}


class CuPyDriver(Driver):
    cupy: Any

    @abstractmethod
    def libraries(self) -> AbstractContextManager[None]:
        """The context in which CuPy's own functions use our GPU, stream and pool."""

    def routine(self, primitive: Primitive, dtype: DType) -> Callable[..., Any] | None:
        # Operators fix the phase of a complex vector, but a real one's sign is LAPACK's choice.
        if primitive.name in ("eigh", "svd") and dtype not in dtypes.COMPLEX:
            return None
        return partial(_run, self, primitive) if primitive.name in _ROUTINES else None


def _run(driver: CuPyDriver, primitive: Primitive, *operands: DeviceArray, **params: Any) -> Any:
    def own(result: Any, spec: Any) -> DeviceArray:
        memory = result.astype(spec.dtype, order="C", copy=False).data
        return DeviceArray(driver, memory, spec.dtype, spec.shape)

    if isinstance(primitive, Several):
        specs = primitive.infer_each(*operands, **params)
    else:
        specs = (primitive.infer(*operands, **params),)
    if all(all(x.shape) for x in specs) and all(x.size for x in operands):
        with driver.libraries():
            out = _on_device(driver.cupy, primitive.name, operands, params)
            if out is not None:
                return tuple(map(own, out, specs)) if isinstance(out, tuple) else own(out, *specs)
    return _on_host(driver, primitive, operands, params)


def _on_device(cupy: Any, name: str, operands: Sequence[DeviceArray], params: Params) -> Any:
    import cupyx

    arrays = [cupy.ndarray(x.shape, x.dtype, x.base + x.offset) for x in operands]
    # Looking at the values waits for the GPU, and these only add and multiply.
    is_plain = name.endswith("fft") or params.get("part") in ("lower", "upper")
    if not is_plain and not cupy.isfinite(arrays[0]).all():
        return None
    try:
        with cupyx.errstate(linalg="raise"):
            return _ROUTINES[name](cupy, *arrays, **params)
    except np.linalg.LinAlgError:
        return None


def _on_host(
    driver: Driver, primitive: Primitive, operands: Sequence[DeviceArray], params: Params
) -> Any:
    out = numpy.run(primitive, list(map(downloaded, operands)), params)
    return tuple(uploaded(driver, x) for x in out) if type(out) is tuple else uploaded(driver, out)
