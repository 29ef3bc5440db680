"""The normalizations, as modules. A learned scale starts at 1, and a learned shift at 0."""

from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock.ir import dtypes
from oarlock.nn import functional, init
from oarlock.nn.configured import described
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.ops.shape.creation import ones, zeros
from oarlock.tensor import Tensor


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


class _Affine(Module):
    def __init__(
        self,
        shape: int | Sequence[int],
        eps: Any,
        scale: bool,
        shift: bool,
        device: Any,
        dtype: Any,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight, self.bias = (
            Parameter(fill(_as_shape(shape), dtype=dtype, device=device)) if wanted else None
            for fill, wanted in ((ones, scale), (zeros, scale and shift))
        )

    def reset_parameters(self) -> None:
        for x, start in ((self.weight, 1), (self.bias, 0)):
            if x is not None:
                init.constant_(x, start)


class LayerNorm(_Affine):
    """Gives the last axes mean 0 and variance 1."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, bias, device, dtype)
        self.normalized_shape = _as_shape(normalized_shape)
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = described(self, "eps", "elementwise_affine", bias=self.bias is not None)
        return f"{self.normalized_shape}, {options}"


class RMSNorm(_Affine):
    """Gives the last axes a mean square of 1. It has no shift."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, False, device, dtype)
        self.normalized_shape = _as_shape(normalized_shape)
        self.elementwise_affine = elementwise_affine

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {described(self, 'eps', 'elementwise_affine')}"


class GroupNorm(_Affine):
    """Gives each group of channels, in each example, mean 0 and variance 1."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not make {num_groups} groups")
        super().__init__(num_channels, eps, affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine

    def forward(self, input: Tensor) -> Tensor:
        return functional.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = described(self, "eps", "affine", bias=self.bias is not None)
        return f"{self.num_groups}, {self.num_channels}, {options}"


class _ChannelNorm(_Affine):
    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, bias, device, dtype)
        self.num_features, self.momentum = num_features, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, start in (
            ("running_mean", zeros(num_features, dtype=dtype, device=device)),
            ("running_var", ones(num_features, dtype=dtype, device=device)),
            ("num_batches_tracked", zeros((), dtype=dtypes.int64, device=device)),
        ):
            self.register_buffer(name, start if track_running_stats else None)

    def reset_running_stats(self) -> None:
        for x, start in zip(
            (self.running_mean, self.running_var, self.num_batches_tracked), (0, 1, 0)
        ):
            if x is not None:
                init.constant_(x, start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__}: expected {ranks} axes, not {input.shape}")

    def extra_repr(self) -> str:
        more = {"bias": self.bias is not None, "track_running_stats": self.track_running_stats}
        return f"{self.num_features}, {described(self, 'eps', 'momentum', 'affine', **more)}"


class BatchNormBase(_ChannelNorm):
    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        frozen = self.training and not self.track_running_stats
        running = (None, None) if frozen else (self.running_mean, self.running_var)
        count = self.num_batches_tracked if self.training and not frozen else None
        momentum: Any = self.momentum
        if momentum is None:
            momentum = 0.0 if count is None else 1 / (count + 1).to(dtypes.working(input.dtype))
        measure = self.training or self.running_mean is None
        output = functional.batch_norm(
            input, *running, self.weight, self.bias, measure, momentum, self.eps
        )
        if count is not None:
            count.add_(1)
        return output


class BatchNorm1d(BatchNormBase):
    """`functional.batch_norm` of [N, C] or [N, C, L]. With no momentum, all batches count alike."""

    _ranks = (2, 3)


class BatchNorm2d(BatchNormBase):
    """`BatchNorm1d` for [N, C, H, W]."""

    _ranks = (4,)


class BatchNorm3d(BatchNormBase):
    """`BatchNorm1d` for [N, C, D, H, W]."""

    _ranks = (5,)


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *placement: Any,
        **keywords: Any,
    ) -> None:
        options = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *options, *placement, **keywords)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        alone = input.ndim == self._ranks[0]
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        measure = self.training or not self.track_running_stats
        output = functional.instance_norm(
            input[None] if alone else input, *tensors, measure, self.momentum or 0.0, self.eps
        )
        return output[0] if alone else output


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` of [N, C, L] or [C, L]. By default it has no state."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for [N, C, H, W] or [C, H, W]."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for [N, C, D, H, W] or [C, D, H, W]."""

    _ranks = (4, 5)
