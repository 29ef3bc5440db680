"""Writes a matrix product: a workgroup makes one tile at a time, through shared memory."""

from itertools import product
from typing import Any

from oarlock.backends.gpu.code import Code
from oarlock.kernels.gpu.kernel import DEPTH, SIDE, Tiles, shared_elements
from oarlock.kernels.gpu.target import GROUP
from oarlock.kernels.ir.kernel import Access

_BATCH, _M, _K, _N = range(4)


def write_tiles(code: Code, kernel: Tiles, group: Any) -> None:
    batches, m, k, n = (code.position(code.size(size)) for size in kernel.extents)
    parts = code.position(code.size(kernel.parts))
    down, across = (
        code.position(f"({side} + {tile - 1}) / {tile}")
        for side, tile in ((m, kernel.height), (n, kernel.width))
    )
    code.leave_if(f"{group} >= {parts} * {batches} * {down} * {across}")
    part, batch, row, column = code.coordinates(group, [parts, batches, down, across])
    run = code.position(f"({k} + {parts} - 1) / {parts}")
    steps = f"{part} * {run}", code.position(f"min({part} * {run} + {run}, {k})")
    corner = code.position(f"{row} * {kernel.height}"), code.position(f"{column} * {kernel.width}")
    _write_tile(code, kernel, batch, f"({part} * {batches} + {batch})", *corner, *steps)


def write_rows(code: Code, kernel: Tiles, top: Any) -> None:
    """All of the result's rows from `top` on that one tile has. There is one part and no batch."""
    with code.steps(0, code.size(kernel.extents[_N]), kernel.width) as left:
        _write_tile(code, kernel, 0, 0, top, left, 0, code.size(kernel.extents[_K]))


def _write_tile(
    code: Code, kernel: Tiles, batch: Any, matrix: Any, top: Any, left: Any, start: Any, end: Any
) -> None:
    """Sums over k from `start` to `end`, into that `matrix` of the result."""
    dtype, height, width = kernel.dtype, kernel.height, kernel.width
    _, m, _, n = map(code.size, kernel.extents)
    shared = code.shared(dtype, shared_elements(kernel)[dtype])
    lane = code.position(code.dialect.lane)
    row, column = code.coordinates(lane, [SIDE, SIDE])
    spots = product(range(0, height, SIDE), range(0, width, SIDE))
    sums = {spot: code.literal(0, dtype) for spot in spots}
    b_place = DEPTH * (height + 1)  # the extra element keeps a column out of one memory bank

    def fetch(x: Access, along_k: bool, axis: int, first: Any, side: int, place: int) -> None:
        strides, length = list(map(code.size, x.strides)), code.size(kernel.extents[axis])
        with code.steps(0, DEPTH * side, GROUP) as turn:  # a fixed count, so that it unrolls
            number = code.position(f"{turn} + {lane}")
            found = code.coordinates(number, [side, DEPTH] if along_k else [DEPTH, side])
            i, k = found if along_k else found[::-1]
            element = code.literal(0, dtype)
            with code.block(f"if ({first} + {i} < {length} && {depth} + {k} < {end})"):
                at = code.position(
                    f"{code.size(x.offset)} + {batch} * {strides[_BATCH]}"
                    f" + ({depth} + {k}) * {strides[_K]} + ({first} + {i}) * {strides[axis]}"
                )
                code.set(element, code.load(x.buffer, at, dtype))
            code.set(f"{shared}[{place} + {k} * {side + 1} + {i}]", element)

    def held(place: int, own: Any, side: int) -> dict[int, Any]:
        first = f"{place} + {k} * {side + 1} + {own}"
        return {i: code.let(dtype, f"{shared}[{first} + {i}]") for i in range(0, side, SIDE)}

    with code.steps(start, end, DEPTH) as depth:
        fetch(kernel.a, kernel.a_along_k, _M, top, height, 0)
        fetch(kernel.b, kernel.b_along_k, _N, left, width, b_place)
        code.line(code.dialect.barrier)
        with code.steps(0, DEPTH) as k:
            a, b = held(0, row, height), held(b_place, column, width)
            for (i, j), total in sums.items():
                code.set(total, code.apply("fma", a[i], b[j], total))
        code.line(code.dialect.barrier)

    for (i, j), total in sums.items():
        y, x = f"({top} + {row} + {i})", f"({left} + {column} + {j})"
        with code.block(f"if ({y} < {m} && {x} < {n})"):
            code.store(kernel.c, code.position(f"({matrix} * {m} + {y}) * {n} + {x}"), total)
