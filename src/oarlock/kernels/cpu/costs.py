"""Rough costs in processor cycles. They steer choices that affect speed alone."""

from collections import defaultdict
from collections.abc import Iterable

from oarlock.ir.shapes import estimate, numel
from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.loops import (
    Buckets,
    CheckIndex,
    Join,
    Map,
    Matmul,
    Op,
    Rowwise,
    Scan,
    Scatter,
)

TICKS = 16  # in a cycle; work is counted in whole ticks
_LEAST_TICKS_PER_ELEMENT = 4  # memory is slower than most arithmetic
_READ_PER_BYTE = 0.3  # from memory that no core's own cache holds
_WRITE_PER_BYTE = 0.45
_CACHED_DISCOUNT = 0.1
_WIDEST_UNIT = 32  # bytes; wider vectors often take two cycles, or slow the clock

_FUNCTIONS = {"div": 7, "sqrt": 10, "index": 8, "random_bits": 100, "pow": 300, "logaddexp": 60}
_FUNCTIONS |= dict.fromkeys(("exp", "expm1", "sigmoid", "tanh"), 20)
_FUNCTIONS |= dict.fromkeys(("log", "log1p", "sin", "cos"), 32) | {"erf": 50, "erfc": 42}
_FUNCTIONS |= dict.fromkeys(("tan", "asin", "acos", "atan", "atan2", "hypot", "sinh", "cosh"), 300)
_FUNCTIONS |= dict.fromkeys(("asinh", "acosh", "atanh", "lgamma", "remainder"), 300)


def half_cycles(function: str) -> int:
    """The cost of an elementwise function on one vector."""
    return _FUNCTIONS.get(function, 1)


def cycles_per_element(op: Op, machine: Machine) -> float:
    """The cost of one point of the op's domain, with its operands in cache."""
    lanes = min(machine.vector_bytes, _WIDEST_UNIT) / max(op.dtype.itemsize, 4)
    if isinstance(op, Join):
        return 0
    if isinstance(op, Rowwise):
        return 1
    if isinstance(op, Scan | Buckets):
        return 4
    if isinstance(op, Matmul):
        return 0.55 / lanes
    halves = half_cycles(op.function) if isinstance(op, Map) else 3
    halves += 2 * sum(len(view.lookups) for view in op.operands)
    width = op.domain[-1]
    if isinstance(width, int) and 0 < width < lanes and len(op.domain) > 1:
        lanes = width
    return halves / 2 / lanes


def ticks(ops: Iterable[Op], machine: Machine) -> dict[Size, int]:
    """About how long ops take on one thread: the sum of these sizes, each times its factor."""
    factors: dict[Size, int] = defaultdict(int)
    for op in ops:
        each = round(cycles_per_element(op, machine) * TICKS)
        factors[_points(op)] += max(each, _LEAST_TICKS_PER_ELEMENT)
    return factors


def _points(op: Op) -> Size:
    return op.operands[0].shape[0] if isinstance(op, Buckets) else numel(op.domain)


def flops(op: Op) -> Size:
    match op:
        case (
            Rowwise()
            | Join()
            | Buckets()
            | CheckIndex()
            | Map(function="copy")
            | Scatter(combiner="copy")
        ):
            return 0
    return numel(op.domain) * (2 if isinstance(op, Matmul) else 1)


class Cycles:
    """What it costs to compute, read or write all of an op's result."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def compute(self, op: Op) -> float:
        return estimate(numel(op.domain)) * cycles_per_element(op, self._machine)

    def read(self, op: Op) -> float:
        return self._traffic(op) * _READ_PER_BYTE

    def write(self, op: Op) -> float:
        return self._traffic(op) * _WRITE_PER_BYTE

    def _traffic(self, op: Op) -> float:
        size = op.likely_bytes
        fits = isinstance(op.size, int) and size < self._machine.cache_bytes // 4
        return size * (_CACHED_DISCOUNT if fits else 1)
