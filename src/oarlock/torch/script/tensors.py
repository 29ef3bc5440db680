"""The operators on tensors that TorchScript implements itself, outside the dispatcher.

They would read a traced tensor's sizes or memory directly, so each is said again in Python.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch

from oarlock.torch.script.scalars import to_float, to_int
from oarlock.torch.script.values import SYMBOLS, concrete, decode, encode, leaves

aten = torch.ops.aten


def _length(x: torch.Tensor) -> Any:
    if x.dim() == 0:
        raise TypeError("len() of a 0-d tensor")
    return x.shape[0]


def _implicit(x: torch.Tensor, integral: bool = False) -> Any:
    if x.requires_grad:
        raise RuntimeError("Cannot input a tensor that requires grad as a scalar argument")
    if x.dim() != 0:
        raise RuntimeError("Cannot input a tensor of dimension other than 0 as a scalar argument")
    if integral and (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool):
        raise RuntimeError(f"Cannot input a tensor of type {x.dtype} as an integral argument")
    return x.item()


def _from_number(number: Any) -> torch.Tensor:
    kinds = (
        ((bool, torch.SymBool), torch.bool),
        ((int, torch.SymInt), torch.int64),
        ((float, torch.SymFloat), torch.float64),
        ((complex,), torch.complex128),
    )
    dtype = next(dtype for classes, dtype in kinds if isinstance(number, classes))
    return _from_data(number, dtype, torch.device("cpu"))


def _from_data(data: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    if not any(isinstance(leaf, SYMBOLS) for leaf in leaves(data)):
        return torch.tensor(data, dtype=dtype, device=device)
    # `torch.tensor` would fix the symbols.
    if isinstance(data, list):
        return torch.stack([_from_data(item, dtype, device) for item in data])
    number = bool(data) if isinstance(data, torch.SymBool) else data
    return torch.scalar_tensor(number, dtype=dtype, device=device)


def new_tensor(
    declared: Any, data: Any, dtype: int | None, device: Any, requires_grad: bool = False
) -> torch.Tensor:
    """`torch.tensor` and `torch.as_tensor`. Even an empty list has a declared element type."""
    if isinstance(data, torch.Tensor):
        return _to(data, device, dtype)
    while declared.kind() == "ListType":
        declared = declared.getElementType()
    natural = {"IntType": 0, "FloatType": 0.0, "BoolType": False, "ComplexType": 0j}
    if declared.kind() not in natural:
        raise RuntimeError(f"Input must be of ints, floats, or bools, got {declared}")
    number = natural[declared.kind()]
    result = _from_data(
        data, decode(torch.dtype, dtype) or torch.result_type(number, number), device
    )
    return result.requires_grad_() if requires_grad else result


def _to(
    x: torch.Tensor, device: Any, dtype: int | None, non_blocking: bool = False, copy: bool = False
) -> torch.Tensor:
    return x.to(device or x.device, decode(torch.dtype, dtype) or x.dtype, non_blocking, copy)


def _to_list(x: torch.Tensor, rank: int, element: int) -> Any:
    kind = 3 if x.is_complex() else 2 if x.dtype == torch.bool else int(x.is_floating_point())
    if kind != element:
        raise RuntimeError(f"tolist() is annotated with an element type that is not {x.dtype}")
    if rank != x.dim():
        raise RuntimeError(f"tolist() is annotated with {rank} dimensions, not {x.dim()}")
    return x.tolist()


def _grad(
    outputs: Any, inputs: Any, cotangents: Any, retain: Any, create: Any, allow_unused: Any
) -> list[Any]:
    retain, create, allow_unused = concrete((retain, create, allow_unused))
    return list(
        torch.autograd.grad(
            outputs, inputs, cotangents or None, retain, create, allow_unused=allow_unused
        )
    )


def _einsum(*args: Any) -> torch.Tensor:
    # The last argument of the form with an equation is only an order of contraction.
    return torch.einsum(args[0], *args[1]) if isinstance(args[0], str) else torch.einsum(*args)


def _without_grad(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(*args: Any) -> Any:
        with torch.no_grad():
            return function(*args)

    return rule


def _is_contiguous(x: torch.Tensor, memory_format: int = 0) -> Any:
    return x.is_contiguous(memory_format=decode(torch.memory_format, memory_format))


_PROPERTIES = (
    "data", "device", "grad", "is_cpu", "is_cuda", "is_ipu", "is_maia", "is_meta", "is_mkldnn",
    "is_mps", "is_mtia", "is_nested", "is_quantized", "is_sparse", "is_sparse_csr", "is_vulkan",
    "is_xla", "is_xpu", "itemsize", "name", "requires_grad",
)  # fmt: skip
_METHODS = (
    "cpu", "cuda", "dim", "element_size", "get_device", "is_complex", "is_floating_point", "item",
    "numel", "retain_grad", "storage_offset",
)  # fmt: skip

# An overload's own entry comes before that of its operator.
RULES: dict[str, Callable[..., Any]] = {
    **{f"prim::{name}": operator.attrgetter(name) for name in _PROPERTIES},
    **{f"aten::{name}": operator.methodcaller(name) for name in _METHODS},
    "aten::size": lambda x, *dim: x.size(*concrete(dim)) if dim else list(x.shape),
    "aten::stride": lambda x, *dim: x.stride(*concrete(dim)) if dim else list(x.stride()),
    "aten::len": _length,
    "aten::is_contiguous": _is_contiguous,
    "aten::is_same_size": lambda x, y: x.shape == y.shape,
    "aten::is_leaf": operator.attrgetter("is_leaf"),
    "prim::nbytes": lambda x: x.numel() * x.element_size(),
    "prim::dtype": lambda x: encode(x.dtype),
    "prim::layout": lambda x: encode(x.layout),
    "aten::Bool": bool,
    "aten::Int": lambda x: to_int(x.item()),
    "aten::Float": lambda x: to_float(x.item()),
    "aten::IntImplicit": lambda x: _implicit(x, integral=True),
    "aten::FloatImplicit": lambda x: to_float(_implicit(x)),
    "aten::ComplexImplicit": lambda x: complex(concrete(_implicit(x))),
    "aten::ScalarImplicit": _implicit,
    "prim::NumToTensor": _from_number,
    "prim::tolist": _to_list,
    "aten::_tensor_to_list": lambda x: x.tolist(),
    "aten::_list_to_tensor": lambda items: _from_data(items, torch.int32, None),
    "aten::_shape_as_tensor": lambda x: _from_data(list(x.shape), torch.int64, "cpu"),
    "aten::to.prim_Device": _to,
    "aten::to.prim_dtype": lambda x, *rest: _to(x, None, *rest),
    "aten::to.prim_other": lambda x, *rest: _to(x, None, None, *rest),
    "aten::copy_.Tensor": lambda x, y: x.copy_(y),
    "aten::copy_.int": lambda x, number: x.fill_(number),
    "aten::copy_.float": lambda x, number: x.fill_(number),
    "aten::index.Tensor_hacked_twin": aten.index.Tensor,
    "aten::index_put.hacked_twin": aten.index_put.default,
    "aten::index_put_.hacked_twin": aten.index_put_.default,
    "aten::_index_put_impl_.hacked_twin": aten._index_put_impl_.default,
    "aten::_unsafe_index.Tensor_hacked_twin": aten._unsafe_index.Tensor,
    "aten::_unsafe_index_put.hacked_twin": aten._unsafe_index_put.default,
    "aten::numpy_T.a": aten.numpy_T.default,
    "aten::matrix_H.a": aten.matrix_H.default,
    "aten::mT.a": aten.mT.default,
    "aten::mH.a": aten.mH.default,
    "aten::split.default": aten.split_with_sizes.default,
    "prim::abs": torch.abs,
    "aten::einsum": _einsum,
    # Traced modules record this form, whose further arguments choose among cuDNN's algorithms.
    "aten::_convolution": lambda *args: aten.convolution.default(*args[:9]),
    "aten::__interpolate": torch.nn.functional.interpolate,
    "aten::_no_grad_embedding_renorm_": _without_grad(torch.embedding_renorm_),
    "aten::_no_grad_fill_": _without_grad(aten.fill_.Scalar),
    "aten::_no_grad_zero_": _without_grad(aten.zero_.default),
    "aten::_no_grad_normal_": _without_grad(lambda x, a, b, g=None: x.normal_(a, b, generator=g)),
    "aten::_no_grad_uniform_": _without_grad(lambda x, a, b, g=None: x.uniform_(a, b, generator=g)),
    "aten::requires_grad_": lambda x, flag: x.requires_grad_(bool(flag)),
    "aten::grad": _grad,
    "aten::backward": lambda outputs, *rest: torch.autograd.backward(outputs, *rest),
}
for _name in ("size", "stride", "numel", "storage_offset", "is_contiguous"):
    RULES[f"aten::sym_{_name}"] = RULES[f"aten::{_name}"]
