"""A program image: machine code, and the table by which `runtime.ll` calls it.

It holds no Python object and no address. The table names functions, buffers and values by number.
Its first part is a size program, which works out every value from a call's sizes: the arena's
layout, the kernels' extents, the results' shapes. A *place* is the number of such a value.
"""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from oarlock.ir import dtypes

REPORT_BYTES = 64  # each worker's, for a bad index; they begin the arena
LOG_ENTRY_BYTES = 32
PIECES_WORD, HEADER_WORDS, REGION_WORDS, REPEAT_WORDS = 5, 6, 6, 9  # of the table
THREADS, LOG_BYTES, FIRST_SYMBOL = 0, 1, 2  # positions in a call's sizes
ARENA, FIRST_OPERAND = 0, 1  # positions in its buffers; inputs, constants and results follow
# What the entry point returns, if not 0. An empty axis adds the number of its check.
BAD_INDEX, OVERFLOW, ZERO_DIVISION, PRODUCT_TOO_LARGE, EMPTY_AXIS = range(1, 6)
OPERATIONS = ("constant", "symbol", "require", "+", "*", "//", "**", "max", "<")
ROUTINES = {dtypes.float32: "sgemm", dtypes.float64: "dgemm"}  # functions that the host supplies


class Places(NamedTuple):
    """Of the values that a caller reads."""

    workers: int
    log: int  # where in the arena the log of times begins
    arena_bytes: int
    is_wasteful: int  # whether a plan made for these sizes would need much less memory
    is_unsuited: int  # or much less time


class Array(NamedTuple):
    dtype: str
    shape: Sequence[int]  # places
    buffer: int
    offset: int  # a place


class Check(NamedTuple):
    """Of the indices into one axis."""

    operator: str
    size: int  # a place
    line: int  # its position among those that the loader is given, or -1


class Image(NamedTuple):
    objects: Sequence[bytes]  # relocatable files, with a kernel each
    functions: Sequence[str]  # the kernels' symbols, and then routines
    table: Any
    constants: Sequence[Any]
    symbols: Sequence[int]  # those of the graph's scope that a call's sizes list
    places: Places
    results: Sequence[Array]
    checks: Sequence[Check]
    externs: Sequence[Sequence[Array]]  # between pieces, the caller fills each first from the rest
    has_limits: bool  # whether there are any sizes that the plan does not suit

    def to_bytes(self) -> bytes:
        """A safetensors file, whose `header` is JSON."""
        header = self._asdict() | {
            "objects": list(map(len, self.objects)),
            "table": None,
            "constants": [(str(x.dtype), x.shape) for x in self.constants],
        }
        blobs = {"header": json.dumps(header).encode(), "objects": b"".join(self.objects)}
        blobs |= {f"constant {i}": x.tobytes() for i, x in enumerate(self.constants)}
        arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
        return safetensors.numpy.save(arrays | {"table": self.table})

    @classmethod
    def from_bytes(cls, data: bytes) -> Image:
        arrays = safetensors.numpy.load(data)
        given = cls(**json.loads(arrays["header"].tobytes()))
        code = io.BytesIO(arrays["objects"].tobytes())
        return given._replace(
            objects=[code.read(length) for length in map(int, given.objects)],
            table=arrays["table"],
            constants=[
                arrays[f"constant {i}"].view(dtype).reshape(shape).copy()
                for i, (dtype, shape) in enumerate(given.constants)
            ],
            places=Places(*given.places),
            results=[Array(*x) for x in given.results],
            checks=[Check(*x) for x in given.checks],
            externs=[[Array(*x) for x in arrays] for arrays in given.externs],
        )
