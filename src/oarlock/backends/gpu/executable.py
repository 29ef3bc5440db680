"""A graph as kernels on a GPU, callable on its arrays of any sizes that the scope allows."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.backends.gpu.arrays import empty
from oarlock.backends.gpu.driver import Check, Driver, Matrices, Pointer
from oarlock.backends.gpu.grids import passed_as
from oarlock.backends.gpu.memory import pointer_to, uploaded
from oarlock.backends.gpu.source import render
from oarlock.ir import dtypes
from oarlock.ir.graph import Graph, Node
from oarlock.ir.shapes import Shape, resolved
from oarlock.ir.sizes.programs import evaluator
from oarlock.ir.symbolic import expression_of
from oarlock.kernels.gpu.building import GridBuilder, atomic_dtype
from oarlock.kernels.gpu.kernel import Launch
from oarlock.kernels.gpu.plan import make_gpu_plan
from oarlock.kernels.ir.arguments import CheckNumber, Fault
from oarlock.kernels.ir.loops import Matmul, Op, ScalarInput
from oarlock.kernels.lowering.rules import is_lowerable, lower
from oarlock.kernels.printing import describe_launches
from oarlock.primitives.elementwise import Elementwise
from oarlock.primitives.indexing import empty_axis
from oarlock.primitives.scans import COMBINERS
from oarlock.primitives.segments import segment_extreme
from oarlock.primitives.windows import overlap_add

_KEPT_KERNELS = 2048  # beside those that a program holds; one can take half a MiB


def generates(driver: Driver, node: Node) -> bool:
    """Whether there is generated code for a node's primitive."""
    if not is_lowerable(node):
        return False
    dialect, primitive = driver.dialect, node.primitive
    combiner = COMBINERS[node.params.get("op", "add")].name
    if isinstance(primitive, Elementwise):
        is_move = primitive.name in ("select", "convert")
        return is_move or dialect.has_function(primitive.name, node.operands[0].dtype)
    if primitive in (segment_extreme, overlap_add) or node.params.get("accumulate"):
        return dialect.has_atomic(combiner, atomic_dtype(node.dtype))
    return "op" not in node.params or dialect.has_function(combiner, node.operands[0].dtype)


