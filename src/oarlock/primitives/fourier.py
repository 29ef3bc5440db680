"""The discrete Fourier transform. Real transforms are made of this complex one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.ir.placements import Factors, labels
from oarlock.ir.primitive import Linear, Spec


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


fft = FFT("fft")
