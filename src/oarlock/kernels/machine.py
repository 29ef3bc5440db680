"""What a schedule needs to know of the machine that will run it."""

from typing import NamedTuple


class Machine(NamedTuple):
    threads: int
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # the largest cache that a core has to itself
