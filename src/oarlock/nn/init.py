"""Fills tensors with initial weights, in place and without recording derivatives."""

import math

from oarlock.autograd.grad_mode import no_grad
from oarlock.ir import dtypes
from oarlock.ops.linalg.factorizations import qr
from oarlock.ops.random.distributions import rand, randn
from oarlock.ops.random.generator import Generator
from oarlock.ops.shape.creation import eye
from oarlock.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
_GAINS |= {f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The scale of weights that makes up for a nonlinearity. `param` is "leaky_relu"'s slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: {nonlinearity!r} is not in {['leaky_relu', *_GAINS]}")
    return _GAINS[nonlinearity]


@no_grad
def constant_(tensor: Tensor, val: float) -> Tensor:
    tensor.fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


@no_grad
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    tensor.uniform_(a, b, generator=generator)
    return tensor


@no_grad
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    tensor.normal_(mean, std, generator=generator)
    return tensor


@no_grad
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal numbers, given that they lie in [a, b]. The bounds are not in units of `std`."""
    unit = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / unit) for bound in (a, b))
    if not high - low > 1e-12:
        raise ValueError(f"trunc_normal_: N({mean}, {std}²) has almost no mass in [{a}, {b}]")
    draws = rand(tensor.shape, generator=generator, dtype=dtypes.float64)
    tensor.copy_(((low + (high - low) * draws).erfinv() * unit + mean).clamp(a, b))
    return tensor


def _fans(tensor: Tensor) -> dict[str, int]:
    """How many inputs each output reads, and the reverse, for a weight [out, in, *kernel]."""
    if tensor.ndim < 2:
        raise ValueError(f"a weight of shape {tensor.shape} has no axes of inputs and outputs")
    outputs, inputs, *kernel = map(int, tensor.shape)
    return {"fan_in": inputs * math.prod(kernel), "fan_out": outputs * math.prod(kernel)}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(tensor).values()), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans[mode], 1))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Uniform numbers of variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal numbers of variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform numbers of variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal numbers of variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """`gain` times a random matrix with orthonormal rows or columns, whichever are fewer."""
    rows, columns = tensor.shape[:1], _fans(tensor)["fan_in"]
    draws = randn((*rows, columns), generator=generator, dtype=dtypes.float64)
    wide = rows[0] < columns
    q, r = qr(draws.T if wide else draws)
    q = q * r.diagonal().sign()  # without which the distribution would not be uniform
    tensor.copy_(gain * (q.T if wide else q).reshape(tensor.shape))
    return tensor


@no_grad
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, which need not be square."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, not shape {tensor.shape}")
    tensor.copy_(eye(*tensor.shape))
    return tensor


@no_grad
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The kernel of a convolution that copies its input's channels."""
    if tensor.ndim < 3 or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: shape {tensor.shape} is not a kernel of {groups} groups")
    outputs, inputs, *kernel = tensor.shape
    centre = zeros_(tensor)[:, :, *[size // 2 for size in kernel]]
    centre.copy_(eye(outputs // groups, inputs).tile(groups, 1))
    return tensor
