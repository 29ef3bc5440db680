"""Sorts Python objects by what can change about them."""

import array
import collections
import contextvars
import datetime
import decimal
import enum
import functools
import gc
import io
import operator
import pathlib
import random
import re
import reprlib
import sys
import threading
import types
import weakref
from collections.abc import Hashable, Iterator
from typing import Any, Final

import numpy as np


class _Marker:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


MISSING: Final = _Marker("missing")  # in a slot that holds nothing
UNKNOWN: Final = _Marker("unknown")  # for a value that the observer has not seen


class Scheduled(dict[str, Any]):
    """A dict whose floats are expected to change, so that a trace takes them as inputs at once."""


_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_CONSTANTS = (
    *_PLAIN,
    np.bool_,
    np.number,
    np.dtype,
    enum.Enum,
    pathlib.PurePath,
    re.Pattern,
    decimal.Decimal,
    datetime.date,
    datetime.timedelta,
)
NUMBERS = frozenset({int, float, np.int64, np.float32, np.float64})  # which may become symbols
SEQUENCES = (list, collections.deque)
BUFFERS = (np.ndarray, bytearray, array.array, memoryview)
CACHED = type(functools.lru_cache(print))
GETTERS = (CACHED, weakref.ref, contextvars.ContextVar)  # C code that hands out what it keeps
_TUPLE_FIELD = type(collections.namedtuple("Named", "field").field)  # type: ignore[attr-defined]
PROXIES = (weakref.ProxyType, weakref.CallableProxyType)
# They show another object, which `viewed` gives.
VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    *PROXIES,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
NATIVE_METHODS = (
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
# C types whose state is in attributes and items that are followed, or does not affect a result.
_TRANSPARENT = (
    dict,
    *SEQUENCES,
    tuple,
    set,
    frozenset,
    type,
    property,
    BaseException,
    types.ModuleType,
    types.SimpleNamespace,
    types.CellType,
    *VIEWS,
    threading.local,
    type(threading.Lock()),
    type(threading.RLock()),
    *BUFFERS,
    *GETTERS,
)


def is_a(thing: object, kinds: Any) -> bool:
    """`isinstance`, which runs none of the object's code."""
    return issubclass(type(thing), kinds)


def is_constant(thing: Any) -> bool:
    """Whether the object can never change, so that an equal one serves as well."""
    kind = type(thing)
    if kind in _PLAIN:
        return True
    if kind is slice:
        return is_constant((thing.start, thing.stop, thing.step))
    if issubclass(kind, tuple | frozenset):
        return not kind.__dictoffset__ and all(map(is_constant, thing))
    return issubclass(kind, _CONSTANTS)


def same(a: Any, b: Any) -> bool:
    """Whether two constants have one type and value. -0.0 is not 0.0, and NaN is NaN."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, float | complex | np.inexact):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return bool(a == b)


def shown(constant: object) -> str:
    return reprlib.repr(constant)


def is_native(kind: type) -> bool:
    if not kind.__flags__ & 1 << 9:  # only C makes types that are not on the heap
        return True
    own = (x for x in vars(kind).values() if is_a(x, NATIVE_METHODS))
    return any(getattr(x, "__objclass__", getattr(x, "__self__", None)) is kind for x in own)


_native_bases: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def is_opaque(kind: type) -> bool:
    """Whether the instances keep state in C, where it cannot be followed."""
    if kind not in _native_bases:
        bases = (x for x in kind.__mro__[:-1] if x.__module__ not in ("typing", "abc"))
        _native_bases[kind] = not issubclass(kind, _TRANSPARENT) and any(map(is_native, bases))
    return _native_bases[kind]


def is_array(thing: object) -> bool:
    """Whether NumPy can read all of its state, as it can of another library's tensor."""
    kind = type(thing)
    return issubclass(kind, BUFFERS) or (is_opaque(kind) and hasattr(kind, "__dlpack__"))


def is_hashed_by_identity(thing: object) -> bool:
    method: Any = type(thing).__hash__
    return method is object.__hash__


def is_native_value(thing: object) -> bool:
    """Whether it is an object of C's that is compared by value, as a device's name is."""
    is_value = is_a(thing, Hashable) and not is_hashed_by_identity(thing)
    return is_value and is_opaque(type(thing)) and not hasattr(type(thing), "__dlpack__")


def is_generator(thing: object) -> bool:
    """Whether it is a source of random numbers, of Python's or of a library's."""
    names = ("Random", "RandomState", "Generator", "BitGenerator")
    return any(x.__name__ in names for x in type(thing).__mro__) and is_opaque(type(thing))


def seeds_itself(kind: type) -> bool:
    """Whether the class asks the operating system for a seed in C, if it is given none."""
    return issubclass(kind, random.Random)


def kept_by(getter: Any) -> list[Any]:
    """What a cache or a reference may hand out."""
    if is_a(getter, weakref.ref):
        return [getter()]
    if is_a(getter, contextvars.ContextVar):
        return [getter.get(None)]
    held = [x for x in gc.get_referents(getter) if x is not vars(getter)]
    return [y for x in held for y in (x.values() if type(x) is dict else [x])]


def viewed(view: Any) -> Any:
    if not is_a(view, PROXIES):
        return gc.get_referents(view)[0]
    try:
        return view.__reduce_ex__.__self__  # a proxy binds methods to its referent
    except ReferenceError:
        return None


def viewer(view: Any) -> Any:
    """The function that makes such a view of an object."""
    if is_a(view, PROXIES):
        return weakref.proxy
    if is_a(view, types.MappingProxyType):
        return types.MappingProxyType
    return operator.methodcaller(type(view).__name__.partition("_")[2])  # as in `dict_keys`


def receiver_of(function: Any) -> Any:
    """The object that a method of C is bound to, or None."""
    kind = type(function)
    if issubclass(kind, NATIVE_METHODS) or kind.__name__.startswith("cython_function"):
        receiver = getattr(function, "__self__", None)
        return None if is_a(receiver, types.ModuleType | type) else receiver
    return None


def hidden_state(thing: Any) -> str | None:
    """What an opaque object is, if using it twice may give two results."""
    kind = type(thing)
    if issubclass(kind, io.IOBase):
        return None if thing is sys.stdout or thing is sys.stderr else "a file"
    if issubclass(kind, Iterator):
        return "an iterator"
    if is_generator(thing):
        return "a random generator"
    is_steady = is_native_value(thing) or callable(thing) or kind is _TUPLE_FIELD
    return None if is_steady else f"a {kind.__name__}, whose state is hidden in C"


_OUTSIDE_MODULES = {"time": "the clock", "_socket": "the network", "resource": "the system"}
_OUTSIDE_MODULES |= dict.fromkeys(["posix", "select", "_posixsubprocess"], "the operating system")
_OUTSIDE_MODULES |= dict.fromkeys(["io", "_io"], "a file")
_OUTSIDE_NAMES = {
    "input": "the terminal",
    "fromfile": "a file",
    "urandom": "a random generator",
    **dict.fromkeys(["datetime.now", "datetime.utcnow", "datetime.today"], "the clock"),
    "date.today": "the clock",
    **dict.fromkeys(["start_new_thread", "start_joinable_thread"], "another thread"),
}
_STEADY = {"fspath", "getpid", "cpu_count", "sched_getaffinity", "sleep", "_path_normpath"}
_DRAWS = re.compile(r"_VariableFunctionsClass\.(rand.*|normal|bernoulli|multinomial|poisson)")


def outside_world(function: Any) -> str | None:
    """What a function of C consults, if its arguments do not decide its result."""
    if type(function) is not types.BuiltinFunctionType or function.__name__ in _STEADY:
        return None
    if _DRAWS.fullmatch(function.__qualname__):
        return "a random generator"
    return _OUTSIDE_NAMES.get(function.__qualname__) or _OUTSIDE_MODULES.get(function.__module__)
