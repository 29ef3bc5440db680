"""A graph as machine code, callable on NumPy arrays of any sizes that its scope allows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from oarlock.backends.cpu import host, jit
from oarlock.backends.cpu.image import Image
from oarlock.backends.cpu.loader import Extern, LoadedImage
from oarlock.ir.caching import built_once
from oarlock.ir.graph import Node
from oarlock.ir.locking import tracing
from oarlock.ir.packing import Packed
from oarlock.ir.shapes import Shape
from oarlock.ir.sizes.programs import reader

if TYPE_CHECKING:
    from oarlock.backends.cpu.assembler import Assembler, Interval


class Executable(LoadedImage):
    """`writes` and `strides` are as for `lower`.

    No plan is kept, and with a warm cache none is made: whoever asks to see one has it made again.
    """

    def __init__(
        self, graph: Packed, writes: Sequence[int] = (), strides: Sequence[Shape] = ()
    ) -> None:
        self._graph, self._how = graph, (list(writes), list(strides))
        self._revisited = graph.scope.moment()
        details = self._how, tuple(host.machine()), jit.identity()
        data = built_once(".image", graph, details, lambda: self._assembler().image().to_bytes())
        image = Image.from_bytes(data)
        externs = list(map(_extern, graph.unpacked().effects)) if image.externs else []
        super().__init__(image, graph.outside, externs)

    def _assembler(self) -> "Assembler":
        from oarlock.backends.cpu.assembler import Assembler  # late: brings in the planner

        return Assembler(self._graph.unpacked(), *self._how, self._graph.outside)

    @cached_property
    def _shown(self) -> "Assembler":
        with tracing, self._revisited():
            return self._assembler()

    def describe(self, spell_extern: Callable[[int], str] = str) -> str:
        return self._shown.describe(spell_extern)

    def timed(
        self, arrays: Sequence[Any], symbols: Sequence[Any]
    ) -> tuple[list[Any], list["Interval"]]:
        """The results of a call, and when each kernel ran."""
        results, spans = self.timed_calls(arrays, symbols)
        return results, self._shown.intervals(spans)


def _extern(node: Node) -> Extern:
    """A collective, on buffers in the arena.

    Cutting the graph there instead would store every value that crosses the cut. One plan goes on
    recomputing and sharing memory across it, as it does across any barrier.
    """
    collective: Any = node.primitive
    params = reader(node.params)
    return lambda arrays, symbols: collective.fill(arrays[0], arrays[1:], params(symbols))
