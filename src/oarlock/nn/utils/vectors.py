"""Treats a model's parameters, or their gradients, as one vector."""

from collections.abc import Iterable

from oarlock.autograd.grad_mode import no_grad
from oarlock.ir import dtypes
from oarlock.ops.linalg.norms import vector_norm
from oarlock.ops.shape.creation import zeros
from oarlock.ops.shape.joining import concat, stack
from oarlock.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [x.grad for x in _listed(parameters) if x.grad is not None]


@no_grad
def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements together, in float32 for half types."""
    order = float(norm_type)
    norms = [vector_norm(x, order, dtype=dtypes.working(x.dtype)) for x in _listed(tensors)]
    total = vector_norm(stack(norms), order) if norms else zeros(())
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the total norm of order {order} is {total.item()}")
    return total


@no_grad
def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients until their total norm is at most `max_norm`. Returns what it was.

    >>> x = ol.zeros(2, requires_grad=True)
    >>> x.grad = ol.tensor([3.0, 4.0])
    >>> ol.nn.utils.clip_grad_norm_(x, 1.0).item(), round(x.grad.norm().item(), 4)
    (5.0, 1.0)
    """
    gradients = _gradients(parameters)
    total = get_total_norm(gradients, norm_type, error_if_nonfinite)
    scale = (max_norm / (total + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale.to(gradient.device))
    return total


@no_grad
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to ±`clip_value`."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Tensors) -> Tensor:
    """The parameters' elements, end to end."""
    return concat([x.reshape(-1) for x in _listed(parameters)])


@no_grad
def vector_to_parameters(vec: Tensor, parameters: Tensors) -> None:
    """Copy a vector like that of `parameters_to_vector` into the parameters."""
    targets = _listed(parameters)
    sizes = [x.numel() for x in targets]
    if vec.shape != (sum(sizes),):
        raise ValueError(f"vector_to_parameters: expected shape ({sum(sizes)},), not {vec.shape}")
    for x, part in zip(targets, vec.split(sizes)):
        x.copy_(part.reshape(x.shape))
