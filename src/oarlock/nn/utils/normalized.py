"""`weight_norm` and `spectral_norm`, with the parameters' names of PyTorch's older functions."""

from dataclasses import dataclass
from typing import Any, TypeVar

from oarlock.autograd.grad_mode import no_grad
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.nn.utils import norms
from oarlock.nn.utils.computed import formulas_of, original, set_formula
from oarlock.tensor import Tensor

AnyModule = TypeVar("AnyModule", bound=Module)


@dataclass
class _WeightNorm:
    name: str
    dim: int | None

    def __call__(self, module: Module) -> Tensor:
        g, v = getattr(module, self.name + "_g"), getattr(module, self.name + "_v")
        return norms.with_norm(g, v, self.dim)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learn a weight's length `weight_g` and its direction `weight_v` apart, for each `dim`.

    >>> list(ol.nn.utils.weight_norm(ol.nn.Linear(2, 3)).state_dict())
    ['bias', 'weight_g', 'weight_v']
    """
    weight = original(module, name, "weight_norm")
    length = norms.norm_except(weight.detach(), dim)
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(length, weight.requires_grad))
    module.register_parameter(f"{name}_v", Parameter(weight, weight.requires_grad))
    set_formula(module, name, _WeightNorm(name, dim))
    return module


@dataclass
class _SpectralNorm:
    name: str
    dim: int
    steps: int
    eps: float
    hook: Any = None

    def _parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v")]

    def before_forward(self, module: Module, args: Any) -> None:
        if module.training:
            weight, u, v = self._parts(module)
            norms.iterate(norms.as_matrix(weight, self.dim).mH, v, u, self.steps, self.eps)

    def __call__(self, module: Module) -> Tensor:
        weight, u, v = self._parts(module)
        return norms.over_largest_singular_value(weight, u, v, self.dim)


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by its largest singular value, which each call in training estimates better.

    The weight is learned as `weight_orig`, and the buffers `weight_u` and `weight_v` hold the
    singular vectors.
    """
    norms.require_iterations(n_power_iterations)
    weight: Any = original(module, name, "spectral_norm")
    formula = _SpectralNorm(name, norms.output_axis(module, dim), n_power_iterations, eps)
    u, v = norms.first_vectors(norms.as_matrix(weight, formula.dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    formula.hook = module.register_forward_pre_hook(formula.before_forward)
    set_formula(module, name, formula)
    return module


@no_grad
def _removed(module: Module, name: str, kind: type, *parts: str) -> Any:
    if not isinstance(formula := formulas_of(module).get(name), kind):
        raise ValueError(f"{name} of {type(module).__name__} has no such normalization to remove")
    weight = getattr(module, name)
    set_formula(module, name, None)
    for part in parts:
        delattr(module, f"{name}_{part}")
    module.register_parameter(name, Parameter(weight))
    return formula


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight, as it now is, an ordinary parameter."""
    _removed(module, name, _WeightNorm, "g", "v")
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight, as it now is, an ordinary parameter."""
    _removed(module, name, _SpectralNorm, "orig", "u", "v").hook.remove()
    return module
