"""What the schedule needs to know of a GPU."""

from dataclasses import dataclass

from oarlock.ir.dtypes import DType

GROUP = 256  # threads in a workgroup


@dataclass(frozen=True)
class Target:
    index: DType  # of positions in a buffer
    most_buffers: int  # that one kernel can name
    most_arguments: int  # buffers and sizes together
    shared_bytes: int  # that a workgroup should use at most
    least_itemsize: int  # the bytes that an element takes in memory, however small its dtype
    blas: frozenset[DType]  # what a library multiplies
    adds_float64: bool  # atomically
    has_pointers: bool  # so that a kernel can pick its buffers from a table as it runs
    rounds_as_written: bool = False  # so that a value that is computed again has the same bits
    fuses_products: bool = True  # or else all programs share a few kernels for them
