"""Finds what runs a node that has a schema."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from oarlock.ir.origin import TraceError
from oarlock.torch.script import containers, scalars, strings, tensors
from oarlock.torch.script.values import CODED, SYMBOLS, concrete, decode, encode, leaves

_DECODED = {"ScalarType": torch.dtype, "Layout": torch.layout, "MemoryFormat": torch.memory_format}


def _is(a: Any, b: Any) -> bool:
    if isinstance(a, bool | torch.SymBool) and isinstance(b, bool | torch.SymBool):
        return bool(a) == bool(b)
    return a is b and not isinstance(a, int | float)


def _unwrap(value: Any) -> Any:
    if value is None:
        raise RuntimeError("Unwrapping null optional")
    return value


def _set_grad_enabled(mode: Any) -> None:
    torch.set_grad_enabled(bool(mode))


# Operators that take values of any type, or that touch the state of the process.
GENERIC: dict[str, Callable[..., Any]] = {
    "aten::__is__": _is,
    "aten::__isnot__": lambda a, b: not _is(a, b),
    "aten::_unwrap_optional": _unwrap,
    "prim::unchecked_unwrap_optional": lambda value: value,
    "prim::unchecked_cast": lambda value: value,
    "prim::Uninitialized": lambda: None,
    "prim::IfThenElse": lambda condition, a, b: a if condition else b,
    "prim::TupleIndex": lambda items, i: items[int(i)],
    "prim::EnumName": lambda member: member.name,
    "prim::EnumValue": lambda member: member.value,
    "aten::eq.enum": lambda a, b: a is b,
    "aten::ne.enum": lambda a, b: a is not b,
    "aten::dict.default": dict,
    "aten::str": strings.text,
    "aten::format": strings.format_braces,
    "aten::percentFormat": strings.format_percents,
    "aten::join": lambda separator, items: separator.join(items),
    "prim::Print": lambda *values: print(*map(strings.text, values)),
    "aten::warn": lambda message, *_: warnings.warn(message, stacklevel=2),
    "aten::wait": lambda future: future.wait(),
    "prim::awaitable_wait": lambda future: future.wait(),
    "aten::has_torch_function": lambda *_: False,
    "aten::is_scripting": lambda: True,
    "aten::_get_tracing_state": lambda: False,
    "aten::is_grad_enabled": torch.is_grad_enabled,
    "aten::set_grad_enabled": _set_grad_enabled,
}

# What these do would happen while tracing and never again.
_UNREPEATABLE = {
    "aten::manual_seed", "aten::seed", "aten::initial_seed", "aten::Generator", "aten::save",
    "prim::TimePoint", "prim::AddStatValue", "prim::id", "aten::hash",
}  # fmt: skip


@dataclass(frozen=True)
class Operator:
    name: str
    run: Callable[..., Any]
    aliased: tuple[int, ...] = ()  # the arguments that it writes to, or may return a view of
    writes: bool = False
    has_out: bool = False


@functools.cache
def resolve(kind: str, signature: str) -> Operator:
    """The operator of a node, from the node's kind and the text of its schema."""
    if signature == "(no schema)":
        rule = GENERIC.get(kind) or tensors.RULES.get(kind)
        if rule is None:
            raise TraceError(f"{kind} is not supported")
        return Operator(kind, rule)
    schema = torch._C.parse_schema(signature)
    arguments = schema.arguments
    return Operator(
        kind,
        _implementation(schema),
        tuple(i for i, argument in enumerate(arguments) if argument.alias_info is not None),
        any(argument.is_write and "Tensor" in str(argument.type) for argument in arguments),
        any(argument.is_out for argument in arguments),
    )


def _implementation(schema: Any) -> Callable[..., Any]:
    name, overload = schema.name, schema.overload_name or "default"

    def find(rules: dict[str, Callable[..., Any]]) -> Callable[..., Any] | None:
        return rules.get(f"{name}.{overload}") or rules.get(name)

    if name in _UNREPEATABLE:
        raise TraceError(f"{name} can't be repeated by a compiled program: move it out of the call")
    kinds = [argument.type.kind() for argument in schema.arguments]
    has_tensors = "Tensor" in str(schema) or "..." in str(schema) or "AnyType" in kinds
    is_dispatched = _is_dispatched(schema)
    rule = find(GENERIC)
    if rule is None and not is_dispatched:
        if kinds[:1] == ["DictType"]:
            rule = find(containers.DICT_RULES)
        elif kinds[:1] == ["ListType"] or (name, overload) == ("aten::mul", "right_"):
            rule = find(containers.LIST_RULES)
    if rule is None and has_tensors:
        rule = find(tensors.RULES)
    if rule is not None:
        return rule
    namespace, _, short_name = name.partition("::")
    op = getattr(getattr(getattr(torch.ops, namespace), short_name), overload)
    if is_dispatched:
        return _through_dispatcher(op)
    if has_tensors or schema.is_mutable or namespace not in ("aten", "prim"):
        raise TraceError(f"{name} is not supported: it works outside PyTorch's dispatcher")
    return _on_plain_values(op, None if overload == "int_to_int" else find(scalars.RULES))


def _is_dispatched(schema: Any) -> bool:
    try:
        torch._C._dispatch_find_schema_or_throw(schema.name, schema.overload_name)
    except RuntimeError:
        return False
    return True


def _binder(op: Any) -> Callable[..., Any]:
    """A node gives every argument by position, the keyword-only ones too."""
    keywords = [argument.name for argument in op._schema.arguments if argument.kwarg_only]
    count = len(op._schema.arguments) - len(keywords)
    return lambda args: op(*args[:count], **dict(zip(keywords, args[count:])))


def _through_dispatcher(op: Any) -> Callable[..., Any]:
    call = _binder(op)
    coded = []
    for position, argument in enumerate(op._schema.arguments):
        declared = argument.real_type
        if declared.kind() == "OptionalType":
            declared = declared.getElementType()
        if kind := _DECODED.get(declared.kind().removesuffix("Type")):
            coded.append((position, kind))

    def run(*args: Any) -> Any:
        values = list(args)
        for position, kind in coded:
            values[position] = decode(kind, values[position])
        result = call(values)
        return encode(result) if isinstance(result, CODED) else result

    return run


def _on_plain_values(op: Any, symbolic: Callable[..., Any] | None) -> Callable[..., Any]:
    call = _binder(op)

    def run(*args: Any) -> Any:
        if any(isinstance(leaf, SYMBOLS) for leaf in leaves(args)):
            if symbolic and (result := symbolic(*args)) is not NotImplemented:
                return result
            args = concrete(args)
        with torch._C.DisableTorchFunction():
            return call(args)

    return run
