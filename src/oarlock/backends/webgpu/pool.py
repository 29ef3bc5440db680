"""Buffers in size classes, kept for the next allocation when their owner is collected."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

_SMALLEST = 256


class Block:
    """Owns a buffer until it is collected."""

    __slots__ = ("_returns", "buffer")

    def __init__(self, buffer: Any, returns: deque[Any]) -> None:
        self.buffer, self._returns = buffer, returns

    def __del__(self) -> None:
        # This runs on any thread and between any two statements, so it does one atomic thing.
        self._returns.append(self.buffer)


def size_class(size: int) -> int:
    """There are four to each power of two, so at most a fifth of a large buffer is spare."""
    step = max(_SMALLEST, 1 << size.bit_length() >> 3)
    return max(_SMALLEST, -(-size // step) * step)


class Pool:
    """`create` makes a buffer of some bytes, at most `largest`."""

    def __init__(self, create: Callable[[int], Any], largest: int) -> None:
        self._create, self._largest = create, largest
        self._returns: deque[Any] = deque()
        self._by_size: defaultdict[int, deque[Any]] = defaultdict(deque)
        self._by_age: dict[Any, None] = {}
        self._idle = 0
        # Else a buffer whose block is in a cycle of garbage would be released along with it.
        self._owned: set[Any] = set()

    def take(self, size: int) -> Block:
        self._collect()
        size = min(size_class(size), self._largest)
        if not self._by_size[size]:
            self._owned.add(buffer := self._create(size))
            return Block(buffer, self._returns)
        buffer = self._by_size[size].pop()
        del self._by_age[buffer]
        self._idle -= size
        return Block(buffer, self._returns)

    def idle(self) -> int:
        """The bytes that wait to be used again."""
        self._collect()
        return self._idle

    def trim(self, most: int) -> None:
        """Free the longest idle until `most` bytes are left. No unsubmitted work may use them."""
        self._collect()
        while self._idle > most:
            buffer = self._by_size[next(iter(self._by_age)).size].popleft()
            del self._by_age[buffer]
            self._idle -= buffer.size
            self._owned.remove(buffer)
            buffer.destroy()

    def _collect(self) -> None:
        while self._returns:
            buffer = self._returns.popleft()
            self._by_size[buffer.size].append(buffer)
            self._by_age[buffer] = None
            self._idle += buffer.size
