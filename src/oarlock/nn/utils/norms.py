"""The arithmetic of weight normalization and of spectral normalization."""

from oarlock.autograd.grad_mode import no_grad
from oarlock.nn.functional import normalize
from oarlock.nn.module import Module
from oarlock.ops.linalg.norms import vector_norm
from oarlock.ops.random.distributions import randn
from oarlock.tensor import Tensor


def norm_except(x: Tensor, dim: int | None) -> Tensor:
    """As in PyTorch, a `dim` of -1 is like None: it gives the norm of all elements."""
    if dim is None or dim == -1:
        return vector_norm(x)
    others = tuple(axis for axis in range(x.ndim) if axis != range(x.ndim)[dim])
    return vector_norm(x, axis=others, keepdims=True) if others else abs(x)


def with_norm(g: Tensor, v: Tensor, dim: int | None) -> Tensor:
    return v * (g / norm_except(v, dim))


def output_axis(module: Module, dim: int | None) -> int:
    """A transposed convolution has its outputs along the second axis of its weight."""
    return int(getattr(module, "transposed", False)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def first_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    draws = (randn(n, dtype=matrix.dtype, device=matrix.device) for n in matrix.shape)
    return [normalize(x, dim=0, eps=eps) for x in draws]


@no_grad
def iterate(matrix: Tensor, u: Tensor, v: Tensor, steps: int, eps: float) -> None:
    """The power method, in place. Each step makes `u` from `v`, and then `v` from `u`."""
    for _ in range(steps):
        u.copy_(normalize(matrix @ v, dim=0, eps=eps))
        v.copy_(normalize(matrix.mH @ u, dim=0, eps=eps))


def over_largest_singular_value(weight: Tensor, u: Tensor, v: Tensor, dim: int) -> Tensor:
    """It reads copies, since a later call may iterate before this one's backward pass."""
    return weight / (u.clone().conj() @ (as_matrix(weight, dim) @ v.clone()))


def require_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {count}")
