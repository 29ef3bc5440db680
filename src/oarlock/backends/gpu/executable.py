"""A graph as kernels on a GPU, callable on its arrays of any sizes that the scope allows."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.driver import Call, Check, Driver
from oarlock.backends.gpu.grids import passed_as
from oarlock.backends.gpu.memory import uploaded
from oarlock.backends.gpu.sizes import SlotSizes, compiled
from oarlock.backends.gpu.source import render
from oarlock.ir.graph import Graph, Node
from oarlock.ir.shapes import Shape, resolved
from oarlock.ir.sizes.programs import SizeProgram
from oarlock.kernels.gpu.building import GridBuilder, atomic_dtype
from oarlock.kernels.gpu.kernel import LibraryProduct
from oarlock.kernels.gpu.launches import Launch
from oarlock.kernels.gpu.plan import make_gpu_plan
from oarlock.kernels.ir.arguments import CheckNumber, Fault
from oarlock.kernels.ir.loops import Op, ScalarInput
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
        counts = [size for launch in plan.launches for size in launch.longest]
        self._most = np.iinfo(driver.target.index).max // 2  # leaves room to round up
        self._check_range([size for size in counts if isinstance(size, int)])
        self._constants = [uploaded(driver, array, is_kept=True) for array in lowered.constants]
        results = graph.outputs[: len(lowered.outputs)]
        self._dtypes = [node.dtype for node in results]

        named = [*lowered.inputs, *lowered.outputs]
        self._buffers = [i for i, op in enumerate(named) if not isinstance(op, ScalarInput)]
        self._scalars = [i for i, op in enumerate(named) if isinstance(op, ScalarInput)]

        # A call's values are its buffers and scalars, the faults, its checks' numbers, its sizes
        # and its slots.
        places: dict[Any, int] = {named[x]: i for i, x in enumerate(self._buffers + self._scalars)}
        faults, program, sizes = len(named), SizeProgram(), dict[int, int]()
        first_size = faults + 1 + len(lowered.checks)

        def place(argument: Any) -> int:
            if isinstance(argument, Op):
                return places[argument]
            if isinstance(argument, Fault | CheckNumber):
                return faults if isinstance(argument, Fault) else faults + 1 + argument.value
            return sizes.setdefault(program.value(argument), first_size + len(sizes))

        passed = (x for launch in plan.launches for x in (launch.groups, *launch.arguments))
        for argument in (*passed, *counts):
            if not isinstance(argument, Op):
                place(argument)
        count = first_size + len(sizes)
        places |= {op: count + slot for op, slot in plan.slots.of.items()}
        self._calls = [
            Call(kernel, place(launch.groups), list(map(place, launch.arguments)))
            for launch, kernel in zip(plan.launches, _kernels(driver, plan.launches))
        ]
        self._slots = SlotSizes(program, plan.slots.sizes)
        self._sizes = compiled(
            program,
            [[program.value(resolved(size)) for size in node.shape] for node in results],
            [[program.value(check.size), program.value(check.indices)] for check in lowered.checks],
            self._slots.needs,
            sizes,
        )
        self._counts = count, len(plan.slots.sizes)
        with driver.lock:
            self._launch = driver.sequence(self._calls, *self._counts)

    def _check_range(self, sizes: Sequence[int]) -> None:
        if sizes and (largest := max(max(sizes), -min(sizes))) > self._most:
            raise ValueError(
                f"this takes a loop of {largest:,} steps, and {self._driver.name} allows "
                f"{self._most:,}; work on a part at a time"
            )

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        """Queue the kernels, and return the fresh C-contiguous results that they will fill.

        An input that is 0-d and on the host is a NumPy array.
        """
        with self._driver.lock:
            results, values, slots, _kept = self._prepare(arrays, symbols)
            self._launch(values, slots)
        return results

    def _prepare(
        self, arrays: Sequence[Any], symbols: Sequence[Any]
    ) -> tuple[list[Any], list[Any], Any, Any]:
        driver, checks = self._driver, []
        shapes, ranges, needs, sizes = self._sizes(symbols)
        for check, (size, count) in zip(self.plan.lowered.checks, ranges):
            if count and not size:  # a kernel would go on with index 0, and there is none
                raise check.failure(empty_axis())
            checks.append(Check(size, check.failure))
        results = [
            DeviceArray(driver, driver.allocate_result(math.prod(shape), dtype), dtype, shape)
            for shape, dtype in zip(shapes, self._dtypes)
        ]
        slots, kept = driver.scratch(self._slots(needs)) if needs else ((), None)
        self._check_range(sizes)
        first = driver.expect(checks)
        given = *arrays, *self._constants, *results
        values = driver.arguments(map(given.__getitem__, self._buffers))
        values += [_bits(given[i]) for i in self._scalars]
        values += driver.faults_argument, *range(first, first + len(checks)), *sizes
        return results, values, slots, kept

    def timed(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The results, and each launch's interval, as a CPU gives it. Each is waited for."""
        driver, timings = self._driver, []
        with driver.lock:
            results, values, slots, _kept = self._prepare(arrays, symbols)
            driver.wait()
            for launch, call in zip(self.plan.launches, self._calls):
                start, began = driver.sequence([call], *self._counts), time.monotonic_ns()
                start(values, slots)
                driver.wait()
                timings.append((None, launch, 0, began, time.monotonic_ns()))
        return results, timings

    def describe(self, symbols: Sequence[Any] | None = None) -> str:
        return describe_launches(self.plan, self._driver.name, symbols)


def _kernels(driver: Driver, launches: Sequence[Launch]) -> list[Any]:
    """What the driver runs for each launch. Those that it lacks are built together."""
    keys = [(launch.kernel, len(launch.arguments)) for launch in launches]
    ours = {key: x for key, x in zip(keys, launches) if not isinstance(x.kernel, LibraryProduct)}
    with driver.lock:
        found = {key: driver.kernels.pop(key, None) for key in ours}
        dialects = {key: driver.dialect() for key, kernel in found.items() if kernel is None}
        sources = [(dialect, render(ours[key], dialect)) for key, dialect in dialects.items()]
        found.update(zip(dialects, driver.build_all(sources)))
        driver.kernels |= found
        while len(driver.kernels) > _KEPT_KERNELS:
            del driver.kernels[next(iter(driver.kernels))]
    return [found.get(key, key[0]) for key in keys]


def _bits(x: Any) -> int:
    wide = np.asarray(x).astype(passed_as(x.dtype))
    return int(wide.view(f"i{wide.itemsize}"))
