"""A graph as machine code, callable on NumPy arrays of any sizes that its scope allows."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.cpu import blas, buffers, host, runtime
from oarlock.backends.cpu.codegen.functions import has_function
from oarlock.backends.cpu.pauses import Pauses, Timing
from oarlock.backends.cpu.tables import LOG_ENTRY_BYTES, REPORT_BYTES, Table
from oarlock.ir import dtypes
from oarlock.ir.dtypes import DType
from oarlock.ir.graph import Graph, Node
from oarlock.ir.shapes import Shape, numel, resolved
from oarlock.ir.sizes.expressions import formula
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import expression_of
from oarlock.kernels.cpu import costs
from oarlock.kernels.cpu.building import ThreadedBuilder
from oarlock.kernels.cpu.kernel import KernelCall
from oarlock.kernels.cpu.limits import Limits
from oarlock.kernels.cpu.plan import TiledRegion, make_plan
from oarlock.kernels.ir.loops import Matmul
from oarlock.kernels.lowering.rules import is_lowerable, lower
from oarlock.kernels.printing import describe
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.indexing import empty_axis, out_of_range
from oarlock.primitives.searching import searchsorted

_WAKING_CYCLES = 60_000  # less work than this runs on the calling thread alone
_BARRIER_CYCLES = 3_000
_LEAST_CYCLES_PER_ELEMENT = 0.25  # memory is slower than most arithmetic
_KEPT_LAYOUTS = 64


def holds(dtype: DType) -> bool:
    """Whether generated code can load and store this dtype."""
    if dtype == dtypes.float16 and host.target().is_x86:
        return host.target().has("f16c")
    return dtype not in dtypes.COMPLEX


def generates(node: Node) -> bool:
    """Whether there is generated code for a node's primitive."""
    if not (is_lowerable(node) and all(holds(x.dtype) for x in (node, *node.operands))):
        return False
    primitive = node.primitive
    if primitive is searchsorted:
        return False
    return not isinstance(primitive, Elementwise) or has_function(
        primitive.name, node.operands[0].dtype
    )


class Interval(NamedTuple):
    """One thread's call of one kernel for one tile, in nanoseconds."""

    stage: TiledRegion
    call: KernelCall
    worker: int
    start: int
    end: int


class _Layout(NamedTuple):
    """All that follows from one set of sizes."""

    values: Any
    arena_bytes: int
    outputs: list[tuple[Callable[..., Any], tuple[int, ...], DType]]
    run: Callable[[tuple[Any, ...]], int]


