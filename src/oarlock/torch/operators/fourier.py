"""Complex numbers, and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

import oarlock as ol
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.symbolic import Size
from oarlock.tensor import Tensor
from oarlock.torch.operators.table import ANY, lowering

# ATen divides by 1, by the root of the length, or by the length, in either direction.
_FORWARD_NORMS = "backward", "ortho", "forward"
_INVERSE_NORMS = _FORWARD_NORMS[::-1]


@lowering("view_as_real_copy", ANY)
def view_as_real(out: DType, x: Tensor) -> Tensor:
    return ol.view_as_real(x)


@lowering("view_as_complex_copy", ANY)
def view_as_complex(out: DType, x: Tensor) -> Tensor:
    return ol.view_as_complex(x)


@lowering("complex", ANY)
def from_parts(out: DType, real: Tensor, imag: Tensor) -> Any:
    return ol.complex(real, imag) if real.dtype == imag.dtype else NotImplemented


@lowering("_conj_physical", ANY)
def conjugate(out: DType, x: Tensor) -> Tensor:
    return ol.conj(x)


@lowering("_fft_c2c", ANY)
def complex_transform(
    out: DType, x: Tensor, dims: Sequence[int], norm: int, is_forward: bool
) -> Tensor:
    if is_forward:
        return ol.fft.fftn(x, axes=dims, norm=_FORWARD_NORMS[norm])
    return ol.fft.ifftn(x, axes=dims, norm=_INVERSE_NORMS[norm])


@lowering("_fft_r2c", ANY)
def real_transform(out: DType, x: Tensor, dims: Sequence[int], norm: int, onesided: bool) -> Any:
    if x.dtype in dtypes.HALF:
        return NotImplemented
    return (ol.fft.rfftn if onesided else ol.fft.fftn)(x, axes=dims, norm=_FORWARD_NORMS[norm])


@lowering("_fft_c2r", ANY)
def inverse_real_transform(
    out: DType, x: Tensor, dims: Sequence[int], norm: int, length: Size
) -> Tensor:
    sizes = [*(x.shape[axis] for axis in dims[:-1]), length]
    return ol.fft.irfftn(x, sizes, dims, _INVERSE_NORMS[norm])
