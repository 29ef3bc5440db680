"""Makes a module's weight a function of other parameters."""

from dataclasses import dataclass
from typing import Any, TypeVar

from oarlock.autograd.grad_mode import no_grad
from oarlock.nn.containers import ModuleDict, ModuleList
from oarlock.nn.module import Module
from oarlock.nn.parameter import Parameter
from oarlock.nn.utils.computed import original, set_formula
from oarlock.tensor import Tensor

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrizations"]

AnyModule = TypeVar("AnyModule", bound=Module)


class ParametrizationList(ModuleList):
    """Its modules, applied in turn to the parameter `original`, or to `original0` and so on."""

    def __init__(self, first: Any, weight: Tensor) -> None:
        super().__init__([first])
        with no_grad():
            parts = first.right_inverse(weight) if hasattr(first, "right_inverse") else weight
            if isinstance(parts, Tensor) and parts.shape == weight.shape:
                parts = weight.copy_(parts)  # an optimizer may hold it already
        self._names = (
            [f"original{i}" for i in range(len(parts))] if _is_list(parts) else ["original"]
        )
        for name, x in zip(self._names, parts if _is_list(parts) else [parts]):
            if not isinstance(weight, Parameter):
                self.register_buffer(name, x)
            else:
                is_kept = x is weight and not _is_list(parts)
                own = weight if is_kept else Parameter(x, weight.requires_grad)
                self.register_parameter(name, own)

    def forward(self) -> Any:
        values = [getattr(self, name) for name in self._names]
        for module in self:
            values = [module(*values)]
        return values[0]


def _is_list(parts: Any) -> bool:
    return isinstance(parts, tuple | list)


@dataclass
class _Parametrized:
    name: str

    def __call__(self, module: Any) -> Any:
        return module.parametrizations[self.name]()


def is_parametrized(module: Any, tensor_name: str | None = None) -> bool:
    held = getattr(module, "parametrizations", None)
    return isinstance(held, ModuleDict) and (tensor_name is None or tensor_name in held)


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """From now on, the tensor is `parametrization(original)`, computed whenever it is read.

    If `parametrization` has a method `right_inverse`, that gives the first `original`.

    >>> layer = ol.nn.Linear(2, 2)
    >>> layer = ol.nn.utils.parametrize.register_parametrization(layer, "weight", ol.nn.Softplus())
    >>> bool(ol.all(layer.weight > 0)), list(layer.state_dict())
    (True, ['bias', 'parametrizations.weight.original'])
    """
    holder: Any = module
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _require_like(parametrization(weight := getattr(module, tensor_name)), weight)
        holder.parametrizations[tensor_name].append(parametrization)
        return module
    weight = original(module, tensor_name, "register_parametrization")
    chain = ParametrizationList(parametrization, weight)
    if not unsafe:
        _require_like(chain(), weight)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        holder.parametrizations = ModuleDict()
    holder.parametrizations[tensor_name] = chain
    set_formula(module, tensor_name, _Parametrized(tensor_name))
    return module


def _require_like(made: Tensor, weight: Tensor) -> None:
    if (made.shape, made.dtype) != (weight.shape, weight.dtype):
        raise ValueError(
            f"register_parametrization: it turns {weight.dtype} of shape {weight.shape} into "
            f"{made.dtype} of shape {made.shape}; pass unsafe=True if that is meant"
        )


@no_grad
def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Make it an ordinary parameter again, with the value that it now has, or its original's."""
    holder: Any = module
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name} is not parametrized")
    chain = holder.parametrizations[tensor_name]
    weight = getattr(chain, "original", None)
    if leave_parametrized:
        value = chain()
        fits = weight is not None and weight.shape == value.shape
        is_learned = isinstance(getattr(chain, chain._names[0]), Parameter)
        weight = weight.copy_(value) if weight is not None and fits else value
        weight = Parameter(weight) if is_learned and not fits else weight
    elif weight is None:
        raise ValueError(f"remove_parametrizations: {tensor_name} has several originals")
    set_formula(module, tensor_name, None)
    del holder.parametrizations[tensor_name]
    if not len(holder.parametrizations):
        del holder.parametrizations
    register = (
        module.register_parameter if isinstance(weight, Parameter) else module.register_buffer
    )
    register(tensor_name, weight)
    return module
