"""Packs tasks that need nothing of each other into launches, within a GPU's limits.

task a: 3 workgroups                       workgroups 0 to 2:  a
task b: n workgroups, on x and y     ->    the next n + m:  b, on [n, x, y, m, z, w]
task b: m workgroups, on z and w
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from oarlock.ir.dtypes import DType
from oarlock.ir.shapes import numel
from oarlock.ir.symbolic import Size
from oarlock.kernels.gpu.kernel import (
    AllPassed,
    GpuKernel,
    Pack,
    Share,
    largest,
    library_product,
    shared_bytes,
    shared_elements,
)
from oarlock.kernels.gpu.target import Target
from oarlock.kernels.gpu.tasks import MOST_OPS, Task
from oarlock.kernels.ir.arguments import Arguments, Operand
from oarlock.kernels.ir.kernel import Argument
from oarlock.kernels.ir.loops import Op


class Launch(NamedTuple):
    kernel: GpuKernel
    arguments: list[Operand]
    groups: Size
    longest: list[Size]  # what positions in the kernel count up to
    tasks: Sequence[Task]

    @property
    def ops(self) -> list[Op]:
        return [op for task in self.tasks for fusion in task.fusions for op in fusion.ops]


def launch_of(task: Task, arguments: Arguments) -> Launch:
    """Of a task by itself."""
    if (op := task.fusions[0].product) is not None and op.by_library:
        return Launch(*library_product(op), numel(op.shape), [], [task])
    work, groups, longest = task.make(arguments)
    return Launch(work, _without_locals(arguments, [task]), groups, longest, [task])


def _without_locals(arguments: Arguments, tasks: Sequence[Task]) -> list[Operand]:
    locals = {op for task in tasks for op in task.locals}
    return [0 if isinstance(x, Op) and x in locals else x for x in arguments.values]


class _Bin:
    """The tasks of one launch. Those with the same code share it, where a target can do that."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._alike: dict[Hashable, list[Task]] = defaultdict(list)
        self._buffers: set[Operand] = set()
        self._shared: dict[DType, int] = {}
        self._length = self._words = 0

    def takes(self, task: Task, kind: Hashable) -> bool:
        target, (made, values) = self._target, task.alone
        length = self._length + task.length * (kind not in self._alike)
        words = self._words + len(values) + 1
        if self._alike and (length > MOST_OPS or words > target.most_arguments):
            return False
        buffers = self._buffers | task.buffers
        shared = largest([self._shared, shared_elements(made.work)])
        fits = len(buffers) <= target.most_buffers and shared_bytes(shared) <= target.shared_bytes
        if self._alike and not fits:
            return False
        self._alike[kind].append(task)
        self._buffers, self._shared, self._length, self._words = buffers, shared, length, words
        return True

    def launch(self) -> Launch:
        arguments, tasks = Arguments(), [task for same in self._alike.values() for task in same]
        if len(tasks) == 1:
            return launch_of(tasks[0], arguments)
        shares = tuple(_share(same, arguments) for same in self._alike.values())
        made = [task.alone[0] for task in tasks]
        groups, longest = sum(x.groups for x in made), [size for x in made for size in x.longest]
        values = _without_locals(arguments, tasks)
        return Launch(Pack(shares), values, groups, [*longest, groups], tasks)


def _share(tasks: Sequence[Task], arguments: Arguments) -> Share:
    if len(tasks) == 1:
        work, groups, _ = tasks[0].make(arguments)
        return Share(work, arguments.index(groups))
    table = Argument(len(arguments.values))
    for made, (_, *values) in (task.alone for task in tasks):
        arguments.values += [made.groups, *values]
    total = arguments.of(sum(task.alone[0].groups for task in tasks))
    return Share(made.work, total, table, 1 + len(values))


def packed(chains: Sequence[Sequence[Task]], target: Target) -> list[Launch]:
    """Each task comes in a later launch than the one before it in its chain."""
    bins: list[_Bin] = []
    apart: list[Launch] = []
    kinds: dict[Hashable, int] = {}  # a kernel is slow to hash, so that is done once
    for chain in sorted(chains, key=len, reverse=True):
        position = 0
        for task in chain:
            if (op := task.fusions[0].product) and (op.by_library or not target.fuses_products):
                apart.append(launch_of(task, AllPassed()))
                continue
            made, values = task.alone
            code = (made.work, len(values)) if target.has_pointers else task
            kind = kinds.setdefault(code, len(kinds))
            while position < len(bins) and not bins[position].takes(task, kind):
                position += 1
            if position == len(bins):
                bins.append(_Bin(target))
                bins[-1].takes(task, kind)
            position += 1
    return [*apart, *(x.launch() for x in bins)]
