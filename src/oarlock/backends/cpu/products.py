"""Renders a `Product` kernel: a tile of results held in registers, or a call to BLAS."""

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.backends.cpu.addresses import known, plus, pointer, terms, times
from oarlock.backends.cpu.code import Code, Integer, Value
from oarlock.backends.cpu.elements import in_memory
from oarlock.kernels.kernel import Access, Product
from oarlock.kernels.machine import Machine

_HEIGHT = 6  # rows of the register tile
_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112  # CBLAS's constants


def render_product(kernel: Product, machine: Machine) -> Code:
    renderer = _Renderer(kernel, machine)
    each = renderer.blas if kernel.blas else renderer.tiles
    if "b" in kernel.axes:
        renderer.code.loop(*renderer.ranges["b"], 1, lambda b, _: each(b) or ())
    else:
        each(0)
    return renderer.code


class _Renderer:
    def __init__(self, kernel: Product, machine: Machine) -> None:
        self.kernel = kernel
        self.code = code = Code()
        self.element = in_memory(kernel.dtype)
        self.lanes = machine.vector_bytes // kernel.dtype.itemsize
        self.width = machine.vector_registers // 8  # in vectors; the rest hold operands
        self.ranges: dict[str, tuple[Integer, Integer]] = {
            axis: (0, known(code, extent)) for axis, extent in zip(kernel.axes, kernel.extents)
        }
        first = self.ranges[kernel.axes[0]][1]
        self.ranges[kernel.axes[0]] = times(code.begin, first), times(code.end, first)

    def at(self, access: Access, extra: dict[str, int], **counters: Integer) -> Value:
        axes = self.kernel.axes
        parts = terms(self.code, access, [counters.get(axis, 0) for axis in axes])
        parts += terms(self.code, access, [extra.get(axis, 0) for axis in axes])[1:]
        return pointer(self.code, access, self.kernel.dtype, parts)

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

    def tiles(self, b: Integer) -> None:
        columns = self.ranges["n"][1]
        is_narrow = isinstance(columns, int) and columns <= self.lanes

        def row(m: Integer, height: int) -> None:
            self.blocks("n", self.width * self.lanes, lambda n, w: self.tile(b, m, n, height, w))

        self.blocks("m", 8 if is_narrow else _HEIGHT, row)

    def tile(self, b: Integer, m: Integer, n: Integer, height: int, width: int) -> None:
        code, kernel, element = self.code, self.kernel, self.element
        vectors = [(j, min(self.lanes, width - j)) for j in range(0, width, self.lanes)]
        cells = [(i, j, lanes) for i in range(height) for j, lanes in vectors]

        def step(k: Integer, totals: Sequence[Value]) -> list[Value]:
            results = []
            for (i, j, lanes), total in zip(cells, totals):
                right = code.load(self.at(kernel.b, {"n": j}, b=b, k=k, n=n), element, lanes)
                left = code.load(self.at(kernel.a, {"m": i}, b=b, m=m, k=k), element)
                results.append(left.intrinsic("fmuladd", right, total))
            return results

        zeros = [code.constant(0, element).spread(lanes) for _, _, lanes in cells]
        for (i, j, lanes), total in zip(cells, code.loop(*self.ranges["k"], 1, step, zeros)):
            address = self.at(kernel.c, {"m": i, "n": j}, b=b, m=m, n=n)
            if kernel.axes[0] == "k":
                total = total + code.load(address, element, lanes, changing=True)
            code.store(total, address)

    def blas(self, b: Integer) -> None:
        code, kernel = self.code, self.kernel
        assert kernel.blas is not None
        first, last = self.ranges["m"]
        sizes = {"m": plus(last, times(first, -1))} | {axis: self.ranges[axis][1] for axis in "nk"}

        def narrow(size: Integer) -> Value:
            return code.integer(size).cast("trunc", "i32")

        flags, matrices = [], []
        for access, axes in ((kernel.a, "mk"), (kernel.b, "kn"), (kernel.c, "mn")):
            strides = {axis: access.strides[kernel.axes.index(axis)] for axis in axes}
            outer, inner = tuple(axes if strides[axes[1]] == 1 else axes[::-1])
            flags.append(_AS_IS if inner == axes[1] else _TRANSPOSED)
            leading = code.integer(known(code, strides[outer])).intrinsic("smax", 1)
            matrices.append(f"{self.at(access, {}, b=b, m=first)}, {narrow(leading)}")
        one, zero = (code.constant(number, self.element) for number in (1, 0))
        arguments = [
            *map(narrow, (_ROW_MAJOR, *flags[:2], *sizes.values())),
            *(one, *matrices[:2], zero, matrices[2]),
        ]
        routine = code.argument(kernel.blas.number, "ptr")
        code.effect(f"call void {routine.text}({', '.join(map(str, arguments))})")
