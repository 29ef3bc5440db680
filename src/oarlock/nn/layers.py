"""Linear maps, tables of vectors, and changes of shape."""

import math
from collections.abc import Sequence
from typing import Any, Self

from oarlock.autograd.grad_mode import no_grad
from oarlock.nn import functional, init
from oarlock.nn.configured import described
from oarlock.nn.functional.projections import padding_row
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.ops.shape.creation import empty
from oarlock.ops.shape.manipulation import flatten, unflatten
from oarlock.tensor import Tensor


def _draw_uniform(fan_in: int, *parameters: Tensor | None) -> None:
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for x in parameters:
        if x is not None:
            init.uniform_(x, -bound, bound)


class Linear(Module):
    """`input @ weight.T + bias`. Both start uniform within ±1 / sqrt(in_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(empty((out_features, in_features), dtype=dtype, device=device))
        self.bias = Parameter(empty(out_features, dtype=dtype, device=device)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _draw_uniform(self.in_features, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return described(self, "in_features", "out_features", bias=self.bias is not None)


class Bilinear(Module):
    """`functional.bilinear`. The weight and bias start uniform within ±1 / sqrt(in1_features)."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = out_features, in1_features, in2_features
        self.out_features, self.in1_features, self.in2_features = shape
        self.weight = Parameter(empty(shape, dtype=dtype, device=device))
        self.bias = Parameter(empty(out_features, dtype=dtype, device=device)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _draw_uniform(self.in1_features, self.weight, self.bias)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return functional.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = "in1_features", "in2_features", "out_features"
        return described(self, *sizes, bias=self.bias is not None)


class Embedding(Module):
    """A table of vectors that start standard normal. Row `padding_idx` starts and stays at 0."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        *,
        _weight: Tensor | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        if _weight is None:
            self.weight = Parameter(empty(shape, dtype=dtype, device=device))
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight)
        else:
            raise ValueError(f"Embedding: the weight has shape {_weight.shape}, not {shape}")

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *options: Any, **keywords: Any
    ) -> Self:
        """A table on the memory of `embeddings`, with the options from `padding_idx` on."""
        if embeddings.ndim != 2:
            raise ValueError(f"Embedding: expected a matrix, not shape {embeddings.shape}")
        rows, width = map(int, embeddings.shape)
        return cls(rows, width, *options, _weight=embeddings, **keywords).requires_grad_(not freeze)

    @no_grad
    def reset_parameters(self) -> None:
        self.weight.normal_()
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return functional.embedding(input, self.weight, *options)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class Identity(Module):
    """Returns its input. It ignores its arguments, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges a range of axes: by default, all but the first."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return flatten(input, self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return described(self, "start_dim", "end_dim")


class Unflatten(Module):
    """Splits one axis into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return unflatten(input, self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return described(self, "dim", "unflattened_size")
