"""Rough costs in processor cycles. They steer choices that affect speed alone."""

from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.loops import Op

READ_PER_BYTE = 0.3  # from memory that no core's own cache holds
WRITE_PER_BYTE = 0.45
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
    if op.kind == "join":
        return 0
    if op.kind == "scan":
        return 4
    if op.kind == "product":
        return 0.55 / lanes
    halves = half_cycles(op.name) if op.kind == "map" else 3
    halves += 2 * sum(len(view.lookups) for view in op.operands)
    width = op.domain[-1]
    if isinstance(width, int) and 0 < width < lanes and len(op.domain) > 1:
        lanes = width
    return halves / 2 / lanes


def flops(op: Op) -> Size:
    if op.kind == "join" or op.name in ("copy", "index"):
        return 0
    return numel(op.domain) * (2 if op.kind == "product" else 1)
