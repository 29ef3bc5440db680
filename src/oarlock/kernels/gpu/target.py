"""What the schedule needs to know of a GPU."""

from dataclasses import dataclass

from oarlock.ir.dtypes import DType

GROUP = 256  # threads in a workgroup


@dataclass(frozen=True)
class Target:
    index: DType  # of positions in a buffer
    most_buffers: int  # that one kernel can name
    has_blas: bool
    adds_float64: bool  # atomically
