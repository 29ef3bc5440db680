"""A kernel's text in one GPU language."""

from typing import Any

from oarlock.backends.gpu.code import Code
from oarlock.backends.gpu.dialect import Dialect
from oarlock.backends.gpu.grids import GridWriter
from oarlock.backends.gpu.tiles import write_rows, write_tiles
from oarlock.kernels.gpu.kernel import Grid, LibraryProduct, Pack, RowTiles, Share, Tiles, Work
from oarlock.kernels.gpu.launches import Launch


def render(launch: Launch, dialect: Dialect) -> str:
    """`dialect` is new, and afterwards knows how the kernel uses its arguments."""
    code, kernel = Code(dialect), launch.kernel
    assert not isinstance(kernel, LibraryProduct)
    group = code.position(dialect.group)
    if isinstance(kernel, Pack):
        for share in kernel.shares:
            with code.block(f"if ({group} < {code.size(share.groups)})"):
                _write_share(code, share, group)
                code.line("return;")
            code.set(group, f"{group} - {code.size(share.groups)}")
    else:
        _write(code, kernel, group)
    return code.source(len(launch.arguments))


def _write_share(code: Code, share: Share, group: Any) -> None:
    if share.table is None:
        _write(code, share.work, group)
        return
    first = code.position(share.table.number)
    with code.dialect.arguments_from(first.name):
        with code.block(f"while ({group} >= {code.dialect.size(0)})"):
            code.set(group, f"{group} - {code.dialect.size(0)}")
            code.set(first, f"{first} + {share.width}")
        _write(code, share.work, group)


def _write(code: Code, work: Work, group: Any) -> None:
    if isinstance(work, Grid):
        GridWriter(code, work).write(group)
    elif isinstance(work, Tiles):
        write_tiles(code, work, group)
    else:
        _write_row_tile(code, work, group)


def _write_row_tile(code: Code, tiles: RowTiles, group: Any) -> None:
    rows, first = code.size(tiles.rows), code.position(f"{group} * {tiles.height}")
    code.leave_if(f"{first} >= {rows}")
    end = code.position(f"min({first} + {tiles.height}, {rows})")
    with code.holding(tiles.locals, first, tiles.height):
        for number, (fusion, points) in enumerate(tiles.fusions):
            if number:
                code.line(code.dialect.full_barrier)
            if isinstance(fusion, Tiles):
                write_rows(code, fusion, first)
            else:
                GridWriter(code, fusion).write_points(f"{first} * {points}", f"{end} * {points}")
