"""Turns a fused group of ops into the loops and instructions of a kernel, for any device.

%1 = mul(x[i, j], y[i, j])       for i in n * 64:
%2 = tanh(%1[i, j])        ->        0: load x[i]    2: mul(0, 1)
                                     1: load y[i]    3: tanh(2)
"""

from collections.abc import Callable, Iterable, Sequence

from oarlock.kernels.ir.arguments import Accumulator, Arguments, CheckNumber, Fault
from oarlock.kernels.ir.kernel import (
    Access,
    Apply,
    Bisect,
    Constant,
    InRange,
    Instruction,
    Load,
    Scalar,
)
from oarlock.kernels.ir.loops import (
    CheckIndex,
    Iota,
    Literal,
    Map,
    Op,
    ScalarInput,
    Search,
    View,
    whole,
)


class Body:
    """The instructions of a group of ops, over the loops that `arrange` makes of their domain."""

    def __init__(self, arguments: Arguments, arrange: Callable[[View], View]) -> None:
        self.instructions: dict[Instruction, int] = {}
        self._arguments, self._arrange = arguments, arrange
        self._results: dict[Op, int] = {}

    def emit(self, instruction: Instruction) -> int:
        return self.instructions.setdefault(instruction, len(self.instructions))

    def access(self, buffer: Op | Accumulator | None, view: View) -> Access:
        lookups = [self.read(index) for index, _ in view.lookups]
        return self._arguments.access(buffer, self._arrange(view), lookups)

    def read(self, view: View) -> int:
        op = view.op
        if op in self._results:
            return self._results[op]
        if isinstance(op, Literal):
            return self.emit(Constant(op.dtype, op.data))
        if isinstance(op, ScalarInput):
            return self.emit(Scalar(op.dtype, self._arguments.of(op)))
        return self.emit(Load(op.dtype, self.access(None if isinstance(op, Iota) else op, view)))

    def map(self, op: Map) -> int:
        arguments = self._arguments
        if isinstance(op, CheckIndex):
            report = arguments.of(Fault()), arguments.of(CheckNumber(op.check))
            result = self.emit(InRange(op.dtype, tuple(map(self.read, op.operands)), *report))
        elif isinstance(op, Search):
            values, starts = op.operands
            table = self.access(starts.op, starts), arguments.index(op.length)
            result = self.emit(Bisect(op.dtype, (self.read(values),), *table, op.right))
        elif op.function == "copy":
            result = self.read(op.operands[0])
        else:
            result = self.emit(Apply(op.dtype, tuple(map(self.read, op.operands)), op.function))
        self._results[op] = result
        return result


def written(group: Sequence[Op], is_kept: Callable[[Op], bool]) -> dict[Op, View]:
    """The ops whose results reach memory, and where each puts them."""
    return {op: op.target or whole(op) for op in group if not isinstance(op, Map) or is_kept(op)}


def merged_loops(
    group: Sequence[Op], targets: Iterable[View], inner: Sequence[int], merges_inner: bool
) -> tuple[Callable[[View], View], int]:
    """Orders the group's axes with `inner` last, and merges those that every view walks as one.

    Returns what does that to a view, and how many of the loops are inner ones.
    """
    domain, inside = group[0].domain, set(group)
    views = [*(view for op in group for view in op.operands if view.op not in inside), *targets]
    order = [axis for axis in range(len(domain)) if axis not in inner] + list(inner)
    axes, shape = [order[0]], [domain[order[0]]]
    for axis in order[1:]:
        apart = axis in inner and not (merges_inner and axes[-1] in inner)
        if not apart and all(view.runs_on(axes[-1], axis) for view in views):
            axes[-1], shape[-1] = axis, shape[-1] * domain[axis]
        else:
            axes.append(axis)
            shape.append(domain[axis])
    return lambda view: view.arranged(axes, tuple(shape)), sum(axis in inner for axis in axes)
