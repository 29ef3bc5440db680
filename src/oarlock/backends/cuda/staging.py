"""Sends the host's memory to a GPU without a wait, by way of a page-locked buffer.

The driver may wait for the stream before it copies ordinary memory, and it reads page-locked memory
only when the stream gets there. So a source is copied here at once, and is free to change.
"""

import ctypes
from typing import Any

HALF_BYTES = 8 << 20
_ALIGNMENT = 256
_TO_DEVICE = 1  # `cudaMemcpyKind`


class Staging:
    """One half fills while the GPU reads the other. It takes an event for each."""

    def __init__(self, runtime: Any, events: list[int]) -> None:
        self._runtime, self._emptied = runtime, events
        self._start = runtime.hostAlloc(2 * HALF_BYTES, 0)
        self._half = self._used = 0

    def send(self, target: int, source: int, size: int, stream: int) -> None:
        """The GPU is this thread's, and `stream` follows all earlier copies."""
        while size:
            if self._used == HALF_BYTES:
                self._runtime.eventRecord(self._emptied[self._half], stream)
                self._runtime.eventSynchronize(self._emptied[1 - self._half])
                self._half, self._used = 1 - self._half, 0
            place = self._start + self._half * HALF_BYTES + self._used
            part = min(size, HALF_BYTES - self._used)
            self._used += part + -part % _ALIGNMENT
            ctypes.memmove(place, source, part)
            self._runtime.memcpyAsync(target, place, part, _TO_DEVICE, stream)
            target, source, size = target + part, source + part, size - part