class GpuExecutable:
    """`writes` and `strides` are as for `lower`, and an `eager` graph is of a `Pattern`."""

    has_limits = False  # the kernels work out their own parts from the sizes

    def __init__(
        self,
        driver: Driver,
        graph: Graph,
        writes: Sequence[int] = (),
        strides: Sequence[Shape] = (),
        eager: bool = False,
    ) -> None:
        self._driver, self.scope = driver, graph.scope
        lowered = lower(graph, GridBuilder(driver.target, bounded=eager), writes, strides)
        self.plan = plan = make_gpu_plan(lowered, driver.target, driver.dialect.looping, eager)
        self._constants = [uploaded(driver, array) for array in lowered.constants]
        results = graph.outputs[: len(lowered.outputs)]
        self._dtypes = [node.dtype for node in results]
        self._shapes = evaluator(tuple(map(resolved, node.shape)) for node in results)
        self._checks = evaluator((check.size, check.indices) for check in lowered.checks)
        self._slots = evaluator(plan.slots.sizes)
        counts = [size for launch in plan.launches for size in launch.longest]
        self._check_range([size for size in counts if isinstance(size, int)])

        # A call lists its arrays, its buffers, the faults, its checks' numbers and its sizes.
        self._buffers = list(plan.slots.of.items())
        named = [*lowered.inputs, *lowered.outputs, *plan.slots.of, "faults"]
        places: dict[Any, int] = {thing: i for i, thing in enumerate(named)}
        first_size, sizes = len(named) + len(lowered.checks), dict[Any, int]()

        def place(argument: Any) -> int:
            if isinstance(argument, Op | Fault):
                return places[argument if isinstance(argument, Op) else "faults"]
            if isinstance(argument, CheckNumber):
                return len(named) + argument.value
            return sizes.setdefault(expression_of(argument), first_size + len(sizes))

        self._steps = [
            (self._starter(launch), list(map(place, launch.arguments)), place(launch.groups))
            for launch in plan.launches
        ]
        for size in counts:
            place(size)
        self._sizes = evaluator(sizes)

    def _starter(self, launch: Launch) -> Callable[[list[Any], int], None]:
        driver = self._driver
        if isinstance(op := launch.ops[0], Matmul) and op.by_library:
            return self._multiply
        with driver.lock:
            if (kernel := driver.kernels.pop(launch.kernel, None)) is None:
                dialect = driver.dialect()
                kernel = driver.build(dialect, render(launch, dialect))
            driver.kernels[launch.kernel] = kernel
            if len(driver.kernels) > _KEPT_KERNELS:
                del driver.kernels[next(iter(driver.kernels))]
        return lambda arguments, groups: driver.launch(kernel, arguments, groups)

    def _multiply(self, arguments: list[Any], groups: int) -> None:
        *pointers, c, batch, m, k, n, _ = arguments[:8]
        a, b = (
            Matrices(first._replace(start=first.start + offset), tuple(strides))
            for first, (offset, *strides) in zip(pointers, (arguments[8:12], arguments[12:]))
        )
        self._driver.multiply(a, b, c, (batch, m, k, n))

    def _check_range(self, sizes: Sequence[int]) -> None:
        most = np.iinfo(self._driver.target.index).max // 2  # leaves room to round up
        if (largest := max(map(abs, sizes), default=0)) > most:
            raise ValueError(
                f"this takes a loop of {largest:,} steps, and {self._driver.name} allows {most:,}; "
                "work on a part at a time"
            )

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        """Queue the kernels, and return the fresh C-contiguous results that they will fill.

        An input that is 0-d and on the host is a NumPy array.
        """
        with self._driver.lock:
            results, values = self._prepare(arrays, symbols)
            for start, places, groups in self._steps:
                if values[groups]:
                    start([values[i] for i in places], values[groups])
        return results

    def _prepare(
        self, arrays: Sequence[Any], symbols: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        driver, lowered, checks = self._driver, self.plan.lowered, []
        for check, (size, count) in zip(lowered.checks, self._checks(symbols)):
            if count and not size:  # a kernel would go on with index 0, and there is none
                raise check.failure(empty_axis())
            checks.append(Check(size, check.failure))
        results = [empty(driver, *spec) for spec in zip(self._shapes(symbols), self._dtypes)]
        slots = [driver.allocate(max(0, *words), dtypes.uint32) for words in self._slots(symbols)]
        self._check_range(sizes := self._sizes(symbols))
        first = driver.expect(checks)
        given = zip(lowered.inputs, (*arrays, *self._constants))
        return results, [
            *(_bits(x) if isinstance(op, ScalarInput) else pointer_to(x) for op, x in given),
            *map(pointer_to, results),
            *(Pointer(slots[slot], 0, op.dtype) for op, slot in self._buffers),  # type: ignore[attr-defined]
            driver.faults,
            *range(first, first + len(checks)),
            *sizes,
        ]

    def timed(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The results, and each kernel's interval, as a CPU gives it. Each is waited for."""
        timings = []
        with self._driver.lock:
            results, values = self._prepare(arrays, symbols)
            self._driver.wait()
            for launch, (start, places, groups) in zip(self.plan.launches, self._steps):
                began = time.monotonic_ns()
                if values[groups]:
                    start([values[i] for i in places], values[groups])
                self._driver.wait()
                timings.append((None, launch, 0, began, time.monotonic_ns()))
        return results, timings

    def describe(self) -> str:
        return describe_launches(self.plan, self._driver.name)


def _bits(x: Any) -> int:
    wide = np.asarray(x).astype(passed_as(x.dtype))
    return int(wide.view(f"i{wide.itemsize}"))
