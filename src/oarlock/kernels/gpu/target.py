"""What the schedule needs to know of a GPU."""

from typing import NamedTuple

from oarlock.ir.dtypes import DType

GROUP = 256  # threads in a workgroup


class Target(NamedTuple):
    index: DType  # of positions in a buffer
    most_buffers: int  # that one kernel can name
    has_blas: bool
