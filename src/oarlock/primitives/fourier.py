"""Unscaled discrete Fourier transforms: of complex signals, of real ones, and back to those."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.placements import Factors, labels
from oarlock.ir.primitive import Linear, Spec
from oarlock.ir.shapes import replaced
from oarlock.ir.symbolic import Size
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import conj
from oarlock.primitives.creation import positions


class FFT(Linear):
    """Unscaled in both directions, along distinct `axes`. Its matrix is its own transpose."""

    def infer(self, x: Value, *, axes: tuple[int, ...], inverse: bool) -> Spec:
        if x.dtype not in dtypes.COMPLEX:
            raise TypeError(f"fft is not defined for {x.dtype}")
        return Spec(x.shape, x.dtype)

    def reference(self, x: Any, *, axes: tuple[int, ...], inverse: bool) -> Any:
        if not (x.size and axes):
            return np.array(x)
        from scipy.fft import fftn, ifftn  # NumPy's are several times slower in single precision

        return ifftn(x, axes=axes, norm="forward") if inverse else fftn(x, axes=axes)

    def transpose(self, i: int, g: Value, out: Value, x: Value, **params: Any) -> Value:
        return fft(g, **params)

    def batch(
        self, mapped: Sequence[bool], x: Value, *, axes: tuple[int, ...], inverse: bool
    ) -> Value:
        return fft(x, axes=tuple(axis + 1 for axis in axes), inverse=inverse)

    def shard(self, out: Value, x: Value, *, axes: tuple[int, ...], inverse: bool) -> Factors:
        return Factors([labels(x, axes)], labels(x, axes))


class _HalfSpectrum(Linear):
    """Between a real signal of n > 0 points along `axis`, and its first n // 2 + 1 terms."""

    def batch(self, mapped: Sequence[bool], x: Value, *, axis: int, **size: Size) -> Value:
        return self(x, axis=axis + 1, **size)

    def shard(self, out: Value, x: Value, *, axis: int, **size: Size) -> Factors:
        return Factors([labels(x, [axis])], labels(out, [axis]))


def _is_own_conjugate(terms: Value, axis: int, n: Size) -> Value:
    """Any other term of half a spectrum stands for two."""
    k = positions(terms.shape[axis], axis, len(terms.shape))
    return ew.or_(ew.eq(k, 0), ew.eq(ew.add(k, k), n))


class RealFFT(_HalfSpectrum):
    def infer(self, x: Value, *, axis: int) -> Spec:
        if x.dtype not in dtypes.FLOATING - dtypes.HALF:
            raise TypeError(f"rfft is not defined for {x.dtype}")
        return Spec(replaced(x.shape, axis, x.shape[axis] // 2 + 1), dtypes.to_complex(x.dtype))

    def reference(self, x: Any, *, axis: int) -> Any:
        from scipy.fft import rfft

        return rfft(x, axis=axis)

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, axis: int) -> Value:
        halved = ew.select(_is_own_conjugate(g, axis, x.shape[axis]), g, ew.mul(g, 0.5))
        return irfft(conj(halved), axis=axis, size=x.shape[axis])


class InverseRealFFT(_HalfSpectrum):
    """It takes size // 2 + 1 terms. Those that are their own conjugates count as real."""

    def infer(self, x: Value, *, axis: int, size: Size) -> Spec:
        if x.dtype not in dtypes.COMPLEX:
            raise TypeError(f"irfft is not defined for {x.dtype}")
        return Spec(replaced(x.shape, axis, size), dtypes.to_real(x.dtype))

    def reference(self, x: Any, *, axis: int, size: int) -> Any:
        from scipy.fft import irfft

        return irfft(x, size, axis, norm="forward")

    def transpose(self, i: int, g: Value, out: Value, x: Value, *, axis: int, size: Size) -> Value:
        terms = conj(rfft(g, axis=axis))
        return ew.select(_is_own_conjugate(terms, axis, size), terms, ew.add(terms, terms))


fft = FFT("fft")
rfft = RealFFT("rfft")
irfft = InverseRealFFT("irfft")
