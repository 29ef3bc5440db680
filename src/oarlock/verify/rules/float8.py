"""Quantizing to float8 in blocks of 128, each with its own scale, and back."""

from typing import Any

import numpy as np

from oarlock.verify import Unsupported, custom_op, dtype_of, require, rule
from oarlock.verify.constraints import Draw, between, finite
from oarlock.verify.rules.nn_arguments import in_incubate
from oarlock.verify.rules.swiglu import gated

_BLOCK = 128
_LARGEST = 448.0  # of float8_e4m3fn
_BIAS = 127  # UE8M0 is a byte of exponent, as in float32, and four of them make an int32


def _uneven(draw: Draw) -> Any:
    """Rows and blocks differ in size, or they would all have one scale."""
    values = finite(draw)
    for axis, size in enumerate(draw.shape):
        powers = np.repeat(draw.rng.integers(-2, 2, size // _BLOCK + 1), _BLOCK)[:size]
        powers = powers + draw.rng.integers(-1, 1, size)
        values = values * 2.0 ** powers.reshape(size, *[1] * (values.ndim - axis - 1))
    return values


def scales(draw: Draw) -> Any:
    if draw.values.dtype.kind == "f":
        return between(0.25, 4)(draw)
    return (draw.rng.integers(_BIAS - 3, _BIAS + 1, (*draw.shape, 4)) << np.arange(0, 32, 8)).sum(
        -1
    )


def _packed(xp: Any, scale: Any) -> Any:
    exponents = xp.frexp(scale)[1].long() + (_BIAS - 1)
    exponents = xp.nn.functional.pad(exponents, (0, -scale.shape[-1] % 4))
    fours = exponents.unflatten(-1, (exponents.shape[-1] // 4, 4))
    return (fours << xp.arange(0, 32, 8)).sum(-1).to(xp.int32)


def _quantized(xp: Any, x: Any, height: int, epsilon: float, is_power: bool) -> Any:
    """A matrix in float8, and for each block of `height` rows the factor that restores it."""
    dtype = dtype_of(xp, "float8_e4m3fn")
    require(x.ndim == 2, "x is a matrix")
    rows, columns = x.shape
    x = xp.nn.functional.pad(x.float(), (0, -columns % _BLOCK, 0, -rows % height))
    blocks = x.reshape(x.shape[0] // height, height, x.shape[1] // _BLOCK, _BLOCK)
    largest = xp.clamp(blocks.abs().amax((1, 3), keepdim=True), epsilon)
    factor = xp.where(largest == 0, 1, xp.full_like(largest, _LARGEST) / largest)
    if is_power:
        factor = xp.exp2(xp.frexp(factor)[1].float() - 1)
    scaled = xp.clamp(blocks * factor, -_LARGEST, _LARGEST).reshape(x.shape)
    return scaled[:rows, :columns].to(dtype), 1 / factor[:, 0, :, 0]


@rule(in_incubate("fp8_quant_blockwise"), inputs={"x": _uneven}, grad=False)
def quant_blockwise(
    xp: Any,
    x: Any,
    epsilon: float = 0.0,
    input_transpose: bool = False,
    output_scale_transpose: bool = True,
    return_transpose_only: bool = False,
    using_pow2_scale: bool = True,
    using_ue8m0_scale: bool = False,
    quant_method: str = "1x128",
    output_type: str = "e4m3",
) -> Any:
    require(quant_method in ("1x128", "128x128") and output_type == "e4m3", "there is no such form")
    if using_ue8m0_scale and (quant_method == "128x128" or not using_pow2_scale):
        raise Unsupported("packed scales are covered for rows, with powers of two")
    matrices = [x] if not input_transpose else [x.T] if return_transpose_only else [x, x.T]
    height, results = 1 if quant_method == "1x128" else _BLOCK, []
    for matrix in matrices:
        values, scale = _quantized(xp, matrix, height, epsilon, using_pow2_scale)
        scale = _packed(xp, scale) if using_ue8m0_scale else scale
        results += [values, scale.T if output_scale_transpose else scale]
    return results


@rule(
    in_incubate("fused_act_dequant") + " _C_ops.fused_act_dequant",
    inputs={"x_scale": scales},
    grad=False,
)
def act_dequant(xp: Any, x: Any, x_scale: Any) -> Any:
    require(x.ndim == x_scale.ndim == 2 and len(x) == len(x_scale), "each row has its scales")
    if not x_scale.is_floating_point():
        exponents = (x_scale.unsqueeze(-1) >> xp.arange(0, 32, 8)) & 255
        x_scale = xp.exp2(exponents.flatten(1).float() - _BIAS)
    return (x.float() * x_scale[:, xp.arange(x.shape[1]) // _BLOCK]).to(xp.bfloat16)


_GATED: dict[str, Any] = {"inputs": {"x": _uneven, "prob": between(0, 1)}, "grad": False}


@custom_op("fuse_weighted_swiglu_fp8_quant fuse_weighted_swiglu_fp8_quant_clamp", **_GATED)
def weighted_swiglu_quant(
    xp: Any, x: Any, prob: Any, is_power: bool, is_packed: bool, limit: float | None = None
) -> Any:
    rows = gated(xp, x, prob, limit).flatten(0, -2)
    if is_packed and len(rows) % 4:
        raise Unsupported("packed scales are padded to four rows with undefined values")
    values, scale = _quantized(xp, rows, 1, 0.0, is_power)
    return [values, _packed(xp, scale) if is_packed else scale]


@rule(in_incubate("fused_weighted_swiglu_act_quant"), **_GATED)
def swiglu_act_quant(xp: Any, x: Any, prob: Any = None, using_pow2_scaling: bool = False) -> Any:
    return weighted_swiglu_quant(xp, x, prob, using_pow2_scaling, False)


def _stacking(name: str, is_transposed: bool) -> None:
    @custom_op(name, inputs={"x": _uneven}, grad=False)
    def stack_quant(
        xp: Any, x: Any, is_power: bool, is_packed: bool, transposes_scale: bool
    ) -> Any:
        stacked = xp.cat([matrix.T if is_transposed else matrix for matrix in x])
        values, scale = _quantized(xp, stacked, _BLOCK, 1e-10, is_power or is_packed)
        if is_packed:  # these come for each row
            scale = _packed(xp, scale)[xp.arange(len(stacked)) // _BLOCK]
        return [values, scale.T if transposes_scale else scale]


_stacking("fuse_stack_fp8_quant", False)
_stacking("fuse_stack_transpose_fp8_quant", True)
