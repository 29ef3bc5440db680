"""Renders a `Gemm` kernel: a tile of results held in registers, or a call to BLAS."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from oarlock.backends.cpu.codegen.addresses import known, plus, pointer, terms, times
from oarlock.backends.cpu.codegen.code import Code, Integer, Value
from oarlock.backends.cpu.codegen.elements import in_memory
from oarlock.kernels.cpu.machine import Machine
from oarlock.kernels.ir.kernel import Access, Gemm

_HEIGHT = 6  # rows of the register tile
_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112  # CBLAS's constants

Counters = dict[str, Integer]


def render_gemm(kernel: Gemm, machine: Machine) -> Code:
    renderer = _Renderer(kernel, machine)
    each = renderer.blas if kernel.blas else renderer.tiles
    outer = [axis for axis in renderer.axes if axis == "b" or axis.startswith("mm")]
    renderer.nested(outer, lambda counters, _: each(counters) or (), {})
    return renderer.code


class _Renderer:
    def __init__(self, kernel: Gemm, machine: Machine) -> None:
        self.kernel = kernel
        self.code = code = Code()
        self.element = in_memory(kernel.dtype)
        self.lanes = machine.vector_bytes // kernel.dtype.itemsize
        self.width = machine.vector_registers // 8  # in vectors; the rest hold operands
        # Of the loops that share a letter, the innermost is named by it alone.
        self.axes = [axis * kernel.axes[i:].count(axis) for i, axis in enumerate(kernel.axes)]
        self.ranges: dict[str, tuple[Integer, Integer]] = {
            axis: (0, known(code, extent)) for axis, extent in zip(self.axes, kernel.extents)
        }
        first = self.ranges[self.axes[0]][1]
        self.ranges[self.axes[0]] = times(code.begin, first), times(code.end, first)

    def at(self, access: Access, extra: dict[str, int], **counters: Integer) -> Value:
        axes = self.axes
        parts = terms(self.code, access, [counters.get(axis, 0) for axis in axes])
        parts += terms(self.code, access, [extra.get(axis, 0) for axis in axes])[1:]
        return pointer(self.code, access, self.kernel.dtype, parts)

    def nested(
        self,
        axes: Sequence[str],
        body: Callable[[Counters, Sequence[Value]], Sequence[Value]],
        counters: Counters,
        carried: Sequence[Value] = (),
    ) -> Sequence[Value]:
        """`carried = body(counters, carried)` at each point of these loops."""
        if not axes:
            return body(counters, carried)

        def step(i: Integer, values: Sequence[Value]) -> Sequence[Value]:
            return self.nested(axes[1:], body, counters | {axes[0]: i}, values)

        return self.code.loop(*self.ranges[axes[0]], 1, step, carried)

    def blocks(self, axis: str, size: int, body: Callable[[Integer, int], Any]) -> None:
        """Cover an axis with blocks of `size`, and its rest with one shorter, or one by one."""
        start, stop = self.ranges[axis]
        if isinstance(stop, int):
            middle: Integer = stop - stop % size
            rest = stop % size
        else:
            middle, rest = stop - (stop - start).apply("urem", size), 1
        self.code.loop(start, middle, size, lambda i, _: body(i, size) or ())
        if rest:
            self.code.loop(middle, stop, rest, lambda i, _: body(i, rest) or ())

    def tiles(self, outer: Counters) -> None:
        columns = self.ranges["n"][1]
        is_narrow = isinstance(columns, int) and columns <= self.lanes

        def row(m: Integer, height: int) -> None:
            size, corner = self.width * self.lanes, outer | {"m": m}
            self.blocks("n", size, lambda n, width: self.tile(corner | {"n": n}, height, width))

        self.blocks("m", 8 if is_narrow else _HEIGHT, row)

    def tile(self, corner: Counters, height: int, width: int) -> None:
        code, kernel, element = self.code, self.kernel, self.element
        vectors = [(j, min(self.lanes, width - j)) for j in range(0, width, self.lanes)]
        cells = [(i, j, lanes) for i in range(height) for j, lanes in vectors]

        def step(counters: Counters, totals: Sequence[Value]) -> list[Value]:
            # Cached, since each is used by a whole row or column of the tile.
            @cache
            def right(j: int, lanes: int) -> Value:
                return code.load(self.at(kernel.b, {"n": j}, **counters), element, lanes)

            @cache
            def left(i: int) -> Value:
                return code.load(self.at(kernel.a, {"m": i}, **counters), element)

            results = []
            for (i, j, lanes), total in zip(cells, totals):
                column = right(j, lanes)
                results.append(left(i).intrinsic("fmuladd", column, total))
            return results

        zeros = [code.constant(0, element).spread(lanes) for _, _, lanes in cells]
        inner = [axis for axis in self.axes if axis[0] == "k"]
        for (i, j, lanes), total in zip(cells, self.nested(inner, step, corner, zeros)):
            address = self.at(kernel.c, {"m": i, "n": j}, **corner)
            if kernel.axes[0] == "k":
                total = total + code.load(address, element, lanes, changing=True)
            code.store(total, address)

    def blas(self, outer: Counters) -> None:
        code, kernel = self.code, self.kernel
        assert kernel.blas is not None
        first, last = self.ranges["m"]
        sizes = {"m": plus(last, times(first, -1))} | {axis: self.ranges[axis][1] for axis in "nk"}

        def narrow(size: Integer) -> Value:
            return code.integer(size).cast("trunc", "i32")

        flags, matrices = [], []
        for access, axes in ((kernel.a, "mk"), (kernel.b, "kn"), (kernel.c, "mn")):
            strides = {axis: access.strides[kernel.axes.index(axis)] for axis in axes}
            major, minor = tuple(axes if strides[axes[1]] == 1 else axes[::-1])
            flags.append(_AS_IS if minor == axes[1] else _TRANSPOSED)
            leading = code.integer(known(code, strides[major])).intrinsic("smax", 1)
            matrices.append(f"{self.at(access, {}, **outer, m=first)}, {narrow(leading)}")
        one, zero = (code.constant(number, self.element) for number in (1, 0))
        arguments = [
            *map(narrow, (_ROW_MAJOR, *flags[:2], *sizes.values())),
            *(one, *matrices[:2], zero, matrices[2]),
        ]
        routine = code.argument(kernel.blas.number, "ptr")
        code.effect(f"call void {routine.text}({', '.join(map(str, arguments))})")
