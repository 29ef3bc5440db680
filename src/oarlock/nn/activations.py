"""The activations, as modules."""

from typing import Any

from oarlock.nn import functional, init
from oarlock.nn.configured import Configured, described
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.ops.shape.creation import empty
from oarlock.tensor import Tensor


class _InPlace(Configured):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class ReLU(_InPlace):
    """`functional.relu`."""

    _function = functional.relu


class ReLU6(_InPlace):
    """`functional.relu6`."""

    _function = functional.relu6


class SELU(_InPlace):
    """`functional.selu`."""

    _function = functional.selu


class SiLU(_InPlace):
    """`functional.silu`."""

    _function = functional.silu


class Mish(_InPlace):
    """`functional.mish`."""

    _function = functional.mish


class Hardsigmoid(_InPlace):
    """`functional.hardsigmoid`."""

    _function = functional.hardsigmoid


class Hardswish(_InPlace):
    """`functional.hardswish`."""

    _function = functional.hardswish


class Sigmoid(Configured):
    """`functional.sigmoid`."""

    _function = functional.sigmoid


class Tanh(Configured):
    """`functional.tanh`."""

    _function = functional.tanh


class LogSigmoid(Configured):
    """`functional.logsigmoid`."""

    _function = functional.logsigmoid


class Softsign(Configured):
    """`functional.softsign`."""

    _function = functional.softsign


class Tanhshrink(Configured):
    """`functional.tanhshrink`."""

    _function = functional.tanhshrink


class LeakyReLU(Configured):
    """`functional.leaky_relu`."""

    _function = functional.leaky_relu

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class ELU(Configured):
    """`functional.elu`."""

    _function = functional.elu

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class CELU(Configured):
    """`functional.celu`."""

    _function = functional.celu

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class GELU(Configured):
    """`functional.gelu`."""

    _function = functional.gelu

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class Softplus(Configured):
    """`functional.softplus`."""

    _function = functional.softplus

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class Hardtanh(Configured):
    """`functional.hardtanh`."""

    _function = functional.hardtanh

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)


class Threshold(Configured):
    """`functional.threshold`."""

    _function = functional.threshold

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)


class Hardshrink(Configured):
    """`functional.hardshrink`."""

    _function = functional.hardshrink

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class Softshrink(Configured):
    """`functional.softshrink`."""

    _function = functional.softshrink

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class GLU(Configured):
    """`functional.glu`."""

    _function = functional.glu

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Softmax(Configured):
    """`functional.softmax`."""

    _function = functional.softmax

    def __init__(self, dim: int) -> None:
        super().__init__(dim=dim)


class LogSoftmax(Configured):
    """`functional.log_softmax`."""

    _function = functional.log_softmax

    def __init__(self, dim: int) -> None:
        super().__init__(dim=dim)


class Softmin(Configured):
    """`functional.softmin`."""

    _function = functional.softmin

    def __init__(self, dim: int) -> None:
        super().__init__(dim=dim)


class RReLU(Configured):
    """`functional.rrelu`, which is random in training."""

    _function = functional.rrelu

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(lower=lower, upper=upper, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(input, training=self.training)


class PReLU(Module):
    """`functional.prelu`, with slopes that start at `init`."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(empty(num_parameters, dtype=dtype, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return described(self, "num_parameters")
