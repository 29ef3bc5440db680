"""Where a program's native segments run: on the CPU, or on the GPU that its tensors are on."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.backends import eager, numpy
from oarlock.backends.cpu import host
from oarlock.backends.gpu.arrays import DeviceArray
from oarlock.backends.gpu.devices import driver_of
from oarlock.ir import dtypes
from oarlock.ir.dispatch import Params, changed
from oarlock.ir.graph import Graph, Node, pick
from oarlock.ir.packing import Packed
from oarlock.primitives.creation import scalar


class Cpu:
    device = "cpu"

    def __init__(self) -> None:
        self._controls: dict[Node, bool] = {}

    def is_native(self, node: Node) -> bool:
        """Whether a segment can compute a node, or for an input or a constant, copy it."""
        from oarlock.backends.cpu.coverage import generates, holds  # late: brings in the planner

        whole = node.operands[0] if node.primitive is pick else node
        if whole.primitive is not None and whole.primitive.has_bodies:
            if whole not in self._controls:
                nodes = (
                    x for body in whole.params["bodies"] for x in (*body.inputs, *body.nodes())
                )
                self._controls[whole] = all(x.device == "cpu" and self.is_native(x) for x in nodes)
            return self._controls[whole]
        return generates(node) if node.primitive else holds(node.dtype)

    def identity(self) -> Any:
        """All that `is_native` depends on."""
        return tuple(host.target())

    def executable(self, graph: Packed, writes: Sequence[int] = ()) -> Any:
        from oarlock.backends.cpu.executable import Executable  # late: brings in LLVM

        return Executable(graph, writes)

    def describe(self, executable: Any, symbols: Sequence[Any] | None, *how: Any) -> str:
        """For a call with these `symbols`, if they are all known."""
        return str(executable.describe(*how))

    def operands(self, values: Iterable[Any]) -> list[Any]:
        """`values` as a segment takes them."""
        return [np.asarray(x, order="C") for x in values]

    def run(self, node: Node, operands: Sequence[Any], params: Params) -> Any:
        """A node that is not native."""
        assert node.primitive is not None
        return numpy.run(node.primitive, operands, params)

    def route(self, node: Node) -> str:
        """How `run` does that."""
        return "reference"

    def fresh(self, value: Any, device: str) -> Any:
        return np.array(value, order="C")

    def raise_fault(self) -> None:
        """Raise the error of any segment that has not raised its own."""

    def finish(self) -> None:
        """End a call."""


class Gpu(Cpu):
    """What is on any other device runs eagerly, between the segments."""

    def __init__(self, device: str) -> None:
        from oarlock.backends.gpu import eager, executable  # late, as for the CPU

        self.device, self._driver = device, driver_of(device)
        self._eager, self._generator = eager, executable

    def is_native(self, node: Node) -> bool:
        if node.device != self.device or (node.primitive and node.primitive.is_structural):
            return False
        if node.primitive is None:
            return node.dtype not in dtypes.COMPLEX
        return self._generator.generates(self._driver, node)

    def executable(self, graph: Packed, writes: Sequence[int] = ()) -> Any:
        return self._generator.GpuExecutable(self._driver, graph.unpacked(), writes)

    def describe(self, executable: Any, symbols: Sequence[Any] | None, *how: Any) -> str:
        return str(executable.describe(symbols))

    def operands(self, values: Iterable[Any]) -> list[Any]:
        driver, made = self._driver, self._operand
        return [
            x if type(x) is DeviceArray and x.driver is driver and x.flags.c_contiguous else made(x)
            for x in values
        ]

    def _operand(self, value: Any) -> Any:
        if value.device == self.device:
            return self._eager.contiguous(value)
        is_passed = value.device == "cpu" and not value.shape
        return value if is_passed else self.fresh(value, self.device)

    def run(self, node: Node, operands: Sequence[Any], params: Params) -> Any:
        assert node.primitive is not None
        if node.primitive is scalar:
            return super().run(node, operands, params)
        with changed(device=node.device):
            return eager.run(node.primitive, operands, params)

    def route(self, node: Node) -> str:
        assert node.primitive is not None
        used = [x.dtype for x in (*node.operands, node)]
        way = self._eager.route(node.primitive, node.params, used, node.device, eager.interprets())
        return way.label

    def fresh(self, value: Any, device: str) -> Any:
        return self._eager.copied(value, device)

    def raise_fault(self) -> None:
        with self._driver.lock:
            self._driver.raise_fault()

    def finish(self) -> None:
        with self._driver.lock:
            self._driver.submit()


def target_on(device: str) -> Cpu:
    return Cpu() if device == "cpu" else Gpu(device)


def target_of(graph: Graph) -> Cpu:
    devices = (node.device for node in (*graph.inputs, *graph.nodes()) if node.device != "cpu")
    return target_on(next(devices, "cpu"))
