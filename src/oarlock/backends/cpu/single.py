"""Runs one primitive, or an elementwise function of them, on large arrays, with generated code."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from oarlock.backends.cpu.coverage import generates
from oarlock.backends.cpu.executable import Executable
from oarlock.backends.patterns import Pattern, flattened, graph_of, pattern_of
from oarlock.ir.dispatch import Params, Value
from oarlock.ir.packing import pack
from oarlock.ir.primitive import Primitive
from oarlock.primitives.elementwise import Elementwise


def run(function: Callable[..., Value], operands: Sequence[Any], params: Params, shape: Any) -> Any:
    """The result, which has `shape`, or None if only the reference can compute it."""
    arrays: Sequence[Any] = [np.asarray(x) for x in operands]
    if not all(x.size and x.flags.aligned for x in arrays):
        return None
    if isinstance(function, Elementwise) or not isinstance(function, Primitive):
        arrays = flattened(arrays, np.ndarray.reshape)
    pattern, symbols = pattern_of(function, arrays, params)
    executable = _executable(pattern)
    if executable is not None and executable.wastes_memory(symbols):
        executable = _executable(pattern_of(function, arrays, params, closely=True)[0])
    return None if executable is None else executable(arrays, symbols)[0].reshape(shape)


@lru_cache(1024)
def _executable(pattern: Pattern) -> Executable | None:
    graph, strides = graph_of(pattern, "cpu")
    if not all(generates(node) for node in graph.nodes() if node.primitive):
        return None
    return Executable(pack(graph, graph.scope), strides=strides)
