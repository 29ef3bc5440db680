"""Links a program image into this process, and calls it on NumPy arrays."""

import math
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from oarlock.backends.cpu import blas, buffers, host, jit, libraries, runtime
from oarlock.backends.cpu import image as abi
from oarlock.backends.cpu.image import Array, Image
from oarlock.ir.dtypes import DType
from oarlock.primitives.indexing import empty_axis, out_of_range

_KEPT_LAYOUTS = 64

Job = tuple[Any, ...]  # the table, the code, the values, and then the buffers
_VALUES, _BUFFERS = 2, 3
# Fills the first array from the others, given the symbols' values.
Extern = Callable[[Sequence[Any], Sequence[Any]], None]


class Layout(NamedTuple):
    """All that follows from one set of sizes."""

    values: Any
    arena_bytes: int
    outputs: list[tuple[Callable[..., Any], tuple[int, ...], DType]]
    run: Callable[[Job, int], int]


class LoadedImage:
    """`lines` are those that the image's checks name, and it stops for each of `externs`."""

    def __init__(
        self, image: Image, lines: Sequence[str] = (), externs: Sequence[Extern] = ()
    ) -> None:
        count = len(image.objects)
        self._library = jit.link(image.objects, image.functions[:count])  # it owns the code
        addresses = [*self._library.addresses, *map(libraries.address, image.functions[count:])]
        self._code, self._table = np.array(addresses, np.uintp), image.table
        self._image, self._constants = image._replace(objects=()), image.constants
        self._lines, self._externs = lines, externs
        self.has_limits = image.has_limits
        self._key = itemgetter(*image.symbols) if image.symbols else lambda symbols: None
        self._layouts: dict[Any, Layout] = {}

    def __call__(self, arrays: Sequence[Any], symbols: Sequence[Any]) -> list[Any]:
        """Fresh C-contiguous results. `symbols` has a value or None for each symbol."""
        layout = self._layouts.get(self._key(symbols)) or self._layout(symbols)
        values, arena_bytes, outputs, run = layout
        results = [allocate(shape, dtype) for allocate, shape, dtype in outputs]
        arena = buffers.arena(arena_bytes)
        job = (self._table, self._code, values, arena, *arrays, *self._constants, *results)
        if self._externs:
            for _ in self._in_pieces(run, job, symbols):
                pass
        elif run(job, 0):
            raise self._bad_index(job)
        return results

    def suits(self, symbols: Sequence[Any]) -> bool:
        """Whether a plan made for these sizes would gain little memory or time."""
        return not self._layout(symbols).values[self._image.places.is_unsuited]

    def wastes_memory(self, symbols: Sequence[Any]) -> bool:
        return bool(self._layout(symbols).values[self._image.places.is_wasteful])

    def _layout(self, symbols: Sequence[Any]) -> Layout:
        if (layout := self._layouts.get(key := self._key(symbols))) is None:
            if len(self._layouts) >= _KEPT_LAYOUTS:
                self._layouts = {}
            layout = self._layouts[key] = self._laid_out(symbols)
        return layout

    def _laid_out(self, symbols: Sequence[Any], log_bytes: int = 0) -> Layout:
        image = self._image
        sizes = [host.machine().threads, log_bytes, *(symbols[i] for i in image.symbols)]
        status, values = runtime.evaluate(self._table, sizes)
        if status:
            raise self._bad_sizes(status)
        outputs: list[Any] = []
        for result in image.results:
            shape, dtype = _shape(result, values), np.dtype(result.dtype)
            is_large = math.prod(shape) * dtype.itemsize >= buffers.RECYCLED_FROM
            outputs.append((buffers.recycled if is_large else np.empty, shape, dtype))
        run = runtime.run_shared if values[image.places.workers] > 1 else runtime.run_alone
        return Layout(values, int(values[image.places.arena_bytes]), outputs, run)

    def _in_pieces(
        self, run: Callable[[Job, int], int], job: Job, symbols: Sequence[Any]
    ) -> Iterator[int]:
        """Yields the number of each piece as it ends, and again when its extern has."""
        for piece in range(len(self._externs) + 1):
            if run(job, piece):
                raise self._bad_index(job)
            yield piece
            if piece < len(self._externs):
                self._externs[piece]([_array(x, job) for x in self._image.externs[piece]], symbols)
                yield piece

    def timed_calls(
        self, arrays: Sequence[Any], symbols: Sequence[Any]
    ) -> tuple[list[Any], list[tuple[int, int, int, int]]]:
        """The results, and each call of a kernel with its worker, start and end in nanoseconds.

        A call is named by its number in the table, and extern i by -1 - i.
        """
        entries = 1 + self._most_calls(self._layout(symbols).values)
        values, arena_bytes, outputs, run = self._laid_out(symbols, entries * abi.LOG_ENTRY_BYTES)
        results = [allocate(shape, dtype) for allocate, shape, dtype in outputs]
        arena, spans, latest = buffers.arena(arena_bytes), list[Any](), None
        job = (self._table, self._code, values, arena, *arrays, *self._constants, *results)
        log = (
            arena[values[self._image.places.log] : arena_bytes].view(np.int64).reshape(entries, -1)
        )
        log[:] = 0
        for piece in self._in_pieces(run, job, symbols):
            if latest is not None and latest[0] == piece:
                spans.append((-1 - piece, 0, latest[1], runtime.nanoseconds()))
            spans += map(tuple, log[1:][log[1:, 0] > 0].tolist())
            log[:] = 0
            latest = piece, runtime.nanoseconds()
        return results, spans

    def _most_calls(self, values: Any) -> int:
        """As many entries of the log as the chunks can reserve."""
        table, most = self._table, 0
        runs = table[table[abi.PIECES_WORD] :].tolist()
        for run in runs:
            if table[run]:  # a repeat follows its regions, and another run follows that
                repeat = run + int(table[run])
                runs.append(repeat + int(table[repeat]))
                most += 1
            at = run + 1
            while table[at]:
                length, _, rows, chunks, tile, calls = table[at : at + abi.REGION_WORDS].tolist()
                most += calls * int(values[chunks] + (values[rows] // tile if tile else 1))
                at += length
        return most

    def _bad_sizes(self, status: int) -> Exception:
        if status >= abi.EMPTY_AXIS:  # a kernel would go on with index 0, and there is none
            return self._failure(status - abi.EMPTY_AXIS, empty_axis())
        if status == abi.PRODUCT_TOO_LARGE:
            return ValueError(f"a matrix product's sides are limited to {blas.LARGEST_SIZE}")
        if status == abi.ZERO_DIVISION:
            return ZeroDivisionError("a size is divided by zero")
        return OverflowError("arithmetic on this call's sizes does not fit in 64 bits")

    def _bad_index(self, job: Job) -> Exception:
        values = job[_VALUES]
        workers = values[self._image.places.workers]
        reports = job[_BUFFERS][: workers * abi.REPORT_BYTES].view(np.int64).reshape(workers, -1)
        number, index = min(report for report in reports[:, :2].tolist() if report[0])
        size = int(values[self._image.checks[number - 1].size])
        return self._failure(number - 1, out_of_range(index, size))

    def _failure(self, number: int, reason: Exception) -> Exception:
        operator, _, line = self._image.checks[number]
        if operator in libraries.FAILURES:
            reason = libraries.FAILURES[operator]()
        return reason if line < 0 else type(reason)(f"{operator}: {reason}, at {self._lines[line]}")


def _shape(array: Array, values: Any) -> tuple[int, ...]:
    return tuple(map(values.item, array.shape))


def _array(array: Array, job: Job) -> Any:
    values, buffer = job[_VALUES], job[_BUFFERS + array.buffer]
    if array.buffer != abi.ARENA:
        return buffer.reshape(_shape(array, values))
    return np.ndarray(_shape(array, values), array.dtype, buffer, values[array.offset])
