"""A kernel's text in one GPU language."""

from oarlock.backends.gpu.code import Code
from oarlock.backends.gpu.dialect import Dialect
from oarlock.backends.gpu.grids import GridWriter
from oarlock.backends.gpu.tiles import write_tiles
from oarlock.kernels.gpu.kernel import Launch, Tiles


def render(launch: Launch, dialect: Dialect) -> str:
    """`dialect` is new, and afterwards knows how the kernel uses its arguments."""
    code = Code(dialect)
    if isinstance(launch.kernel, Tiles):
        write_tiles(code, launch.kernel)
    else:
        GridWriter(code, launch.kernel).write()
    return dialect.source(str(code), len(launch.arguments))
