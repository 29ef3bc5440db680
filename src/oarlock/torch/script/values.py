"""How the interpreter holds TorchScript's values, and how they cross to and from Python.

As in PyTorch, containers and objects are copied when they cross, and a dtype, a layout or a
memory format is an integer inside.
"""

import collections
import contextlib
import enum
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.jit import _state

from oarlock.ir.origin import TraceError

INTS = (int, torch.SymInt)
FLOATS = (float, torch.SymFloat)
BOOLS = (bool, torch.SymBool)
SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
CODED = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)

_CLASSES: dict[str, Any] = {
    "TensorType": torch.Tensor,
    "FloatType": FLOATS,
    "BoolType": BOOLS,
    "ComplexType": complex,
    "NumberType": (*INTS, *FLOATS, *BOOLS, complex),
    "StringType": str,
    "NoneType": type(None),
    "DeviceObjType": torch.device,
    "GeneratorType": torch.Generator,
    "EnumType": enum.Enum,
    "AnyListType": list,
    "AnyTupleType": tuple,
    "AnyType": object,
}


@dataclass(eq=False)
class Instance:
    """An object of a TorchScript class, which need not exist in Python."""

    type: Any
    fields: dict[str, Any] = field(default_factory=dict)

    def __lt__(self, other: "Instance") -> bool:
        raise TraceError("sorting objects of a TorchScript class is not supported")


@dataclass(eq=False)
class Future:
    """The result of a `fork`, or of an awaitable, which runs when it is first waited for."""

    wait: Callable[[], Any]


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Hides from the trace what is no part of the program."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@functools.cache
def encode(value: Any) -> int:
    """The integer that stands for a dtype, a layout or a memory format."""
    with untraced():
        return int(torch.ops.aten.add.int(value, 0))


@functools.cache
def decode(kind: type, code: int | None) -> Any:
    """The `torch.dtype`, `torch.layout` or `torch.memory_format` that an integer stands for."""
    if code is None:
        return None
    for value in list(vars(torch).values()):
        if type(value) is kind and encode(value) == code:
            return value
    raise RuntimeError(f"{code} is not a {kind.__name__}")


def concrete(value: Any) -> Any:
    """`value` with each symbol replaced by its present value, which the trace then guards."""
    if isinstance(value, torch.SymInt):
        return int(value)
    if isinstance(value, torch.SymFloat):
        return float(value)
    if isinstance(value, torch.SymBool):
        return bool(value)
    if type(value) in (list, tuple):
        return type(value)(map(concrete, value))
    return value


def make_tuple(items: list[Any], declared: Any) -> Any:
    """A tuple of a declared type, with the names of its fields if it has them."""
    name = declared.annotation_str
    if name.startswith("Tuple["):
        return tuple(items)
    return tuple.__new__(_named_tuple(name, declared.str()), items)


@functools.cache
def _named_tuple(name: str, description: str) -> Any:
    # The names of the fields are exposed only in the type's text: `Pair(a : int, b : Tensor)`.
    fields, depth = [], 0
    for label, bracket in re.findall(r"(\w+) : |([()])", description):
        depth += (bracket == "(") - (bracket == ")")
        if label and depth == 1:
            fields.append(label)
    return collections.namedtuple(name.rpartition(".")[2], fields)


def members(declared: Any) -> list[Any]:
    """The alternatives of an Optional or a Union; any other type is its own only one."""
    if declared.kind() == "OptionalType":
        return [torch._C.NoneType.get(), *members(declared.getElementType())]
    return declared.containedTypes() if declared.kind() == "UnionType" else [declared]


def fits(value: Any, declared: Any) -> bool:
    """Whether a value could be of a type. An empty list could be a list of anything."""
    kind = declared.kind()
    if kind in _CLASSES:
        return isinstance(value, _CLASSES[kind])
    if kind in ("IntType", "SymIntType"):
        return isinstance(value, INTS) and not isinstance(value, bool)
    inner = declared.containedTypes()
    if kind in ("OptionalType", "UnionType"):
        return any(fits(value, member) for member in members(declared))
    if kind == "ListType":
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    if kind == "TupleType":
        return (
            isinstance(value, tuple) and len(value) == len(inner) and all(map(fits, value, inner))
        )
    if kind == "DictType":
        return isinstance(value, dict) and all(all(map(fits, p, inner)) for p in value.items())
    if kind in ("ClassType", "InterfaceType"):
        if isinstance(value, torch.ScriptObject):
            return bool(value._type().isSubtypeOf(declared))
        return isinstance(value, Instance) and value.type.isSubtypeOf(declared)
    if kind in ("FutureType", "AwaitType"):
        return isinstance(value, Future)
    raise TraceError(f"values of the TorchScript type {declared} are not supported")


