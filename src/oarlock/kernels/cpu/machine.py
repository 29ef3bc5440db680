"""What a schedule needs to know of the machine that will run it."""

from typing import NamedTuple

GRAIN = 24  # rows; a multiple of both a register tile's height and a vector's lanes
SHORT_CHUNK = 4 * GRAIN  # rows; no shorter chunk is cut at a multiple of the grain


class Machine(NamedTuple):
    threads: int
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # the largest cache that a core has to itself

    @property
    def fewest_rows(self) -> int:
        """With fewer, the threads' shares are too uneven."""
        return 8 * self.threads
