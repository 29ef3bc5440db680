"""Chooses the loop of a kernel that vectors run along, by estimating the cost of each."""

import math
from typing import NamedTuple

from oarlock.ir import dtypes
from oarlock.kernels.cpu.costs import half_cycles
from oarlock.kernels.ir.kernel import Access, Apply, InRange, Load, Loop, Mode, Write

_USUAL_EXTENT = 64
_LANE_BY_LANE = 2  # half cycles to move one lane between a vector and memory
_ACROSS_LANES = 8
_LONG_COLUMN = 512
_MISSES = 4  # how many times dearer it is to walk one
_ROWS_AT_ONCE = 4  # of a scan; more would evict each other from the cache, at some strides
_NONE = frozenset[int]()


class Vectors(NamedTuple):
    axis: int | None
    lanes: int


class Variation:
    """The loops along which each instruction's value, and each address, changes."""

    def __init__(self, kernel: Loop) -> None:
        self.kernel = kernel
        self.of: list[frozenset[int]] = []
        self._addresses: dict[Access, frozenset[int]] = {}
        for instruction in kernel.body:
            if isinstance(instruction, Load):
                self.of.append(self.address(instruction.access))
            else:
                self.of.append(_NONE.union(*[self.of[i] for i in instruction.operands]))
        self.innermost = [max(axes, default=-1) for axes in self.of]  # where each is computed

    def lookups(self, access: Access) -> frozenset[int]:
        return _NONE.union(*[self.of[i] for i, _ in access.lookups])

    def address(self, access: Access) -> frozenset[int]:
        if (axes := self._addresses.get(access)) is None:
            strided = [axis for axis, stride in enumerate(access.strides) if stride != 0]
            axes = self._addresses[access] = self.lookups(access).union(strided)
        return axes

    def is_contiguous(self, access: Access, axis: int) -> bool:
        return access.strides[axis] == 1 and axis not in self.lookups(access)

    def level(self, write: Write) -> int:
        """The innermost loop that the write stores in. Results of deeper ones meet in registers."""
        if write.mode == Mode.SCAN or write.combiner == "copy":
            return len(self.kernel.extents) - 1
        return max(self.address(write.target), default=0 if write.mode == Mode.SET else -1)


def choose_vectors(variation: Variation, vector_bytes: int) -> Vectors:
    kernel = variation.kernel
    used = [instruction.dtype for instruction in kernel.body]
    widths = [dtype.itemsize for dtype in used if dtype in dtypes.FLOATING]
    lanes = vector_bytes // max(4, min(widths or [dtype.itemsize for dtype in used]))
    allowed = [axis for axis in range(len(kernel.extents)) if _keeps_order(variation, axis)]
    scans = [write.target for write in kernel.writes if write.mode == Mode.SCAN]
    options = [Vectors(None, 1)]
    for axis in reversed(allowed):
        is_apart = not all(variation.is_contiguous(target, axis) for target in scans)
        options.append(Vectors(axis, min(lanes, _ROWS_AT_ONCE) if is_apart else lanes))
    return min(options, key=lambda vectors: _cost(variation, vectors))


def _keeps_order(variation: Variation, axis: int) -> bool:
    kernel = variation.kernel
    is_last = axis == len(kernel.extents) - 1
    if kernel.owner is not None and axis <= variation.innermost[kernel.owner]:
        return False
    for write in kernel.writes:
        if write.spill is not None and axis <= write.spill.level:
            return False
        collides = write.target.strides[axis] == 0 or axis in variation.lookups(write.target)
        if write.mode == Mode.SCAN and (is_last or collides):
            return False
        if write.combiner == "copy" and collides and not is_last:
            return False
    return True


def _walks_columns(kernel: Loop, access: Access, axis: int) -> bool:
    """Whether the innermost loop goes down a column so long that it leaves the cache."""
    sizes = kernel.extents[axis], access.strides[axis]
    is_long = all(not isinstance(size, int) or abs(size) >= _LONG_COLUMN for size in sizes)
    return is_long and axis == len(kernel.extents) - 1 and 1 in access.strides


def _cost(variation: Variation, vectors: Vectors) -> float:
    kernel, axis = variation.kernel, vectors.axis
    trips = [float(n if isinstance(n, int) else _USUAL_EXTENT) for n in kernel.extents]
    if kernel.owner is None:
        trips[0] *= _USUAL_EXTENT
    width = 1.0
    if axis is not None and trips[axis]:
        width = trips[axis] / math.ceil(trips[axis] / vectors.lanes)
        trips[axis] /= width

    def runs(level: int) -> float:
        return math.prod(trips[: level + 1])

    def moving(access: Access) -> float:
        if axis is None or axis not in variation.address(access):
            return _MISSES if _walks_columns(kernel, access, len(trips) - 1) else 1
        if variation.is_contiguous(access, axis):
            return 1
        return _LANE_BY_LANE * width * (_MISSES if _walks_columns(kernel, access, axis) else 1)

    total = sum(runs(level) for level in range(len(trips)))
    for instruction, level in zip(kernel.body, variation.innermost):
        each = 1.0
        if isinstance(instruction, Apply):
            each = half_cycles(instruction.function)
        elif isinstance(instruction, InRange):
            each = half_cycles("index")
        elif isinstance(instruction, Load) and instruction.access.buffer is not None:
            each = moving(instruction.access)
        total += runs(level) * each
    for write in kernel.writes:
        level = variation.level(write)
        total += runs(level) * moving(write.target) * (3 if write.mode == Mode.UPDATE else 1.5)
        if level < len(trips) - 1 or write.mode == Mode.SCAN:
            total += 4 * runs(len(trips))  # each step waits for the one before
        if axis is not None and axis not in variation.address(write.target):
            total += runs(axis - 1 if axis > level else level) * _ACROSS_LANES
    return total