class Executable:
    """`writes` and `strides` are as for `lower`."""

    def __init__(
        self, graph: Graph, writes: Sequence[int] = (), strides: Sequence[Shape] = ()
    ) -> None:
        self.scope = scope = graph.scope
        lowered = lower(graph, ThreadedBuilder(graph, host.machine()), writes, strides)
        self.plan = make_plan(lowered, host.machine())
        self._table = Table(self.plan)
        self._pauses = Pauses(self.plan, self._table) if lowered.externs else None
        self._constants = lowered.constants
        results = graph.outputs[: len(lowered.outputs)]
        self._dtypes = [node.dtype for node in results]
        self._shapes = evaluator(tuple(map(resolved, node.shape)) for node in results)
        self._checks = evaluator((check.size, check.indices) for check in lowered.checks)

        ops = [op for stage in self.plan.regions for call in stage.calls for op in call.ops]
        work: Counter[Any] = Counter()
        for op in ops:
            each = max(costs.cycles_per_element(op, host.machine()), _LEAST_CYCLES_PER_ELEMENT)
            work[expression_of(numel(op.domain))] += each  # type: ignore[assignment]
        self._work = evaluator(formula("*", each, count) for count, each in work.items())
        phases = len({stage.phase for stage in self.plan.regions})
        self._worth_sharing = _WAKING_CYCLES + phases * _BARRIER_CYCLES
        library = [op for op in ops if isinstance(op, Matmul) and op.by_library]
        self._library_sizes = evaluator(
            size for op in library for view in op.operands for size in (*view.shape, *view.strides)
        )
        self.limits = Limits(self.plan, scope, host.machine())
        self.has_limits = self.limits.exist
        # A learning rate changes at every step, and no layout depends on it.
        sizes = sorted(scope.of_kind("size", "integer"))
        self._key = itemgetter(*sizes) if sizes else len
        self._layouts: dict[Any, _Layout] = {}

    def suits(self, symbols: Sequence[Any]) -> bool:
        """Whether a plan made for these sizes would gain little memory or time."""
        return self.limits.allow(symbols, sum(self._work(symbols)))

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        """Fresh C-contiguous results. `symbols` has a value or None for each symbol."""
        layout = self._layouts.get(self._key(symbols))
        if layout is None:
            if len(self._layouts) >= _KEPT_LAYOUTS:
                self._layouts = {}
            layout = self._layouts[self._key(symbols)] = self._layout(symbols)
        return self._run(layout, arrays, symbols)

    def _run(self, layout: _Layout, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        values, arena_bytes, outputs, run = layout
        results = [allocate(shape, dtype) for allocate, shape, dtype in outputs]
        arena = buffers.arena(arena_bytes)
        if run((self._table.words, values, arena, *arrays, *self._constants, *results)):
            reports = arena[: values[0] * REPORT_BYTES].view(np.int64).reshape(values[0], -1)
            number, index = min(report for report in reports[:, :2].tolist() if report[0])
            raise self._bad_index(number - 1, index, symbols)
        return results

    def _layout(
        self, symbols: Sequence[Any], log_bytes: int = 0, timings: list[Timing] | None = None
    ) -> _Layout:
        for number, (size, count) in enumerate(self._checks(symbols)):
            if count and not size:  # a kernel would go on with index 0, and there is none
                raise self._bad_index(number, None, symbols)
        if max(self._library_sizes(symbols), default=0) > blas.LARGEST_SIZE:
            raise ValueError(f"a matrix product's sides are limited to {blas.LARGEST_SIZE}")
        workers = host.machine().threads if sum(self._work(symbols)) > self._worth_sharing else 1
        outputs: list[Any] = []
        for shape, dtype in zip(self._shapes(symbols), self._dtypes):
            is_large = math.prod(shape) * dtype.itemsize >= buffers.RECYCLED_FROM
            outputs.append((buffers.recycled if is_large else np.empty, shape, dtype))
        run: Any = runtime.run_shared if workers > 1 else runtime.run_alone
        if self._pauses is not None:
            run = self._pauses.around(run, symbols, timings)
        return _Layout(*self._table.values(symbols, workers, log_bytes), outputs, run)

    def _bad_index(self, number: int, index: int | None, symbols: Sequence[Any]) -> IndexError:
        check, (size, _) = self.plan.lowered.checks[number], self._checks(symbols)[number]
        return check.failure(empty_axis() if index is None else out_of_range(index, size))

    def describe(self, spell_pause: Callable[[int], str] = str) -> str:
        return describe(self.plan, spell_pause)

    def timed(
        self, arrays: Sequence[Any], symbols: Sequence[Any]
    ) -> tuple[list[Any], list[Interval]]:
        """The results of a call, and when each kernel ran."""
        stages, entries = self.plan.regions, 1
        for stage, rows in zip(stages, evaluator(s.rows for s in stages)(symbols)):
            tiles = rows // stage.tile + 1 if stage.tile else 1
            entries += len(stage.setup) + len(stage.teardown) + tiles * len(stage.calls)
        timings: list[Timing] = []
        layout = self._layout(symbols, entries * LOG_ENTRY_BYTES, timings)
        workers, start = layout.values[:2]
        logs = buffers.arena(layout.arena_bytes)[start : layout.arena_bytes].view(np.int64)
        logs[:] = 0
        results = self._run(layout, arrays, symbols)
        first = self._table.words.ctypes.data
        pauses = [
            (TiledRegion(phase, 1), KernelCall(None, [], [op]))  # type: ignore[arg-type]
            for phase, op in self.plan.externs
        ]
        return results, [Interval(*pauses[number], 0, *span) for number, *span in timings] + [
            Interval(*self._table.calls[(address - first) // 8], worker, began, ended)
            for worker, log in enumerate(logs.reshape(workers, -1, 3).tolist())
            for address, began, ended in log
            if address
        ]
