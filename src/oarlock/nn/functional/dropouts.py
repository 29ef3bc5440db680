"""Zeroes elements or whole channels at random."""

from oarlock.ir import dtypes
from oarlock.ir.dispatch import Value
from oarlock.nn.functional.activations import SELU_ALPHA, SELU_SCALE
from oarlock.nn.functional.formulas import pointwise
from oarlock.ops.dispatch.construction import batched_like
from oarlock.ops.dispatch.operands import value_of
from oarlock.ops.dispatch.operator import operator
from oarlock.ops.random.distributions import uniform_values
from oarlock.primitives import elementwise as ew
from oarlock.primitives.conversion import converted
from oarlock.tensor import Tensor


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability of dropout must lie in [0, 1], not {p}")
    return p


def _kept(x: Value, p: float, shared: int) -> Value:
    """Which elements survive. The last `shared` axes have one fate."""
    shape = (*x.shape[: len(x.shape) - shared], *[1] * shared)
    return ew.le(p, batched_like(uniform_values(shape, dtypes.float32, None, like=x), x))


def dropped(x: Value, p: float, shared: int = 0) -> Value:
    scale = 1 / (1 - p) if p < 1 else 0
    return ew.mul(x, ew.mul(converted(_kept(x, p, shared), x.dtype), scale))


def _saturated(x: Value, p: float, shared: int) -> Value:
    floor = -SELU_SCALE * SELU_ALPHA
    scale = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0
    return ew.mul(ew.sub(ew.select(_kept(x, p, shared), x, floor), p * floor), scale)


def _dropout(
    input: Tensor, p: float, training: bool, inplace: bool, shared: int = 0, alpha: bool = False
) -> Tensor:
    dtype = value_of(input).dtype
    if check_probability(p) == 0 or not training:
        return input
    if dtype not in dtypes.FLOATING:
        raise TypeError(f"not defined for {dtype}")
    return pointwise(lambda x: (_saturated if alpha else dropped)(x, p, shared), input, inplace)


def _spatial_axes(input: Tensor, *ranks: int) -> int:
    if len(value_of(input).shape) not in ranks:
        raise ValueError(f"the input must have {' or '.join(map(str, ranks))} dimensions")
    return ranks[-1] - 2


@operator("nn.functional.dropout")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""
    return _dropout(input, p, training, inplace)


@operator("nn.functional.dropout1d")
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of an input [N, C, L] or [C, L]."""
    return _dropout(input, p, training, inplace, _spatial_axes(input, 2, 3))


@operator("nn.functional.dropout2d")
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of an input [N, C, H, W]."""
    return _dropout(input, p, training, inplace, _spatial_axes(input, 4))


@operator("nn.functional.dropout3d")
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of an input [N, C, D, H, W] or [C, D, H, W]."""
    return _dropout(input, p, training, inplace, _spatial_axes(input, 4, 5))


@operator("nn.functional.alpha_dropout")
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    return _dropout(input, p, training, inplace, alpha=True)


@operator("nn.functional.feature_alpha_dropout")
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of an input [N, C, ...]."""
    if (rank := len(value_of(input).shape)) < 2:
        raise ValueError("the input must have axes of examples and of channels")
    return _dropout(input, p, training, inplace, rank - 2, alpha=True)