def is_instance(value: Any, declared: Any, wanted: list[Any]) -> bool:
    """TorchScript's `isinstance`, for which a list has the element type that it was made with."""
    if not isinstance(value, list | dict | tuple):
        return any(fits(value, each) for each in wanted)
    possible = [member for member in members(declared) if fits(value, member)]
    if declared.kind() == "AnyType":
        possible = [torch._C._jit_try_infer_type(from_script(_example(value))).type()]
    answers = {any(member.isSubtypeOf(each) for each in wanted) for member in possible}
    if len(answers) != 1:
        raise TraceError(f"can't tell which type of {declared} this container has")
    return answers.pop()


def _example(value: Any) -> Any:
    """A value of the same type, without symbols."""
    if isinstance(value, SYMBOLS):
        return (0, 0.0, False)[SYMBOLS.index(type(value))]
    if isinstance(value, dict):
        return {key: _example(item) for key, item in value.items()}
    return type(value)(map(_example, value)) if type(value) in (list, tuple) else value


def to_script(value: Any, declared: Any) -> Any:
    """A copy of a Python value as a declared type, or a TypeError."""
    kind = declared.kind()
    if kind in ("OptionalType", "UnionType"):
        copy = _copy(value)
        if fits(copy, declared):
            return copy
        if kind == "OptionalType":
            return to_script(value, declared.getElementType())
    elif kind == "ListType" and isinstance(value, list | tuple | range):
        element = declared.getElementType()
        return [to_script(item, element) for item in value]
    elif kind == "TupleType" and isinstance(value, list | tuple):
        if len(value) == len(declared.elements()):
            return make_tuple(list(map(to_script, value, declared.elements())), declared)
    elif kind == "DictType" and hasattr(value, "keys"):
        keys, items = declared.containedTypes()
        return {
            concrete(to_script(k, keys)): to_script(value[k], items) for k in list(value.keys())
        }
    elif kind in ("ClassType", "InterfaceType"):
        # A loaded module has classes of its own, so its types are not those that Python knows.
        copy = _copy(value, declared if kind == "ClassType" else None)
        if isinstance(copy, Instance | torch.ScriptObject):
            return copy
    else:
        copy = coerce(_copy(value), kind)
        if fits(copy, declared) or (copy is None and kind == "TensorType"):
            return copy
    raise TypeError(
        f"Expected a value of type '{declared.annotation_str}' "
        f"but instead found type '{type(value).__name__}'."
    )


def coerce(value: Any, kind: str) -> Any:
    """The implicit conversions of a single value."""
    if kind in ("IntType", "FloatType", "BoolType", "ComplexType", "NumberType"):
        if isinstance(value, torch.Tensor) or hasattr(value, "__array_interface__"):
            value = value.item()
        if kind == "FloatType" and isinstance(value, INTS):
            return torch.sym_float(value)
        if kind == "IntType" and isinstance(value, BOOLS):
            return int(bool(value))
        if kind == "BoolType" and (value is None or isinstance(value, INTS + FLOATS)):
            return bool(value)
        if kind == "ComplexType" and isinstance(value, INTS + FLOATS):
            return complex(concrete(value))
    return torch.device(value) if kind == "DeviceObjType" and isinstance(value, str) else value


def _copy(value: Any, declared: Any = None) -> Any:
    if isinstance(value, torch.Tensor | enum.Enum):
        return value
    if isinstance(value, CODED):
        return encode(value)
    if isinstance(value, torch.jit.ScriptModule | torch.jit.RecursiveScriptClass):
        return value._c
    if isinstance(value, torch._C.ScriptList | torch._C.ScriptDict):
        raise TraceError("a scripted list or dict can't be followed: pass a plain one")
    if isinstance(value, torch.Future):
        return Future(lambda: _copy(value.wait()))
    if isinstance(value, list | tuple | dict):
        return _map(_copy, value)
    if (scripted := _state._get_script_class(type(value))) is not None:
        declared = declared or _state._python_cu.get_class(scripted.qualified_name())
        return Instance(declared, _map(_copy, vars(value)))
    return value


def from_script(value: Any) -> Any:
    """A copy of a value for Python."""
    if isinstance(value, list | tuple | dict):
        return _map(from_script, value)
    if isinstance(value, Future):
        future: Any = torch.futures.Future()
        future.set_result(from_script(value.wait()))
        return future
    if isinstance(value, Instance):
        name = value.type.qualified_name()
        python_class = _state._get_python_class(name)
        if python_class is None:
            raise RuntimeError(f"Unknown reference to ScriptClass {name}. (Is it imported?)")
        result = python_class.__new__(python_class)
        vars(result).update(from_script(value.fields))
        return result
    return value


def _map(function: Callable[[Any], Any], container: Any) -> Any:
    if isinstance(container, dict):
        return {key: function(item) for key, item in container.items()}
    items = [function(item) for item in container]
    if isinstance(container, list):
        return items
    return container._make(items) if hasattr(container, "_make") else tuple(items)


def leaves(value: Any) -> Iterator[Any]:
    """A value and all that it holds, with the length of each container before its contents."""
    yield value
    if isinstance(value, Instance):
        yield from leaves(value.fields)
    elif isinstance(value, list | tuple | dict):
        yield len(value)
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from leaves(item)
