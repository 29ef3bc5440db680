"""Runs one primitive, or one function made of primitives, with generated code on a GPU."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.driver import Driver
from oarlock.backends.gpu.executable import GpuExecutable, generates
from oarlock.backends.patterns import Pattern, graph_of, pattern_of
from oarlock.ir.dispatch import Params, Value
from oarlock.primitives.movement import broadcasted


def run(
    driver: Driver, function: Callable[..., Value], arrays: Sequence[Any], params: Params
) -> list[Any] | None:
    """The results, or None if there is no such code. An array on the host must be 0-d."""
    pattern, symbols = pattern_of(function, arrays, params)
    executable = _executable(driver, pattern)
    return None if executable is None else executable(arrays, symbols)


def overwrite(target: DeviceArray, source: Any) -> None:
    """`source` is real, has the target's dtype, broadcasts to it and does not overlap it."""
    pattern, symbols = pattern_of(_spread, [target, source], {})
    executable = _executable(target.driver, pattern)
    assert executable is not None
    executable([target, source], symbols)


def _spread(target: Value, source: Value) -> Value:
    return broadcasted(source, target.shape)


@lru_cache(4096)
def _executable(driver: Driver, pattern: Pattern) -> GpuExecutable | None:
    graph, strides = graph_of(pattern, driver.name)
    if not all(generates(driver, node) for node in graph.nodes() if node.primitive):
        return None
    writes = [0] if pattern.function is _spread else []
    return GpuExecutable(driver, graph, writes, strides, eager=True)
