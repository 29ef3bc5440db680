"""Writes a matrix product: each workgroup makes one square tile, through shared memory."""

from itertools import product
from types import SimpleNamespace
from typing import Any

from oarlock.backends.gpu.code import Code
from oarlock.kernels.gpu.kernel import TILE, TILE_SIZES, Tiles
from oarlock.kernels.gpu.target import GROUP

_A, _B, _C = range(3)  # the buffers' arguments
_DEPTH = 16  # steps along k that are held at a time
_SIDE = 16  # threads along each side of a tile
_EACH = TILE // _SIDE
_PITCH = TILE + 1  # keeps a column of a shared array out of one memory bank


def write_tiles(code: Code, kernel: Tiles) -> None:
    dialect, dtype = code.dialect, kernel.dtype
    s = SimpleNamespace(
        **{name: code.position(dialect.size(i)) for i, name in enumerate(TILE_SIZES, _C + 1)}
    )
    down, across = (code.position(f"({side} + {TILE - 1}) / {TILE}") for side in (s.m, s.n))
    code.leave_if(f"{dialect.group} >= {s.parts} * {s.batch} * {down} * {across}")
    part, batch, *tile = code.coordinates(dialect.group, [s.parts, s.batch, down, across])
    top, left = (code.position(f"{number} * {TILE}") for number in tile)
    run = code.position(f"({s.k} + {s.parts} - 1) / {s.parts}")
    end = code.position(f"min({part} * {run} + {run}, {s.k})")
    lane = code.position(dialect.lane)
    row, column = code.coordinates(lane, [_SIDE, _SIDE])
    sums = {spot: code.literal(0, dtype) for spot in product(range(_EACH), repeat=2)}

    def fetch(name: str, buffer: int, along_k: bool, depth: Any, *matrix: Any) -> None:
        origin, k_stride, stride, first, side = matrix
        dialect.shared(name, dtype, _DEPTH * _PITCH)
        with code.steps(lane, _DEPTH * TILE, GROUP) as number:
            found = code.coordinates(number, [TILE, _DEPTH] if along_k else [_DEPTH, TILE])
            i, k = found if along_k else found[::-1]
            element = code.literal(0, dtype)
            with code.block(f"if ({first} + {i} < {side} && {depth} + {k} < {end})"):
                at = f"{origin} + ({depth} + {k}) * {k_stride} + ({first} + {i}) * {stride}"
                code.set(element, dialect.load(buffer, code.position(at).name, dtype))
            code.set(f"{name}[{k} * {_PITCH} + {i}]", element)

    with code.steps(f"{part} * {run}", end, _DEPTH) as depth:
        a_origin, b_origin = f"{s.a_0} + {batch} * {s.a_batch}", f"{s.b_0} + {batch} * {s.b_batch}"
        fetch("a_tile", _A, kernel.a_along_k, depth, a_origin, s.a_k, s.a_m, top, s.m)
        fetch("b_tile", _B, kernel.b_along_k, depth, b_origin, s.b_k, s.b_n, left, s.n)
        code.line(dialect.barrier)
        with code.steps(0, _DEPTH * _PITCH, _PITCH) as k:
            a, b = (
                [code.let(dtype, f"{name}[{k} + {own} + {i * _SIDE}]") for i in range(_EACH)]
                for name, own in (("a_tile", row), ("b_tile", column))
            )
            for (i, j), total in sums.items():
                code.set(total, code.apply("fma", a[i], b[j], total))
        code.line(dialect.barrier)

    for (i, j), total in sums.items():
        y, x = f"({top} + {row} + {i * _SIDE})", f"({left} + {column} + {j * _SIDE})"
        with code.block(f"if ({y} < {s.m} && {x} < {s.n})"):
            at = code.position(f"(({part} * {s.batch} + {batch}) * {s.m} + {y}) * {s.n} + {x}")
            code.line(dialect.store(_C, at.name, total.name, dtype))
