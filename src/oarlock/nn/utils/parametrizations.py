"""`weight_norm` and `spectral_norm` as parametrizations, with PyTorch's names in `state_dict`."""

from oarlock.nn.functional import normalize
from oarlock.nn.module import Module
from oarlock.nn.utils import norms
from oarlock.nn.utils.parametrize import AnyModule, register_parametrization
from oarlock.tensor import Tensor

__all__ = ["spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return norms.with_norm(g, v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norms.norm_except(weight, self.dim), weight


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learn a weight's length and its direction apart, for each index along `dim`."""
    return register_parametrization(module, name, _WeightNorm(dim), unsafe=True)


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, steps: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = steps, dim, eps
        if weight.ndim > 1:
            matrix = norms.as_matrix(weight, dim)
            for name, x in zip(("_u", "_v"), norms.first_vectors(matrix, eps)):
                self.register_buffer(name, x)
            norms.iterate(matrix, self._u, self._v, _FIRST_ITERATIONS, eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        if self.training:
            matrix = norms.as_matrix(weight, self.dim)
            norms.iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return norms.over_largest_singular_value(weight, self._u, self._v, self.dim)


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by its largest singular value, which each read in training improves."""
    norms.require_iterations(n_power_iterations)
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"spectral_norm: {type(module).__name__} has no parameter {name}")
    norm = _SpectralNorm(weight, n_power_iterations, norms.output_axis(module, dim), eps)
    return register_parametrization(module, name, norm)
